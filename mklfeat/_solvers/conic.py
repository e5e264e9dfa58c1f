"""Solving a formulation through CVXPY, trying harder until the certificate is met."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import lstsq

from mklfeat import _certificate, _terms
from mklfeat._certificate import Answer, Candidate, Model
from mklfeat._errors import InfeasibleError, InputError, SolverError
from mklfeat._formulations import BUILDERS
from mklfeat._formulations.shared import Point
from mklfeat._linalg import p_norm
from mklfeat._recovery import clean_answer
from mklfeat._solvers.protocol import Budget
from mklfeat._solvers.units import Units, natural_units, standardised, value_at

_ITERATION_LIMITS = {"CLARABEL": "max_iter", "SCS": "max_iters", "ECOS": "max_iters"}


def checked_solver(name: object) -> str:
    """Return the name of an installed CVXPY solver."""
    if isinstance(name, str) and name.upper() in ("CLARABEL", "SCS"):  # our own dependencies
        return name.upper()
    installed = cp.installed_solvers()
    if not isinstance(name, str) or name.upper() not in installed:
        raise InputError(
            f"solver {name!r} is not installed. Use 'newton' or one of CVXPY's installed solvers: "
            f"{', '.join(installed)}."
        )
    return name.upper()


def _clarabel(tolerance: float, **more: Any) -> dict[str, Any]:
    gaps = {"tol_gap_abs": tolerance, "tol_gap_rel": tolerance, "tol_feas": max(tolerance, 1e-13)}
    return {**_terms.CLARABEL_STEPS, **gaps, **more}


@dataclass(frozen=True)
class _Attempt:
    """``refit`` takes the units from the best answer so far instead of from the data."""

    solver: str
    options: Mapping[str, Any]
    refit: bool = False


_ATTEMPTS = (
    _Attempt("CLARABEL", _clarabel(1e-10)),
    _Attempt("CLARABEL", _clarabel(1e-12), refit=True),
    _Attempt("CLARABEL", _clarabel(1e-16, static_regularization_constant=1e-12)),
    _Attempt("CLARABEL", _clarabel(1e-12, use_quad_obj=False, max_step_fraction=0.6), refit=True),
    _Attempt("SCS", {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 20_000}),
    _Attempt("SCS", {"eps_abs": 1e-11, "eps_rel": 1e-11, "max_iters": 20_000}, refit=True),
)


class ConicSolver:
    """One formulation, solved by the named CVXPY solver or else by Clarabel and then SCS."""

    resumes = False

    def __init__(
        self, formulation: str, solver: str | None, options: Mapping[str, Any], tol: float
    ) -> None:
        self._formulation, self._options, self._tol = formulation, options, tol
        known = [attempt for attempt in _ATTEMPTS if solver in (None, attempt.solver)]
        self._attempts = known or [_Attempt(str(solver), {}, refit) for refit in (False, True)]
        self.name = self._attempts[0].solver

    def solve(
        self, model: Model, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Candidate:
        criterion = model.criterion
        best: Answer | None = None
        bound, dual = _certificate.trivial_bound(criterion), None
        failure: Exception = SolverError("max_iter left no iterations.")
        targets = standardised(criterion)
        for index, attempt in enumerate(self._attempts):
            if budget.exhausted:
                break
            units = natural_units(model, targets)
            if attempt.refit:
                units = _refitted(model, units, best)
            try:
                point = self._run(model, attempt, units, budget)
            except (SolverError, InfeasibleError, InputError) as error:
                # One solver's word for "infeasible" may be poor scaling; two in a row is enough.
                if isinstance(error, InputError | InfeasibleError) and type(error) is type(failure):
                    if best is None:
                        raise
                    break
                failure = error if index == 0 or isinstance(failure, SolverError) else failure
                continue
            answer = clean_answer(model, point, self._tol / 10)
            if best is None or answer.objective < best.objective:
                best, self.name = answer, attempt.solver
            found = _certificate.bound_from(model, point.dual, best)
            bound = _certificate.better(bound, found)
            # The trivial bound says nothing about which kernels to add, so keep a real point.
            dual = point.dual if dual is None or bound is found else dual
            gap = _certificate.relative_gap(criterion, best.objective, bound.value)
            if gap <= max(accuracy, self._tol / 2):
                break
        if best is None or dual is None:
            raise failure
        return Candidate(best, dual, gap)

    def _run(self, model: Model, attempt: _Attempt, units: Units, budget: Budget) -> Point:
        program = BUILDERS[self._formulation](units.convert(model))
        options = {**attempt.options, **self._options}
        if budget.limit is not None:
            if attempt.solver not in _ITERATION_LIMITS:
                raise InputError(f"max_iter is unknown to {attempt.solver}; use solver_options.")
            options[_ITERATION_LIMITS[attempt.solver]] = budget.limit - budget.used
        try:
            with _terms.quiet_solver():
                program.problem.solve(attempt.solver, **options)
        except SolverError as error:
            raise SolverError(
                f"{attempt.solver} gave no answer to the {self._formulation!r} formulation: "
                f"{error} Try another solver or formulation, or leave both out."
            ) from None
        budget.used += program.problem.solver_stats.num_iters or 1

        status = program.problem.status
        if status not in cp.settings.SOLUTION_PRESENT:
            if budget.exhausted:  # an early stop's verdict is a guess
                raise SolverError(f"{attempt.solver} had no answer within max_iter iterations.")
            # The kernel formulation is the dual, so its two verdicts trade places.
            unbounded = status.startswith("infeasible") == (self._formulation == "kernel")
            criterion = model.criterion
            known = (
                _certificate.trivial_bound(criterion).value if unbounded else criterion.baseline[1]
            )
            if math.isfinite(known):  # a = 0 bounds the problem, or w = 0 is feasible
                raise SolverError(f"{attempt.solver} wrongly gave up with the status {status}.")
            if unbounded:
                raise InputError(
                    "The problem is unbounded below: the loss falls faster than the penalty grows. "
                    "Check the loss's sign (check_loss tests that it is nonnegative), or raise mu."
                )
            raise InfeasibleError(
                "No function of these kernels meets the constraints of the loss and the penalty, "
                f"by {attempt.solver}'s account. Loosen them, or add kernels."
            )
        point = units.restore(program.read())
        if not all(np.isfinite(part).all() for part in vars(point).values()):
            raise SolverError(f"{attempt.solver} returned numbers that are not finite.")
        return point


def _refitted(model: Model, units: Units, best: Answer | None) -> Units:
    """Return units in which the best answer's objective and norm are of moderate size."""
    if best is None or not math.isfinite(best.objective):
        # Constraints can need a huge norm; that of the least-squares fit is a fair guess.
        criterion, columns = model.criterion, model.blocks.factored().rows.T
        norm = p_norm(lstsq(columns, criterion.y - units.targets.shift)[0], 2) or units.norm
        value = value_at(criterion, norm)
        return Units(units.targets, norm, value if 0 < value < math.inf else units.value)
    value = _certificate.gap_unit(model.criterion, best.objective) / model.blocks.n_samples
    return Units(units.targets, p_norm(best.block_norms, model.p) or units.norm, value)
