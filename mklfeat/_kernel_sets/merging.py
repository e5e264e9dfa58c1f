"""One kernel that is a fixed combination of others, held as they are and with their errors."""

from collections.abc import Sequence

import numpy as np

from mklfeat._base.linalg import EPSILON, Matrix, Vector, dot, frozen
from mklfeat._base.rounding import sum_error
from mklfeat._kernel_sets.forming import combine, weighted_rows
from mklfeat._kernel_sets.low_rank import LowRank
from mklfeat._kernel_sets.mapped import Mapped
from mklfeat._kernel_sets.products.base import KernelMatrices, Part
from mklfeat._kernel_sets.products.features import Features
from mklfeat._kernel_sets.products.grams import Grams
from mklfeat._kernel_sets.products.mixed import Mixed
from mklfeat._kernel_sets.products.own_blocks import feature_counts
from mklfeat.kernels._base import Kernel, _Sum
from mklfeat.kernels._rows import Pairs


def merged(matrices: KernelMatrices, weights: Vector) -> KernelMatrices:
    """Return the one kernel ``sum_r weights_r G_r``."""
    if isinstance(matrices, Features):
        return _side_by_side(matrices, weights)
    if isinstance(matrices, Mixed) and feature_counts(matrices).any():
        # Beside those features, one matrix would round the other terms away.
        only, parts = np.zeros(1, dtype=np.intp), matrices.active(weights)
        return Mixed.of([Part(merged(part, weights[places]), only) for part, places in parts])
    error = matrices.gram_error and matrices.gram_error + sum_error(len(matrices))
    return Grams.of(np.ascontiguousarray(_whole(matrices, weights))[None], [error])


def _side_by_side(features: Features, weights: Vector) -> Features:
    rows = frozen(weighted_rows(features, weights))
    sizes, error = np.array([len(rows)]), features.entry_error + EPSILON
    if isinstance(features, LowRank):
        slack = np.sqrt(dot(features.slacks.T**2, weights))  # by Cauchy-Schwarz
        kernel = _sum(features.kernels, weights)
        n_terms = features.n_terms * int(np.count_nonzero(weights))
        return LowRank(rows, sizes, slack[None], (kernel,), features.inputs, n_terms)
    if isinstance(features, Mapped):
        kernel = _sum(features.kernels, weights * features.scales)
        return Mapped(rows, sizes, (kernel,), features.inputs, np.ones(1), entry_error=error)
    return Features(rows, sizes, entry_error=error)


def _whole(matrices: KernelMatrices, weights: Vector) -> Matrix:
    """Return the sum's Gram matrix, with no factor's remainder left out."""
    if isinstance(matrices, Mixed):
        return np.asarray(sum(_whole(part, weights[at]) for part, at in matrices.active(weights)))
    if isinstance(matrices, LowRank):
        return _sum(matrices.kernels, weights)._evaluate(Pairs(matrices.inputs, matrices.inputs))
    assert isinstance(matrices, Grams)
    return combine(matrices, weights).T


def _sum(kernels: Sequence[Kernel], weights: Vector) -> Kernel:
    return _Sum(tuple(weights[r] * kernels[r] for r in np.flatnonzero(weights).tolist()))
