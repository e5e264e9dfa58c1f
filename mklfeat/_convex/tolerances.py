"""How closely a user's constraints must hold, and how much an expression may be rounded."""

import numpy as np

from mklfeat._base.linalg import Vector, magnitude

#: Constraints hold to this fraction of the data's size.
FEASIBILITY = 1e-7


#: The relative rounding of a user's expression: some hundreds of operations' worth.
ROUNDING = 1e-13


def feasibility_unit(y: Vector, fit_intercept: bool) -> float:
    """Return the data's size: ``max |y|``, or their range if an intercept absorbs the rest."""
    largest, spread = magnitude(y), float(np.ptp(y)) if fit_intercept else 0.0
    return float(np.clip(spread or largest, FEASIBILITY * largest, largest))
