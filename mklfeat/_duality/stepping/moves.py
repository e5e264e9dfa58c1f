"""Functions that can be added to an answer, and points that are made of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import svd

from mklfeat._base.linalg import EPSILON, Matrix, Vector, dot
from mklfeat._base.rounding import FORMULA, Enclosure, sum_error
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._kernel_sets import forming
from mklfeat._kernel_sets.products.base import KernelMatrices
from mklfeat._kernel_sets.products.features import Features


@dataclass(frozen=True, eq=False)
class Point:
    """A function of the kernels and of ``Z``, with latent variables. It is known by enclosures.

    Each array may have a further axis, to hold many points as its columns.
    """

    #: Its values on the samples.
    function: Enclosure
    #: No block of it is longer.
    ceilings: Vector
    latent: Enclosure

    def towards(self, other: "Point", share: float) -> "Point":
        """Return the point that lies this share of the way to another."""
        if share == 0:
            return self
        return Point(
            _between(self.function, other.function, share),
            ((1 - share) * self.ceilings + share * other.ceilings) * (1 + FORMULA),
            _between(self.latent, other.latent, share),
        )

    def widened(self, moves: "Point", most: Vector) -> "Point":
        """Enclose it plus any combination of ``moves`` whose coefficients are at ``most`` these."""
        most = most * (1 + sum_error(len(most)))
        function, latent = (
            Enclosure(own.values, (own.errors + dot(move.largest, most)) * (1 + FORMULA))
            for own, move in ((self.function, moves.function), (self.latent, moves.latent))
        )
        return Point(function, (self.ceilings + dot(moves.ceilings, most)) * (1 + FORMULA), latent)


def _between(start: Enclosure, end: Enclosure, share: float) -> Enclosure:
    move = share * (end.values - start.values)
    errors = (start.errors + share * end.errors + FORMULA * np.abs(move)) * (1 + FORMULA)
    return Enclosure(start.values, errors).plus(Enclosure.exact(move))


@dataclass(frozen=True, eq=False)
class Moves:
    """The functions of the kernel ``sum_r weights_r G_r``, in coordinates that give their norm."""

    matrices: KernelMatrices
    weights: Vector

    @cached_property
    def features(self) -> Features | None:
        """The features of the kernels with weight, if they are explicit."""
        used = self.matrices.take(np.flatnonzero(self.weights))
        if not used.per_output.explicit.all():
            return None
        return replace(
            forming.factored(used), entry_error=forming.factored(used.per_output).entry_error
        )

    @cached_property
    def columns(self) -> Matrix:
        """About the values of each coordinate's function. They only steer."""
        if self.features is not None:
            return forming.span(self.features, self.weights[self.weights > 0])
        vectors, sizes, _ = svd(forming.span(self.matrices, self.weights), full_matrices=False)
        kept = sizes > np.sqrt(EPSILON) * sizes[0]  # any smaller is lost in the rounding of K c
        return np.asarray(vectors[:, kept] * sizes[kept])

    def coef(self, coordinates: Matrix) -> Matrix:
        """Return the ``c`` of some coordinates, where the features are not explicit."""
        return dot(self.columns / np.sum(self.columns**2, axis=0), coordinates)

    def made(self, coordinates: Matrix, *, sharp: bool = False) -> tuple[Enclosure, Matrix]:
        """Enclose the values, and bound the blocks, of a function near each column's."""
        if (features := self.features) is not None:
            return self._of_features(features, coordinates)
        coef = self.coef(coordinates).T
        if sharp:
            each = [self.matrices.sharp_apply(self.weights, own) for own in coef]
        else:
            each = self.matrices.apply_to_each(self.weights, np.ascontiguousarray(coef))
        values = np.column_stack([applied.function.values for applied in each])
        errors = np.column_stack([applied.function.errors for applied in each])
        return Enclosure(values, errors), np.column_stack([applied.ceilings for applied in each])

    def _of_features(self, features: Features, coordinates: Matrix) -> tuple[Enclosure, Matrix]:
        w = features.spread(np.sqrt(self.weights[self.weights > 0]))[:, None] * coordinates
        rounding = sum_error(len(w)) + features.entry_error
        errors = rounding * dot(np.abs(features.rows.T), np.abs(w))
        ceilings = np.zeros((len(self.weights), w.shape[1]))
        lengths = np.hypot.reduceat(np.abs(w), features.starts[:-1])
        ceilings[self.weights > 0] = lengths * (features.stretch + rounding)
        return Enclosure(dot(features.rows.T, w), errors), ceilings


def free_columns(part: UnpenalizedPart) -> Enclosure:
    """Enclose functions of ``Z`` that are nearly its orthogonal basis, for each output."""
    errors = sum_error(len(part.from_basis)) * (np.abs(part.columns) @ np.abs(part.from_basis))
    outputs = np.eye(part.n_outputs)
    each = part.columns @ part.from_basis, errors
    return Enclosure(*(np.asarray(np.kron(own, outputs)) for own in each))


def combined(columns: Enclosure, coef: Matrix) -> Enclosure:
    """Enclose ``columns @ coef``."""
    spread = columns.errors + sum_error(len(coef)) * columns.largest
    return Enclosure(dot(columns.values, coef), dot(spread, np.abs(coef)))
