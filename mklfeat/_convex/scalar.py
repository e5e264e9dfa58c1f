"""Convex functions of one variable, many at a time, known only by their values.

A convex function lies above the extension of each of its chords. That alone bounds its
conjugate, so a loss needs neither a formula nor a solver to give a true lower bound.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from mklfeat._base.linalg import EPSILON, Vector
from mklfeat._base.rounding import FORMULA

Function = Callable[[Vector], Vector]

_REACH = 2.0**20  # how far from the data we look, in units of the data
_MARGIN = 1e-14  # keeps a slope inside its chord's despite rounding
_MOST_DOUBT = 5e-14  # the rounding of a far chord's slope, in an expression of a few atoms
#: An end of the range of slopes stands for a slope that is up to this share of its size inside.
END_DRIFT = _MARGIN + _MOST_DOUBT
#: Each of a search's comparisons can be wrong by two rounding errors. The chord through two such
#: points, extended over the next interval, then lies at most this many errors below them.
_MISLED = 6
_FINEST_STEP = 4 * EPSILON  # relative to a point; floats this close can still be told apart


def _reach(unit: float) -> float:
    return _REACH * max(unit, 1.0)


def minimise(function: Function, centre: Vector, unit: float) -> tuple[Vector, Vector]:
    """Return each entry's minimiser, and a lower bound on its minimum.

    ``function`` is finite at ``centre``, and its minimisers are within twice the reach.
    """
    point, value = centre, function(centre)
    step = 2 * _reach(unit)
    # The fitted values need not be of the targets' size: they may be logarithms of counts.
    while step > _FINEST_STEP * max(min(unit, 1.0), np.abs(point).min()):
        step /= 2
        for trial in (point - step, point + step):
            trial_value = function(trial)
            better = trial_value < value
            point, value = np.where(better, trial, point), np.where(better, trial_value, value)

    # The minimiser is now within one step; extend the next chord on either side across it.
    steps = np.maximum(step, _FINEST_STEP * np.abs(point))
    bounds = []
    for side in (-steps, steps):
        near, far = function(point + side), function(point + 2 * side)
        with np.errstate(invalid="ignore"):
            bounds.append(np.where(np.isfinite(far), near - 2 * np.abs(far - near), -np.inf))
    return point, np.minimum(value, np.maximum(*bounds))


def level_point(slope: Callable[[float], float], start: float, unit: float) -> float:
    """Return where a nondecreasing ``slope`` changes sign, or the end of the reach."""
    downhill, step, near = -np.sign(slope(start)), min(unit, 1.0), start
    while downhill and step < _reach(unit):
        far = start + downhill * step
        if not downhill * slope(far) < 0:
            width = max(EPSILON * min(unit, 1.0), math.ulp(0.0))
            return float(brentq(slope, near, far, xtol=width, disp=False))
        near, step = far, 2 * step
    return float(near)


def slope_range(
    function: Function, centre: Vector, unit: float, error: Function | None = None
) -> tuple[Vector, Vector]:
    """Return the slopes of a far chord on each side; between them the conjugate is finite.

    Where the function's rounding ``error`` is more than is usual, they draw back towards 0.
    """
    slopes, drawn = [], []
    for side in (-_reach(unit), _reach(unit)):
        near, far = centre + side, centre + 2 * side
        height = function(far)
        with np.errstate(invalid="ignore"):
            slope = np.where(np.isfinite(height), (height - function(near)) / side, side * np.inf)
            doubt = 0.0 if error is None else (error(near) + error(far)) / abs(side)
            sure = np.sign(slope) * np.maximum(np.abs(slope) - doubt, 0)
        slopes.append(slope)
        drawn.append(np.where(doubt > _MOST_DOUBT * np.abs(slope), sure, slope))
    # Rounding can put the two slopes of a straight line out of order.
    ends = np.clip(drawn, np.minimum(*slopes), np.maximum(*slopes))
    return ends.min(axis=0), ends.max(axis=0)


def conjugate(
    function: Function, slopes: Vector, centre: Vector, unit: float, error: Function | None = None
) -> Vector:
    """Return an upper bound, tight to rounding, on ``sup_u slope * u - function(u)``.

    ``error`` bounds the rounding in ``function``; by default, that of a short formula.
    """
    low, high = slope_range(function, centre, unit, error)
    margin, at_centre = _MARGIN * np.abs(slopes), function(centre)
    inside = (slopes >= low - margin) & (slopes <= high + margin)
    # At an end of the range the supremum is along a ray, where rounding would mislead the search.
    tilt = np.clip(slopes, low + margin, high - margin)
    with np.errstate(invalid="ignore", over="ignore"):
        point, least = minimise(lambda u: function(u) - tilt * u, centre, unit)
        bound = (slopes - tilt) * point - least
        # A straight line has rays both ways, and there any point is as good as another.
        is_line = high - low <= 2 * margin
        point = np.where(is_line, centre, point)
        noise = FORMULA * np.abs(function(point)) if error is None else error(point)
        bound = np.where(is_line, slopes * centre - at_centre, bound)
        bound += _MISLED * (noise + EPSILON * np.abs(tilt * point))
    return np.where(inside & np.isfinite(at_centre), bound, np.inf)
