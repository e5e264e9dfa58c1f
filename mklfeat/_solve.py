"""Choosing a route to an answer, and falling back when it stalls."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mklfeat import _certificate, _feasibility, _formulations, _validation
from mklfeat._blocks import Features
from mklfeat._criterion import Additive, Criterion
from mklfeat._errors import ConvergenceWarning, InfeasibleError, InputError, SolverError
from mklfeat._fit import DataFit
from mklfeat._formulations.shared import Point
from mklfeat._linalg import Vector, p_norm, project
from mklfeat._norms import weights_from_dual
from mklfeat._pools import Keys
from mklfeat._recovery import clean_answer
from mklfeat._solvers import newton
from mklfeat._solvers.conic import ConicSolver, checked_solver
from mklfeat._solvers.protocol import Budget, Solver
from mklfeat._working_set import Outcome, Task, grow
from mklfeat.losses import Interpolation
from mklfeat.penalties import Norm

#: The default route falls back on CVXPY only below this many entries; above, it takes hours.
_FALLBACK_ENTRIES = 2e7


@dataclass(frozen=True)
class Request:
    """The arguments of ``solve``, checked."""

    formulation: str | None = None
    solver: str | None = None
    tol: float = 1e-6
    max_iter: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        task: Task,
        formulation: Any = None,
        solver: Any = None,
        tol: Any = 1e-6,
        max_iter: Any = None,
        options: Any = None,
    ) -> "Request":
        if formulation is not None:
            _formulations.require_applicable(formulation, task.p, len(task.criterion.y))
        if not isinstance(options, Mapping | None):
            raise InputError(f"solver_options must be a dict; got {options!r}.")
        if isinstance(solver, str) and solver.lower() == "newton":
            solver = "newton"
            if reason := newton.obstacle(task.criterion):
                raise InputError(f"solver='newton' does not apply: {reason}. Leave solver out.")
            if formulation not in (None, "kernel") or options:
                raise InputError(
                    "solver='newton' solves the 'kernel' formulation and takes no solver_options; "
                    f"got formulation={formulation!r}, solver_options={options!r}."
                )
        elif solver is not None or options:
            solver = checked_solver("CLARABEL" if solver is None else solver)
        limit = None if max_iter is None else _validation.count("max_iter", max_iter)
        return cls(formulation, solver, cls.checked_tol(tol), limit, dict(options or {}))

    @staticmethod
    def checked_tol(tol: Any) -> float:
        return _validation.number("tol", tol, above=0, below=1)

    def conic(self) -> ConicSolver:
        return ConicSolver(self.formulation or "feature", self.solver, self.options, self.tol)

    def solvers(self, task: Task) -> list[Solver]:
        """Return the solvers to try, in order. A named solver is never replaced by another."""
        if self.solver == "newton":
            return newton.newton_solvers(task.criterion, task.p)
        if self.formulation or self.solver or newton.obstacle(task.criterion):
            return [self.conic()]
        return [*newton.newton_solvers(task.criterion, task.p), self.conic()]


def dual_at_zero(criterion: Criterion) -> Vector:
    """Return minus the loss's slope at ``w = 0`` or, where that is not known, the targets."""
    intercept, value = criterion.baseline
    if isinstance(criterion, Additive) and criterion.fit.provable and math.isfinite(value):
        low, high = criterion.fit.subgradients(np.full(len(criterion.y), intercept))
        dual = project(np.zeros(len(low)), low, high, centred=criterion.fit_intercept)
        if (
            repaired := criterion.repair(np.clip(0, low, high) if dual is None else dual)
        ) is not None:
            return repaired
    targets = criterion.y - criterion.y.mean() * criterion.fit_intercept
    repaired = criterion.repair(targets)
    return np.zeros(len(targets)) if repaired is None else repaired


class Run:
    """Solves one task, or a sequence that differs only in ``mu``, each from the one before."""

    def __init__(self, task: Task, request: Request) -> None:
        self._request, self._solvers = request, request.solvers(task)
        self._dual = dual_at_zero(task.criterion)
        self._opening = task.pool.scan(self._dual, task.q, slack=1e-2, enough=0.0)
        self._keys: Keys | None = None
        self.iterations = 0

    def solve(self, task: Task) -> Outcome:
        budget = Budget(self._request.max_iter)
        outcome = self._solve(task, budget)
        self.iterations = budget.used
        return outcome

    def _solve(self, task: Task, budget: Budget) -> Outcome:
        criterion, request = task.criterion, self._request
        if (
            isinstance(criterion, Additive)
            and criterion.radius < math.inf
            and criterion.fit.only_constrains
        ):
            return _any_feasible(task, criterion, request, budget)
        if self._solvers[0].resumes and (zero := self._at_zero(task)):
            return zero

        best: Outcome | None = None
        warm = self._keys is not None
        for solver in self._solvers:
            keys = best.keys if best else self._keys or self._first_keys(task)
            if best and not solver.resumes and _entries(task, keys) > _FALLBACK_ENTRIES:
                break
            try:
                outcome, self._keys = grow(
                    task, solver, keys, self._opening, request.tol, budget, warm=warm
                )
            except (SolverError, InfeasibleError, InputError):
                if best is None:
                    raise
                break
            except FloatingPointError as error:
                if best is None and solver is self._solvers[-1]:
                    raise SolverError(f"{error} Rescale the data, or leave solver out.") from None
                continue
            best = outcome if best is None else _merged(best, outcome)
            if best.gap(criterion) <= request.tol or budget.exhausted:
                break
        assert best is not None
        return _least_norm_if_slack(task, best, request, budget)

    def _first_keys(self, task: Task) -> Keys:
        # An SDP costs the same for any number of kernels.
        size = 200 if self._request.formulation == "sdp" else 40
        keys = task.pool.first_keys(self._opening, task.p, size)
        return _feasibility.spanning_keys(task, keys)

    def _at_zero(self, task: Task) -> Outcome | None:
        """Return ``w = 0`` if the loss's slope there proves it optimal."""
        criterion, opening = task.criterion, self._opening
        keys = opening.keys[:1] if task.p == 1 else opening.keys
        zero = _certificate.zero_answer(
            criterion, weights_from_dual(opening.gamma_norms[: len(keys)], task.p)
        )
        hoped = _certificate.lower_bound(
            criterion, self._dual, p_norm(opening.gamma_norms, task.q), zero
        )
        if _certificate.relative_gap(criterion, zero.objective, hoped.value) > 1e-14:
            return None
        outcome = Outcome(keys, zero, task.bound(self._dual, zero), "newton")
        return outcome if outcome.gap(criterion) <= min(self._request.tol, 1e-12) else None


def _entries(task: Task, keys: Keys) -> int:
    """Return at most how many feature entries a CVXPY formulation on these kernels holds."""
    blocks = task.pool.blocks(keys)
    return blocks.rows.size if isinstance(blocks, Features) else len(blocks) * blocks.n_samples**2


def _merged(first: Outcome, second: Outcome) -> Outcome:
    """Keep the better answer and the better bound; each holds by itself."""
    best = second if second.answer.objective < first.answer.objective else first
    return replace(best, bound=_certificate.better(first.bound, second.bound))


def _least_norm(task: Task, fit: DataFit, request: Request, budget: Budget) -> Outcome:
    """Minimise the norm under ``fit``'s constraints."""
    inner = replace(task, criterion=Additive(fit, Norm(), 1.0))
    return Run(inner, request)._solve(inner, budget)


def _any_feasible(task: Task, criterion: Additive, request: Request, budget: Budget) -> Outcome:
    """With constraints for both loss and penalty, the function of least norm decides."""
    least = _least_norm(task, criterion.fit, request, budget)
    floor = criterion.fit.value(least.answer.fitted)
    needed = least.bound.value - (floor if math.isfinite(floor) else 0.0)
    if criterion.penalty.value(needed) == math.inf:
        raise InfeasibleError(
            f"Meeting the constraints of {criterion.fit.loss!r} takes a norm of at least "
            f"{needed:.6g}, but the radius is {criterion.radius:g}. Raise the radius."
        )
    found = least.answer
    answer = _certificate.evaluate(
        task.model(least.keys), found.weights, found.coef, found.intercept
    )
    return replace(least, answer=answer, bound=task.bound(np.zeros(len(criterion.y)), answer))


def is_slack(task: Task, answer: _certificate.Answer) -> bool:
    """Tell whether the penalty is flat at this answer, as inside a ball."""
    norm = p_norm(answer.block_norms, task.p) * (1 + 1e-5)
    criterion = task.criterion
    if isinstance(criterion, Additive):
        return (
            norm > 0
            and not criterion.power
            and criterion.penalty.value(norm) == criterion.penalty.value(0.0)
        )
    return norm > 0 and criterion.value(answer.fitted, norm) == criterion.value(answer.fitted, 0.0)


def _least_norm_if_slack(task: Task, outcome: Outcome, request: Request, budget: Budget) -> Outcome:
    """Where the penalty is flat ``Gamma`` is lost, so take it from the least-norm interpolant."""
    criterion, answer = task.criterion, outcome.answer
    if budget.exhausted or not is_slack(task, answer):
        return outcome
    counted = (
        criterion.fit.counted if isinstance(criterion, Additive) else np.ones(len(criterion.y))
    )
    # Through the factors, the fitted values lie in the kernels' range however large c is.
    features = task.pool.blocks(outcome.keys).factored()
    fitted = features.apply(answer.weights, answer.coef)[0] + answer.intercept
    fit = DataFit(Interpolation(), fitted, counted.astype(float), criterion.fit_intercept)
    try:
        least = _least_norm(task, fit, request, budget)
    except (SolverError, InfeasibleError):
        return outcome
    # The interpolant meets the fitted values only to a tolerance, which a kinked loss would feel.
    found = least.answer
    point = Point(
        found.weights, p_norm(found.block_norms, task.p), fitted, found.intercept, found.coef
    )
    refit = replace(
        least,
        answer=clean_answer(task.model(least.keys), point, request.tol / 10),
        bound=outcome.bound,
    )
    return refit if refit.gap(criterion) <= max(outcome.gap(criterion), request.tol) else outcome


def warn_if_inaccurate(relative_gap: float, tol: float, stacklevel: int = 3) -> None:
    """Warn the caller of a public method whose answer missed ``tol``."""
    if not relative_gap <= tol:
        warnings.warn(
            f"The relative gap is {relative_gap:.2g}, above tol = {tol:g}; both bounds still hold. "
            "Raise max_iter or tol, try another solver, or rescale kernels of very different size "
            "with normalize='trace'.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
