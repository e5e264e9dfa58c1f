"""A conjugate's value by a solver, for the objectives that have no bound on it in NumPy."""

import math

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import Vector, magnitude
from mklfeat._convex import conjugation
from mklfeat._convex.terms import Term
from mklfeat._objective.base import Objective

#: The box reaches this many times the size of the data, or of the fit if that is more.
_BOX_SIZES = 4
#: If widening the box would lower the minimum by more than this fraction, the box does real work.
_MOST_LEANING = 1e-5


def reach_around(objective: Objective, u: Vector) -> Vector:
    """Return how far from ``u`` the best fitted values might lie."""
    y = objective.y
    level = float(np.median(y)) if objective.unpenalized.has_intercept and np.ptp(y) else 0.0
    return np.full(len(u), _BOX_SIZES * max(magnitude(y - level), np.abs(u - level).max()))


def least_tilted(
    term: Term, point: cp.Expression, tilt: Vector, centre: Vector, reach: Vector, floor: float
) -> float:
    """Return a solver's minimum of ``term + tilt'point``, which is minus a conjugate.

    It looks within ``reach`` of ``centre``. Without that box, the slightest infeasibility of
    the dual point would make the minimum infinite. Values below ``floor`` count as that large.
    """
    move = cp.Variable(len(centre))
    box = [move <= reach, move >= -reach]
    constraints = [*term.constraints, point == centre + move, *box]
    try:
        least = conjugation.accurate_minimum(
            term.cost + tilt @ move, constraints, float(reach[0]) / _BOX_SIZES, from_below=True
        )
    except SolverError:
        return -math.inf
    if not math.isfinite(least):
        return -math.inf
    value = least + float(tilt @ centre)
    # The multipliers say how far the minimum would fall in a box twice as wide.
    leaning = sum(float(reach @ side.dual_value) for side in box)
    size = max(abs(value), abs(least), floor)
    return value - leaning if leaning <= _MOST_LEANING * size else -math.inf
