"""Kernels times factors. A weighted sum of block norms is the plain sum for scaled kernels."""

import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._kernel_sets.finite import FiniteSet
from mklfeat._kernel_sets.lists import GramList
from mklfeat._kernel_sets.matrices import Features, Grams, KernelMatrices


def scaled_set(matrices: KernelMatrices, factors: Vector) -> FiniteSet:
    """Return the set of the kernels ``factors_r G_r``, to solve on and not to show."""
    scaled: KernelMatrices
    shared = matrices.per_output
    if isinstance(shared, Grams):
        stack = np.array([gram.matrix for gram in shared.grams])
        stack *= factors[:, None, None]
        scaled = Grams.of(stack)
    else:
        features = shared.factored()
        rows = features.rows * features.spread(np.sqrt(factors))[:, None]
        scaled = Features(rows, features.sizes)
    n_outputs = matrices.n_samples // shared.n_samples
    return FiniteSet(GramList(scaled, factors, ("",) * len(factors)), n_outputs)
