"""A large constant in the targets, which the intercept can take over if the loss allows it."""

from typing import TYPE_CHECKING

import numpy as np

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._convex.tracing.residuals import in_residuals
from mklfeat.losses._base import traced

if TYPE_CHECKING:
    from mklfeat._objective.total_loss import TotalLoss

#: Targets are centred if their median is this many times as large as what is left. It would cost
#: a digit, and so near the median the subtraction is exact.
_FAR_OFF = 10


def level_of(total_loss: "TotalLoss") -> float:
    """Return the targets' median, if it is far off and the loss does not feel it; or else 0."""
    y = total_loss.y[total_loss.counted]
    median = float(np.median(y))
    is_far = abs(median) > _FAR_OFF * np.abs(y - median).max()
    return median if is_far and _is_same_less(total_loss, median) else 0.0


def targets_less(total_loss: "TotalLoss", level: float) -> Vector:
    """Return ``y - level``, with 0 for a sample of weight 0."""
    return np.where(total_loss.counted, total_loss.y - level, 0.0)


def _is_same_less(total_loss: "TotalLoss", level: float) -> bool:
    """Tell whether the loss stays the same when ``level`` is taken from ``y`` and ``u``."""
    if total_loss.built_in:
        return total_loss.loss._of_residual
    (u, term), y = total_loss._traced, targets_less(total_loss, level)
    try:
        moved_u, moved = traced(total_loss.loss, y)
    except InputError:  # a user's loss need not be defined for the moved targets
        return False
    same = in_residuals(term.cost, u, total_loss.y) == in_residuals(moved.cost, moved_u, y)
    return same and not (term.constraints or moved.constraints)
