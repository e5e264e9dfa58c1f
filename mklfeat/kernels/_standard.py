"""Kernels of the distance ``d = ||x - z||`` or of the inner product ``x.z``."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, kve

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector, rank_in_any_units
from mklfeat.kernels._base import Kernel
from mklfeat.kernels._rows import Columns, Pairs, Rows

#: exp(-230) is 1e-100. Smaller entries make subnormal numbers later, which are very slow.
SMALLEST_EXPONENT = -230.0
#: Past this smoothness the Bessel function overflows where the kernel is visibly below 1.
_LARGEST_NU = 30
#: The Matern kernel of these smoothnesses is ``exp(-t)`` times these polynomials in t.
CLOSED_MATERNS = {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1 / 3, 1.0, 1.0]}
#: Distances near a length scale within this range have squares far from overflow and underflow.
_SHORT, _LONG = 2.0**-200, 2.0**200


def _unit_near(length_scale: float) -> float:
    """Return the power of two to measure distances in. It is mostly 1, so kernels share them."""
    return 1.0 if _SHORT < length_scale < _LONG else math.ldexp(0.5, math.frexp(length_scale)[1])


@dataclass(frozen=True, repr=False)
class Gaussian(Kernel):
    """The kernel ``exp(-d^2 / (2 length_scale^2))``.

    Parameters
    ----------
    length_scale : float, default 1
        The distance over which the kernel falls; positive.
    columns : int, str or a list of them, optional
        The columns of ``X`` that the kernel reads, by position or name. By default all.
    name : str, optional
        What reports and plots call the kernel.

    Raises
    ------
    InputError
        If ``length_scale`` is not a positive number.

    Examples
    --------
    >>> mf.kernels.Gaussian(2.0)([0.0, 2.0]).round(3).tolist()
    [[1.0, 0.607], [0.607, 1.0]]
    """

    length_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(length_scale=validation.number("length_scale", self.length_scale, above=0))

    def _evaluate(self, pairs: Pairs) -> Matrix:
        scale = self.length_scale / _unit_near(self.length_scale)
        with np.errstate(over="ignore"):
            exponent = self._squared_distances(pairs) * (-0.5 / scale**2)
        return np.exp(np.maximum(exponent, SMALLEST_EXPONENT, out=exponent), out=exponent)

    def _diagonal(self, training: Rows) -> Vector:
        return np.ones(len(training))

    def _squared_distances(self, pairs: Pairs) -> Matrix:
        positions = pairs.right.positions(self.columns)
        return pairs.squared_distances(positions, _unit_near(self.length_scale))


@dataclass(frozen=True, repr=False)
class Matern(Kernel):
    """The Matérn kernel of smoothness ``0 < nu <= 30``, scaled as in scikit-learn.

    ``nu = 0.5`` is ``exp(-d / length_scale)``, and the Gaussian is its limit for large ``nu``.

    Parameters
    ----------
    length_scale : float, default 1
        The distance over which the kernel falls; positive.
    nu : float, default 1.5
        The smoothness. The values 0.5, 1.5 and 2.5 have closed forms, and are the quickest.
    columns : int, str or a list of them, optional
        The columns of ``X`` that the kernel reads, by position or name. By default all.
    name : str, optional
        What reports and plots call the kernel.

    Raises
    ------
    InputError
        If ``length_scale`` or ``nu`` is out of its range.
    """

    length_scale: float = 1.0
    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(
            length_scale=validation.number("length_scale", self.length_scale, above=0),
            nu=validation.number("nu", self.nu, above=0),
        )
        if self.nu > _LARGEST_NU:
            raise InputError(
                f"nu must be at most {_LARGEST_NU}; got {self.nu:g}. Use Gaussian, its limit."
            )

    def _evaluate(self, pairs: Pairs) -> Matrix:
        nu, unit = self.nu, _unit_near(self.length_scale)
        squares = pairs.squared_distances(pairs.right.positions(self.columns), unit)
        with np.errstate(over="ignore"):
            t = np.sqrt(2 * nu * squares) / (self.length_scale / unit)
        t = np.minimum(t, -SMALLEST_EXPONENT)
        if nu in CLOSED_MATERNS:
            return np.asarray(np.polyval(CLOSED_MATERNS[nu], t) * np.exp(-t))
        with np.errstate(all="ignore"):
            values = np.exp((1 - nu) * math.log(2) - gammaln(nu) + nu * np.log(t) - t) * kve(nu, t)
        # The Bessel function overflows only where the kernel is 1 to rounding.
        return np.where(np.isfinite(values), values, 1.0)

    def _diagonal(self, training: Rows) -> Vector:
        return np.ones(len(training))


@dataclass(frozen=True, repr=False)
class Polynomial(Kernel):
    """The kernel ``(x.z + offset)^degree``.

    Parameters
    ----------
    degree : int, default 2
        The power; at least 1.
    offset : float, default 1
        Nonnegative. At 0 the kernel has no terms of lower degree.
    columns : int, str or a list of them, optional
        The columns of ``X`` that the kernel reads, by position or name. By default all.
    name : str, optional
        What reports and plots call the kernel.

    Raises
    ------
    InputError
        If ``degree`` or ``offset`` is out of its range.
    """

    degree: int = 2
    offset: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(
            degree=validation.count("degree", self.degree),
            offset=validation.number("offset", self.offset, least=0),
        )
        validation.number("degree", self.degree)  # a whole number may be beyond every float

    def _evaluate(self, pairs: Pairs) -> Matrix:
        base = pairs.inner_products(pairs.right.positions(self.columns)) + self.offset
        # pow() of a negative base is some twenty times slower than of a positive one.
        with np.errstate(over="ignore"):
            size = np.abs(base) ** self.degree
        return np.copysign(size, base) if self.degree % 2 else size

    def _diagonal(self, training: Rows) -> Vector:
        with np.errstate(over="ignore"):
            return (_squared_lengths(training, self.columns) + self.offset) ** self.degree

    def _most_rank(self, training: Rows) -> int:
        # It has a feature for each monomial, and the offset acts as one more column.
        width = len(training.positions(self.columns)) + (self.offset > 0)
        return min(math.comb(width + self.degree - 1, self.degree), super()._most_rank(training))


@dataclass(frozen=True, repr=False)
class Linear(Kernel):
    """The kernel ``x.z``. A problem with only these never forms an m x m matrix.

    Parameters
    ----------
    columns : int, str or a list of them, optional
        The columns of ``X`` that the kernel reads, by position or name. By default all.
    name : str, optional
        What reports and plots call the kernel.

    Examples
    --------
    >>> mf.kernels.Linear()([[1.0, 2.0], [0.0, 3.0]]).tolist()
    [[5.0, 6.0], [6.0, 9.0]]
    """

    def _evaluate(self, pairs: Pairs) -> Matrix:
        return pairs.inner_products(pairs.right.positions(self.columns))

    def _diagonal(self, training: Rows) -> Vector:
        return _squared_lengths(training, self.columns)

    def _most_rank(self, training: Rows) -> int:
        return rank_in_any_units(training.numbers(training.positions(self.columns)))


def _squared_lengths(rows: Rows, columns: Columns) -> Vector:
    numbers = rows.numbers(rows.positions(columns))
    return np.asarray(np.einsum("ij,ij->i", numbers, numbers))
