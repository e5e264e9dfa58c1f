"""Steep features, turned and rescaled for a conic solver.

Turning a block's features changes neither its kernel nor ``||w_r||``. It can make them nearly
orthogonal, with one size each. The solver then sees each at size 1, with a variable in its own
unit, and the sizes appear only where the norm is taken.
"""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.graded import graded, of_graded_rows
from mklfeat._base.linalg import Indices, Matrix, Vector, dot
from mklfeat._kernel_sets import forming
from mklfeat._kernel_sets.products import own_blocks
from mklfeat._kernel_sets.products.base import Blocks, KernelMatrices
from mklfeat._kernel_sets.products.features import Features
from mklfeat._kernel_sets.products.outputs import for_outputs


@dataclass(frozen=True, eq=False)
class Equilibrated(Features):
    """Features of which row j is of size ``units[j]``, if that is more than 1."""

    units: Vector
    #: For each steep kernel, the matrix that takes the turned ``w_r`` to its own.
    turns: dict[int, Matrix]
    #: How many of each kernel's features were its own.
    kept: Indices
    n_outputs: int

    @classmethod
    def from_matrices(cls, matrices: KernelMatrices, factor: float) -> "Equilibrated":
        """Return the kernels' features times ``factor``."""
        shared = forming.factored(matrices.per_output)
        blocks = [factor * rows.T for rows in shared.split(shared.rows)]
        units, turns = [np.ones(block.shape[1]) for block in blocks], {}
        for r in np.flatnonzero(matrices.steep).tolist():
            basis, coordinates = graded(blocks[r])
            turns[r], triangle = of_graded_rows(coordinates.T)
            blocks[r] = dot(basis, triangle.T)
            units[r] = np.maximum(np.sqrt(np.mean(blocks[r] ** 2, axis=0)), 1.0)
        n_outputs = matrices.n_samples // shared.n_samples
        whole = forming.factored(for_outputs(Features.of(blocks), n_outputs))
        each = np.repeat(np.concatenate(units), n_outputs)
        return cls(
            whole.rows, whole.sizes, each, turns, own_blocks.feature_counts(matrices), n_outputs
        )

    def own_blocks(self, w: Vector) -> Blocks:
        """Return the ``w_r`` of the explicit kernels, for their features as they were."""
        blocks = [block.reshape(-1, self.n_outputs) for block in self.split(w)]
        return {
            r: (dot(self.turns[r], blocks[r]) if r in self.turns else blocks[r])[: self.kept[r]]
            for r in np.flatnonzero(self.kept).tolist()
        }
