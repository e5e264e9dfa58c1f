"""The domain of a user's conjugate, as ``explain`` states it.

A certificate may use any interval inside the domain, so its own stops where its chords do. A
reader is shown an end only where the loss's slope has levelled off.
"""

import numpy as np

from mklfeat._base.linalg import Matrix, Vector, magnitude
from mklfeat._base.writing.formulas import Formula, number
from mklfeat._base.writing.notation import Y
from mklfeat._base.writing.symbols import Index, constant, within
from mklfeat._convex.arrays_by_name import ArrayNames, first_entries
from mklfeat._objective.total_loss import TotalLoss
from mklfeat.losses._base import centre_of, overrides

#: The lengths of two chords, in units of the targets. The slope of ``sqrt(u)`` has settled by the
#: first, and the square of the second is far from overflow.
_FAR, _FARTHER = 1e30, 1e40
#: Slopes this close, relative to those near the data, are the same. That of ``|u|^1.0001`` is not.
_LEVEL = 1e-10


def slope_limits(total_loss: TotalLoss) -> tuple[Vector, Vector]:
    """Return each sample's least and greatest slope; an infinite one where none is seen."""
    loss, y = total_loss.loss, total_loss.y
    if overrides(loss, "conjugate_domain"):
        return total_loss.slope_domain
    curve = total_loss.curve()
    centre, size = centre_of(loss, y, curve), magnitude(y)

    def limit(side: float) -> Vector:
        steps = side * size * np.array([1, _FAR, _FARTHER])
        with np.errstate(all="ignore"):
            near, far, farther = ((curve(centre + step) - curve(centre)) / step for step in steps)
            noise = _LEVEL * (np.abs(near) + np.abs(farther))
            is_level = np.isfinite(farther) & (np.abs(farther - far) <= noise)
        return np.where(is_level, np.where(np.abs(farther) > noise, farther, 0.0), side * np.inf)

    return limit(-1), limit(1)


def written_limits(
    slope: Formula, limits: tuple[Matrix, Matrix], y: Matrix, index: Index, names: ArrayNames
) -> tuple[Formula, ...]:
    """Return the rule that a slope is within its limits; for labels, in terms of ``y v``."""
    low, high = limits
    if (np.abs(y) == 1).all() and not all(map(_is_one_number, limits)):
        mirrored = np.where(y > 0, low, -high), np.where(y > 0, high, -low)
        if all(map(_is_one_number, mirrored)):
            slope, (low, high) = index.of(Y) * slope, mirrored

    def end(letter: str, which: str, ends: Matrix) -> Formula | None:
        if np.isinf(ends).all():
            return None
        if _is_one_number(ends):
            return number(float(ends.flat[0]))
        meaning = f"each sample's {which} slope, holding {first_entries(ends)}"
        return names.recognised(ends, index) or index.of(constant(letter, ends, meaning))

    return within(end("l", "least", low), slope, end("h", "greatest", high))


def _is_one_number(ends: Matrix) -> bool:
    return bool(np.allclose(ends, ends.flat[0], rtol=_LEVEL, atol=0))
