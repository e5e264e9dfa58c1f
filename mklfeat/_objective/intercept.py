"""The best intercept at ``w = 0``, where nothing else is free: a search in one variable."""

import math
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import EPSILON, Vector, magnitude
from mklfeat._base.rounding import Enclosure
from mklfeat._convex.backend import solving
from mklfeat._convex.conic.rays import falls_without_end
from mklfeat._convex.tolerances import ROUNDING
from mklfeat._convex.univariate import scalar
from mklfeat._objective.charges import loss_above
from mklfeat._objective.modellers import best_free_coef

if TYPE_CHECKING:
    from mklfeat._objective.total_loss import TotalLoss

#: An intercept that has moved this many times the targets' size may be running off for good.
_RUNAWAY = 1e5
_TIE = 8 * EPSILON  # two values this close differ only by the rounding of their sums


def best_intercept(total_loss: "TotalLoss") -> float:
    """Return the ``b`` at which ``L(b + offset)`` is least."""
    offset = total_loss.unpenalized.offset
    y = (total_loss.y - offset)[total_loss.counted]
    # A tie goes to these, so that a constant y or a square loss gets its intercept exactly.
    mean = float(np.average(total_loss.y - offset, weights=total_loss.weights))
    guesses = [float(np.median(y)), mean, 0.0]
    found = _searched(total_loss, min(guesses, key=lambda b: total_loss.value(b + offset)))
    guesses += [float(y[np.abs(y - found).argmin()]), float(found)]
    values = np.array([total_loss.value(b + offset) for b in guesses])
    return guesses[np.argmax(np.isclose(values, values.min(), rtol=_TIE, atol=0))]


def _searched(total_loss: "TotalLoss", start: float) -> float:
    """Get into the loss's domain, and then go down by its slopes, or else by its values."""
    offset, unit = total_loss.unpenalized.offset, magnitude(total_loss.y[total_loss.counted])
    if total_loss.is_opaque and not math.isfinite(total_loss.value(start + offset)):
        start = float(best_free_coef(total_loss, np.array([start]))[0])
    elif not (total_loss.explicit and math.isfinite(total_loss.value(start + offset))):
        intercept = cp.Variable()
        if not math.isfinite(solving.minimum(*total_loss.term(intercept + offset))):
            return start
        start = float(intercept.value)
    if not total_loss.explicit:
        return start
    if not total_loss.has_derivative:
        return _by_values(total_loss, start, unit)

    def slope(b: float) -> float:
        return total_loss.total(np.asarray(total_loss.loss.derivative(total_loss.y, b + offset)))

    return scalar.level_point(slope, start, unit)


def _by_values(total_loss: "TotalLoss", start: float, unit: float) -> float:
    curve, offset = total_loss.curve(), total_loss.unpenalized.offset

    def total(b: Vector) -> Vector:
        return np.array([total_loss.total(curve(b + offset))])

    # A loss such as Cox's ignores the intercept, and a search would only follow its rounding.
    around = [total(np.array([start + side * max(unit, 1.0)]))[0] for side in (-1, 0, 1)]
    if np.allclose(around, around[1], rtol=ROUNDING, atol=0):
        return start
    best = scalar.minimise(total, np.array([start]), unit)[0]
    if abs(best[0] - start) > _RUNAWAY * unit:
        side = np.sign(best - start) * unit
        if falls_without_end(lambda distance: _upper_bound(total_loss, distance * side[0])):
            raise InputError(
                "The problem is unbounded below: the loss falls without end as the intercept "
                f"moves, to {total(best)[0]:.3g} at {best[0]:.3g} and on. Check the loss's "
                "sign (check_loss tests that it is nonnegative), or drop fit_intercept."
            )
        if not _upper_bound(total_loss, best[0]) < around[1]:
            return start  # the search followed only the rounding
    return float(best[0])


def _upper_bound(total_loss: "TotalLoss", intercept: float) -> float:
    """Return the loss with its rounding charged, which can outweigh all that it seems to fall."""
    return loss_above(total_loss, Enclosure.exact(intercept + total_loss.unpenalized.offset)).above
