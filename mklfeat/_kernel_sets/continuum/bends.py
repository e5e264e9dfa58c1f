"""Holding a user's bound on the curvature of ``a' G(theta) a`` to the search's own grid."""

from typing import NamedTuple

import numpy as np

from mklfeat._base.linalg import Matrix, Vector

_STRIDE_GROWTH = 4  # short steps show a sharp bend, and long ones a gentle bend above the noise


class Bend(NamedTuple):
    """A point of the unit cube, and minus the second difference there along one axis."""

    point: Vector
    axis: int
    size: float


def forbidden_bend(samples: Matrix, bounds: Vector, noise: float) -> Bend | None:
    """Return a place where ``samples`` bend down more sharply than that axis's bound allows.

    A function that bends down by at most M stays within ``M h^2 / 2`` above a chord of length 2h.
    Bending up hides no peak, so it does a proof no harm.
    """
    cells = np.array(samples.shape) - 1
    for axis, bound in enumerate(bounds):
        line, stride = np.moveaxis(samples, axis, 0), 1
        while 2 * stride <= cells[axis]:
            step = stride / cells[axis]
            bulges = line[stride:-stride] - (line[: -2 * stride] + line[2 * stride :]) / 2
            if bulges.max() > bound * step**2 / 2 + noise:
                along, *across = np.unravel_index(bulges.argmax(), bulges.shape)
                place = np.array([*across[:axis], along + stride, *across[axis:]])
                return Bend(place / cells, axis, float(2 * bulges.max() / step**2))
            stride *= _STRIDE_GROWTH
    return None
