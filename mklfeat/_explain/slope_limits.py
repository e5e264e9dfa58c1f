"""The domain of a user's conjugate, as ``explain`` states it."""

import numpy as np

from mklfeat._base.linalg import Matrix, Vector, magnitude
from mklfeat._base.writing.formulas import Formula, number
from mklfeat._base.writing.symbols import Index, constant, within
from mklfeat._explain.arrays_by_name import ArrayNames, first_entries
from mklfeat._explain.letters import Y
from mklfeat._objective.total_loss import TotalLoss
from mklfeat.losses._base import overrides
from mklfeat.losses._centre import centre_of

#: Slopes this close, relative to those near the data, are the same.
_LEVEL = 1e-10


def slope_limits(total_loss: TotalLoss) -> tuple[Vector, Vector]:
    """Return each sample's least and greatest slope, with 0 for one that only tends to it."""
    loss, y = total_loss.loss, total_loss.y
    low, high = total_loss.form.box.slope_range
    if overrides(loss, "conjugate_domain"):
        return low, high
    curve = total_loss.form.curve()
    centre, size = centre_of(loss.expression, y, curve), magnitude(y)

    def limit(end: Vector, step: float) -> Vector:
        with np.errstate(all="ignore"):
            near = np.abs(curve(centre + step) - curve(centre)) / size
        return np.where(np.isfinite(near) & (np.abs(end) <= _LEVEL * near), 0.0, end)

    return limit(low, -size), limit(high, size)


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
