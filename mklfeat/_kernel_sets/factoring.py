"""A built-in kernel's factor ``F``, from a few columns of its Gram matrix, by pivoted Cholesky.

The remainder ``G - F F'`` is a Gram matrix too, so its diagonal bounds all its entries. That needs
a kernel known to be positive semidefinite: another could leave a remainder whose diagonal is 0.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from mklfeat._base import validation
from mklfeat._base.linalg import EPSILON, Indices, Matrix, Vector, dot, inner
from mklfeat.kernels._accuracy import entry_error
from mklfeat.kernels._base import Kernel
from mklfeat.kernels._rows import Pairs, Rows

#: Below this many rows a Gram matrix is cheap, and its bounds are a little tighter.
LEAST_ROWS = 1000
#: With fewer rows for each column, a Newton step on many factors costs more than on the matrices.
_ROWS_PER_COLUMN = 16
_MOST_COLUMNS = 1024  # the k columns of a factor take k^2 / 2 passes over the rows
_FIRST_SAMPLE = 128  # rows that show the rank of a kernel on one column
#: The remainder is rounding once its diagonal is this share of the kernel's.
_FLOOR = 16 * EPSILON
#: Rounding goes both ways, so errors are taken to reach this many times those seen or expected.
_NOISE_MARGIN = 2
_UNSEEN = 2  # the m entries of the diagonal are a small sample of the m^2 that can err
_ROOM = 32  # columns that the factor's array first has room for


@dataclass(frozen=True, eq=False)
class Factor:
    """``F'`` as ``rows``, where ``|G - F F'|_ij <= slack_i slack_j`` for the ``G`` of ``kernel``.

    ``F`` spans the columns of ``G`` at the samples ``pivots``, and is triangular there.
    """

    #: The user's kernel, times the ``scale`` that normalisation put on it.
    kernel: Kernel
    scale: float
    rows: Matrix
    pivots: Indices
    slack: Vector


def most_rank(n_samples: int) -> int:
    return min(n_samples // _ROWS_PER_COLUMN, _MOST_COLUMNS)


def seems_low_rank(kernel: Kernel, rows: Rows) -> bool:
    """Tell from ever larger samples of the rows whether a factor is worth trying for."""
    if (diagonal := kernel._diagonal(rows)) is None:
        return False
    if not math.isfinite(inner(diagonal, diagonal)):
        return False  # forming the matrix says what is wrong
    kernel._evaluate(Pairs(rows[:1], rows))  # so that a bad entry is reported with its own row
    size, most = _FIRST_SAMPLE, most_rank(len(rows))
    shuffled = np.random.default_rng(0).permutation(len(rows))
    while True:
        sample = rows[shuffled[:size]]
        rank = int(lapack.dpstrf(kernel._evaluate(Pairs(sample, sample)).T, lower=True)[2])
        if rank > most or 2 * rank <= size:
            return rank <= most
        size *= 2


def factor(kernel: Kernel, rows: Rows, normalize: bool) -> Factor | None:
    """Factor a kernel, at trace 1 if ``normalize``. Return None if it takes too many columns."""
    diagonal, scale = kernel._diagonal(rows), 1.0
    assert diagonal is not None
    if not diagonal.any():
        nothing = np.zeros((1, len(rows)))
        return Factor(kernel, scale, nothing, np.zeros(0, dtype=np.intp), nothing[0])
    if normalize:
        scale = 1 / float(diagonal.sum())
        kernel, diagonal = scale * kernel, scale * diagonal
    if (found := _pivoted_cholesky(kernel, rows, diagonal)) is None:
        return None
    slack = _slack(found, diagonal, entry_error(kernel, rows))
    return Factor(kernel, scale, found.rows, found.pivots, slack)


class _Cholesky(NamedTuple):
    """``F'``, its pivots, and the diagonal of ``G - F F'`` as computed."""

    rows: Matrix
    pivots: Indices
    remainder: Vector


def _pivoted_cholesky(kernel: Kernel, rows: Rows, diagonal: Vector) -> _Cholesky | None:
    """Add the column of the sample that is worst explained, until only rounding is left."""
    # Each sample's remainder is measured against its own diagonal, as its rounding is.
    units = np.where(diagonal > 0, diagonal, 1.0)
    unexplained, found = diagonal / units, np.zeros((0, len(rows)))
    pivots: list[int] = []
    while unexplained.max() > max(_FLOOR, -_NOISE_MARGIN * unexplained.min()):
        rank, pivot = len(pivots), int(unexplained.argmax())
        if rank == most_rank(len(rows)):
            return None
        if rank == len(found):
            found = _with_room(found)
        column = kernel._evaluate(Pairs(rows[pivot : pivot + 1], rows))[0]
        height = math.sqrt(unexplained[pivot] * units[pivot])
        found[rank] = (column - dot(found[:rank].T, found[:rank, pivot])) / height
        found[rank, pivots], found[rank, pivot] = 0, height  # as they would be without rounding
        unexplained -= found[rank] ** 2 / units
        pivots.append(pivot)
    return _Cholesky(found[: len(pivots)].copy(), np.array(pivots), unexplained * units)


def _with_room(found: Matrix) -> Matrix:
    """Return a copy with room for twice as many columns of the factor."""
    shape = max(2 * len(found), _ROOM), found.shape[1]
    require_room(math.prod(shape))
    larger = np.empty(shape)
    larger[: len(found)] = found
    return larger


def require_room(n_entries: int) -> None:
    """Refuse factors that would not fit beside the copy that a Newton step makes of them."""
    validation.require_memory(16 * n_entries, "The kernels' factors", "Use fewer rows or kernels.")


def _slack(found: _Cholesky, diagonal: Vector, kernel_error: float) -> Vector:
    """Return the root of the remainder's diagonal, raised by the rounding of kernel and factor.

    The factor interpolates sample i from the pivots, with weights ``W_ip``. So it feels an error
    of its own, and one of each pivot's, so weighted. These add up as independent errors do.
    """
    rows, pivots, remainder = found
    weights = solve_triangular(rows[:, pivots], rows, check_finite=False)
    exposure = diagonal + dot(np.square(weights, out=weights).T, diagonal[pivots])
    # An exact remainder has no negative diagonal entry, so one shows how rough the kernel is.
    seen = np.max(-remainder / np.where(exposure > 0, exposure, 1.0))
    noise = _NOISE_MARGIN * max(EPSILON * math.sqrt(len(pivots) + 1), _UNSEEN * seen)
    noise = max(noise, kernel_error)
    return np.asarray(np.sqrt(np.maximum(remainder, 0) + noise * exposure))


def pivot_coef(factor_rows: Matrix, pivots: Indices, coef: Matrix) -> Matrix:
    """Return ``beta`` with ``G[:, pivots] beta = F F' c``, to predict from the pivots alone."""
    rows = factor_rows[: len(pivots)]  # a zero kernel has a row, but no pivot
    return np.asarray(solve_triangular(rows[:, pivots], dot(rows, coef), check_finite=False))
