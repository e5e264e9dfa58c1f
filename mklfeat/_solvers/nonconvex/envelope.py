"""The least of ``psi(s) + phi(s)`` from below, for lines under ``psi`` and a nondecreasing ``phi``.

The lines fall and ``phi`` rises. So on an interval of norms their sum is at least the highest line
at the right end plus ``phi`` at the left. Values of ``phi`` are cheap, and the intervals that
matter are cut until that bound is tight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mklfeat._base.linalg import EPSILON, Vector
from mklfeat._duality.dual import DualPoint

#: The first intervals are half a decade each, this many decades to either side of a typical norm.
_DECADES = 30
_PIECES = 8  # an interval is cut into this many
#: About ``1 / sqrt(tol)`` intervals do at a strict minimum; a flat one would take ``1 / tol``.
_MOST_INTERVALS = 2_000_000
#: A product, two sums, and the last digits of ``phi`` itself.
_ROUNDING = 8 * EPSILON


@dataclass(frozen=True, eq=False)
class Line:
    """``psi(s) >= height.value - slope * s`` for every norm s, by the dual point in ``height``."""

    height: DualPoint
    slope: float

    def at(self, norms: Vector) -> Vector:
        """Return the line's values, rounded down."""
        fall = self.slope * (1 + _ROUNDING) * norms if self.slope else np.zeros(len(norms))
        return self.height.value - _ROUNDING * abs(self.height.value) - fall


@dataclass(frozen=True, eq=False)
class Lowest:
    """A bound over all norms, with the line behind it, and the norm that looks best."""

    bound: DualPoint
    norm: float


def lowest(
    lines: Sequence[Line],
    penalty: Callable[[Vector], Vector],
    typical_norm: float,
    upper: float,
    precision: float,
) -> Lowest:
    """Bound the sum from below: to ``precision``, or roughly while it is far below ``upper``."""
    ends = np.append(0.0, typical_norm * np.logspace(-_DECADES, _DECADES, 4 * _DECADES + 1))
    # Each row is a run of neighbouring intervals. The last of all has no right end.
    rows, least, best_norm = ends[None], np.inf, 0.0
    settled = _weakest(lines, np.array([np.inf]), _rounded_down(penalty(ends[-1:])))
    while rows.size:
        costs = _rounded_down(penalty(rows.ravel())).reshape(rows.shape)
        heights = _highest(lines, rows.ravel()).reshape(rows.shape)
        sums = _sum(heights, costs)
        if sums.min() < least:
            least, best_norm = float(sums.min()), float(rows.flat[sums.argmin()])

        left, right = rows[:, :-1].ravel(), rows[:, 1:].ravel()
        left_costs = costs[:, :-1].ravel()
        bounds = _sum(heights[:, 1:].ravel(), left_costs)
        room = max(precision, (upper - least) / 100) if np.isfinite(upper - least) else np.inf
        loose = bounds < min(least, upper) - room
        loose &= right - left > np.maximum(_PIECES * np.spacing(right), EPSILON * ends[1])
        if _PIECES * np.count_nonzero(loose) > _MOST_INTERVALS:
            loose[:] = False
        if not loose.all():
            weakest = np.flatnonzero(~loose)[[bounds[~loose].argmin()]]
            found = _weakest(lines, right[weakest], left_costs[weakest])
            settled = min(settled, found, key=lambda bound: bound.value)
        rows = np.linspace(left[loose], right[loose], _PIECES + 1, axis=1)
    return Lowest(settled, best_norm)


def _highest(lines: Sequence[Line], norms: Vector) -> Vector:
    heights = np.full(len(norms), -np.inf)
    for line in lines:
        np.maximum(heights, line.at(norms), out=heights)
    return heights


def _rounded_down(costs: Vector) -> Vector:
    return costs * (1 - _ROUNDING * np.sign(costs))


def _sum(heights: Vector, costs: Vector) -> Vector:
    """A norm that the penalty forbids costs infinity, whatever is known of the loss there."""
    return np.where(costs == np.inf, 0.0, heights) + costs


def _weakest(lines: Sequence[Line], right_end: Vector, left_cost: Vector) -> DualPoint:
    """Return the bound on one interval, with the dual point that gives it."""
    line = max(lines, key=lambda line: line.at(right_end)[0])
    return DualPoint(float(_sum(line.at(right_end), left_cost)[0]), line.height.point)
