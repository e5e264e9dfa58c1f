"""Noticing that a user's loss has changed since its problem was built."""

import numpy as np

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector, magnitude
from mklfeat.losses._base import Loss, traced

#: Moves from the targets, in their units: near on either side, and far, where a tail shows.
_WIGGLES = (0.1, -1.0, 1e6)
_SAME = 1e-12  # the same loss, summed in another order, agrees to this


def fingerprint(loss: Loss, y: Vector) -> Vector:
    """Return the loss near and far from the targets, and the constants of its expression."""
    u, term = traced(loss, y)
    parts = [term.cost, *term.constraints]
    numbers = [abs(leaf.value).sum() for part in parts for leaf in part.constants()]
    if term.variables() == {u.id}:
        wiggle = magnitude(y) * np.cos(np.arange(len(y)))
        for size in _WIGGLES:
            u.value = y + size * wiggle
            with np.errstate(all="ignore"):
                numbers.append(np.nansum(term.cost.value))
    return np.array(numbers, dtype=float)


def require_fingerprint(loss: Loss, y: Vector, then: Vector) -> None:
    """Refuse a loss whose fingerprint is no longer what it was."""
    now = fingerprint(loss, y)
    if len(then) != len(now) or not np.allclose(then, now, _SAME, 0, equal_nan=True):
        raise InputError(
            f"The loss {loss!r} has changed since the problem was built, and a problem "
            "is immutable. Build a new one, or use problem.replace(loss=...)."
        )
