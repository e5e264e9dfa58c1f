"""The dual norm, from above, of an exactly feasible point that no floats can hold."""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.linalg import Vector, p_norm
from mklfeat._base.rounding import FORMULA, sum_error
from mklfeat._bounds.norms import BlockNorm
from mklfeat._bounds.records import Lengths
from mklfeat._kernel_sets.matrices import KernelMatrices


@dataclass(frozen=True, eq=False)
class NearDual:
    """A ``point`` that is exactly feasible once each entry shrinks by at most ``drift`` of it."""

    point: Vector
    drift: float

    def ceilings(self, matrices: KernelMatrices, computed: Vector | None) -> Vector:
        """Bound the feasible point's ``||Gamma_r||``: from ``computed`` ones, or else sharply."""
        if computed is None:
            own = matrices.sharp_gamma_ceilings(self.point)
        else:
            own = matrices.gamma_ceilings(self.point, computed)
        # ||F_r' v|| is at most sqrt(trace(G_r)) ||v||, for the step v to the feasible point.
        return np.asarray(own + self.drift * p_norm(self.point, 2) * np.sqrt(matrices.traces))

    def lengths(
        self, matrices: KernelMatrices, norm: BlockNorm, computed: Vector, *, sharp: bool
    ) -> Lengths:
        """Bound the feasible point's lengths, given this point's ``computed`` ``||Gamma_r||``."""
        ceilings = self.ceilings(matrices, computed)
        if sharp:
            # Where only the largest counts, a kernel that cannot be the largest needs no more work.
            rivals = np.flatnonzero(ceilings >= (computed.max() if norm.is_sparse else 0.0))
            ceilings[rivals] = self.ceilings(matrices.take(rivals), None)
        dual_norm = norm.dual_ceiling(ceilings) * (1 + FORMULA + sum_error(len(matrices)))
        return Lengths(dual_norm, ceilings, np.sqrt(matrices.traces) * p_norm(self.point, 2))
