"""Where convex functions of one variable are finite, and whether they have corners.

As in ``scalar``, there are many functions at a time, known only by their values.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mklfeat._base.linalg import Mask, Vector, magnitude
from mklfeat._convex.univariate.scalar import Function

#: Distances, in units of the data, at which a domain is looked for. An end beyond them is none.
_DISTANCES = 2.0 ** np.arange(-20, 23)
_BITS = 64  # of a float, so this many bisections leave two neighbours
_SIGN_BIT = np.iinfo(np.int64).min

#: A corner is sought within this many units, and looked at after these numbers of halvings.
_WINDOW, _COARSE, _FINE = 8.0, 12, 22
#: Between those two a smooth turn shrinks a thousandfold, ``|r|^1.5`` thirtyfold, a corner not.
_PERSISTS = 0.2
_NOISE = 1e-12  # of the values: a second difference below this is rounding
#: Chords of these lengths, in units, end at a wall. Their slopes agree to this share if the
#: function runs into it, and not if it rises like ``-log u`` or even ``u log u``.
_WALL_CHORDS, _SAME_SLOPE = (1e-6, 1e-9), 0.1


@dataclass(frozen=True, eq=False)
class Domain:
    """The first and the last float at which each function is finite, and one between them."""

    low: Vector
    high: Vector
    inside: Vector


def domain(function: Function, near: Vector) -> Domain:
    """Find each function's domain, looking around 0 and ``near``. One that is missed is a point."""
    unit = magnitude(near)
    inside, found = _finite_point(function, near, unit)
    reach = np.abs(inside) + _DISTANCES[-1] * max(unit, 1.0)
    low, high = (_edge(function, inside, side * reach) for side in (-1, 1))
    return Domain(np.where(found, low, inside), np.where(found, high, inside), inside)


def _finite_point(function: Function, near: Vector, unit: float) -> tuple[Vector, Mask]:
    point = np.zeros(len(near))
    found = np.isfinite(function(point))
    distances = sorted({*_DISTANCES, *(unit * _DISTANCES)}, key=lambda size: abs(np.log(size)))
    for distance in (0.0, *distances):
        for trial in (near + distance, near - distance, distance + 0 * near, -distance + 0 * near):
            if found.all():
                return point, found
            point = np.where(found, point, trial)
            found = np.isfinite(function(point))
    return point, found


def _edge(function: Function, inside: Vector, far: Vector) -> Vector:
    """Bisect on the floats' order, which finds an end at 0 as exactly as any other."""
    is_open = np.isfinite(function(far))
    inner, outer = _flipped(inside.view(np.int64)), _flipped(far.view(np.int64))
    for _ in range(0 if is_open.all() else _BITS):
        middle = (inner >> 1) + (outer >> 1) + (inner & outer & 1)  # their mean, with no overflow
        finite = np.isfinite(function(_flipped(middle).view(float)))
        inner, outer = np.where(finite, middle, inner), np.where(finite, outer, middle)
    return np.where(is_open, np.sign(far) * np.inf, _flipped(inner).view(float))


def _flipped(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Go from the bits of floats to their ranks among all floats, or back."""
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def hard_walls(function: Function, ends: Domain, centre: Vector, unit: float) -> Mask:
    """Tell which functions meet an end of their domain, near ``centre``, at a finite slope."""
    hard = np.zeros(len(centre), dtype=bool)
    for end, inward in ((ends.low, unit), (ends.high, -unit)):
        if (is_near := np.abs(end - centre) <= _WINDOW * unit).any():
            wall = np.where(is_near, end, centre)
            long, short = (
                (function(wall + size * inward) - function(wall)) / size for size in _WALL_CHORDS
            )
            rise = np.abs(function(centre) - function(wall))
            hard |= is_near & (np.abs(short - long) <= _SAME_SLOPE * (np.abs(long) + rise))
    return hard


def corners(function: Function, centre: Vector, unit: float) -> Mask:
    """Tell which functions have a corner, by zooming in on where each turns the most.

    A corner can hide beside a sharper bend, so this may steer a method but proves nothing.
    """
    middle, step, turns = centre, _WINDOW * unit, []
    left, here, right = (function(middle + side * step) for side in (-1, 0, 1))
    for _ in range(_FINE):
        step /= 2
        values = np.array([left, function(middle - step), here, function(middle + step), right])
        bends = np.diff(values, 2, axis=0)
        # The points are rounded too, which a large offset in the targets makes felt.
        jitter = 4 * np.spacing(np.abs(middle)) * np.abs(np.diff(values, axis=0)).max(axis=0) / step
        real = np.where(bends > _NOISE * np.abs(values).max(axis=0) + jitter, bends, 0.0)
        # Towards the end of a domain any function turns sharply, and that is no corner.
        turns.append(np.where(np.isfinite(values).all(axis=0), real.sum(axis=0) / step, np.nan))
        sharpest = np.nan_to_num(bends, nan=0.0, posinf=0.0).argmax(axis=0)
        middle = middle + (sharpest - 1) * step
        left, here, right = np.take_along_axis(values, sharpest + np.arange(3)[:, None], axis=0)
    return np.asarray(turns[-1] > _PERSISTS * turns[_COARSE - 1])
