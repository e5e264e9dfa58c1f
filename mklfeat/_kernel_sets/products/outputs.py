"""The kernels of T outputs that share their weights: ``G_r (x) I_T``, on vectors of length m T.

Such a vector is an m x T matrix, laid out row by row. Block r is then a matrix ``w_r`` under the
Frobenius norm, and the rest of the package needs to know nothing of outputs.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mklfeat._base.linalg import Indices, Mask, Matrix, Vector
from mklfeat._base.rounding import sum_error
from mklfeat._kernel_sets.products.base import Applied, KernelMatrices, Part, Terms


def for_outputs(matrices: KernelMatrices, n_outputs: int) -> KernelMatrices:
    """Return the kernels of so many outputs; for one, the same kernels."""
    return matrices if n_outputs == 1 else OutputMatrices(matrices, n_outputs)


@dataclass(frozen=True, eq=False)
class OutputMatrices(KernelMatrices):
    """Each kernel of ``shared``, acting on every output alike."""

    shared: KernelMatrices
    n_outputs: int

    def __len__(self) -> int:
        return len(self.shared)

    @property
    def per_output(self) -> KernelMatrices:
        return self.shared

    @property
    def terms(self) -> Terms:
        terms = self.shared.terms
        first, later = (
            tuple(Part(OutputMatrices(term, self.n_outputs), at) for term, at in parts)
            for parts in (terms.first, terms.later)
        )
        return Terms(first, later, terms.stretch)

    @property
    def explicit(self) -> Mask:
        return self.shared.explicit

    @property
    def steep(self) -> Mask:
        return self.shared.steep

    @property
    def n_samples(self) -> int:
        return self.shared.n_samples * self.n_outputs

    @cached_property
    def traces(self) -> Vector:
        return self.shared.traces * self.n_outputs

    @property
    def n_entries(self) -> int:
        return self.shared.n_entries * self.n_outputs**2

    def _outputs(self, vector: Vector) -> Matrix:
        """Return each output's part of a vector, as a row."""
        return np.ascontiguousarray(vector.reshape(-1, self.n_outputs).T)

    def _above(self, ceilings: Matrix) -> Vector:
        """Bound a Frobenius norm, given a row of ceilings for each output."""
        return np.asarray(np.linalg.norm(ceilings, axis=0) * (1 + sum_error(self.n_outputs)))

    def take(self, indices: Indices) -> "OutputMatrices":
        return OutputMatrices(self.shared.take(indices), self.n_outputs)

    def images(self, vector: Vector) -> Matrix:
        images = self.shared.images_of_each(self._outputs(vector))
        return np.moveaxis(images, 0, 2).reshape(len(self), -1)

    def gamma_norms(self, vector: Vector) -> Vector:
        each = self.shared.gamma_norms_of_each(self._outputs(vector))
        return np.asarray(np.linalg.norm(each, axis=0))

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        # By Minkowski's inequality, the outputs together err by no more than one that has each
        # sample's whole length.
        lengths, margin = np.linalg.norm(self._outputs(vector), axis=0), sum_error(self.n_outputs)
        return self.shared.gamma_ceilings(lengths * (1 + margin), computed * (1 + margin))

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        each = [self.shared.sharp_gamma_ceilings(output) for output in self._outputs(vector)]
        return self._above(np.array(each))

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        return Applied.of_outputs(self.shared.apply_to_each(weights, self._outputs(vector)))

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        outputs = self._outputs(vector)
        return Applied.of_outputs([self.shared.sharp_apply(weights, each) for each in outputs])
