"""Kernels held as factors, with what the factors leave out charged to both bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from mklfeat._base.linalg import EPSILON, Indices, Matrix, Vector, dot, frozen, inner
from mklfeat._base.rounding import FORMULA, Enclosure, sharp_product
from mklfeat._kernel_sets.factoring import Factor, require_room
from mklfeat._kernel_sets.matrices import Applied, Features
from mklfeat._kernel_sets.visiting import MOST_VISITED, Source
from mklfeat.kernels._accuracy import entry_error
from mklfeat.kernels._base import Kernel, _Sum
from mklfeat.kernels._rows import Pairs, Rows


@dataclass(frozen=True, eq=False)
class LowRank(Features):
    """``G_r = F_r F_r' + R_r``, where ``|R_r|_ij <= s_i s_j`` for row r of ``slacks``.

    Solvers see the features alone. The bounds are for the ``G_r`` of ``kernels`` on ``inputs``.
    """

    slacks: Matrix
    kernels: tuple[Kernel, ...]
    inputs: Rows
    #: How many of the user's kernels each one adds up.
    n_terms: int = 1

    is_explicit = False

    @classmethod
    def gathered(cls, factors: Sequence[Factor], inputs: Rows) -> "LowRank":
        """Copy some kernels' factors into one array."""
        require_room(sum(factor.rows.size for factor in factors))
        return cls(
            frozen(np.concatenate([factor.rows for factor in factors])),
            np.array([len(factor.rows) for factor in factors]),
            np.array([factor.slack for factor in factors]),
            tuple(factor.kernel for factor in factors),
            inputs,
        )

    def take(self, indices: Indices) -> Self:
        if (taken := super().take(indices)) is self:
            return self
        kernels = tuple(self.kernels[r] for r in indices)
        return replace(taken, kernels=kernels, slacks=self.slacks[indices])

    @property
    def gram_error(self) -> float:
        return max(entry_error(kernel, self.inputs) for kernel in self.kernels) + EPSILON

    def _sum(self, weights: Vector) -> Kernel:
        return _Sum(tuple(weights[r] * self.kernels[r] for r in np.flatnonzero(weights).tolist()))

    def formed(self, weights: Vector) -> Matrix:
        return self._sum(weights)._evaluate(Pairs(self.inputs, self.inputs))

    def merged(self, weights: Vector) -> "LowRank":
        rows, n_terms = self.weighted_rows(weights), self.n_terms * int(np.count_nonzero(weights))
        slack = np.sqrt(dot(self.slacks.T**2, weights))  # by Cauchy-Schwarz
        kernel = self._sum(weights)
        return LowRank(rows, np.array([len(rows)]), slack[None], (kernel,), self.inputs, n_terms)

    def unabridged(self) -> "Visited | None":
        if self.n_terms * len(self) * self.n_samples**2 > MOST_VISITED:
            return None
        return Visited(**{field.name: getattr(self, field.name) for field in fields(self)})

    def _hidden(self, vector: Vector) -> Vector:
        """Bound each ``sqrt(v' R_r v)``. Its square is at most ``trace(R_r) ||v||^2``."""
        return dot(self.slacks, np.abs(vector))

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        return _raised(super().gamma_ceilings(vector, computed), self._hidden(vector))

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        return _raised(super().sharp_gamma_ceilings(vector), self._hidden(vector))

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._charged(super().apply(weights, vector), weights * self._hidden(vector))

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._charged(super().sharp_apply(weights, vector), weights * self._hidden(vector))

    def _charged(self, applied: Applied, hidden_norms: Vector) -> Applied:
        """Allow for each ``lambda_r R_r c``, whose norm as a function is ``hidden_norms``."""
        function = applied.function
        errors = function.errors + dot(self.slacks.T, hidden_norms)
        ceilings = _raised(applied.ceilings, hidden_norms)
        return Applied(Enclosure(function.values, errors), applied.block_norms, ceilings)


def _raised(norms: Vector, hidden: Vector) -> Vector:
    return np.asarray(np.hypot(norms, hidden) * (1 + FORMULA))


@dataclass(frozen=True, eq=False)
class Visited(LowRank):
    """The same kernels, whose sharp products visit every entry of ``G_r``, a few rows at a time.

    That takes m^2 steps but little memory, and leaves no remainder to charge.
    """

    def _image(self, r: int, vector: Vector) -> Enclosure:
        return Source(self.kernels[r], self.inputs).image(vector)

    def _square(self, r: int, vector: Vector, image: Enclosure) -> Enclosure:
        """Return ``v' G_r v``, raised as a Gram matrix's is for the rounding of its entries."""
        square = sharp_product(vector[None], image)
        diagonal = self.kernels[r]._diagonal(self.inputs)
        assert diagonal is not None
        doubt = EPSILON * np.sqrt(len(vector)) * inner(diagonal, vector**2)
        return Enclosure(np.maximum(square.values, 0) + doubt, square.errors)

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        squares = [self._square(r, vector, self._image(r, vector)) for r in range(len(self))]
        return np.asarray(np.sqrt([square.largest[0] for square in squares]))

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        function = Enclosure.exact(np.zeros(len(vector)))
        norms, ceilings = np.zeros((2, len(self)))
        for r in np.flatnonzero(weights).tolist():
            image = self._image(r, vector)
            square = self._square(r, vector, image)
            function = function.plus(image.times(weights[r]))
            norms[r] = weights[r] * np.sqrt(square.values[0])
            ceilings[r] = weights[r] * np.sqrt(square.largest[0])
        return Applied(function, norms, ceilings)
