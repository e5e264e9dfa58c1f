"""Trying the solvers of a route in turn, and the cases in which the norm alone decides."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np

from mklfeat._base.errors import InfeasibleError, InputError, SolverError
from mklfeat._bounds.records import Lengths, RepairedPoint
from mklfeat._duality.answers import evaluate, zero_answer
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.dual import instance_bound, scanned_bound, trivial_bound
from mklfeat._duality.infeasibility import refuse_out_of_range
from mklfeat._duality.instance import Instance
from mklfeat._duality.points import PrimalPoint, better
from mklfeat._duality.stepping.step import with_step
from mklfeat._duality.unabridged import without_remainder
from mklfeat._formulations.recovery import clean_answer
from mklfeat._formulations.shared import RawSolution
from mklfeat._kernel_sets.base import RANKING_SLACK, Keys
from mklfeat._norms.weights import weights_of
from mklfeat._objective.additive import AdditiveObjective, as_additive
from mklfeat._objective.hints import rough_gap
from mklfeat._objective.total_loss import TotalLoss
from mklfeat._solvers.feasibility import spanning_keys
from mklfeat._solvers.nonconvex.choice import search_for
from mklfeat._solvers.progress import Watch
from mklfeat._solvers.protocol import Budget
from mklfeat._solvers.refining import made_feasible
from mklfeat._solvers.settings import Settings
from mklfeat._solvers.working_set import WorkingSet
from mklfeat.losses._regression import Interpolation
from mklfeat.penalties import Norm

#: The default route falls back on a whole formulation only below this many entries; above, it takes
#: hours.
_FALLBACK_ENTRIES = 2e7
#: The size of a first working set. An SDP costs the same for any number of kernels.
_FIRST_KERNELS, _FIRST_SDP_KERNELS = 40, 200
#: ``w = 0`` is returned unsolved only if its gap is rounding, so that no small kernel is missed.
#: The first is for the kernels that the opening scan saw, and the second for a complete scan.
_ZERO_HOPED, _ZERO_PROVED = 1e-14, 1e-12
#: The share of ``tol`` that a bound may lose to rounding, before sharper products are worth while.
_ROUNDING_SHARE = 0.05
#: A norm this close to the edge of a ball, relatively, counts as on it.
_EDGE = 1e-5
#: An answer that is to replace a certified one is cleaned this much more finely than ``tol``.
_CLEANING_MARGIN = 10

_SEARCHED = (
    "The lower bound is global. A search over convex problems took it from many dual points."
)


class Run:
    """Solves one instance, or a sequence that differs only in ``mu``, each from the one before."""

    def __init__(self, instance: Instance, settings: Settings) -> None:
        self._settings, self._solvers = settings, settings.solvers(instance)
        self._dual = instance.objective.centred.hints.starting_dual()
        self._opening = instance.kernel_set.scan(
            self._dual, instance.norm, slack=RANKING_SLACK, enough=0.0
        )
        self._keys: Keys | None = None
        self._search = search_for(instance, settings, Run)
        self.iterations = 0

    def solve(self, instance: Instance) -> Certificate:
        """Return the best answer and the best bound that the route reaches."""
        watch = Watch(self._settings.progress_label)
        budget = Budget(self._settings.max_iter, self._settings.deadline, watch=watch)
        instance = replace(instance, negligible=_ROUNDING_SHARE * self._settings.tol)
        with closing(budget.watch):
            centred = replace(instance, objective=instance.objective.centred)
            certificate = self._solve(centred, budget)
            if instance.objective.level:
                certificate = _with_level(instance, certificate)
                certificate = without_remainder(instance, certificate, self._settings.tol)
            certificate = made_feasible(instance, certificate, self._settings.tol)
            history = budget.watch.history(certificate.primal.value, certificate.dual.value)
        self.iterations = budget.used
        return replace(certificate, history=history)

    def _solve(self, instance: Instance, budget: Budget) -> Certificate:
        if (additive := as_additive(instance.objective)) and additive.only_constrains:
            return self._any_feasible(instance, budget)
        if self._search:
            found = self._search.solve(instance, budget)
            return replace(found, dual=replace(found.dual, notes=(_SEARCHED,)))
        if not self._solvers[0].is_conic and (zero := self._at_zero(instance)):
            return zero
        try:
            best = self._by_each_solver(instance, budget)
        except SolverError:
            refuse_out_of_range(instance)
            raise
        if best.primal.value == math.inf:
            refuse_out_of_range(instance)
        if budget.exhausted or not is_slack(instance, best.primal):
            return best
        return self._least_norm_twin(instance, best, budget)

    def _by_each_solver(self, instance: Instance, budget: Budget) -> Certificate:
        """Go on to the next solver while the gap is too wide, keeping the best of both bounds."""
        tol, warm = self._settings.tol, self._keys is not None
        best: Certificate | None = None
        for solver in self._solvers:
            keys = best.keys if best else self._keys or self._first_keys(instance)
            if best and solver.is_conic and not solver.resumes and _is_too_large(instance, keys):
                break
            working_set = WorkingSet(instance, solver, self._opening, tol, budget)
            try:
                found = working_set.grow(keys, warm=warm)
            except (SolverError, InfeasibleError, InputError):
                if best is None and (solver is self._solvers[-1] or budget.exhausted):
                    raise
                continue
            except FloatingPointError as error:
                if best is None and solver is self._solvers[-1]:
                    raise SolverError(f"{error} Rescale the data, or leave solver out.") from None
                continue
            self._keys = working_set.resumed_keys(found)
            found = without_remainder(instance, found, tol)
            found = with_step(instance, found, tol)
            best = best.merged(found) if best else found
            if best.relative_gap <= tol or budget.exhausted:
                break
        assert best is not None
        return best

    def _first_keys(self, instance: Instance) -> Keys:
        size = _FIRST_SDP_KERNELS if self._settings.formulation == "sdp" else _FIRST_KERNELS
        return spanning_keys(
            instance, instance.kernel_set.first_keys(self._opening, instance.norm, size)
        )

    def _at_zero(self, instance: Instance) -> Certificate | None:
        """Return ``w = 0`` if the loss's slope there proves it optimal."""
        objective, norm, opening = instance.objective, instance.norm, self._opening

        def gap(dual_norm: float) -> float:
            hoped = objective.hints.rough_bound(RepairedPoint(self._dual), dual_norm)
            return rough_gap(objective.baseline.value, hoped)

        if gap(norm.dual_value(opening.gamma_norms)) > _ZERO_HOPED:
            return None
        if (dual := objective.hints.repaired(self._dual)) is None:
            return None
        scan = instance.kernel_set.scan(dual.vector, norm)
        if gap(scan.dual_norm) > _ZERO_PROVED:
            return None
        keys = opening.keys[:1] if norm.is_sparse else opening.keys
        zero = zero_answer(objective, weights_of(norm).from_dual(opening.gamma_norms[: len(keys)]))
        bound = better(
            trivial_bound(objective.bounds), scanned_bound(instance, dual, scan, zero, keys)
        )
        found = Certificate(keys, zero, bound, "newton")
        return found if found.relative_gap <= self._settings.tol else None

    def _least_norm(self, instance: Instance, total_loss: TotalLoss, budget: Budget) -> Certificate:
        """Minimise the norm under the constraints of ``total_loss``."""
        least = AdditiveObjective(total_loss, Norm(), 1.0)
        inner = replace(instance, objective=least, norm=instance.norm.convex_hull)
        with budget.unwatched():
            return Run(inner, self._settings)._solve(inner, budget)

    def _any_feasible(self, instance: Instance, budget: Budget) -> Certificate:
        """With constraints for both loss and penalty, the function of least norm decides."""
        objective = as_additive(instance.objective)
        assert objective
        least = self._least_norm(instance, objective.total_loss, budget)
        floor = objective.total_loss.value(least.primal.fitted)
        needed = least.dual.value - (floor if math.isfinite(floor) else 0.0)
        if objective.penalty.value(needed) == math.inf and not least.assumptions_in(instance):
            raise InfeasibleError._proved_by(
                least.dual.point,
                f"Meeting the constraints of {objective.total_loss.loss!r} takes a norm of at "
                f"least {needed:.6g}, but the radius is {objective.radius:g}. Raise the radius.",
            )
        found = least.primal
        answer = evaluate(
            instance.subproblem(least.keys),
            found.weights,
            found.coef,
            found.free_coef,
            found.blocks,
        )
        at_zero = instance_bound(instance, np.zeros(len(objective.y)), answer, least.keys)
        return replace(least, primal=answer, dual=at_zero)

    def _least_norm_twin(
        self, instance: Instance, best: Certificate, budget: Budget
    ) -> Certificate:
        """Where the penalty is flat ``Gamma`` is lost, so take the least-norm interpolant's."""
        objective, answer, tol = instance.objective, best.primal, self._settings.tol
        # Through the factors, the fitted values lie in the kernels' range however large c is.
        matrices = instance.kernel_set.matrices(best.keys)
        fitted = answer.fitted
        if not matrices.explicit.all() and not matrices.steep.any():
            fitted = matrices.factored().function(answer.weights, answer.coef)
            fitted += objective.unpenalized.values(answer.free_coef)
        counted = objective.counted.astype(float)
        same_fit = TotalLoss(Interpolation(), fitted, counted, objective.unpenalized)
        try:
            least = self._least_norm(instance, same_fit, budget)
        except (SolverError, InfeasibleError):
            return best
        # The interpolant meets the fitted values only to a tolerance, which a kinked loss feels.
        found = least.primal
        raw = RawSolution(
            found.weights,
            instance.norm.value(found.block_norms),
            fitted,
            found.free_coef,
            found.coef,
        )
        cleaned = clean_answer(instance.subproblem(least.keys), raw, tol / _CLEANING_MARGIN)
        twin = replace(least, primal=cleaned, dual=best.dual)
        as_good = twin.relative_gap <= max(best.relative_gap, tol)
        return twin if as_good else best


def _with_level(instance: Instance, centred: Certificate) -> Certificate:
    """Add the targets' level to the intercept. That rounds it, so the answer is valued again."""
    found, subproblem = centred.primal, instance.subproblem(centred.keys)
    free_coef = found.free_coef + instance.objective.unpenalized.constant(instance.objective.level)
    answer = evaluate(subproblem, found.weights, found.coef, free_coef, found.blocks)
    return centred.with_primal(centred.keys, answer)


def is_slack(instance: Instance, answer: PrimalPoint) -> bool:
    """Tell whether the penalty is flat at this answer, as inside a ball."""
    norm = instance.norm.value(answer.block_norms) * (1 + _EDGE)
    lengths = Lengths(norm, answer.block_norms)
    return norm > 0 and instance.objective.hints.is_flat_at(answer.fitted, lengths)


def _is_too_large(instance: Instance, keys: Keys) -> bool:
    return instance.kernel_set.matrices(keys).n_entries > _FALLBACK_ENTRIES
