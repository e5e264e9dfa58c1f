"""The paper's regularisation error function ``q``, of the fitted values and the norm.

Everything about a problem but its kernels is here. Both sides minimise ``q(u, s)``, and for
every ``a`` and every ``d >= ||(sqrt(a' G_r a))_r||_q`` weak duality gives ``-q*(-a, d)`` below.
The unpenalised part asks for ``Z'a = 0``, and takes ``offset'a`` from that bound.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mklfeat._base.assumptions import Assumptions
from mklfeat._base.linalg import Mask, Vector, magnitude
from mklfeat._base.rounding import Enclosure
from mklfeat._bounds.records import ZERO, DualValue, Guess, Lengths, PrimalValue, RepairedPoint
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._convex.terms import Cost
from mklfeat._objective.baseline import Baseline
from mklfeat._objective.forms import Form

#: A fit is exact if moving it by this share of the targets' size would at least double its loss.
EXACT_FIT = 1e-9
#: With an intercept, that size is at most this many spreads, as it is for centred targets.
_OFFSET_IN_SPREADS = 11
#: An exact fit has lost all but this share of the objective at ``w = 0``, with room to spare.
_NEARLY_ZERO = 1e-6
#: A conic solver's fit is this near to a perfect one, if there is one, and its value this near to
#: 0.
NEARLY_PERFECT, _SOLVER_NOISE = 1e-4, 1e-12


@dataclass(frozen=True)
class Power:
    """The penalty ``mu s^exponent``."""

    mu: float
    exponent: float


class Objective(ABC):
    """A convex function ``q(u, s)`` that does not decrease in ``s``."""

    @property
    def function(self) -> Callable[..., Cost] | None:
        """The user's ``objective=``, if one stands in place of a loss and a penalty."""
        return None

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its solutions should know, though the bounds hold."""
        return ()

    @property
    def assumptions(self) -> Assumptions:
        """What is taken on trust about the shape of ``q``."""
        return ()

    @property
    @abstractmethod
    def y(self) -> Vector:
        """The targets."""

    @property
    @abstractmethod
    def unpenalized(self) -> UnpenalizedPart:
        """The part ``Z beta + offset`` of the fitted values, which holds the intercept."""

    @abstractmethod
    def with_unpenalized(self, part: UnpenalizedPart) -> "Objective":
        """Return the same function ``q``, with another unpenalised part."""

    @abstractmethod
    def latent(self, u: Vector, norm: float) -> dict[str, Any]:
        """Return the best values at ``(u, norm)`` of the variables that the user has named."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The objective, as a problem's one-line description has it."""

    @property
    @abstractmethod
    def baseline(self) -> Baseline:
        """The best ``beta`` at ``w = 0``, and the objective there."""

    @abstractmethod
    def value(self, u: Vector, lengths: Lengths) -> float:
        """Return ``q(u, s)``."""

    def lower_bound(self, point: RepairedPoint[Any], dual_norm: float) -> DualValue:
        """Return the dual value of a repaired point ``a`` with the dual norm ``d``.

        It need hold only to rounding, so it may steer a solver, but see :meth:`proven_bound`.
        """
        return self.proven_bound(point, Lengths(dual_norm))

    @abstractmethod
    def proven_bound(
        self, point: RepairedPoint[Any], lengths: Lengths, near: Lengths = ZERO
    ) -> DualValue:
        """Return :meth:`lower_bound`, charged for its own rounding and for the point's drift."""

    @abstractmethod
    def floor(self) -> DualValue:
        """Return the best bound of ``a = 0``. Unlike :meth:`proven_bound`, it may run a solver."""

    @abstractmethod
    def proven_value(self, function: Enclosure, free_coef: Vector, lengths: Lengths) -> PrimalValue:
        """Return ``q(function + Z beta + offset, s)``, charged for all their rounding."""

    @cached_property
    def value_at_zero(self) -> PrimalValue:
        """The objective at ``w = 0``, with the best ``beta``."""
        nothing = Enclosure.exact(np.zeros(len(self.y)))
        return self.proven_value(nothing, self.baseline.free_coef, ZERO)

    @property
    def level(self) -> float:
        """A constant in the targets that the intercept can take over exactly, or else 0."""
        return 0.0

    @property
    def centred(self) -> "Objective":
        """The same objective, for the fitted values ``u - level``."""
        return self

    @property
    @abstractmethod
    def form(self) -> Form:
        """``q`` and ``q*`` in CVXPY."""

    @abstractmethod
    def rescaled(self, norm_unit: float, value_unit: float) -> "Objective":
        """Return ``q(u, norm_unit * s) / value_unit``."""

    @property
    def is_convex(self) -> bool:
        """Whether ``q`` is known to be convex in ``s``, as all but a search need it to be."""
        return True

    @property
    def radius(self) -> float:
        """The largest norm allowed."""
        return math.inf

    @property
    def power(self) -> Power | None:
        """The penalty, if ``q`` is a loss plus a power of the norm."""
        return None

    @property
    def only_constrains(self) -> bool:
        """Whether ``q`` is constant where it is finite, so that any feasible function will do."""
        return False

    @property
    def counted(self) -> Mask:
        """The samples whose fitted values matter."""
        return np.ones(len(self.y), dtype=bool)

    def is_flat_at(self, u: Vector, lengths: Lengths) -> bool:
        """Tell whether this norm costs no more than a norm of 0."""
        return self.value(u, lengths) == self.value(u, ZERO)

    def infeasibility(self, u: Vector, lengths: Lengths) -> float:
        """Return the largest relative violation of a constraint."""
        return max(lengths.norm / self.radius - 1, 0.0)

    @abstractmethod
    def repair(self, dual: Vector, guess: Guess | None = None) -> RepairedPoint[Any] | None:
        """Return a nearby point that meets the dual's constraints on ``a`` alone."""

    def starting_dual(self) -> Vector:
        """Return a guess at the dual point of ``w = 0``: by default, the targets."""
        return self.unpenalized.residual(self.y - self.unpenalized.offset)

    def may_be_zero(self, u: Vector, lengths: Lengths, value: float) -> bool:
        """Tell whether an answer has next to no loss left, and a norm that costs nothing."""
        nearly_zero = abs(value) <= _NEARLY_ZERO * abs(self.baseline.value) < math.inf
        return nearly_zero and self.is_flat_at(u, lengths)

    def perfect_fit(self, u: Vector) -> Vector:
        """Return the fitted values of least loss, where they are very near ``u``."""
        return np.where(np.abs(u - self.y) <= NEARLY_PERFECT * self.fitted_size, self.y, u)

    def value_noise(self, u: Vector) -> float:
        """Return the value near ``u`` that cannot be told from 0: by default, a solver's error."""
        at_zero = abs(self.baseline.value)
        return _SOLVER_NOISE * at_zero if math.isfinite(at_zero) else 0.0

    def exact_fit_size(self, u: Vector, lengths: Lengths, value: float) -> float:
        """Return the size to measure gaps against if this answer fits exactly, and otherwise 0.

        An optimum of 0 leaves a relative gap nothing to be relative to. An answer is taken for
        one if its norm costs nothing, and a move of ``EXACT_FIT`` would at least double its value.
        """
        if lengths.norm > 0 and not self.may_be_zero(u, lengths, value):
            return 0.0
        # The signs alternate, because a loss that couples the samples may ignore a constant.
        step = EXACT_FIT * self.fitted_size * (-1.0) ** np.arange(len(u))
        moved = [self.value(u + side, lengths) for side in (-step, step)]
        # Beside a large offset, the mere rounding of u can pass for a rise.
        here = max(value, self.value(u, lengths))
        rise = max([0.0, *(other - here for other in moved if math.isfinite(other))])
        if not abs(value) <= rise + self.value_noise(u):
            return 0.0
        at_zero = abs(self.baseline.value)
        return max(rise / EXACT_FIT, at_zero if math.isfinite(at_zero) else 0.0)

    @property
    def fitted_size(self) -> float:
        """The size of fitted values that match the targets, apart from their ``level``."""
        return min(magnitude(self.y[self.counted] - self.level), self._most_fitted_size)

    @property
    def _most_fitted_size(self) -> float:
        """An offset that no ``level`` takes out is still no measure of what is left to fit."""
        spread = float(np.ptp(self.y[self.counted])) if self.unpenalized.has_intercept else 0.0
        return _OFFSET_IN_SPREADS * spread or math.inf

    def gap_unit(self, value: float) -> float:
        """Return the size that a solver measures gaps against: ``|value|``, or 1 if that is 0."""
        return abs(value) or 1.0

    def relative_gap(self, upper: float, lower: float) -> float:
        """Return the gap that steers a solver. ``PrimalPoint.gap_to`` is the one that counts."""
        return relative_gap(upper, lower, self.gap_unit(upper))


def relative_gap(upper: float, lower: float, unit: float) -> float:
    """Return the distance between two bounds in some unit. Crossed bounds are no closer for it."""
    if not (math.isfinite(upper) and math.isfinite(lower)):
        return math.inf
    return abs(upper - lower) / unit
