"""A list whose kernels are held in more than one way: as features, factors or matrices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from mklfeat._base.linalg import Indices, Mask, Matrix, Vector
from mklfeat._base.rounding import FORMULA, Enclosure, sum_error
from mklfeat._kernel_sets.products.base import Applied, KernelMatrices, Part, Terms
from mklfeat._kernel_sets.products.features import Features, joined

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

    def gathered(self, answer: Callable[[KernelMatrices], _Each], join: Any = np.add) -> _Each:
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
        first: list[Part] = []
        later: list[Part] = []
        seen = np.zeros(len(self), dtype=bool)
        for matrices, places in self.parts:
            for parts, chosen in ((first, ~seen[places]), (later, seen[places])):
                if chosen.any():
                    parts.append(Part(matrices.take(np.flatnonzero(chosen)), places[chosen]))
            seen[places] = True
        return Terms(tuple(first), tuple(later), self._stretch)

    def __len__(self) -> int:
        return len(self._is_sum)

    @property
    def n_samples(self) -> int:
        return self.parts[0].matrices.n_samples

    @cached_property
    def traces(self) -> Vector:
        return self.gathered(lambda matrices: matrices.traces)

    @property
    def n_entries(self) -> int:
        return sum(part.matrices.n_entries for part in self.parts)

    @cached_property
    def explicit(self) -> Mask:
        return self.gathered(lambda matrices: matrices.explicit) & ~self._is_sum

    @cached_property
    def steep(self) -> Mask:
        return self.gathered(lambda matrices: matrices.steep) | self._is_sum

    @cached_property
    def features(self) -> Features:
        """The kernels in one piece, if every part is held as features."""
        return joined(self.parts)

    @property
    def gram_error(self) -> float:
        return max(part.matrices.gram_error for part in self.parts)

    def take(self, indices: Indices) -> KernelMatrices:
        parts = []
        for matrices, places in self.parts:
            if (taken := np.flatnonzero(np.isin(indices, places))).size:
                parts.append(Part(matrices.take(np.searchsorted(places, indices[taken])), taken))
        return Mixed.of(parts)

    def unabridged(self) -> "Mixed | None":
        parts = [Part(m.unabridged() or m, places) for m, places in self.parts]
        changed = any(n.matrices is not o.matrices for n, o in zip(parts, self.parts, strict=True))
        return replace(self, parts=tuple(parts)) if changed else None

    def images(self, vector: Vector) -> Matrix:
        return self.gathered(lambda matrices: matrices.images(vector))

    def gamma_norms(self, vector: Vector) -> Vector:
        return self.gathered(lambda matrices: matrices.gamma_norms(vector), np.hypot)

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        # By the triangle inequality, a term's rounding adds no more to a sum's norm than its own.
        ceilings = computed.copy()
        for matrices, places in self.parts:
            ceilings[places] = matrices.gamma_ceilings(vector, ceilings[places])
        return ceilings * self._stretch

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        ceilings = self.gathered(lambda matrices: matrices.sharp_gamma_ceilings(vector), np.hypot)
        return ceilings * self._stretch

    def active(self, weights: Vector) -> list[Part]:
        """Return the parts in which some kernel has weight."""
        return [part for part in self.parts if weights[part.places].any()]

    def _summed(
        self, weights: Vector, apply: Callable[[KernelMatrices, Vector], Applied]
    ) -> Applied:
        nothing = Applied(Enclosure.exact(np.zeros(self.n_samples)), *np.zeros((2, len(self))))
        parts = (apply(m, weights[at]).among(at, len(self)) for m, at in self.active(weights))
        whole = reduce(Applied.plus, parts, nothing)
        return replace(whole, ceilings=whole.ceilings * self._stretch)

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._summed(weights, lambda matrices, shares: matrices.apply(shares, vector))

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._summed(weights, lambda matrices, shares: matrices.sharp_apply(shares, vector))
