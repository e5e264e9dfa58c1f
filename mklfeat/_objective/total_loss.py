"""The total loss ``L(u) = sum_j weight_j A(y_j, u_j)`` on one set of targets."""

import math
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import cvxpy as cp
import numpy as np

from mklfeat._base.assumptions import Assumptions
from mklfeat._base.linalg import EPSILON, Mask, Vector, frozen, magnitude
from mklfeat._base.ownership import is_own, snapshot
from mklfeat._base.rounding import FORMULA, Enclosure
from mklfeat._bounds.feasible import Feasible
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._convex import terms
from mklfeat._convex.conic import conjugation
from mklfeat._convex.terms import Term
from mklfeat._convex.tolerances import FEASIBILITY, feasibility_unit
from mklfeat._convex.tracing import calling, opaque, separability
from mklfeat._convex.tracing.evaluation import Evaluator
from mklfeat._convex.tracing.latent import named_variables, value_of
from mklfeat._convex.univariate import scalar
from mklfeat._objective import fingerprint
from mklfeat._objective.baseline import Baseline, by_newton, by_solver, run_off
from mklfeat._objective.conic import ConicDual
from mklfeat._objective.conjugate_formula import conjugate_formula, within_box
from mklfeat._objective.intercept import best_intercept
from mklfeat._objective.kinks import one_sided_slopes
from mklfeat._objective.level import level_of, targets_less
from mklfeat._objective.modellers import best_free_coef
from mklfeat.losses import Loss, _classification, _models, _regression
from mklfeat.losses._base import definition, overrides, traced


def is_built_in(loss: Loss) -> bool:
    """Tell whether a loss is one of the package's own that act entry by entry."""
    return is_own(type(loss)) and type(loss).__module__ in (
        _classification.__name__,
        _regression.__name__,
        _models.__name__,
    )


@dataclass(frozen=True, eq=False)
class TotalLoss:
    """``L`` and its conjugate, in NumPy and in CVXPY, and its least value at ``w = 0``.

    A loss that couples the samples has equal ``weights``: a factor on the whole of it.
    """

    loss: Loss
    y: Vector
    weights: Vector
    unpenalized: UnpenalizedPart

    #: Whether each sample's outputs must have duals that sum to zero, as classes must.
    rows_sum_to_zero = False

    def __post_init__(self) -> None:
        if not self.built_in:
            object.__setattr__(self, "loss", snapshot(self.loss))

    @property
    def built_in(self) -> bool:
        """Whether the loss is frozen and the test suite has checked it, so no problem need."""
        return is_built_in(self.loss)

    def require_unchanged(self) -> None:
        """Refuse a loss that reads something, such as a module's global, that has since changed."""
        if not self.built_in:
            then, now = self._fingerprint, fingerprint.of_loss(self.loss, self.y)
            fingerprint.require_same(f"The loss {self.loss!r}", then, now)

    @cached_property
    def _fingerprint(self) -> Vector:
        return fingerprint.of_loss(self.loss, self.y)

    @cached_property
    def _traced(self) -> terms.Traced:
        return traced(self.loss, self.y)

    @cached_property
    def _per_thread(self) -> threading.local:
        return threading.local()

    @property
    def _definition(self) -> Evaluator:
        """The expression in NumPy. It is traced once in each thread, since it writes to ``u``."""
        kept = vars(self._per_thread)
        if not kept:
            kept["evaluator"] = definition(self.loss, self.y)
        return cast(Evaluator, kept["evaluator"])

    def __getstate__(self) -> dict[str, object]:
        # CVXPY numbers its variables per process, so traced expressions must not travel. The
        # conic form is large, and is quickly made again.
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_per_thread", "_traced", "conic")
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()  # a variable that the loss has captured needs a new number too

    @cached_property
    def explicit(self) -> bool:
        """Whether the loss has a value in NumPy: it has no latent variables, or has a formula."""
        return overrides(self.loss, "value") or len(self._traced.term.variables()) == 1

    @cached_property
    def provable(self) -> bool:
        """Whether NumPy alone can bound the conjugate, one sample at a time."""
        return self.built_in or (
            self.loss.separable
            and self.explicit
            and separability.is_proven(self._traced.term, len(self.y))
        )

    @cached_property
    def is_opaque(self) -> bool:
        """Whether the loss is written in NumPy, so that CVXPY can solve only models of it."""
        return not self.built_in and opaque.is_opaque(self._traced.term)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What a reader of a solution should know of the loss."""
        if self.built_in:
            return ()
        return calling.notes("The loss", self.loss.expression, self.y, cp.Variable(len(self.y)))

    @cached_property
    def assumptions(self) -> Assumptions:
        """What is taken on trust about the shape of the loss."""
        return () if self.built_in else opaque.assumptions_in(self._traced.term)

    @cached_property
    def constrained(self) -> bool:
        """Whether the loss comes with constraints."""
        return self.loss._has_constraints if self.built_in else bool(self._traced.term.constraints)

    @cached_property
    def has_domain(self) -> bool:
        """Whether it has constraints, or atoms such as ``log`` that imply some."""
        return self.constrained or (not self.built_in and bool(self._traced.term.domain()))

    @cached_property
    def only_constrains(self) -> bool:
        """Whether the loss is constant wherever its constraints hold."""
        return bool(self._traced.term.cost.is_constant())

    @cached_property
    def counted(self) -> Mask:
        """The samples of positive weight."""
        return self.weights > 0

    @cached_property
    def unit(self) -> float:
        """The size that violations of constraints are measured against."""
        return feasibility_unit(self.y, self.unpenalized.has_intercept)

    @cached_property
    def _too_lenient(self) -> bool:
        """A loss knows of no intercept, so it forgives violations in proportion to ``max |y|``."""
        return self.unit < magnitude(self.y) and self.constrained

    @cached_property
    def level(self) -> float:
        """The targets' median, if it is large and the intercept can take it over; or else 0."""
        return level_of(self) if self.unpenalized.has_intercept and self.provable else 0.0

    @cached_property
    def centred(self) -> "TotalLoss":
        """The same loss, of the fitted values ``u - level``."""
        if not self.level:
            return self
        moved = replace(self, y=targets_less(self, self.level))
        # From now on the moved loss watches for changes, so it must start from an unchanged one.
        self.require_unchanged()
        moved.require_unchanged()
        return moved

    def value_errors(self, u: Vector) -> Vector:
        """Bound the rounding in each term of ``L(u)``, as a user's expression computes it."""
        return self._weighted(self._definition.rounding(u))

    @cached_property
    def sizes(self) -> Vector:
        """The size of the number that the loss compares each fitted value with."""
        return self.loss._fitted_sizes(self.y)

    def values(self, u: Vector) -> Vector:
        """Return the terms of ``L(u)``, for a loss that is ``provable``."""
        has_formula = overrides(self.loss, "value")
        return self._weighted(self.loss.value(self.y, u) if has_formula else self._definition(u))

    def terms_above(self, u: Enclosure) -> Vector:
        """Return the most that each of those terms can be on an enclosure, to its own rounding."""
        # A convex function is greatest at an end of an interval.
        reach = u.errors + FORMULA * self.loss._cancelled(self.y)
        reach += EPSILON * np.abs(u.values) * (reach > 0)  # the ends are rounded too
        return np.asarray(np.maximum(*(self.values(u.values + side) for side in (-reach, reach))))

    def _weighted(self, values: Vector) -> Vector:
        return self.weights * np.where(self.counted, values, 0.0)

    def total(self, values: Vector) -> float:
        """Return the weighted sum of one value for each sample."""
        with np.errstate(over="ignore"):  # far from the fit, infinity is the right total
            if not self.loss.separable:
                return float(self.weights[0] * np.sum(values))
            return float(np.sum(self._weighted(values)))

    def value(self, u: Vector) -> float:
        """Return ``L(u)``."""
        if overrides(self.loss, "value"):
            total = self.total(self.loss.value(self.y, u))
        elif self.provable:
            total = self.total(self._definition(u))
        else:
            total = float(self.evaluator()(u))
        if math.isnan(total) or (self._too_lenient and self.infeasibility(u) > FEASIBILITY):
            return math.inf
        return total

    def evaluator(self) -> Evaluator:
        """Return the whole term in NumPy. Only it knows which constraints a weight of 0 lifts."""
        point = cp.Variable(len(self.y))
        return Evaluator(self.term(point), [point], self.unit, magnitude(self.y))

    @cached_property
    def conic(self) -> ConicDual:
        """The dual points and their bounds, for a loss that is not ``provable``."""
        point = cp.Variable(len(self.y))
        return ConicDual(self.term(point), point, self.unpenalized)

    def latent(self, u: Vector) -> dict[str, Any]:
        """Return the best values at ``u`` of the variables that the loss has named."""
        if self.built_in:
            return {}
        if not (names := named_variables(self._traced.term, [self._traced.variable])):
            return {}
        point = cp.Variable(len(u))
        term = self.term(point)
        Evaluator(term, [point], self.unit, magnitude(self.y))(u)
        solved = named_variables(term, [point])
        return {name: value_of(solved[name]) for name in names}

    def curve(self) -> scalar.Function:
        """Return the loss per sample, for many calls, with no slack in its constraints."""
        if overrides(self.loss, "value"):
            return lambda u: self.loss.value(self.y, u)
        return self._definition.exact

    def least_near(self, u: Vector, reach: float) -> Vector:
        """Return the minimiser of each sample's loss within ``reach`` of ``u``."""
        curve = self.curve()

        def near(trial: Vector) -> Vector:
            return np.where(np.abs(trial - u) <= reach, curve(trial), np.inf)

        return scalar.minimise(near, u, reach)[0]

    def infeasibility(self, u: Vector) -> float:
        """Return the largest violation of the loss's constraints, in units of ``unit``."""
        if not self.has_domain:
            return 0.0
        worst = float(np.max(self._definition.violation(u) * self.counted))
        return worst * magnitude(self.y) / self.unit

    def term(self, u: cp.Expression) -> Term:
        """Return ``L(u)`` in CVXPY."""
        ties = []
        if not self.counted.all():
            # A sample of weight zero must not constrain its fitted value either.
            free = cp.Variable(len(self.y), name="counted_fitted")
            u, ties = free, [free[self.counted] == u[self.counted]]
        cost, constraints = calling.trace("The loss", self.loss.expression, self.y, u)
        return Term(self._total_expression(cost), constraints + ties)

    def _total_expression(self, cost: cp.Expression) -> cp.Expression:
        if np.ptp(self.weights) > 0:
            return self.weights @ cost
        return cp.sum(cost) if self.weights[0] == 1 else self.weights[0] * cp.sum(cost)

    @cached_property
    def slope_domain(self) -> tuple[Vector, Vector]:
        """The interval of each sample's ``v`` in ``A*(y, v)``."""
        low, high = self.loss.conjugate_domain(self.y)
        return np.full(len(self.y), low, dtype=float), np.full(len(self.y), high, dtype=float)

    @cached_property
    def dual_box(self) -> tuple[Vector, Vector]:
        """The interval of each entry of the dual point, ``a = -weight v``."""
        low, high = (np.where(self.counted, end, 0.0) for end in self.slope_domain)
        return -self.weights * high, -self.weights * low

    @cached_property
    def _slope_per_dual(self) -> Vector:
        return -1 / np.where(self.counted, self.weights, np.inf)

    def slopes(self, dual: Vector) -> Vector:
        """Return ``v = -a / weight``, kept in its interval despite rounding."""
        low, high = self.slope_domain
        return np.minimum(np.maximum(dual * self._slope_per_dual, low), high)

    def admits(self, dual: Vector) -> bool:
        """Tell whether ``a`` is in the dual box."""
        low, high = self.dual_box
        return not ((dual < low).any() or (dual > high).any())

    def repair(self, dual: Vector) -> Vector | None:
        """Return a nearby point of the dual box with ``Z'a = 0`` to rounding, if there is one."""
        return self.unpenalized.balanced(dual, *self.dual_box)

    def feasible_near(self, dual: Vector) -> Feasible | None:
        """Enclose a point where that holds exactly, next to a repaired one."""
        found = self.unpenalized.feasible_near(dual, *self.dual_box)
        if found is None or overrides(self.loss, "conjugate"):
            return found
        # Chords vouch for the ends of an interval only from a little way inside.
        return replace(found, drift=found.drift + scalar.END_DRIFT)

    def conjugates(self, dual: Vector) -> Vector:
        """Return the terms of ``L*(-a)``, for ``a`` in the dual box."""
        if not dual.any():
            return self.conjugates_at_zero
        return self._weighted(self.loss.conjugate(self.y, self.slopes(dual)))

    def conjugate(self, dual: Vector) -> float:
        """Return ``L*(-a)`` for ``a`` in the dual box."""
        return float(np.sum(self.conjugates(dual)))

    @cached_property
    def conjugates_at_zero(self) -> Vector:
        """Minus each sample's least loss. Every bound asks for it, and chords are slow."""
        return self._weighted(self.loss.conjugate(self.y, self.slopes(np.zeros(len(self.y)))))

    def conjugate_derivatives(self, slopes: Vector) -> tuple[Vector, Vector] | None:
        """Return the first two derivatives of ``A*`` for each sample, if the loss has them."""
        given = self.loss.conjugate_derivatives(self.y, slopes)
        if given is None:
            return None
        first, second = (np.full(len(slopes), part, dtype=float) for part in given)
        return first, second

    @cached_property
    def removable(self) -> float:
        """About how much of the loss at ``w = 0`` a fit could remove; a constant term cannot be."""
        at_zero = self.baseline.value
        least = -self.conjugate(np.zeros(len(self.y))) if self.provable else self.value(self.y)
        return at_zero - least if -math.inf < least < at_zero else abs(at_zero)

    def conjugate_term(self, dual: cp.Expression) -> Term:
        """Return ``L*(-a)`` in CVXPY, from the loss's formula or else by conic duality."""
        plain = (self.weights == 1).all()
        slopes = -dual if plain else cp.multiply(self._slope_per_dual, dual)
        term = conjugate_formula(self.loss, self.y, slopes)
        if term is None:
            u = cp.Variable(len(self.y))
            return conjugation.conjugate(self.term(u), u, -dual)
        limits = within_box(dual, *self.dual_box) if self.loss.separable else []
        return Term(self._total_expression(term.cost), term.constraints + limits)

    @cached_property
    def baseline(self) -> Baseline:
        """The best ``beta`` at ``w = 0``, and the loss there."""
        part = self.unpenalized
        if not part.size:
            free_coef = np.zeros(0)
        elif part.is_one_number:
            free_coef = np.array([best_intercept(self)])
        else:
            free_coef = run_off(part, self.value, self._free_coef())
        fitted = frozen(part.values(free_coef))
        return Baseline(free_coef, fitted, self.value(fitted))

    def _free_coef(self) -> Vector:
        """Return the best of several coefficients: by Newton's method, or else by a solver."""
        part = self.unpenalized
        starts = [
            part.nearest(self.y, part.by_output(self.weights)[:, 0]),
            part.nearest(0 * self.y),
        ]
        start = min(starts, key=lambda free_coef: self.value(part.values(free_coef)))
        if self.has_derivative and math.isfinite(self.value(part.values(start))):

            def gradient(u: Vector) -> Vector:
                return self._weighted(np.asarray(self.loss.derivative(self.y, u)))

            if (found := by_newton(part, gradient, start)) is not None:
                return found
        return best_free_coef(self, start) if self.is_opaque else by_solver(part, self.term, start)

    @cached_property
    def has_derivative(self) -> bool:
        """Whether ``derivative`` tells the whole story, which it cannot at the edge of a domain."""
        if self.built_in:
            return True
        if not self.provable or self.constrained or self._traced.term.domain():
            return False
        return self.loss.derivative(self.y, np.zeros(len(self.y))) is not None

    def subgradients(self, u: Vector) -> tuple[Vector, Vector]:
        """Return the box of dual points ``a`` with ``-a`` a subgradient of ``L`` at ``u``."""
        left, right = one_sided_slopes(self, u)
        return -self.weights * right, -self.weights * left
