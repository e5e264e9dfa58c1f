"""Bounds on ``L(u) = sum_j weight_j A(y_j, u_j)`` and its conjugate, one sample at a time.

A formula is taken to be backward stable: its result is within ``FORMULA`` of the exact one for a
target that is off by no more than ``FORMULA`` of its size. An expression bounds its own rounding.
Convexity does the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mklfeat._base.linalg import EPSILON, Vector, inner
from mklfeat._base.rounding import FORMULA, Enclosure, sum_above
from mklfeat._bounds.dual_box import DualBox
from mklfeat._bounds.feasible import LEAST_DRIFT, Feasible
from mklfeat._bounds.loss import LossBounds, upper_end
from mklfeat._bounds.records import Height, PrimalValue, RepairedPoint


@dataclass(frozen=True, eq=False)
class SampleFunctions:
    """Each sample's ``A(y_j, .)`` and ``A*(y_j, .)`` in NumPy, and what they may be off by."""

    value: Callable[[Vector], Vector]
    #: Bounds the rounding in ``value``, beyond what any formula is allowed.
    value_errors: Callable[[Vector], Vector]
    #: The size of what ``value`` takes from a number that it has rounded.
    cancelled: Vector | float
    #: A formula, or an upper bound from chords.
    conjugate: Callable[[Vector], Vector]
    #: The size of the number that each fitted value is compared with.
    sizes: Vector
    #: Chords vouch for an end of the range of slopes only from this share of it inside.
    end_drift: float


@dataclass(frozen=True, eq=False)
class SeparableBounds(LossBounds[Feasible]):
    """The evidence of a dual point is an enclosure of its exactly feasible neighbour."""

    each: SampleFunctions
    box: DualBox

    @property
    def domain(self) -> DualBox:
        return self.box

    def _weighted(self, values: Vector) -> Vector:
        return weighted(self.box.weights, values)

    # The value from above

    def above(self, u: Enclosure) -> PrimalValue:
        if not math.isfinite(computed := self.value(u.values)):
            return upper_end(Enclosure(np.array(computed), np.array(0.0)))
        terms = self._terms_above(u) + self._weighted(self.each.value_errors(u.values))
        return PrimalValue(sum_above(terms), computed, abs(computed))

    def _terms_above(self, u: Enclosure) -> Vector:
        """Return the most that each term can be on an enclosure, to its own rounding."""
        reach = u.errors + FORMULA * self.each.cancelled
        reach += EPSILON * np.abs(u.values) * (reach > 0)  # the ends are rounded too
        # A convex function is greatest at an end of an interval.
        left, right = (self._weighted(self.each.value(u.values + side)) for side in (-reach, reach))
        return np.asarray(np.maximum(left, right))

    # The conjugate from above

    def repair(
        self,
        dual: Vector,
        centre: Vector,
        *,
        may_shrink: bool,
        earlier: RepairedPoint[Feasible] | None = None,
    ) -> RepairedPoint[Feasible] | None:
        if (vector := self.box.balanced(dual)) is None:
            return None
        if (near := self.box.feasible_near(vector)) is None:
            return RepairedPoint(vector)
        near = replace(near, drift=near.drift + self.each.end_drift)
        return RepairedPoint(vector, near.distance_from(vector), near)

    def height(self, point: RepairedPoint[Feasible], shrink: float) -> Height:
        self.require_unchanged()
        near = point.evidence if point.vector.any() else Feasible((point.vector,), LEAST_DRIFT)
        return Height(-self.conjugate_above(near.scaled(shrink)) if near else -math.inf)

    def floor(self) -> Height:
        return self.height(RepairedPoint(np.zeros(len(self.box.weights))), 1.0)

    def conjugate_above(self, feasible: Feasible) -> float:
        """Return the most that ``L*(-a) + offset'a`` can be, wherever the feasible point is."""
        ends, drift = feasible.ends, feasible.drift
        if not all(map(self.box.admits, ends)):
            return math.inf
        # The conjugate is convex too, so it is greatest at an end.
        terms = np.max([self._conjugates_above(end, drift) for end in ends], axis=0)
        sizes = np.abs(ends).max(axis=0)
        total = sum_above(terms) + FORMULA * inner(sizes, self.each.sizes)
        if not self.unpenalized.has_offset:
            return total
        offset = self.unpenalized.offset
        products = np.max([offset * end for end in ends], axis=0)
        return sum_above(np.append(products + drift * np.abs(offset) * sizes, total))

    def _conjugates_above(self, dual: Vector, drift: float) -> Vector:
        """Return the most that each term of ``L*(-a)`` can be once ``a`` shrinks by ``drift``."""
        terms, at_zero = self.conjugates(dual), self._conjugates_at_zero
        # On the way to 0 a conjugate stays below its chord. A loss with no minimum has none.
        if np.isfinite(at_zero).all():
            rise = drift * (at_zero - terms)
        else:
            shrunk = self.conjugates((1 - drift) * dual)
            with np.errstate(invalid="ignore"):  # two infinite values give NaN, and so no bound
                rise = shrunk - terms
        return terms + np.maximum(rise, 0)

    def conjugates(self, dual: Vector) -> Vector:
        """Return the terms of ``L*(-a)`` as computed, for ``a`` in the box."""
        if not dual.any():
            return self._conjugates_at_zero
        return self._weighted(self.each.conjugate(self.box.slopes(dual)))

    @cached_property
    def _conjugates_at_zero(self) -> Vector:
        """Minus each sample's least loss. Every bound asks for it, and chords are slow."""
        zeros = np.zeros(len(self.box.weights))
        return self._weighted(self.each.conjugate(self.box.slopes(zeros)))


def weighted(weights: Vector, values: Vector) -> Vector:
    """Return the products, with 0 at a weight of 0 even where the value is infinite."""
    return weights * np.where(weights > 0, values, 0.0)
