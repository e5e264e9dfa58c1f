"""A user's nondecreasing NumPy function of the norm, checked wherever it is evaluated."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector

#: Where a new function is tried: at 0, closely around 1, and more widely over 60 decades.
SAMPLED_NORMS = np.unique(np.r_[0.0, np.logspace(-30, 30, 601), np.logspace(-4, 4, 8001)])
#: A fall of this share of the value is rounding. So is this much outright, as in exp(s) - 1 - s.
_RELATIVE_NOISE, _ABSOLUTE_NOISE = 1e-13, 1e-15
#: Two norms this close to 0 are both as good as 0, if the function still has digits there.
_SMALL_NORMS = 10.0 ** np.arange(-30, -5)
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
    values = values_at(function, np.r_[0.0, _SMALL_NORMS, 1.0])
    rises, at_one = values[1:-1] - values[0], values[-1] if values[-1] < np.inf else 0.0
    clear = np.flatnonzero(rises > _CLEAR_RISE * max(abs(values[0]), abs(at_one)))[:2]
    if len(clear) < 2:
        return 0.0
    shorter, longer = (rises[clear] / _SMALL_NORMS[clear]).tolist()
    if abs(shorter - longer) <= _SAME_SLOPE * longer:
        return float(shorter)
    return np.inf if shorter > longer else 0.0
