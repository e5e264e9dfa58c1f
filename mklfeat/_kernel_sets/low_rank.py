"""Built-in kernels held as factors, whose exact entries can still be visited."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from mklfeat._base.linalg import EPSILON, Indices, Vector, frozen, inner
from mklfeat._base.rounding import Enclosure, sharp_product
from mklfeat._kernel_sets.factoring import Factor, require_room
from mklfeat._kernel_sets.products.base import Applied
from mklfeat._kernel_sets.products.grams import MOST_VISITED
from mklfeat._kernel_sets.products.remainder import Factors
from mklfeat._kernel_sets.visiting import Source
from mklfeat.kernels._accuracy import entry_error
from mklfeat.kernels._base import Kernel
from mklfeat.kernels._rows import Rows


@dataclass(frozen=True, eq=False)
class LowRank(Factors):
    """The factors of ``kernels`` on ``inputs``."""

    kernels: tuple[Kernel, ...]
    inputs: Rows
    #: How many of the user's kernels each one adds up.
    n_terms: int = 1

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

    def unabridged(self) -> "Visited | None":
        if self.n_terms * len(self) * self.n_samples**2 > MOST_VISITED:
            return None
        return Visited(**{field.name: getattr(self, field.name) for field in fields(self)})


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
