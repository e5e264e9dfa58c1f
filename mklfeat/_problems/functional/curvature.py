"""Holding a user's bound on the second derivatives of ``phi`` to a sample."""

import numpy as np

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._problems.functional.pieces import Pieces
from mklfeat._problems.functional.sampling import NOISE, SampledFunctions, dense_size, walk

#: Long steps show a gentle bend above the noise, and short ones a sharp bend or a jump.
_COARSE_SIZES = (2**6, 2**11)


def require_curvature(functions: SampledFunctions, pieces: Pieces, curvature: Vector) -> None:
    """Refuse a bound that three neighbouring points contradict.

    Between steps of lengths g and h, a function is within ``M g h / 2`` of its chord.
    """
    for size in (*_COARSE_SIZES, dense_size(functions.count)):
        for axis in range(pieces.box.dimension):
            for points, values, steps in walk(functions, pieces, axis, size):
                lengths = np.diff(points[:, axis])
                steps = steps & (lengths > 0)  # a narrow piece has few floats
                at = np.flatnonzero(steps[:-1] & steps[1:])
                g, h = lengths[at, None], lengths[at + 1, None]
                first, middle, last = values[at], values[at + 1], values[at + 2]
                bulges = np.abs(middle - (h * first + g * last) / (g + h))
                # Inside phi, the parameter may be rounded as far as the blur.
                noise = np.abs(last - first) * (pieces.blur(axis) / (g + h))
                noise += NOISE * np.abs(values).max(axis=0)
                excess = bulges - noise > curvature * (g * h / 2)
                if excess.any():
                    row, column = np.argwhere(excess)[0]
                    where = ", ".join(f"{x:.6g}" for x in points[at[row] + 1])
                    bend = 2 * bulges[row, column] / (g * h)[row, 0]
                    raise InputError(
                        f"curvature is {curvature[column]:g} for column {column} of phi, but its "
                        f"second difference near theta = {where} is {bend:.3g}. Raise curvature, "
                        "or list the jumps and kinks of phi in breakpoints=."
                    )
