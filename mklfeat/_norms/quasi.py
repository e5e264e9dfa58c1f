"""The mixed "norm" below ``p = 1``, whose kernel weights have unit h-norm with ``h < 1``."""

import math
from dataclasses import dataclass

import cvxpy as cp

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._norms.base import BlockNorm
from mklfeat._norms.lp import LpNorm

#: With n active kernels the weights are about ``n^(-2/p)``, which below this p can underflow.
LEAST_P = 0.05


@dataclass(frozen=True)
class QuasiNorm(LpNorm):
    """``(sum_r ||w_r||^p)^(1/p)``, for ``0 < p < 1``. Lemma 3.1 and equation (3.8) still hold.

    The convex hull of its unit ball is the ball of ``p = 1``, so the two have the same dual norm.
    """

    def __post_init__(self) -> None:
        if self.p < LEAST_P:
            raise InputError(
                f"p must be at least {LEAST_P:g}; got {self.p:g}. Below that, the kernel weights "
                "leave the range of floating point."
            )

    @property
    def q(self) -> float:
        return math.inf

    @property
    def is_convex(self) -> bool:
        return False

    @property
    def convex_hull(self) -> BlockNorm:
        return LpNorm(1.0)

    def weights_from_dual(self, gamma_norms: Vector) -> Vector:
        return self.convex_hull.weights_from_dual(gamma_norms)

    def expression(self, block_norms: cp.Expression, norm: cp.Expression) -> list[cp.Constraint]:
        raise TypeError("Below p = 1 the norm is concave in the block norms.")
