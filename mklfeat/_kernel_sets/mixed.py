"""A list whose kernels are held in more than one way: as features, factors or matrices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from mklfeat._base.linalg import Indices, Mask, Matrix, Vector, square_root
from mklfeat._base.rounding import FORMULA, Enclosure, sum_error
from mklfeat._kernel_sets.matrices import Applied, Features, KernelMatrices, Part, Terms

#: An array with a row for each kernel.
_Each = TypeVar("_Each", Matrix, Mask)


@dataclass(frozen=True, eq=False)
class Mixed(KernelMatrices):
    """Each question is put to every part, and the answers are gathered or added up.

    A kernel that has a place in several parts is their sum. Its first term is then its steep
    features, which a matrix of the whole sum would have rounded the other terms away for.
    """

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, parts: list[Part]) -> KernelMatrices:
        """Return the whole list. A single part stands for itself, and keeps its fast paths."""
        return parts[0].matrices if len(parts) == 1 else cls(tuple(parts))

    def _gathered(self, answer: Callable[[KernelMatrices], _Each], join: Any = np.add) -> _Each:
        """Put the parts' answers in the order of the whole list, and join those of one kernel."""
        answers: list[_Each] = [answer(part.matrices) for part in self.parts]
        whole = np.zeros((len(self), *answers[0].shape[1:]), answers[0].dtype)
        for part, own in zip(self.parts, answers, strict=True):
            whole[part.places] = join(whole[part.places], own)
        return whole

    @cached_property
    def _is_sum(self) -> Mask:
        return np.bincount(np.concatenate([part.places for part in self.parts])) > 1

    @cached_property
    def _stretch(self) -> float:
        errors = self.gram_error + sum_error(self.n_samples) + FORMULA
        return 1 + errors if self._is_sum.any() else 1.0

    @property
    def terms(self) -> Terms:
        if not self._is_sum.any():
            return Terms(self)
        first: list[Part] = []
        later: list[Part] = []
        seen = np.zeros(len(self), dtype=bool)
        for matrices, places in self.parts:
            for parts, chosen in ((first, ~seen[places]), (later, seen[places])):
                if chosen.any():
                    parts.append(Part(matrices.take(np.flatnonzero(chosen)), places[chosen]))
            seen[places] = True
        return Terms(Mixed.of(first), tuple(later), self._stretch)

    def __len__(self) -> int:
        return len(self._is_sum)

    @property
    def n_samples(self) -> int:
        return self.parts[0].matrices.n_samples

    @cached_property
    def traces(self) -> Vector:
        return self._gathered(lambda matrices: matrices.traces)

    def weighted_traces(self, weights: Vector) -> Vector:
        return self._gathered(lambda matrices: matrices.weighted_traces(weights))

    @property
    def n_entries(self) -> int:
        return sum(part.matrices.n_entries for part in self.parts)

    def span(self, weights: Vector) -> Matrix:
        features = self.as_features
        return features.span(weights) if features else square_root(self.combine(weights))

    @cached_property
    def explicit(self) -> Mask:
        return self._gathered(lambda matrices: matrices.explicit) & ~self._is_sum

    @cached_property
    def steep(self) -> Mask:
        return self._gathered(lambda matrices: matrices.steep) | self._is_sum

    @cached_property
    def as_features(self) -> Features | None:
        return self.factored() if all(part.matrices.as_features for part in self.parts) else None

    def levels(self, weights: Vector) -> Vector | float:
        return sum(matrices.levels(weights[places]) for matrices, places in self.parts)

    @property
    def gram_error(self) -> float:
        return max(part.matrices.gram_error for part in self.parts)

    def merged(self, weights: Vector) -> KernelMatrices:
        if not self.steep.any():
            return super().merged(weights)
        only = np.zeros(1, dtype=np.intp)
        return Mixed.of([Part(m.merged(weights[at]), only) for m, at in self._active(weights)])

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
        return self._gathered(lambda matrices: matrices.images(vector))

    def gamma_norms(self, vector: Vector) -> Vector:
        return self._gathered(lambda matrices: matrices.gamma_norms(vector), np.hypot)

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        # By the triangle inequality, a term's rounding adds no more to a sum's norm than its own.
        ceilings = computed.copy()
        for matrices, places in self.parts:
            ceilings[places] = matrices.gamma_ceilings(vector, ceilings[places])
        return ceilings * self._stretch

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        ceilings = self._gathered(lambda matrices: matrices.sharp_gamma_ceilings(vector), np.hypot)
        return ceilings * self._stretch

    def _active(self, weights: Vector) -> list[Part]:
        return [part for part in self.parts if weights[part.places].any()]

    def _summed(
        self, weights: Vector, apply: Callable[[KernelMatrices, Vector], Applied]
    ) -> Applied:
        nothing = Applied(Enclosure.exact(np.zeros(self.n_samples)), *np.zeros((2, len(self))))
        parts = (apply(m, weights[at]).among(at, len(self)) for m, at in self._active(weights))
        whole = reduce(Applied.plus, parts, nothing)
        return replace(whole, ceilings=whole.ceilings * self._stretch)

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
        blocks: list[list[Matrix]] = [[] for _ in range(len(self))]
        for matrices, places in self.parts:
            features = matrices.factored()
            for r, rows in zip(places.tolist(), features.split(features.rows), strict=True):
                blocks[r].append(rows)
        return Features.of([np.vstack(terms).T for terms in blocks])
