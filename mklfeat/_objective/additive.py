"""A loss plus a penalty: the objective of equation (2.2)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mklfeat._base.assumptions import Assumptions, together
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import EPSILON, Mask, Vector, inner, magnitude
from mklfeat._base.rounding import Enclosure, function_error
from mklfeat._bounds.feasible import LEAST_DRIFT, Feasible
from mklfeat._bounds.penalty import Conjugate, NormPenaltyBounds, PenaltyBounds
from mklfeat._bounds.records import ZERO, DualValue, Guess, Lengths, PrimalValue
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._objective.base import NEARLY_PERFECT, Objective, Power
from mklfeat._objective.baseline import Baseline
from mklfeat._objective.charges import conjugate_above, loss_above
from mklfeat._objective.conic import Height
from mklfeat._objective.forms import NormForm, SumForm
from mklfeat._objective.total_loss import TotalLoss
from mklfeat.penalties import Penalty


@dataclass(frozen=True, eq=False)
class AdditiveObjective(Objective):
    """``q(u, s) = L(u) + mu B(s^2)``, equation (2.2). We write ``phi(s)`` for the second term."""

    total_loss: TotalLoss
    penalty: Penalty
    mu: float

    @property
    def y(self) -> Vector:
        return self.total_loss.y

    @property
    def unpenalized(self) -> UnpenalizedPart:
        return self.total_loss.unpenalized

    def with_unpenalized(self, part: UnpenalizedPart) -> "AdditiveObjective":
        return replace(self, total_loss=replace(self.total_loss, unpenalized=part))

    def latent(self, u: Vector, norm: float) -> dict[str, Any]:
        return self.total_loss.latent(u)

    def value(self, u: Vector, lengths: Lengths) -> float:
        return self.total_loss.value(u) + self.mu * self.penalty_at(lengths)

    def penalty_at(self, lengths: Lengths) -> float:
        """Return the penalty, without the factor ``mu``."""
        return self.penalty.value(lengths.norm)

    def penalty_rise(self, lengths: Lengths) -> float:
        """Return how much more that is than at ``w = 0``."""
        return self.penalty_at(lengths) - self.penalty_at(ZERO)

    def proven_value(self, function: Enclosure, free_coef: Vector, lengths: Lengths) -> PrimalValue:
        # A constraint's tolerance is that of the targets as they were given.
        shift = 0.0 if self.level and self.total_loss.constrained else self.level
        total_loss = self.total_loss.centred if shift else self.total_loss
        taken = Enclosure.exact(self.unpenalized.constant(-shift))
        u = function.plus(self.unpenalized.enclosed(Enclosure.exact(free_coef).plus(taken)))
        loss, enclosed = loss_above(total_loss, u), self.penalty_bounds.enclosed(lengths)
        penalty, error = self.mu * enclosed.values.item(), self.mu * enclosed.errors.item()
        above = loss.above + penalty + function_error(penalty) + error
        return PrimalValue(above, loss.computed + penalty, loss.size + abs(penalty))

    @property
    def level(self) -> float:
        return self.total_loss.level

    @cached_property
    def centred(self) -> "AdditiveObjective":
        return replace(self, total_loss=self.total_loss.centred) if self.level else self

    @property
    def fitted_size(self) -> float:
        return min(magnitude(self.total_loss.centred.sizes[self.counted]), self._most_fitted_size)

    def perfect_fit(self, u: Vector) -> Vector:
        if not self.total_loss.provable:
            return super().perfect_fit(u)
        return self.total_loss.least_near(u, NEARLY_PERFECT * self.fitted_size)

    def value_noise(self, u: Vector) -> float:
        if not self.total_loss.provable:
            return super().value_noise(u)
        if self.total_loss.built_in:
            return 0.0
        # A computed value can be too high by its error, which is then charged on top.
        return 2 * float(self.total_loss.value_errors(u).sum())

    @property
    def form(self) -> SumForm:
        return NormForm(self.total_loss, self.mu, self.penalty)

    @property
    def penalty_bounds(self) -> PenaltyBounds:
        """The penalty and its conjugate, from above."""
        penalty = self.penalty
        return NormPenaltyBounds(
            self.mu, penalty._enclosed, penalty.conjugate, lambda: self._steepest
        )

    @cached_property
    def baseline(self) -> Baseline:
        at_zero = self.total_loss.baseline
        return replace(at_zero, value=at_zero.value + self.mu * self.penalty_at(ZERO))

    @property
    def description(self) -> str:
        factor = f", mu={self.mu:.6g}" if self.radius == math.inf else ""
        return f"{self.total_loss.loss!r}, {self.penalty!r}{factor}"

    def rescaled(self, norm_unit: float, value_unit: float) -> "AdditiveObjective":
        penalty, factor = self.penalty._rescaled(norm_unit)
        total_loss = replace(self.total_loss, weights=self.total_loss.weights / value_unit)
        return replace(
            self, total_loss=total_loss, penalty=penalty, mu=self.mu * factor / value_unit
        )

    @property
    def is_convex(self) -> bool:
        return self.penalty._is_convex

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.total_loss.notes, *self.penalty._notes)

    @property
    def assumptions(self) -> Assumptions:
        return together(self.total_loss.assumptions, self.penalty._assumptions)

    def penalties_at(self, norms: Vector) -> Vector:
        """Return ``phi`` at many norms, which are in order."""
        with np.errstate(over="ignore"):
            return self.mu * self.penalty._values(norms)

    def line_under_penalty(self, slope: float) -> tuple[float, float]:
        """Return the slope, lowered if it must be, and the height at 0 of a line under ``phi``."""
        self.total_loss.require_unchanged()
        shrink, conjugate, _ = self.penalty_bounds.conjugate_above(Lengths(slope), ZERO)
        return shrink * slope, -conjugate - function_error(conjugate)

    def in_sum_of_powers(self, p: float) -> "AdditiveObjective":
        """Return ``q`` as a convex function of ``u`` and ``s^p``, for ``p < 1``, or refuse."""
        if (penalty := self.penalty._of_root(p)) is None:
            raise InputError(
                f"p = {p:g} with the penalty {self.penalty!r} is not offered. Below p = 1 it must "
                "be convex in the sum of ||w_r||^p: NormPower with an exponent of at least p, "
                "NormBall, or a from_cvxpy function that CVXPY's rules show to be nondecreasing."
            )
        return replace(self, penalty=penalty)

    @property
    def radius(self) -> float:
        return self.penalty._radius

    @property
    def power(self) -> Power | None:
        return None if self.penalty._power is None else Power(self.mu, self.penalty._power)

    @property
    def may_vanish(self) -> bool:
        """Whether a large ``mu`` can give ``w = 0``, so that ``mu_max`` is worth asking for."""
        return self.first_slope > 0

    @property
    def first_slope(self) -> float:
        """The slope of ``B(s^2)`` at ``s = 0``; if it is positive, a large mu gives ``w = 0``."""
        return self.penalty._slopes().first

    @property
    def only_constrains(self) -> bool:
        return self.radius < math.inf and self.total_loss.only_constrains

    @property
    def counted(self) -> Mask:
        return self.total_loss.counted

    def is_flat_at(self, u: Vector, lengths: Lengths) -> bool:
        return not self.power and self.penalty_at(lengths) == self.penalty_at(ZERO)

    def starting_dual(self) -> Vector:
        """Return minus the loss's slope at ``w = 0``, where NumPy knows it."""
        if not self.total_loss.provable:
            return super().starting_dual()
        repaired = None
        if math.isfinite(self.baseline.value):
            low, high = self.total_loss.subgradients(self.baseline.fitted)
            balanced = self.unpenalized.balanced(np.zeros(len(low)), low, high)
            repaired = self.repair(np.clip(0, low, high) if balanced is None else balanced)
        if repaired is None:
            repaired = self.repair(super().starting_dual())
        return np.zeros(len(self.y)) if repaired is None else repaired

    def infeasibility(self, u: Vector, lengths: Lengths) -> float:
        own = self.total_loss.infeasibility(u), self.penalty._infeasibility(lengths.norm)
        return max(*own, super().infeasibility(u, lengths))

    def repair(self, dual: Vector, guess: Guess | None = None) -> Vector | None:
        if self.total_loss.provable:
            return self.total_loss.repair(dual)
        centre = (guess or self.baseline).fitted
        return self.total_loss.conic.repair(-dual, centre, may_shrink=self._steepest < math.inf)

    def drift(self, dual: Vector) -> float:
        if not self.total_loss.provable:
            return self.total_loss.conic.drift(dual)
        feasible = self.total_loss.feasible_near(dual)
        return feasible.distance_from(dual) if feasible else 0.0

    @cached_property
    def _steepest(self) -> float:
        return self.penalty._slopes().steepest

    def lower_bound(self, dual: Vector, dual_norm: float) -> DualValue:
        """Return ``-L*(-a) - offset'a - phi*(d)``, with ``a`` shrunk until ``phi*`` is finite."""
        if not self.total_loss.provable:
            return self.proven_bound(dual, Lengths(dual_norm))
        self.total_loss.require_unchanged()
        shrink, penalty, _ = self.penalty_bounds.conjugate(dual_norm)
        point = shrink * dual
        conjugate = self.total_loss.conjugate(point) if self.total_loss.admits(point) else math.inf
        value = -conjugate - inner(self.unpenalized.offset, point) - penalty
        return DualValue(-math.inf if math.isnan(value) else value, shrink)

    def proven_bound(self, dual: Vector, lengths: Lengths, near: Lengths = ZERO) -> DualValue:
        self.total_loss.require_unchanged()
        penalty = self.penalty_bounds.conjugate_above(lengths, near)
        if not self.total_loss.provable:
            loss = self.total_loss.conic.height(dual, penalty.shrink)
        elif feasible := self.total_loss.feasible_near(dual):
            # The feasible point sums to exactly 0, so it does not feel the level.
            loss = Height(
                -conjugate_above(self.total_loss.centred, feasible.scaled(penalty.shrink))
            )
        else:
            loss = Height(-math.inf)
        return _less_penalty(loss, penalty)

    def bound_within(self, dual: Enclosure, lengths: Lengths) -> DualValue:
        """Return :meth:`proven_bound` for an enclosed point that is known to have ``Z'a = 0``."""
        self.total_loss.require_unchanged()
        penalty = self.penalty_bounds.conjugate_above(lengths, ZERO)
        radius = np.where(dual.errors > 0, dual.errors + EPSILON * dual.largest, 0.0)
        near = Feasible((dual.values - radius, dual.values + radius), LEAST_DRIFT)
        loss = Height(-conjugate_above(self.total_loss.centred, near.scaled(penalty.shrink)))
        return _less_penalty(loss, penalty)

    def floor(self) -> DualValue:
        if self.total_loss.provable:
            return super().floor()
        self.total_loss.require_unchanged()
        at_zero = self.penalty_bounds.conjugate(0.0)._replace(shrink=0.0)
        return _less_penalty(self.total_loss.conic.floor, at_zero)


def _less_penalty(loss: Height, penalty: Conjugate) -> DualValue:
    """Take the penalty's conjugate from the loss's part of a bound, rounding down."""
    value = loss.value - penalty.value - function_error(penalty.value)
    assumptions = together(loss.assumptions, penalty.assumptions)
    return DualValue(-math.inf if math.isnan(value) else value, penalty.shrink, assumptions)


def as_additive(objective: Objective) -> AdditiveObjective | None:
    """Return the objective if it is a loss plus a penalty, for code that needs the loss itself."""
    return objective if isinstance(objective, AdditiveObjective) else None
