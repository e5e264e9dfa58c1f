"""How the two bounds closed."""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.linalg import Vector, frozen
from mklfeat._base.portable import ReadOnly


@dataclass(frozen=True, eq=False)
class History(ReadOnly):
    """The best bounds so far, after each step of a solve.

    A solution's ``history`` is one, and ``plot.convergence`` draws it. Its length is the number of
    steps.

    Attributes
    ----------
    upper : ndarray
        The least objective so far; infinite until an answer is feasible.
    lower : ndarray
        The greatest lower bound so far, over all the kernels; ``-inf`` until there is one.
    """

    upper: Vector
    lower: Vector

    def __len__(self) -> int:
        return len(self.upper)


def best_so_far(upper: Vector | float, lower: Vector | float) -> History:
    """Return the history of steps that had these bounds of their own."""
    return History(
        frozen(np.fmin.accumulate(np.atleast_1d(upper))),
        frozen(np.fmax.accumulate(np.atleast_1d(lower))),
    )


def ending_at(history: History | None, upper: float, lower: float) -> History:
    """Return a history whose last entry has the bounds that are reported.

    A step's bounds are not charged for rounding, so they may seem slightly better. No entry is
    allowed to claim more than the end does, and so every entry holds.
    """
    steps = history or best_so_far(upper, lower)
    return best_so_far(
        np.maximum(np.append(steps.upper[:-1], upper), upper),
        np.minimum(np.append(steps.lower[:-1], lower), lower),
    )


def joined(first: History, second: History) -> History:
    """Return the steps of one solve, and then those of the next."""
    return best_so_far(np.append(first.upper, second.upper), np.append(first.lower, second.lower))
