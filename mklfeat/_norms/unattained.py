"""The norms whose kernel weights depend on ``Gamma`` as well as on ``w``, and can be infinite.

Every optimum has ``w_r = lambda_r Gamma_r``. Where a block's length costs nothing at the margin,
``Gamma_r = 0`` though ``w_r`` is not, so its weight is infinite and ``E_G`` is not attained. A
large finite weight then comes within any tolerance of it.
"""

import math
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector, inner, magnitude, p_norm
from mklfeat._norms.base import BlockNorm, Laws, without_traces
from mklfeat._norms.lp import LpNorm

#: ``||Gamma_r||`` counts as at least this share of the largest, which caps the weights. The cap
#: costs about this much of the value, and a lower one would leave ``c'G_r c`` all rounding.
_LEAST_GAMMA = 3e-8
#: A block whose ``||Gamma_r||`` is below this share of the largest is taken to have none.
_VANISHED = 1e-5


class _WeightsFromBothSides(BlockNorm):
    """``lambda_r`` is in proportion to ``||w_r|| / ||Gamma_r||``."""

    is_sparse = False
    is_strictly_convex = False
    has_weights_in_blocks = False

    def weights_for(self, block_norms: Vector, gamma_norms: Vector) -> Vector:
        lengths = block_norms if block_norms.any() else np.ones(len(block_norms))
        ratios = lengths / np.maximum(gamma_norms / magnitude(gamma_norms), _LEAST_GAMMA)
        return ratios / self.weights_length(ratios)

    def weights_from_blocks(self, block_norms: Vector) -> Vector:
        return self.weights_for(block_norms, np.ones(len(block_norms)))

    def is_attained(self, weights: Vector, block_norms: Vector) -> bool:
        used = block_norms > 0
        gamma_norms = block_norms[used] / weights[used]
        return bool((gamma_norms > _VANISHED * gamma_norms.max(initial=0.0)).all())


@dataclass(frozen=True)
class MaxNorm(_WeightsFromBothSides):
    """``max_r ||w_r||``: the mixed norm at ``p = inf``, where ``q = 1`` and ``h = -1``."""

    p = math.inf
    description = label = "p=inf"
    sdp_obstacle = "p <= 2; got p = inf, where E_G is a maximum over the kernel weights"
    laws = Laws(
        "all blocks with Gamma_r != 0 have one length",
        "||Gamma||_q = ||w||_p, in Hoelder's equality",
    )
    notes = (
        "The weights have h-norm 1, with h = -1.",
        "As p > 2, h is negative and E_G is a maximum over the weights, not a minimum.",
    )

    def value(self, block_norms: Vector) -> float:
        return float(block_norms.max())

    def dual_value(self, gamma_norms: Vector) -> float:
        return float(gamma_norms.sum())

    def bounding_norm(self, weights: Vector, block_norms: Vector) -> float:
        return self.value(block_norms)

    def weights_length(self, weights: Vector) -> float:
        return p_norm(weights, -1)

    def weights_from_dual(self, gamma_norms: Vector) -> Vector:
        return self.weights_for((gamma_norms > 0).astype(float), gamma_norms)

    def settled_weights(self, weights: Vector, gamma_norms: Vector, caution: float) -> Vector:
        return weights  # every block is active, so a barrier holds none up

    def weights_error(self, weights: Vector, block_norms: Vector) -> float:
        used = block_norms > 0
        return inner(1 / weights[used], 1 - block_norms[used] / self.value(block_norms))

    def expression(self, block_norms: cp.Expression, norm: cp.Expression) -> list[cp.Constraint]:
        return [block_norms <= norm]

    def dual_expression(
        self, gamma_norms: cp.Expression, dual_norm: cp.Expression
    ) -> list[cp.Constraint]:
        return [cp.sum(gamma_norms) <= dual_norm]


@dataclass(frozen=True)
class SeparateBlocks(_WeightsFromBothSides):
    """For a penalty that reads each ``||w_r||`` itself. Their sum only says how large ``w`` is."""

    p = 1.0
    description = label = "a penalty on each block"
    laws = Laws(None, "each w_r lies along the other side's Gamma_r")
    notes = ("The weights are ||w_r|| / ||Gamma_r||, scaled to sum to 1.",)
    ties_blocks = False
    sdp_obstacle = "a penalty of the norm, and of_blocks has no norm"

    @property
    def convex_hull(self) -> BlockNorm:
        return LpNorm(1.0)

    def value(self, block_norms: Vector) -> float:
        return float(block_norms.sum())

    def dual_value(self, gamma_norms: Vector) -> float:
        return float(gamma_norms.max())

    def bounding_norm(self, weights: Vector, block_norms: Vector) -> float:
        return self.value(block_norms)

    def kernel_side_norm(self, weights: Vector, block_norms: Vector) -> float:
        return self.value(block_norms)

    def weights_length(self, weights: Vector) -> float:
        return float(weights.sum())

    def weights_from_dual(self, gamma_norms: Vector) -> Vector:
        return LpNorm(1.0).weights_from_dual(gamma_norms)

    def settled_weights(self, weights: Vector, gamma_norms: Vector, caution: float) -> Vector:
        floored = np.maximum(gamma_norms / magnitude(gamma_norms), _LEAST_GAMMA)
        return np.where(without_traces(weights * floored, caution) > 0, weights, 0.0)

    def weights_error(self, weights: Vector, block_norms: Vector) -> float:
        return 0.0

    def expression(self, block_norms: cp.Expression, norm: cp.Expression) -> list[cp.Constraint]:
        return []

    def dual_expression(
        self, gamma_norms: cp.Expression, dual_norm: cp.Expression
    ) -> list[cp.Constraint]:
        return []
