"""A compact box of parameters, and its map to the unit cube where searches run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mklfeat import _validation
from mklfeat._errors import InputError
from mklfeat._linalg import Matrix, Vector

_MOST_PARAMETERS = 6


@dataclass(frozen=True)
class Box:
    """``scalar`` says that users see a parameter as a number, not as a vector of length one."""

    sides: tuple[tuple[float, float], ...]
    logarithmic: tuple[bool, ...]
    scalar: bool

    @classmethod
    def read(cls, bounds: Any, scale: Any = "linear") -> "Box":
        sides = _validation.box("bounds", bounds)
        if len(sides) > _MOST_PARAMETERS:
            raise InputError(
                f"bounds has {len(sides)} pairs, and a box of more than {_MOST_PARAMETERS} "
                "dimensions cannot be searched. Use a list of smaller families."
            )
        scales = list(scale) if isinstance(scale, list | tuple) else [scale] * len(sides)
        if len(scales) != len(sides) or any(word not in ("linear", "log") for word in scales):
            raise InputError(
                f"scale must be 'linear' or 'log', or one per parameter; got {scale!r}."
            )
        if any(word == "log" and low <= 0 for word, (low, _) in zip(scales, sides, strict=True)):
            raise InputError(
                f"A log scale cannot reach zero; got bounds {bounds!r}. "
                "Raise the lower bound, or use scale='linear'."
            )
        return cls(sides, tuple(word == "log" for word in scales), np.ndim(bounds) == 1)

    @property
    def dimension(self) -> int:
        return len(self.sides)

    @cached_property
    def _ends(self) -> Matrix:
        return self._warp(np.array(self.sides).T)

    @property
    def lengths(self) -> Vector:
        """The sides' lengths, each on its own scale."""
        return np.asarray(self._ends[1] - self._ends[0])

    def _warp(self, theta: Matrix) -> Matrix:
        return np.log(theta, out=theta.copy(), where=np.array(self.logarithmic))

    def parameters(self, points: Matrix) -> Matrix:
        """Map points of the unit cube, shape (k, d), to parameters, shape (k,) or (k, d)."""
        theta = self._ends[0] + points * self.lengths
        np.exp(theta, out=theta, where=np.array(self.logarithmic))
        low, high = np.array(self.sides).T
        theta = np.where(points <= 0, low, np.where(points >= 1, high, np.clip(theta, low, high)))
        return theta[:, 0] if self.scalar else theta

    def points(self, name: str, theta: Any) -> Matrix:
        """Map a user's parameters to the unit cube, shape (k, d)."""
        array = _validation.real_array(name, theta)
        if self.dimension > 1 and (array.ndim > 2 or array.shape[-1:] != (self.dimension,)):
            raise InputError(f"{name} must have shape (k, {self.dimension}); got {array.shape}.")
        array = array.reshape(-1, self.dimension)
        low, high = np.array(self.sides).T
        slack = 1e-12 * np.maximum(np.abs(low), np.abs(high))
        inside = ((array >= low - slack) & (array <= high + slack)).all(axis=1)
        if not (inside.size and inside.all()):
            raise InputError(
                f"{name} must lie within {list(self.sides)}; got {array[~inside][:1]}."
            )
        return np.asarray((self._warp(np.clip(array, low, high)) - self._ends[0]) / self.lengths)


def grid(dimension: int, size: int) -> Matrix:
    """Return about ``size`` points of the unit cube, evenly spaced, of shape (n, ..., n, d)."""
    side = np.linspace(0, 1, max(round(size ** (1 / dimension)), 2) + 1)
    return np.stack(np.meshgrid(*[side] * dimension, indexing="ij"), axis=-1)
