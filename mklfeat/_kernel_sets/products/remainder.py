"""Kernels held as factors, with what the factors leave out charged to both bounds."""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.linalg import Matrix, Vector, dot
from mklfeat._base.rounding import FORMULA, Enclosure
from mklfeat._kernel_sets.products.base import Applied
from mklfeat._kernel_sets.products.features import Features


@dataclass(frozen=True, eq=False)
class Factors(Features):
    """``G_r = F_r F_r' + R_r``, where ``|R_r|_ij <= s_i s_j`` for row r of ``slacks``.

    Solvers see the features alone. The bounds are for ``G_r``.
    """

    slacks: Matrix

    is_explicit = False

    def _hidden(self, vector: Vector) -> Vector:
        """Bound each ``sqrt(v' R_r v)``. Its square is at most ``trace(R_r) ||v||^2``."""
        return dot(self.slacks, np.abs(vector))

    def gamma_ceilings(self, vector: Vector, computed: Vector) -> Vector:
        return _raised(super().gamma_ceilings(vector, computed), self._hidden(vector))

    def sharp_gamma_ceilings(self, vector: Vector) -> Vector:
        return _raised(super().sharp_gamma_ceilings(vector), self._hidden(vector))

    def apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._charged(super().apply(weights, vector), weights * self._hidden(vector))

    def sharp_apply(self, weights: Vector, vector: Vector) -> Applied:
        return self._charged(super().sharp_apply(weights, vector), weights * self._hidden(vector))

    def _charged(self, applied: Applied, hidden_norms: Vector) -> Applied:
        """Allow for each ``lambda_r R_r c``, whose norm as a function is ``hidden_norms``."""
        function = applied.function
        errors = function.errors + dot(self.slacks.T, hidden_norms)
        ceilings = _raised(applied.ceilings, hidden_norms)
        return Applied(Enclosure(function.values, errors), applied.block_norms, ceilings)


def _raised(norms: Vector, hidden: Vector) -> Vector:
    return np.asarray(np.hypot(norms, hidden) * (1 + FORMULA))
