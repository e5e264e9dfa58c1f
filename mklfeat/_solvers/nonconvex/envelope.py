"""The least of ``psi(s) + phi(s)`` from below, for lines under ``psi`` and a nondecreasing ``phi``.

The lines fall and ``phi`` rises. So on an interval of norms their sum is at least the highest line
at the right end plus ``phi`` at the left. Values of ``phi`` are cheap, and the intervals that
matter are cut until that bound is tight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mklfeat._base.assumptions import together
from mklfeat._base.linalg import EPSILON, Vector
from mklfeat._duality.points import DualPoint

#: The first intervals are half a decade each, this many decades to either side of a typical norm.
_DECADES = 30
_PIECES = 8  # an interval is cut into this many, if there is room
#: About ``1 / sqrt(tol)`` intervals do at a strict minimum; a flat one would take ``1 / tol``.
_MOST_INTERVALS = 3_000_000
#: While the sum is far below the best answer, it is bounded to one part in this many of that gap.
_GAP_PARTS = 100
#: A product, two sums, and the last digits of ``phi`` itself.
_ROUNDING = 8 * EPSILON


@dataclass(frozen=True, eq=False)
class SupportLine:
    """``psi(s) >= height.value - slope * s`` for every norm s, by the dual point in ``height``."""

    height: DualPoint
    slope: float

    def crossing(self, flatter: "SupportLine") -> float:
        """Return the norm from which a flatter line is the higher."""
        return (self.height.value - flatter.height.value) / (self.slope - flatter.slope)


class Envelope:
    """The highest of some lines. Every line is a bound, so a wrong choice could only be weaker."""

    def __init__(self, lines: Sequence[SupportLine]) -> None:
        best_of_each_slope = {
            line.slope: line for line in sorted(lines, key=lambda line: line.height.value)
        }
        kept: list[SupportLine] = []
        for _, line in sorted(best_of_each_slope.items(), reverse=True):
            while len(kept) > 1 and not kept[-2].crossing(kept[-1]) < kept[-1].crossing(line):
                kept.pop()
            kept.append(line)
        self.lines = kept
        # A bound over all norms rests on every line, not on the weakest alone.
        used = (line.height for line in kept if line.height.value > -np.inf)
        self._assumptions = together(*(height.assumptions for height in used))
        self._heights = _rounded_down(np.array([line.height.value for line in kept]))
        self._slopes = (1 + _ROUNDING) * np.array([line.slope for line in kept])
        self._crossings = np.array([first.crossing(second) for first, second in pairwise(kept)])

    def at(self, norms: Vector) -> Vector:
        """Return its values, rounded down."""
        chosen = np.searchsorted(self._crossings, norms)
        slopes = self._slopes[chosen]
        return np.asarray(self._heights[chosen] - slopes * np.where(slopes > 0, norms, 0.0))

    def bound(self, right_end: float, left_cost: float) -> DualPoint:
        """Return the bound on one interval, with the dual point that gives it."""
        value = _sum(self.at(np.array([right_end])), np.array([left_cost]))[0]
        line = self.lines[int(np.searchsorted(self._crossings, right_end))]
        return replace(line.height, value=float(value), assumptions=self._assumptions)


@dataclass(frozen=True, eq=False)
class Lowest:
    """A bound over all norms, with the line behind it, and the norm that looks best."""

    bound: DualPoint
    norm: float


def lowest(
    envelope: Envelope,
    penalty: Callable[[Vector], Vector],
    typical_norm: float,
    upper: float,
    precision: float,
) -> Lowest:
    """Bound the sum from below: to ``precision``, or roughly while it is far below ``upper``."""
    ends = np.append(0.0, typical_norm * np.logspace(-_DECADES, _DECADES, 4 * _DECADES + 1))
    # Each row is a run of neighbouring intervals. The last of all has no right end.
    rows, least, best_norm = ends[None], np.inf, 0.0
    settled = envelope.bound(np.inf, _rounded_down(penalty(ends[-1:]))[0])
    while rows.size:
        # 1. Value the sum at the ends of the intervals.
        costs = _rounded_down(penalty(rows.ravel())).reshape(rows.shape)
        heights = envelope.at(rows.ravel()).reshape(rows.shape)
        sums = _sum(heights, costs)
        if sums.min() < least:
            least, best_norm = float(sums.min()), float(rows.flat[sums.argmin()])

        # 2. Bound it on each, and mark those that are worth cutting and can be cut.
        left, right = rows[:, :-1].ravel(), rows[:, 1:].ravel()
        left_costs = costs[:, :-1].ravel()
        bounds = _sum(heights[:, 1:].ravel(), left_costs)
        room = (
            max(precision, (upper - least) / _GAP_PARTS) if np.isfinite(upper - least) else np.inf
        )
        loose = bounds < min(least, upper) - room
        loose &= right - left > np.maximum(_PIECES * np.spacing(right), EPSILON * ends[1])
        pieces = min(_PIECES, _MOST_INTERVALS // max(int(np.count_nonzero(loose)), 1))
        loose &= pieces > 1
        # 3. Settle the others, and cut these.
        if not loose.all():
            weakest = np.flatnonzero(~loose)[bounds[~loose].argmin()]
            found = envelope.bound(right[weakest], left_costs[weakest])
            settled = min(settled, found, key=lambda bound: bound.value)
        rows = np.linspace(left[loose], right[loose], pieces + 1, axis=1)
    return Lowest(settled, best_norm)


def _rounded_down(values: Vector) -> Vector:
    return np.asarray(values * (1 - _ROUNDING * np.sign(values)))


def _sum(heights: Vector, costs: Vector) -> Vector:
    """A norm that the penalty forbids costs infinity, whatever is known of the loss there."""
    return np.where(costs == np.inf, 0.0, heights) + costs
