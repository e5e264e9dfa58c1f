"""From an estimator's scores to its predictions, by the loss's inverse link."""

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix
from mklfeat.losses import Loss


def has_link(loss: Loss) -> bool:
    """Tell whether a loss states an inverse link, and does not hand its argument back."""
    u = np.full(1, 0.5)
    return loss.inverse_link(u) is not u


def linked(loss: Loss, scores: Matrix) -> Matrix:
    """Apply a loss's inverse link to each entry of an array, and check what comes back."""
    name = f"The inverse_link of {loss!r}"
    values = validation.real_array(name, loss.inverse_link(scores.ravel()))
    if values.shape != (scores.size,):
        raise InputError(
            f"{name} must return shape ({scores.size},), like its argument; got {values.shape}."
        )
    return values.reshape(scores.shape)
