"""From arrays to kernel matrices, each at trace 1 if the user asked for that."""

from collections.abc import Sequence

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector, frozen
from mklfeat._kernel_sets.matrices import Features, Grams


def unit_trace_scales(traces: Vector) -> Vector:
    """Return the factors that give trace 1; a zero kernel stays as it is."""
    return 1 / np.where(traces > 0, traces, 1.0)


def gram_blocks(stack: Matrix, normalize: bool) -> tuple[Grams, Vector]:
    """Take over a stack of Gram matrices; return them, and the factor that was put on each."""
    scales = np.ones(len(stack))
    if normalize:
        scales = unit_trace_scales(np.einsum("rii->r", stack))
        stack *= scales[:, None, None]
    return Grams.of(stack), scales


def feature_blocks(blocks: Sequence[Matrix], normalize: bool) -> tuple[Features, Vector]:
    """Copy blocks of features; return them, and the factor that was put on each kernel."""
    n_entries = sum(block.size for block in blocks)
    validation.require_memory(16 * n_entries, "These features", "Use fewer rows or features.")
    features = Features.of(blocks)
    for r in np.flatnonzero(~np.isfinite(features.traces)).tolist():
        validation.require_finite(f"blocks[{r}]", blocks[r])
        raise InputError(f"blocks[{r}] has entries too large to square; rescale it.")
    scales = np.ones(len(blocks))
    if normalize:
        scales = unit_trace_scales(features.traces)
        features.rows[...] *= features.spread(np.sqrt(scales))[:, None]
        features = Features(features.rows, features.sizes)
    frozen(features.rows)
    return features, scales
