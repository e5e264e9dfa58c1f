"""Kernels of the distance ``d = ||x - z||`` or of the inner product ``x.z``."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, kve

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix
from mklfeat.kernels._base import Kernel
from mklfeat.kernels._rows import Pairs, Rows

#: exp(-230) is 1e-100. Smaller entries make subnormal numbers later, which are very slow.
SMALLEST_EXPONENT = -230.0


@dataclass(frozen=True, repr=False)
class Gaussian(Kernel):
    """The kernel ``exp(-d^2 / (2 length_scale^2))``."""

    length_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.number("length_scale", self.length_scale, above=0)

    def _evaluate(self, pairs: Pairs) -> Matrix:
        exponent = self._squared_distances(pairs) * (-0.5 / self.length_scale**2)
        return np.exp(np.maximum(exponent, SMALLEST_EXPONENT, out=exponent), out=exponent)

    def _squared_distances(self, pairs: Pairs) -> Matrix:
        return pairs.squared_distances(pairs.right.positions(self.columns))


@dataclass(frozen=True, repr=False)
class Matern(Kernel):
    """The Matérn kernel of smoothness ``0 < nu <= 30``, scaled as in scikit-learn.

    ``nu = 0.5`` is ``exp(-d / length_scale)``, and the Gaussian is its limit for large ``nu``.
    """

    length_scale: float = 1.0
    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.number("length_scale", self.length_scale, above=0)
        if validation.number("nu", self.nu, above=0) > 30:
            raise InputError(f"nu must be at most 30; got {self.nu:g}. Use Gaussian, its limit.")

    def _evaluate(self, pairs: Pairs) -> Matrix:
        squares = pairs.squared_distances(pairs.right.positions(self.columns))
        nu = self.nu
        t = np.minimum(np.sqrt(2 * nu * squares) / self.length_scale, -SMALLEST_EXPONENT)
        polynomials = {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1 / 3, 1.0, 1.0]}
        if nu in polynomials:
            return np.asarray(np.polyval(polynomials[nu], t) * np.exp(-t))
        with np.errstate(all="ignore"):
            values = np.exp((1 - nu) * math.log(2) - gammaln(nu) + nu * np.log(t) - t) * kve(nu, t)
        # The Bessel function overflows only where the kernel is 1 to rounding.
        return np.where(np.isfinite(values), values, 1.0)


@dataclass(frozen=True, repr=False)
class Polynomial(Kernel):
    """The kernel ``(x.z + offset)^degree``."""

    degree: int = 2
    offset: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.count("degree", self.degree)
        validation.number("offset", self.offset, least=0)

    def _evaluate(self, pairs: Pairs) -> Matrix:
        base = pairs.inner_products(pairs.right.positions(self.columns)) + self.offset
        # pow() of a negative base is some twenty times slower than of a positive one.
        with np.errstate(over="ignore"):
            size = np.abs(base) ** self.degree
        return np.copysign(size, base) if self.degree % 2 else size


@dataclass(frozen=True, repr=False)
class Linear(Kernel):
    """The kernel ``x.z``. A problem with only these never forms an m x m matrix."""

    def _evaluate(self, pairs: Pairs) -> Matrix:
        return pairs.inner_products(pairs.right.positions(self.columns))

    def _features(self, rows: Rows) -> Matrix:
        return rows.numbers(rows.positions(self.columns))
