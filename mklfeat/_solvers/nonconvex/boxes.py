"""Boxes of block norms ``t``, and what one dual point says of a whole box.

With ``z = sum_r t_r^p`` the penalty is a convex function ``Phi(z)``. For any dual point a, with
``g_r >= sqrt(a' G_r a)``, and any price ``nu >= 0``, Fenchel's inequality gives

    L(u) >= -L*(-a) - sum_r g_r t_r        and        Phi(z) >= nu z - Phi*(nu).

Their sum has a term ``nu t_r^p - g_r t_r`` for each block. It is concave, so on an interval it is
least at one of the two ends.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mklfeat._base.linalg import Matrix, Vector, inner
from mklfeat._base.rounding import FORMULA, sum_error
from mklfeat._bounds.records import RepairedPoint
from mklfeat._duality.dual import subproblem_bound
from mklfeat._duality.instance import Subproblem
from mklfeat._duality.points import DualPoint, PrimalPoint
from mklfeat._kernel_sets.products.scan import NearDual
from mklfeat._objective.additive import AdditiveObjective
from mklfeat._solvers.nonconvex.priced import PricedDual

#: Where an interval is tried for a cut, as shares of its width; closer where ``t^p`` is steep.
_CUTS = np.linspace(0, 1, 33)[:, None] ** 2
#: A block is out of play once its norm costs this many times what it could gain.
_PRICED_OUT = 1e2
#: Gains allow for a repair that moves a dual point by this share of its length, as rounding does.
_LEEWAY = 1e-13
#: The relative step of a chord that stands for a slope: about the root of the rounding.
_CHORD = 1e-7


@dataclass(frozen=True, eq=False)
class NormBox:
    """The block norms with ``low <= t <= high``."""

    low: Vector
    high: Vector
    p: float

    @property
    def slopes(self) -> Vector:
        """The slope of the secant of each ``t^p``, which lies under it in the box only."""
        widths = np.maximum(self.high - self.low, _CHORD * self.high)
        chords = (self.high**self.p - self.low**self.p) / widths
        return np.maximum(chords, self.p * self.high ** (self.p - 1))

    def secants(self, block_norms: Vector) -> Vector:
        """Return each secant's value."""
        return self.low**self.p + self.slopes * (block_norms - self.low)

    def errors(self, block_norms: Vector) -> Vector:
        """Return how far each secant is below ``t^p``."""
        return np.maximum(block_norms**self.p - self.secants(block_norms), 0)

    def split(self, block: int, at: float) -> tuple["NormBox", "NormBox"]:
        """Return the parts below and above a norm of one block."""
        is_cut = np.arange(len(self.low)) == block
        return (
            replace(self, high=np.where(is_cut, at, self.high)),
            replace(self, low=np.where(is_cut, at, self.low)),
        )


@dataclass(frozen=True, eq=False)
class SeparableBound:
    """``base.value + sum_r (price t_r^p - gains_r t_r)`` is below the objective everywhere."""

    base: DualPoint
    price: float
    gains: Vector

    def bound(self, box: NormBox) -> DualPoint:
        """Return its least value on a box."""
        least = self._terms(np.array([box.low, box.high]), box.p).min(axis=0)
        return replace(self.base, value=self.base.value + float(least.sum()))

    def trimmed(self, box: NormBox, cutoff: float) -> NormBox:
        """Cut from each interval the end on which the objective is above ``cutoff``."""
        points = box.low + _CUTS * (box.high - box.low)
        points[-1] = box.high
        terms = self._terms(points, box.p)
        above = terms - np.minimum(terms[0], terms[-1]) > cutoff - self.bound(box).value
        # A concave term that is above the cutoff at two points is so between them.
        first, last = np.argmin(above, axis=0), len(points) - 1 - np.argmin(above[::-1], axis=0)
        blocks = np.arange(points.shape[1])
        low = points[np.maximum(first - 1, 0), blocks]
        high = points[np.minimum(last + 1, len(points) - 1), blocks]
        # Cutting on and on at a block that is out of play would only lead to underflow.
        in_play = self.price * box.high**box.p < _PRICED_OUT * self.gains * box.high
        return replace(box, low=low, high=np.where(in_play, high, box.high))

    def _terms(self, points: Matrix, p: float) -> Matrix:
        """Return the terms, rounded down far enough to cover their sum as well."""
        rounding = 2 * FORMULA + sum_error(len(self.gains))
        return (1 - rounding) * self.price * points**p - (1 + rounding) * self.gains * points


@dataclass(frozen=True, eq=False)
class Gains:
    """``L(u) >= loss.value - sum_r per_norm_r t_r``: the most that each block can gain."""

    loss: DualPoint
    per_norm: Vector

    @classmethod
    def of(
        cls,
        convex: Subproblem,
        dual: Vector,
        near: PrimalPoint,
        earlier: RepairedPoint[Any] | None = None,
    ) -> "Gains":
        """Bound the problem ``L(u) + sum_r g_r t_r`` as any other; ``convex`` is ``L(u) + s``."""
        matrices, near_dual = convex.matrices, NearDual(dual, _LEEWAY)
        ceilings = near_dual.ceilings(matrices, computed := matrices.gamma_norms(dual))
        if inner(ceilings - computed, near.block_norms) > convex.negligible * near.unit:
            ceilings = near_dual.ceilings(matrices, None)
        gains = np.maximum(ceilings, np.finfo(float).tiny)
        priced = replace(convex, norm=PricedDual(1.0, gains))
        return cls(subproblem_bound(priced, dual, near, earlier), gains)

    def minorant(self, box: NormBox, in_sum: AdditiveObjective) -> SeparableBound:
        """Add the line under ``Phi`` that is best for a box."""
        price, height = in_sum.line_under_penalty(_best_price(box, in_sum, self.per_norm))
        value = self.loss.value + height - FORMULA * (abs(self.loss.value) + abs(height))
        return SeparableBound(replace(self.loss, value=value), price, self.per_norm)


def _best_price(box: NormBox, objective: AdditiveObjective, gains: Vector) -> float:
    """Raise the blocks to their upper ends, best buy first, while that gains more than it costs."""
    worths = gains / box.slopes
    order = np.argsort(-worths)
    steps = (box.high**box.p - box.low**box.p)[order]
    sums = np.sum(box.low**box.p) + np.append(0.0, np.cumsum(steps))
    worths = np.append(worths[order], 0.0)

    def is_too_dear(count: int) -> bool:
        return bool(marginal_cost(objective, sums[count]) >= worths[count])

    count = bisect_left(range(len(sums)), True, key=is_too_dear)
    cost = marginal_cost(objective, sums[count])
    price = min(cost, worths[count - 1]) if count else cost
    return float(price if math.isfinite(price) else worths[0])


def marginal_cost(objective: AdditiveObjective, total: float) -> float:
    """Return ``Phi'(z)``. It only steers the search, so a chord will do."""
    if power := objective.power:
        with np.errstate(over="ignore"):
            return float(power.mu * power.exponent * np.float64(total) ** (power.exponent - 1))
    if total == 0:
        return objective.mu * objective.first_slope
    here, beyond = objective.penalties_at(total * np.array([1, 1 + _CHORD])).tolist()
    return max(beyond - here, 0.0) / (_CHORD * total) if beyond < math.inf else math.inf
