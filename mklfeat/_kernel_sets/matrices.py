"""The n base kernels on the training points, held as Gram matrices or as explicit features."""

import copy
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
    inner,
    lower_gram,
    p_norm,
    pivoted_factor,
    square_root,
)
from mklfeat._base.rounding import Enclosure, sharp_product, sum_error

#: One call beats a loop over small matrices. From this many rows symv wins, as it reads half.
_SYMV_ROWS = 500
#: From this many rows, the time of a sharp product is in its entries rather than in its calls.
_LARGE_ROWS = 100


@dataclass(frozen=True, eq=False)
class Applied:
    """``K c`` and the block norms ``lambda_r ||Gamma_r||``, with what rounding can hide."""

    function: Enclosure
    block_norms: Vector
    #: No exact block norm is larger.
    ceilings: Vector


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

    @abstractmethod
    def weighted_traces(self, weights: Vector) -> Vector:
        """Return the sum of each ``G_r``'s diagonal, with a weight for each sample."""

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
    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        """Raise the ``computed`` :meth:`gamma_norms` by the most that rounding can have taken."""

    @abstractmethod
    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        """Return lower ceilings than :meth:`gamma_ceilings`, at the cost of several products."""

    @abstractmethod
    def apply(self, weights: Vector, vector: Vector) -> Applied:
        """Return ``K c`` and the block norms, for ``c = vector``."""

    @abstractmethod
    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        """Return the same as :meth:`apply` with less rounding, at the cost of several products."""

    @property
    def per_output(self) -> "KernelMatrices":
        """The kernels of one output, where several outputs share them."""
        return self

    def images_of_each(self, vectors: Matrix) -> Matrix:
        """Return :meth:`images` for each row of ``vectors``."""
        return np.array([self.images(vector) for vector in vectors])

    def gamma_norms_of_each(self, vectors: Matrix) -> Matrix:
        """Return :meth:`gamma_norms` for each row of ``vectors``."""
        return np.array([self.gamma_norms(vector) for vector in vectors])

    def apply_to_each(self, weights: Vector, vectors: Matrix) -> list[Applied]:
        """Return :meth:`apply` for each row of ``vectors``."""
        return [self.apply(weights, vector) for vector in vectors]

    def function(self, weights: Vector, vector: Vector) -> Vector:
        """Return ``K c`` alone."""
        return self.apply(weights, vector).function.values

    @abstractmethod
    def combine(self, weights: Vector) -> Matrix:
        """Return a new Fortran-ordered array whose lower triangle is ``sum_r weights_r G_r``."""

    @abstractmethod
    def factored(self) -> "Features":
        """Return the same kernels as features."""

    def formed(self, weights: Vector) -> Matrix:
        """Return the whole of ``sum_r weights_r G_r``, with nothing left out."""
        lower = np.tril(self.combine(weights))
        return np.asarray(lower + np.tril(lower, -1).T)

    def merged(self, weights: Vector) -> "KernelMatrices":
        """Return the one kernel ``sum_r weights_r G_r``."""
        return Grams.of(np.ascontiguousarray(self.formed(weights))[None])

    def scaled(self, factors: Vector) -> "KernelMatrices":
        """Return the kernels ``factors_r G_r`` as solvers see them, without any remainder."""
        features = self.factored()
        return Features(features.rows * features.spread(np.sqrt(factors))[:, None], features.sizes)

    def unabridged(self) -> "KernelMatrices | None":
        """Return the same kernels with slower, tighter bounds, if these leave something out."""
        return None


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

    @cached_property
    def diagonal(self) -> Vector:
        return np.abs(self.matrix.diagonal())

    def sharp_image(self, vector: Enclosure) -> Enclosure:
        """Return ``G vector``. A large matrix saves time, as its diagonal bounds the rest."""
        is_large = len(self.matrix) >= _LARGE_ROWS
        # Twice the diagonal leaves room for a matrix that is definite only to rounding.
        return sharp_product(self.matrix, vector, 2 * self.diagonal.max() if is_large else None)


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

    def weighted_traces(self, weights: Vector) -> Vector:
        return np.array([inner(gram.diagonal, weights) for gram in self.grams])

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

    def images_of_each(self, vectors: Matrix) -> Matrix:
        if len(vectors) == 1:
            return self.images(vectors[0])[None]
        # One product per matrix reads it once, however many vectors there are.
        return np.array([dot(gram.matrix, vectors.T).T for gram in self.grams]).swapaxes(0, 1)

    def gamma_norms_of_each(self, vectors: Matrix) -> Matrix:
        squares = np.einsum("trj,tj->tr", self.images_of_each(vectors), vectors)
        return np.asarray(np.sqrt(np.maximum(squares, 0)))

    def _doubt(self, vector: Vector) -> Vector:
        """Return how far the rounding of the entries themselves may have lowered each ``v'G v``.

        It can make a singular matrix indefinite, and a huge ``v`` would gain from that.
        """
        diagonals = np.array([gram.diagonal for gram in self.grams])
        return np.asarray(EPSILON * np.sqrt(len(vector)) * dot(diagonals, vector**2))

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        # As |G_ij| <= sqrt(G_ii G_jj), the terms of v'G v add up to at most trace(G) v'v in size.
        # They pass through two sums, and a third share covers the doubt.
        sizes = self.traces * inner(vector, vector)
        return np.sqrt(computed**2 + 3 * sum_error(len(vector)) * sizes)

    def _sharp_images(self, vector: Vector) -> tuple[Enclosure, Enclosure]:
        """Return each ``G_r vector`` as a row, and each ``vector' G_r vector``."""
        exact = Enclosure.exact(vector)
        products = [gram.sharp_image(exact) for gram in self.grams]
        images = np.array([product.values for product in products])
        errors = np.array([product.errors for product in products])
        squares = sharp_product(images, exact)
        inherited = dot(errors, np.abs(vector))
        return Enclosure(images, errors), Enclosure(squares.values, squares.errors + inherited)

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        _, squares = self._sharp_images(vector)
        return np.sqrt(np.maximum(squares.values, 0) + squares.errors + self._doubt(vector))

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        active = self.take(np.flatnonzero(weights))
        return self._applied(active, weights, vector, active.images(vector))

    def apply_to_each(self, weights: Vector, vectors: Matrix) -> list[Applied]:
        active = self.take(np.flatnonzero(weights))
        pairs = zip(vectors, active.images_of_each(vectors), strict=True)
        return [self._applied(active, weights, vector, images) for vector, images in pairs]

    def _applied(self, active: "Grams", weights: Vector, vector: Vector, images: Matrix) -> Applied:
        """Finish :meth:`apply`, given the ``images`` under the ``active`` kernels."""
        support = np.flatnonzero(weights)
        shares = weights[support]
        squares = np.maximum(dot(images, vector), 0)
        # K is a Gram matrix too, so the terms of (K c)_i add up to sqrt(K_ii trace(K) c'c) at most.
        diagonal = dot(np.array([gram.diagonal for gram in active.grams]).T, shares)
        sizes = np.sqrt(diagonal) * np.sqrt(diagonal.sum() * inner(vector, vector))
        function = Enclosure(dot(images.T, shares), sum_error(len(vector) + len(shares)) * sizes)
        norms, ceilings = np.zeros((2, len(self)))
        norms[support] = shares * np.sqrt(squares + active._doubt(vector))
        ceilings[support] = shares * active.gamma_ceilings(vector, np.sqrt(squares))
        return Applied(function, norms, ceilings)

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        support = np.flatnonzero(weights)
        active, shares = self.take(support), weights[support]
        images, squares = active._sharp_images(vector)
        mixed = sharp_product(images.values.T, Enclosure.exact(shares))
        function = Enclosure(mixed.values, mixed.errors + dot(images.errors.T, shares))
        doubted = np.maximum(squares.values, 0) + active._doubt(vector)
        norms, ceilings = np.zeros((2, len(self)))
        norms[support] = shares * np.sqrt(doubted)
        ceilings[support] = shares * np.sqrt(doubted + squares.errors)
        return Applied(function, norms, ceilings)

    def combine(self, weights: Vector) -> Matrix:
        if self.stack is not None and np.count_nonzero(weights) > len(self) / 2:
            return dot(self.stack.reshape(len(self), -1).T, weights).reshape(self.n_samples, -1).T
        total = np.zeros(self.n_samples**2)
        for index in np.flatnonzero(weights):
            blas.daxpy(self.grams[index].matrix.ravel(), total, a=weights[index])
        return total.reshape(self.n_samples, -1).T

    def formed(self, weights: Vector) -> Matrix:
        return self.combine(weights).T

    def scaled(self, factors: Vector) -> "Grams":
        stack = np.array([gram.matrix for gram in self.grams])
        stack *= factors[:, None, None]
        return Grams.of(stack)

    def factored(self) -> "Features":
        return Features.of([gram.factor for gram in self.grams])


@dataclass(frozen=True, eq=False)
class Features(KernelMatrices):
    """Kernels held as features: ``rows`` stacks each ``F_r'``, which has ``sizes[r]`` rows."""

    rows: Matrix
    sizes: Indices

    #: Whether the features are the user's own, so that their coefficients mean something.
    is_explicit = True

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

    def weighted_traces(self, weights: Vector) -> Vector:
        return self.block_sums(np.einsum("ij,ij,j->i", self.rows, self.rows, weights))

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
        # Building a sparse matrix takes longer than a small product, so only its values are new.
        gammas = copy.copy(self._block_pattern)
        gammas.data = dot(self.rows, vector)
        return np.asarray(gammas @ self.rows)

    @cached_property
    def _block_pattern(self) -> sparse.csr_array:
        """A row for each block, with an entry for each of its features."""
        count = len(self.rows)
        return sparse.csr_array((np.ones(count), np.arange(count), self.starts))

    def gamma_norms(self, vector: Vector) -> Vector:
        return self._lengths(dot(self.rows, vector))

    def _lengths(self, values: Vector) -> Vector:
        """Return the length of each block of a vector with one entry per feature."""
        return np.sqrt(self.block_sums(values**2))

    def _length_ceilings(self, values: Enclosure) -> Vector:
        return np.asarray(self._lengths(values.largest) * (1 + sum_error(int(self.sizes.max()))))

    @cached_property
    def _sample_lengths(self) -> Vector:
        """The length of each sample's features, over all the blocks."""
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows)))

    def _gamma_errors(self, vector: Vector) -> Vector:
        """Bound the length of the error in each ``F_r' vector``, by Cauchy-Schwarz."""
        return np.asarray(sum_error(len(vector)) * np.sqrt(self.traces * inner(vector, vector)))

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        return computed * (1 + sum_error(int(self.sizes.max()))) + self._gamma_errors(vector)

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        return self._length_ceilings(sharp_product(self.rows, Enclosure.exact(vector)))

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        w = self.spread(weights) * dot(self.rows, vector)
        norms, w_errors = self._lengths(w), weights * self._gamma_errors(vector)
        reach = p_norm(w_errors, 2) + sum_error(int(np.count_nonzero(w))) * p_norm(norms, 2)
        function = Enclosure(dot(self.rows.T, w), reach * self._sample_lengths)
        return Applied(function, norms, self._length_ceilings(Enclosure.exact(w)) + w_errors)

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        support = np.flatnonzero(weights)
        active = self.take(support)
        gamma = sharp_product(active.rows, Enclosure.exact(vector))
        w = gamma.times(active.spread(weights[support]))
        norms, ceilings = np.zeros((2, len(self)))
        norms[support], ceilings[support] = active._lengths(w.values), active._length_ceilings(w)
        return Applied(sharp_product(active.rows.T, w), norms, ceilings)

    def combine(self, weights: Vector) -> Matrix:
        if not weights.any():
            return np.zeros((self.n_samples, self.n_samples), order="F")
        return lower_gram(self.weighted_rows(weights).T)

    def merged(self, weights: Vector) -> "Features":
        rows = frozen(self.weighted_rows(weights))
        return Features(rows, np.array([len(rows)]))

    def factored(self) -> "Features":
        return self
