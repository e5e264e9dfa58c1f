"""The slopes of each sample's loss to the left and to the right, which differ only at a kink.

``unit`` is the size of the targets.
"""

import numpy as np

from mklfeat._base.linalg import Mask, Vector
from mklfeat._convex.univariate.scalar import Function

#: A fitted value this near a kink, relative to the targets, is on it: if the search for one
#: intercept put it there, or if a solver did.
_ON_KINK, _ON_KINK_BY_SOLVER = 1e-13, 1e-9
#: A chord that stands for a slope has this share of the fit's size, about the root of the rounding.
#: That size counts as at least this share of the targets'.
_CHORD, _LEAST_FIT = 1e-7, 1e-2
#: Slopes on either side that differ by less than this share of the largest show a curve, no kink.
_SMOOTH = 2e-4


def by_derivative(
    derivative: Function, u: Vector, unit: float, *, by_search: bool
) -> tuple[Vector, Vector]:
    """Return the derivative just before and just after ``u``."""
    step = (_ON_KINK if by_search else _ON_KINK_BY_SOLVER) * unit
    return derivative(u - step), derivative(u + step)


def by_chords(curve: Function, u: Vector, unit: float) -> tuple[Vector, Vector]:
    """Return the slopes of short chords. Beyond the edge of a domain the slope is infinite."""
    step = _CHORD * max(min(unit, 1.0), np.abs(u).max(), _LEAST_FIT * unit)
    before, at, after = (curve(u + side * step) for side in (-1, 0, 1))
    with np.errstate(invalid="ignore"):
        left = np.where(np.isfinite(before), (at - before) / step, -np.inf)
        right = np.where(np.isfinite(after), (after - at) / step, np.inf)
    return left, right


def joined_where_smooth(left: Vector, right: Vector, counted: Mask) -> tuple[Vector, Vector]:
    """Give both sides their mean where there is no kink, and 0 where a sample does not count."""
    left, right = np.where(counted, left, 0.0), np.where(counted, right, 0.0)
    with np.errstate(invalid="ignore"):
        middle = (left + right) / 2
        finite = np.isfinite(middle)
        smooth = finite & (right - left <= _SMOOTH * np.abs(middle[finite]).max(initial=0.0))
    return np.where(smooth, middle, left), np.where(smooth, middle, right)
