"""A list whose kernels are held in more than one way: as features, factors or matrices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from mklfeat._base.linalg import Indices, Mask, Matrix, Vector, square_root
from mklfeat._base.rounding import Enclosure
from mklfeat._kernel_sets.low_rank import LowRank
from mklfeat._kernel_sets.mapped import Mapped
from mklfeat._kernel_sets.matrices import Applied, Features, KernelMatrices


class Part(NamedTuple):
    """Kernels that are held alike, and their places in the whole list, in rising order."""

    matrices: KernelMatrices
    places: Indices


@dataclass(frozen=True, eq=False)
class Mixed(KernelMatrices):
    """Each question is put to every part, and the answers are gathered or added up."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, parts: list[Part]) -> KernelMatrices:
        """Return the whole list. A single part stands for itself, and keeps its fast paths."""
        return parts[0].matrices if len(parts) == 1 else cls(tuple(parts))

    def _gathered(self, answer: Callable[[KernelMatrices, Indices], Matrix]) -> Matrix:
        """Put each part's answers, one for each kernel, in the order of the whole list."""
        answers = np.concatenate([answer(*part) for part in self.parts])
        return answers[np.argsort(np.concatenate([part.places for part in self.parts]))]

    def __len__(self) -> int:
        return sum(len(part.places) for part in self.parts)

    @property
    def n_samples(self) -> int:
        return self.parts[0].matrices.n_samples

    @cached_property
    def traces(self) -> Vector:
        return self._gathered(lambda matrices, _: matrices.traces)

    def weighted_traces(self, weights: Vector) -> Vector:
        return self._gathered(lambda matrices, _: matrices.weighted_traces(weights))

    @property
    def n_entries(self) -> int:
        return sum(part.matrices.n_entries for part in self.parts)

    def span(self, weights: Vector) -> Matrix:
        features = self.as_features
        return features.span(weights) if features else square_root(self.combine(weights))

    @cached_property
    def explicit(self) -> Mask:
        return self._gathered(lambda matrices, _: matrices.explicit.astype(float)) > 0

    @cached_property
    def steep(self) -> Mask:
        return self._gathered(lambda matrices, _: matrices.steep.astype(float)) > 0

    @cached_property
    def as_features(self) -> Features | None:
        return self.factored() if all(part.matrices.as_features for part in self.parts) else None

    def levels(self, weights: Vector) -> Vector | float:
        return sum(matrices.levels(weights[places]) for matrices, places in self.parts)

    @property
    def gram_error(self) -> float:
        return max(part.matrices.gram_error for part in self.parts)

    def merged(self, weights: Vector) -> KernelMatrices:
        parts = [m.as_factors() if isinstance(m, Mapped) else m for m, _ in self.parts]
        factors = [part for part in parts if isinstance(part, LowRank)]
        if len(factors) < len(parts):
            return super().merged(weights)
        order = np.concatenate([part.places for part in self.parts])
        return reduce(LowRank.joined, factors).merged(weights[order])

    def take(self, indices: Indices) -> KernelMatrices:
        parts = []
        for matrices, places in self.parts:
            if (taken := np.flatnonzero(np.isin(indices, places))).size:
                parts.append(Part(matrices.take(np.searchsorted(places, indices[taken])), taken))
        return Mixed.of(parts)

    def formed(self, weights: Vector) -> Matrix:
        return np.asarray(sum(m.formed(weights[places]) for m, places in self._active(weights)))

    def scaled(self, factors: Vector) -> KernelMatrices:
        return Mixed.of([Part(m.scaled(factors[places]), places) for m, places in self.parts])

    def unabridged(self) -> "Mixed | None":
        parts = [Part(m.unabridged() or m, places) for m, places in self.parts]
        changed = any(n.matrices is not o.matrices for n, o in zip(parts, self.parts, strict=True))
        return replace(self, parts=tuple(parts)) if changed else None

    def images(self, vector: Vector) -> Matrix:
        return self._gathered(lambda matrices, _: matrices.images(vector))

    def gamma_norms(self, vector: Vector) -> Vector:
        return self._gathered(lambda matrices, _: matrices.gamma_norms(vector))

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        return self._gathered(lambda matrices, at: matrices.gamma_ceilings(vector, computed[at]))

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        return self._gathered(lambda matrices, _: matrices.sharp_gamma_ceilings(vector))

    def _active(self, weights: Vector) -> list[Part]:
        return [part for part in self.parts if weights[part.places].any()]

    def _summed(
        self, weights: Vector, apply: Callable[[KernelMatrices, Vector], Applied]
    ) -> Applied:
        nothing = Applied(Enclosure.exact(np.zeros(self.n_samples)), *np.zeros((2, len(self))))
        parts = (apply(m, weights[at]).among(at, len(self)) for m, at in self._active(weights))
        return reduce(Applied.plus, parts, nothing)

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._summed(weights, lambda matrices, shares: matrices.apply(shares, vector))

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._summed(weights, lambda matrices, shares: matrices.sharp_apply(shares, vector))

    def combine(self, weights: Vector) -> Matrix:
        first, *others = self._active(weights) or self.parts[:1]
        total = first.matrices.combine(weights[first.places])
        for matrices, places in others:
            total += matrices.combine(weights[places])
        return total

    def factored(self) -> Features:
        blocks: dict[int, Matrix] = {}
        for matrices, places in self.parts:
            features = matrices.factored()
            blocks.update(zip(places.tolist(), features.split(features.rows), strict=True))
        return Features.of([blocks[r].T for r in range(len(self))])
