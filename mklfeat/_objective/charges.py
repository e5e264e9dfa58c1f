"""The total loss and its conjugate from above, whatever rounding has done.

A loss's formula is taken to be backward stable: its result is within ``FORMULA`` of the exact one
for a target that is off by no more than ``FORMULA`` of its size. Convexity does the rest.
"""

import math

import numpy as np

from mklfeat._base.linalg import EPSILON, Vector, inner
from mklfeat._base.rounding import FORMULA, Enclosure, sum_above
from mklfeat._objective.total_loss import TotalLoss


def loss_above(total_loss: TotalLoss, u: Enclosure, computed: float) -> float:
    """Return the most that ``L`` can be on the enclosure, given its ``computed`` value there."""
    if not (total_loss.provable and math.isfinite(computed)):
        return computed + FORMULA * abs(computed)
    # A convex function is greatest at an end of an interval.
    reach = u.errors + FORMULA * total_loss.loss._cancelled(total_loss.y)
    reach += EPSILON * np.abs(u.values) * (reach > 0)  # the ends are rounded too
    return sum_above(np.maximum(*(total_loss.values(u.values + side) for side in (-reach, reach))))


def conjugate_above(total_loss: TotalLoss, dual: Vector, drift: float) -> float:
    """Return the most that ``L*(-a)`` can be once each entry has shrunk by up to ``drift``."""
    if not total_loss.admits(dual):
        return math.inf
    terms, at_zero = total_loss.conjugates(dual), total_loss.conjugates_at_zero
    # On the way to 0 a conjugate stays below its chord. A loss with no minimum has no such chord.
    if np.isfinite(at_zero).all():
        rise = drift * (at_zero - terms)
    else:
        rise = total_loss.conjugates((1 - drift) * dual) - terms
    from_targets = FORMULA * inner(np.abs(dual), total_loss.sizes)
    return sum_above(terms + np.maximum(rise, 0)) + from_targets
