"""Linear algebra for columns whose sizes differ by many orders of magnitude.

A usual factorisation errs by a rounding of the largest column, which can exceed the smallest one.
These err in each column by a rounding of that column alone.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from mklfeat._base.linalg import EPSILON, Matrix, Vector, dot

#: What is left of a column is rounding, once it is this share of the column's own length.
_EXPLAINED = 256 * EPSILON


class Graded(NamedTuple):
    """``columns = basis @ coordinates``, with orthonormal columns in ``basis``.

    The rows of ``coordinates`` fall in size, and no entry exceeds the pivot of its row.
    """

    basis: Matrix
    coordinates: Matrix


def graded(columns: Matrix, lengths: Vector | None = None) -> Graded:
    """Run Gram-Schmidt on the longest remaining column first, until only rounding is left.

    If something has been projected out of the columns, ``lengths`` are those from before.
    """
    lengths = np.linalg.norm(columns, axis=0) if lengths is None else lengths
    outer, rest = qr(columns, mode="economic", check_finite=False)
    basis, coordinates = np.zeros((len(rest), len(rest))), np.zeros(rest.shape)
    rank = 0
    while rank < len(rest):
        left = np.linalg.norm(rest, axis=0)
        # Without this, the rounding of a huge dependent column would pass for a small feature.
        is_spent = left <= _EXPLAINED * lengths
        if is_spent.all():
            break
        rest[:, is_spent], left[is_spent] = 0, 0
        direction = rest[:, left.argmax()] / left.max()
        direction -= dot(basis[:rank].T, dot(basis[:rank], direction))
        basis[rank] = direction / np.linalg.norm(direction)
        coordinates[rank] = dot(rest.T, basis[rank])
        rest -= np.outer(basis[rank], coordinates[rank])
        rank += 1
    return Graded(dot(outer, basis[:rank].T), coordinates[:rank])


def of_graded_rows(matrix: Matrix) -> Graded:
    """Factor a matrix whose rows differ in size. Sorted, each row errs by its own rounding."""
    order = np.argsort(-np.abs(matrix).max(axis=1), kind="stable")
    basis, triangle, pivots = qr(matrix[order], mode="economic", pivoting=True, check_finite=False)
    return Graded(basis[np.argsort(order)], triangle[:, np.argsort(pivots)])
