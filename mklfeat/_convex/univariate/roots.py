"""Where a function of one number changes sign. These searches steer, and prove nothing."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq

from mklfeat._base.linalg import EPSILON
from mklfeat._convex.univariate.scalar import reach


def first_root(
    function: Callable[[float], float], points: Sequence[float], **tolerances: float
) -> float:
    """Walk along some points until the function stops being negative, and find its root there.

    It is negative at the first point. If it is negative at them all, the last is returned.
    The ``tolerances`` are those of SciPy's ``brentq``.
    """
    function = cache(function)  # Brent's method asks again for the ends of its interval
    for near, far in pairwise(map(float, points)):
        if function(far) == 0:
            return far
        if not function(far) < 0:
            return float(brentq(function, near, far, disp=False, **tolerances))
    return float(points[-1])


def level_point(slope: Callable[[float], float], start: float, unit: float) -> float:
    """Return where a nondecreasing ``slope`` changes sign, or the end of the reach."""
    if not (downhill := -np.sign(slope(start))):
        return start
    step = min(unit, 1.0)
    steps = np.ldexp(step, np.arange(math.ceil(math.log2(reach(unit)) - math.log2(step))))
    points = [start, *(start + downhill * steps)]
    width = max(EPSILON * step, math.ulp(0.0))
    return first_root(lambda point: downhill * slope(point), points, xtol=width)
