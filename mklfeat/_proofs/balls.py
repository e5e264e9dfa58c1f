"""Exact rationals (``fmpq``), balls (``arb``), and the ways between them and floats.

An operation on balls returns a ball that holds every exact result. Where it cannot, the ball is
NaN, which spreads through all later operations and ends as an infinite bound.
"""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from flint import arb, arb_mat, fmpq
from numpy.typing import NDArray

#: Arrays of ``arb``, and of ``fmpq``. NumPy applies their own operations to each entry.
Balls: TypeAlias = NDArray[Any]
Rationals: TypeAlias = NDArray[Any]


def exact(number: Any) -> fmpq:
    """Return the rational that a float, an integer or a fraction is."""
    return fmpq(int(number)) if isinstance(number, Integral) else fmpq(*number.as_integer_ratio())


def each(function: Callable[..., Any], *arrays: Any) -> NDArray[Any]:
    """Apply a function entry by entry, with broadcasting."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays))


def as_matrix(array: NDArray[Any]) -> arb_mat:
    """Return a table of floats, rationals or balls as a matrix, whose products are quick."""
    return arb_mat(*array.shape, array.ravel().tolist())


def as_array(matrix: Any) -> NDArray[Any]:
    """Return the entries of one of FLINT's matrices."""
    return np.fromiter(matrix.entries(), object).reshape(matrix.nrows(), matrix.ncols())


def ceiling(ball: arb) -> arb:
    """Return an exact number that is not below the ball, nor below 0."""
    return ball.upper().max(arb(0)).upper()


def power(base: arb, exponent: Any) -> arb:
    """Bound ``base^exponent`` from above, for a base that is at least 0 and a positive exponent."""
    top = ceiling(base)
    return top if top.is_zero() else ceiling(top ** arb(exponent))


def float_above(ball: arb) -> float:
    """Return a float that is not below any number in the ball."""
    if not ball.is_finite():
        return math.inf
    number = float(ball.upper())
    while not (number == math.inf or arb(number) >= ball):
        number = math.nextafter(number, math.inf)
    return number
