"""Kernels times factors. A weighted sum of block norms is the plain sum for scaled kernels."""

import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._kernel_sets.finite import FiniteSet
from mklfeat._kernel_sets.lists import GramList
from mklfeat._kernel_sets.matrices import Features, Grams, KernelMatrices
from mklfeat._kernel_sets.mixed import Mixed, Part


def scaled_set(matrices: KernelMatrices, factors: Vector) -> FiniteSet:
    """Return the set of the kernels ``factors_r G_r``, to solve on and not to show."""
    shared = matrices.per_output
    kernel_list = GramList(_scaled(shared, factors), factors, ("",) * len(factors), is_scaled=False)
    return FiniteSet(kernel_list, matrices.n_samples // shared.n_samples)


def _scaled(matrices: KernelMatrices, factors: Vector) -> KernelMatrices:
    if isinstance(matrices, Mixed):
        return Mixed.of([Part(_scaled(part, factors[at]), at) for part, at in matrices.parts])
    if isinstance(matrices, Grams):
        stack = np.array([gram.matrix for gram in matrices.grams])
        stack *= factors[:, None, None]
        return Grams.of(stack)
    features = matrices.factored()
    return Features(features.rows * features.spread(np.sqrt(factors))[:, None], features.sizes)
