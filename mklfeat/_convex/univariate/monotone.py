"""A user's nondecreasing NumPy function of the norm, checked wherever it is evaluated."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._convex.univariate.slopes import slope_at_zero

#: Where a new function is tried: at 0, closely around 1, and more widely over 60 decades.
SAMPLED_NORMS = np.unique(np.r_[0.0, np.logspace(-30, 30, 601), np.logspace(-4, 4, 8001)])
#: A fall of this share of the value is rounding. So is this much outright, as in exp(s) - 1 - s.
_RELATIVE_NOISE, _ABSOLUTE_NOISE = 1e-13, 1e-15
#: The ends of chords from 0. One that is this short shows a slope, if its rise still has digits.
_DECADES, _SHORT = np.r_[0.0, 10.0 ** np.arange(-30, 1)], 2e-6
#: A rise has digits enough for a slope once it is this share of the function's size.
_CLEAR_RISE = 1e-9
#: Chords a decade apart that agree this closely show a slope; otherwise it is 0 or infinite.
_SAME_SLOPE = 1e-3


def values_at(function: Callable[[Vector], Any], norms: Vector) -> Vector:
    """Return the function at norms that are in order, and refuse it if it falls or is NaN."""
    try:
        with np.errstate(all="ignore"):
            given = function(norms.copy())
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The penalty failed on an array of norms: {error}. Write it with NumPy's functions, "
            "such as np.minimum and np.where, or wrap it in np.vectorize."
        ) from error
    values = validation.real_array("The penalty's value", given)
    if values.shape != norms.shape:
        raise InputError(
            f"The penalty must return one value for each norm; got shape {values.shape} for "
            f"shape {norms.shape}."
        )
    if (undefined := ~(values > -np.inf)).any():
        first = int(undefined.argmax())
        raise InputError(
            f"The penalty is {'NaN' if np.isnan(values[first]) else '-inf'} at a norm of "
            f"{norms[first]:g}. It must be a number, or +inf, for every norm from 0 up."
        )
    peaks = np.maximum.accumulate(values)
    if (falls := values + _ABSOLUTE_NOISE < peaks * (1 - _RELATIVE_NOISE * np.sign(peaks))).any():
        after = int(falls.argmax())
        before = int(values[:after].argmax())
        raise InputError(
            f"The penalty decreases in the norm: it is {values[before]:.15g} at "
            f"{norms[before]:.9g} and {values[after]:.15g} at {norms[after]:.9g}. The duality "
            "needs it nondecreasing."
        )
    return values


def first_slope(function: Callable[[Vector], Any]) -> float:
    """Estimate the slope at 0, which may be infinite, from the shortest chords that have digits."""
    values = values_at(function, _DECADES)
    at_zero, at_one = values[0], values[-1] if values[-1] < np.inf else values[0]
    # A constant takes digits from every rise, so the chords may be longer to match.
    longest = _SHORT * (max(abs(at_zero) / (at_one - at_zero), 1) if at_one > at_zero else 1)
    is_clear = values - at_zero > _CLEAR_RISE * max(abs(at_zero), abs(at_one))
    if len(ends := _DECADES[is_clear & (longest >= _DECADES)].tolist()) < 2:
        return 0.0
    known = dict(zip(_DECADES.tolist(), values.tolist(), strict=True))
    return slope_at_zero(known.__getitem__, ends[0], ends[1], _SAME_SLOPE, convex=False)
