"""Finding a dual point with ``Z'a = 0``, by pushing along the columns of ``Z``.

A push ``s = Z gamma`` lowers ``a``, by a rule that is minus the gradient of a convex function. So
the excess ``Z'a`` is minus a gradient in ``gamma``, and Newton's method finds its zero. One rule
moves a point within a box. Another is a loss's own slope, and then the zero is the best ``beta``.

Every array here has a column for each output.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from mklfeat._base.linalg import EPSILON, Matrix

_MOST_STEPS = 40
#: A point that was far off is left with its rounding, so it takes another pass.
_PASSES = 3
#: An excess of this fraction of its summands is rounding.
_ROUNDING = 8 * EPSILON
#: Entries at a wall keep this share of their say, so that Newton's matrix is definite.
_AT_WALL = 1e-9
#: A step is doubled or halved at most this many times, to leave at most this share of its excess.
_MOST_TRIALS, _LEFT_OVER = 60, 0.1


class Balance(NamedTuple):
    """Where Newton's method ended, and whether the excess has become rounding there."""

    gamma: Matrix
    point: Matrix
    settled: bool


class Balancing(ABC):
    """Newton's method on ``basis' a = 0``, for some rule by which ``a`` answers a push."""

    def __init__(self, basis: Matrix, n_outputs: int) -> None:
        self.basis, self._n_outputs = basis, n_outputs

    @abstractmethod
    def point(self, push: Matrix) -> Matrix:
        """Return ``a`` after a push."""

    @abstractmethod
    def give(self, push: Matrix, point: Matrix) -> Matrix:
        """Return how fast each entry of ``a`` falls as it is pushed further."""

    @abstractmethod
    def sizes(self, push: Matrix, point: Matrix, give: Matrix) -> Matrix:
        """Return the sizes of the numbers that each entry of ``a`` is rounded against."""

    def newton_step(self, give: Matrix, excess: Matrix) -> Matrix:
        """Return the change in ``gamma`` that would remove the excess, if entries act alone."""
        matrices = (self.basis.T * give.T[:, None]) @ self.basis
        return np.asarray(np.linalg.pinv(matrices, hermitian=True) @ excess.T[..., None])[..., 0].T

    def settle(self) -> Balance:
        """Push, from ``gamma = 0``, until the excess is rounding or no step lowers it."""
        gamma = np.zeros((self.basis.shape[1], self._n_outputs))
        push = self.basis @ gamma
        point = self.point(push)
        for _ in range(_MOST_STEPS):
            give = self.give(push, point)
            if not (np.isfinite(point).all() and np.isfinite(give).all()):
                break
            if is_balanced(self.basis, point, self.sizes(push, point, give)):
                return Balance(gamma, point, settled=True)
            step = self.newton_step(give, self.basis.T @ point)
            if not (length := self._length(push, point, self.basis @ step)):
                break
            gamma = gamma + length * step
            push = self.basis @ gamma
            point = self.point(push)
        return Balance(gamma, point, settled=False)

    def _length(self, push: Matrix, point: Matrix, step: Matrix) -> float:
        """Return a length at which most of the excess along ``step`` is gone, or 0."""
        excess, short, long, length = float(np.vdot(point, step)), 0.0, np.inf, 1.0
        for _ in range(_MOST_TRIALS if excess > 0 else 0):
            left = float(np.vdot(self.point(push + length * step), step))
            if abs(left) <= _LEFT_OVER * excess:
                return length
            short, long = (length, long) if left > 0 else (short, length)
            length = 2 * length if long == np.inf else (short + long) / 2
        return short if long < np.inf else 0.0


def is_balanced(basis: Matrix, point: Matrix, sizes: Matrix) -> bool:
    """Tell whether ``basis' point`` is 0, to the rounding of numbers of these sizes."""
    return bool((np.abs(basis.T @ point) <= _ROUNDING * (np.abs(basis).T @ sizes)).all())


class _WithinBox(Balancing):
    """Each entry gives way in proportion to its room, so that one near a wall stays inside."""

    def __init__(self, start: Matrix, low: Matrix, high: Matrix, basis: Matrix) -> None:
        super().__init__(basis, start.shape[1])
        self._start, self._low, self._high = start, low, high
        reach = np.abs(start).max(axis=0)
        self._down, self._up = np.minimum(start - low, reach), np.minimum(high - start, reach)

    def point(self, push: Matrix) -> Matrix:
        room = np.where(push > 0, self._down, self._up)
        return np.asarray(np.minimum(np.maximum(self._start - room * push, self._low), self._high))

    def give(self, push: Matrix, point: Matrix) -> Matrix:
        either: Matrix = (self._down + self._up) / 2
        if not push.any():
            return either
        stuck = (point <= self._low) | (point >= self._high)
        return np.where(stuck, _AT_WALL * either, np.where(push > 0, self._down, self._up))

    def sizes(self, push: Matrix, point: Matrix, give: Matrix) -> Matrix:
        return np.asarray(np.maximum(np.abs(point), np.abs(self._start)))


def balanced(point: Matrix, low: Matrix, high: Matrix, basis: Matrix) -> Matrix | None:
    """Return a nearby point of the box with ``basis' point = 0``, or None if none is found."""
    point = np.clip(point, low, high)
    for _ in range(_PASSES):
        _, point, settled = _WithinBox(point, low, high, basis).settle()
        if not settled:
            return None
        if is_balanced(basis, point, np.abs(point)):
            break
    return point
