"""The n base kernels on the training points, held as Gram matrices or as explicit features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mklfeat._base.linalg import (
    EPSILON,
    Indices,
    Matrix,
    Vector,
    dot,
    frozen,
    lower_gram,
    pivoted_factor,
    square_root,
)

#: One call beats a loop over small matrices. From this many rows symv wins, as it reads half.
_SYMV_ROWS = 500


class KernelMatrices(ABC):
    """The matrices ``G_r = F_r F_r'``, known to the rest of the package by what they do."""

    @abstractmethod
    def __len__(self) -> int:
        """Return n, the number of kernels."""

    @property
    @abstractmethod
    def n_samples(self) -> int:
        """m, the number of samples."""

    @property
    @abstractmethod
    def traces(self) -> Vector:
        """The trace of each ``G_r``."""

    @property
    @abstractmethod
    def n_entries(self) -> int:
        """At most how many numbers the features ``F_r`` hold."""

    @abstractmethod
    def span(self, weights: Vector) -> Matrix:
        """Return ``M`` with ``M M' = sum_r weights_r G_r``, whose columns span the functions."""

    @abstractmethod
    def take(self, indices: Indices) -> "KernelMatrices":
        """Return some of the kernels. Gram matrices are shared, not copied."""

    @abstractmethod
    def images(self, vector: Vector) -> Matrix:
        """Return the n x m matrix whose rows are ``G_r vector``."""

    @abstractmethod
    def gamma_norms(self, vector: Vector) -> Vector:
        """Return ``||Gamma_r|| = sqrt(vector' G_r vector)`` for each r."""

    @abstractmethod
    def apply(self, weights: Vector, vector: Vector) -> tuple[Vector, Vector]:
        """Return ``K c`` and the block norms ``lambda_r ||Gamma_r||``, for ``c = vector``."""

    @abstractmethod
    def combine(self, weights: Vector) -> Matrix:
        """Return a new Fortran-ordered array whose lower triangle is ``sum_r weights_r G_r``."""

    @abstractmethod
    def factored(self) -> "Features":
        """Return the same kernels as features."""


@dataclass(frozen=True, eq=False)
class Gram:
    """One symmetric, positive semidefinite matrix, factored when first asked."""

    matrix: Matrix

    @cached_property
    def factor(self) -> Matrix:
        return frozen(pivoted_factor(self.matrix))

    @cached_property
    def trace(self) -> float:
        return float(self.matrix.trace())


@dataclass(frozen=True, eq=False)
class Grams(KernelMatrices):
    """Kernels held as m x m matrices."""

    grams: tuple[Gram, ...]
    #: The array that the matrices are the slices of, if there is one.
    stack: Matrix | None = None

    @classmethod
    def of(cls, stack: Matrix) -> "Grams":
        """Take over an array of shape (n, m, m)."""
        return cls(tuple(Gram(matrix) for matrix in frozen(stack)), stack)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would write the slices out a second time.
        return (Grams, (self.grams,)) if self.stack is None else (Grams.of, (self.stack,))

    def __len__(self) -> int:
        return len(self.grams)

    @property
    def n_samples(self) -> int:
        return len(self.grams[0].matrix)

    @cached_property
    def traces(self) -> Vector:
        return np.array([gram.trace for gram in self.grams])

    @property
    def n_entries(self) -> int:
        return len(self) * self.n_samples**2

    def span(self, weights: Vector) -> Matrix:
        return square_root(self.combine(weights))

    def take(self, indices: Indices) -> "Grams":
        if np.array_equal(indices, np.arange(len(self))):
            return self
        return Grams(tuple(self.grams[index] for index in indices))

    def images(self, vector: Vector) -> Matrix:
        if self.stack is not None and len(vector) < _SYMV_ROWS:
            return dot(self.stack.reshape(-1, len(vector)), vector).reshape(len(self), -1)
        return np.array([blas.dsymv(1.0, gram.matrix.T, vector) for gram in self.grams])

    def gamma_norms(self, vector: Vector) -> Vector:
        return np.sqrt(np.maximum(dot(self.images(vector), vector), 0))

    def apply(self, weights: Vector, vector: Vector) -> tuple[Vector, Vector]:
        support = np.flatnonzero(weights)
        images = self.take(support).images(vector)
        # For a huge c near the null space, c'Gc is all rounding, and could even be negative.
        # These norms go into upper bounds, so they are charged for it.
        diagonals = np.array([self.grams[index].matrix.diagonal() for index in support])
        rounding = EPSILON * np.sqrt(len(vector)) * dot(diagonals, vector**2)
        norms = np.zeros(len(self))
        norms[support] = weights[support] * np.sqrt(np.maximum(dot(images, vector), 0) + rounding)
        return dot(images.T, weights[support]), norms

    def combine(self, weights: Vector) -> Matrix:
        if self.stack is not None and np.count_nonzero(weights) > len(self) / 2:
            return dot(self.stack.reshape(len(self), -1).T, weights).reshape(self.n_samples, -1).T
        total = np.zeros(self.n_samples**2)
        for index in np.flatnonzero(weights):
            blas.daxpy(self.grams[index].matrix.ravel(), total, a=weights[index])
        return total.reshape(self.n_samples, -1).T

    def factored(self) -> "Features":
        return Features.of([gram.factor for gram in self.grams])


@dataclass(frozen=True, eq=False)
class Features(KernelMatrices):
    """Kernels held as features: ``rows`` stacks each ``F_r'``, which has ``sizes[r]`` rows."""

    rows: Matrix
    sizes: Indices

    @classmethod
    def of(cls, blocks: Sequence[Matrix]) -> "Features":
        """Copy a list of m x k_r matrices."""
        sizes = np.array([block.shape[1] for block in blocks])
        rows = np.empty((sizes.sum(), len(blocks[0])))
        return cls(np.concatenate([block.T for block in blocks], out=rows), sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def n_samples(self) -> int:
        return int(self.rows.shape[1])

    @cached_property
    def starts(self) -> Indices:
        """Where each block starts in ``rows``, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def traces(self) -> Vector:
        return self.block_sums(np.einsum("ij,ij->i", self.rows, self.rows))

    @property
    def n_entries(self) -> int:
        return self.rows.size

    def span(self, weights: Vector) -> Matrix:
        return self.weighted_rows(weights).T

    def block_sums(self, values: Vector) -> Vector:
        """Sum a vector with one entry per feature over each block."""
        return np.add.reduceat(values, self.starts[:-1])

    def spread(self, values: Vector) -> Vector:
        """Repeat a vector with one entry per block for each of the block's features."""
        return np.repeat(values, self.sizes)

    def split(self, values: Matrix) -> list[Matrix]:
        """Cut an array with one entry per feature into its blocks."""
        return [values[start:end] for start, end in pairwise(self.starts.tolist())]

    def members(self, indices: Indices) -> Indices:
        """Return the positions in ``rows`` of the features of some blocks."""
        sizes = self.sizes[indices]
        shifts = self.starts[indices] - (np.cumsum(sizes) - sizes)
        return np.asarray(np.arange(sizes.sum()) + np.repeat(shifts, sizes))

    def weighted_rows(self, weights: Vector) -> Matrix:
        """Return ``M'``, with ``M M' = sum_r weights_r G_r``."""
        roots = self.spread(np.sqrt(weights))
        rows = self.rows[roots > 0]
        rows *= roots[roots > 0, None]
        return rows

    def take(self, indices: Indices) -> "Features":
        if np.array_equal(indices, np.arange(len(self))):
            return self
        return Features(self.rows[self.members(indices)], self.sizes[indices])

    def images(self, vector: Vector) -> Matrix:
        gamma = dot(self.rows, vector)
        return np.asarray(sparse.csr_array((gamma, np.arange(len(gamma)), self.starts)) @ self.rows)

    def gamma_norms(self, vector: Vector) -> Vector:
        return np.sqrt(self.block_sums(dot(self.rows, vector) ** 2))

    def apply(self, weights: Vector, vector: Vector) -> tuple[Vector, Vector]:
        w = self.spread(weights) * dot(self.rows, vector)
        return dot(self.rows.T, w), np.sqrt(self.block_sums(w**2))

    def combine(self, weights: Vector) -> Matrix:
        if not weights.any():
            return np.zeros((self.n_samples, self.n_samples), order="F")
        return lower_gram(self.weighted_rows(weights).T)

    def factored(self) -> "Features":
        return self
