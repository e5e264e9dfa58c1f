"""The n base kernels on the training points, held as Gram matrices or as explicit features."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mklfeat._base.linalg import (
    EPSILON,
    Indices,
    Mask,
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
from mklfeat._base.twofold import Twofold
from mklfeat._kernel_sets.visiting import MOST_VISITED, Source
from mklfeat.kernels._accuracy import has_finer_values

#: One call beats a loop over small matrices. From this many rows symv wins, as it reads half.
_SYMV_ROWS = 500
#: From this many rows, the time of a sharp product is in its entries rather than in its calls.
_LARGE_ROWS = 100
#: Features are steep if one is larger than the first number, or exceeds another of its kernel by
#: the second. Their Gram matrix then has fewer digits for the small ones than a certificate needs.
_STEEP_SIZE, _STEEP_SPREAD = 1e3, 1e4

#: Some ``w_r``, by their kernels' places. Each has a row per feature, and a column per output.
Blocks: TypeAlias = dict[int, Matrix]


def are_steep(largest: Any, smallest: Any) -> Any:
    """Tell from the sizes of its largest and its smallest feature whether a kernel is steep."""
    return (largest > _STEEP_SIZE) | (largest > _STEEP_SPREAD * smallest)


class FineRows(NamedTuple):
    """Features to twice the precision, and the relative error that is left in each entry."""

    rows: Twofold
    error: float


@dataclass(frozen=True, eq=False)
class Applied:
    """``K c`` and the block norms ``lambda_r ||Gamma_r||``, with what rounding can hide."""

    function: Enclosure
    block_norms: Vector
    #: No exact block norm is larger.
    ceilings: Vector
    #: The ``w_r`` of the active kernels that have explicit features. The bounds hold for these too.
    blocks: Blocks = field(default_factory=dict)

    def plus(self, other: "Applied") -> "Applied":
        """Add a function of other kernels in the same list, or of their later terms."""
        return Applied(
            self.function.plus(other.function),
            np.hypot(self.block_norms, other.block_norms),
            np.hypot(self.ceilings, other.ceilings),
            other.blocks | self.blocks,
        )

    def among(self, places: Indices, n_kernels: int) -> "Applied":
        """Return it for a longer list, in which its kernels have these places."""
        norms, ceilings = np.zeros((2, n_kernels))
        norms[places], ceilings[places] = self.block_norms, self.ceilings
        listed = places.tolist()
        blocks = {listed[r]: w for r, w in self.blocks.items()}
        return Applied(self.function, norms, ceilings, blocks)

    @classmethod
    def of_outputs(cls, each: Sequence["Applied"]) -> "Applied":
        """Put the outputs together, laid out row by row and under the Frobenius norm."""
        if len(each) == 1:
            return each[0]
        values = np.column_stack([applied.function.values for applied in each])
        errors = np.column_stack([applied.function.errors for applied in each])
        ceilings = np.hypot.reduce([applied.ceilings for applied in each])
        return cls(
            Enclosure(values.ravel(), errors.ravel()),
            np.hypot.reduce([applied.block_norms for applied in each]),
            ceilings * (1 + 2 * sum_error(len(each))),
            {r: np.hstack([applied.blocks[r] for applied in each]) for r in each[0].blocks},
        )


class Part(NamedTuple):
    """Kernels that are held alike, and their places in the whole list, in rising order."""

    matrices: "KernelMatrices"
    places: Indices


class Terms(NamedTuple):
    """Each kernel's ``first`` term, and the ``later`` ones of those that are held as sums.

    The features of a sum are its terms' side by side, so the terms' norms add as squares.
    """

    first: "KernelMatrices"
    later: tuple[Part, ...] = ()
    #: Raises a norm by the rounding of that addition, and of a scale that the terms share.
    stretch: float = 1.0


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

    def applied(self, weights: Vector, vector: Vector, blocks: Blocks, *, sharp: bool) -> Applied:
        """Return the function with these ``blocks``, and ``lambda_r F_r' c`` for other kernels."""
        by_coef = self.sharp_apply if sharp else self.apply
        if not blocks:
            return by_coef(weights, vector)
        places = np.array(sorted(blocks))
        features, terms = self.own_features(places), self.take(places).terms
        outputs = np.concatenate([blocks[r] for r in places.tolist()]).T
        own = Applied.of_outputs([features.apply_blocks(w, sharp=sharp) for w in outputs])
        for later, at in terms.later:
            by_later = later.applied(weights[places[at]], vector, {}, sharp=sharp)
            own = own.plus(by_later.among(at, len(places)))
        own = replace(own, ceilings=own.ceilings * terms.stretch)
        own, others = replace(own.among(places, len(self)), blocks=blocks), weights.copy()
        others[places] = 0
        return own.plus(by_coef(others, vector)) if others.any() else own

    @property
    def terms(self) -> Terms:
        """The kernels term by term. Most are held in one piece."""
        return Terms(self)

    def own_features(self, places: Indices) -> "Features":
        """Return the features that the ``w_r`` of these kernels belong to, for one output."""
        return self.per_output.take(places).terms.first.factored()

    @property
    def explicit(self) -> Mask:
        """Which kernels are held as their own features, and as nothing else."""
        return np.zeros(len(self), dtype=bool)

    @property
    def steep(self) -> Mask:
        """Which have own features so large, or so unequal, that ``F_r' c`` loses ``w_r``."""
        return np.zeros(len(self), dtype=bool)

    @cached_property
    def feature_counts(self) -> Indices:
        """How many entries of its own ``w_r`` an answer keeps for each kernel and output."""
        counts, places = np.zeros(len(self), int), np.flatnonzero(self.explicit | self.steep)
        if places.size:
            counts[places] = self.own_features(places).sizes
        return counts

    @property
    def as_features(self) -> "Features | None":
        """The kernels as features, if none is held as a matrix."""
        return None

    def levels(self, weights: Vector) -> Vector | float:
        """Return the size of the diagonal of ``K``, which Newton's methods measure rounding by."""
        return inner(weights, self.traces) / self.n_samples

    @property
    def gram_error(self) -> float:
        """Bound the error in entry ij of a formed ``G_r``, as a share of ``sqrt(G_ii G_jj)``."""
        return 0.0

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
        error = self.gram_error and self.gram_error + sum_error(len(self))
        return Grams.of(np.ascontiguousarray(self.formed(weights))[None], [error])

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
    #: Entry ij is within this share of ``sqrt(G_ii G_jj)`` of the exact kernel's.
    entry_error: float = 0.0
    source: Source | None = None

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
        image = sharp_product(self.matrix, vector, 2 * self.diagonal.max() if is_large else None)
        slack = np.sqrt(self.entry_error * self.diagonal)
        return Enclosure(image.values, image.errors + slack * inner(slack, vector.largest))

    def unabridged(self) -> "Gram":
        """Return it with sharp products that evaluate its kernel more finely, if there are such."""
        if self.source and has_finer_values(self.source.kernel):
            return _VisitedGram(self.matrix, self.entry_error, self.source)
        return self


class _VisitedGram(Gram):
    def sharp_image(self, vector: Enclosure) -> Enclosure:
        assert self.source
        return self.source.image(vector.values)


@dataclass(frozen=True, eq=False)
class Grams(KernelMatrices):
    """Kernels held as m x m matrices."""

    grams: tuple[Gram, ...]
    #: The array that the matrices are the slices of, if there is one.
    stack: Matrix | None = None

    @classmethod
    def of(
        cls, stack: Matrix, errors: Sequence[float] = (), sources: Sequence[Source | None] = ()
    ) -> "Grams":
        """Take over an array of shape (n, m, m), with what is known of each matrix's entries."""
        n = len(stack)
        return cls(
            tuple(map(Gram, frozen(stack), errors or [0.0] * n, sources or [None] * n)), stack
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would write the slices out a second time.
        if self.stack is None:
            return Grams, (self.grams,)
        return Grams.of, (self.stack, self._entry_errors.tolist(), [g.source for g in self.grams])

    @cached_property
    def _entry_errors(self) -> Vector:
        return np.array([gram.entry_error for gram in self.grams])

    @property
    def gram_error(self) -> float:
        return float(self._entry_errors.max())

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
        shares = 3 * sum_error(len(vector)) + self._entry_errors
        return np.asarray(self._stretch * np.sqrt(computed**2 + shares * sizes))

    @cached_property
    def _stretch(self) -> Vector:
        """Allow for a scale that was taken from a computed trace, rather than the exact one."""
        errors = self._entry_errors
        return 1 + np.where(errors > 0, errors + sum_error(self.n_samples), 0.0)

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
        above = np.maximum(squares.values, 0) + squares.errors + self._doubt(vector)
        return np.asarray(self._stretch * np.sqrt(above))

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
        error = sum_error(len(vector) + len(shares)) + active.gram_error
        function = Enclosure(dot(images.T, shares), error * sizes)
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
        # Rounding counts in the norms too, so that a search for weights keeps it small.
        doubted = np.maximum(squares.values, 0) + active._doubt(vector) + squares.errors
        norms, ceilings = np.zeros((2, len(self)))
        norms[support] = shares * np.sqrt(doubted)
        ceilings[support] = norms[support] * active._stretch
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

    def unabridged(self) -> "Grams | None":
        grams = tuple(gram.unabridged() for gram in self.grams)
        is_worth_it = grams != self.grams and self.n_entries <= MOST_VISITED
        return Grams(grams, self.stack) if is_worth_it else None

    def factored(self) -> "Features":
        return Features.of([gram.factor for gram in self.grams])


@dataclass(frozen=True, eq=False)
class Features(KernelMatrices):
    """Kernels held as features: ``rows`` stacks each ``F_r'``, which has ``sizes[r]`` rows."""

    rows: Matrix
    sizes: Indices
    #: Each entry is within this share of the exact feature.
    entry_error: float = field(default=0.0, kw_only=True)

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
        return self.block_sums(self._squares)

    def weighted_traces(self, weights: Vector) -> Vector:
        return self.block_sums(np.einsum("ij,ij,j->i", self.rows, self.rows, weights))

    @property
    def n_entries(self) -> int:
        return self.rows.size

    @property
    def explicit(self) -> Mask:
        return np.full(len(self), self.is_explicit)

    @cached_property
    def _squares(self) -> Vector:
        """Each feature's sum of squares."""
        return np.asarray(np.einsum("ij,ij->i", self.rows, self.rows))

    @cached_property
    def steep(self) -> Mask:
        sizes, starts = np.sqrt(self._squares / self.n_samples), self.starts[:-1]
        smallest = np.minimum.reduceat(np.where(sizes > 0, sizes, np.inf), starts)
        return np.asarray(self.explicit & are_steep(np.maximum.reduceat(sizes, starts), smallest))

    @property
    def as_features(self) -> "Features | None":
        return self

    @property
    def gram_error(self) -> float:
        return 2 * self.entry_error + sum_error(len(self.rows) + 4)

    def fine_rows(self) -> FineRows:
        """Return ``rows`` as finely as they are known, but for an error of each row's scale."""
        return FineRows(Twofold.of(self.rows), self.entry_error)

    @cached_property
    def stretch(self) -> float:
        """Allow for the rounding of a block's length, and of the scales of its features."""
        longest = int(self.sizes.max())
        scales = self.entry_error and self.entry_error + sum_error(self.n_samples + longest)
        return 1 + sum_error(longest) + scales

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

    def take(self, indices: Indices) -> Self:
        if np.array_equal(indices, np.arange(len(self))):
            return self
        return replace(self, rows=self.rows[self.members(indices)], sizes=self.sizes[indices])

    def images(self, vector: Vector) -> Matrix:
        return self.components(dot(self.rows, vector))

    def components(self, w: Vector) -> Matrix:
        """Return the n x m matrix whose rows are ``F_r w_r``."""
        # Building a sparse matrix takes longer than a small product, so only its values are new.
        blocks = copy.copy(self._block_pattern)
        blocks.data = w
        return np.asarray(blocks @ self.rows)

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
        return np.asarray(self._lengths(values.largest) * self.stretch)

    @cached_property
    def _sample_lengths(self) -> Vector:
        """The length of each sample's features, over all the blocks."""
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", self.rows, self.rows)))

    def _gamma_errors(self, vector: Vector) -> Vector:
        """Bound the length of the error in each ``F_r' vector``, by Cauchy-Schwarz."""
        share = sum_error(len(vector)) + self.entry_error
        return np.asarray(share * np.sqrt(self.traces * inner(vector, vector)))

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        return (computed + self._gamma_errors(vector)) * self.stretch

    def _sharp_product(self, matrix: Matrix, vector: Enclosure) -> Enclosure:
        """Multiply by the exact features, where ``matrix`` is ``rows`` or its transpose."""
        product = sharp_product(matrix, vector)
        if not self.entry_error:
            return product
        inherited = self.entry_error * dot(np.abs(matrix), vector.largest)
        return Enclosure(product.values, product.errors + inherited)

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        return self._length_ceilings(self._sharp_product(self.rows, Enclosure.exact(vector)))

    def _plain_function(self, w: Vector, w_error: float) -> Enclosure:
        """Enclose ``F w`` by Cauchy-Schwarz, for a ``w`` that errs by a length of ``w_error``."""
        share = sum_error(int(np.count_nonzero(w))) + self.entry_error
        reach = (1 + share) * w_error + share * p_norm(w, 2)
        return Enclosure(dot(self.rows.T, w), reach * self._sample_lengths)

    def _blocks(self, w: Vector, places: Indices) -> Blocks:
        if not self.is_explicit:
            return {}
        column, starts = w[:, None], self.starts.tolist()
        return {r: column[starts[r] : starts[r + 1]] for r in places.tolist()}

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        w = self.spread(weights) * dot(self.rows, vector)
        norms, w_errors = self._lengths(w), weights * self._gamma_errors(vector)
        function = self._plain_function(w, p_norm(w_errors, 2))
        ceilings = (norms + w_errors) * self.stretch
        return Applied(function, norms, ceilings, self._blocks(w, np.flatnonzero(weights)))

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        support = np.flatnonzero(weights)
        active = self.take(support)
        gamma = active._sharp_product(active.rows, Enclosure.exact(vector))
        w = gamma.times(active.spread(weights[support]))
        return Applied(
            active._sharp_product(active.rows.T, w),
            active._lengths(w.values),
            active._length_ceilings(w),
            active._blocks(w.values, np.arange(len(active))),
        ).among(support, len(self))

    def apply_blocks(self, w: Vector, *, sharp: bool) -> Applied:
        """Return ``F w`` and the block norms, for a ``w`` that is given as it is."""
        function = (
            self._sharp_product(self.rows.T, Enclosure.exact(w))
            if sharp
            else self._plain_function(w, 0.0)
        )
        # In units of a block's largest entry, no square underflows.
        largest = np.maximum.reduceat(np.abs(w), self.starts[:-1])
        norms = largest * self._lengths(w / self.spread(np.where(largest > 0, largest, 1.0)))
        return Applied(function, norms, norms * (self.stretch + 2 * EPSILON))

    def combine(self, weights: Vector) -> Matrix:
        if not weights.any():
            return np.zeros((self.n_samples, self.n_samples), order="F")
        return lower_gram(self.weighted_rows(weights).T)

    def merged(self, weights: Vector) -> "Features":
        rows = frozen(self.weighted_rows(weights))
        error = self.entry_error + EPSILON
        return Features(rows, np.array([len(rows)]), entry_error=error)

    def factored(self) -> "Features":
        return self
