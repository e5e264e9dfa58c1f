"""``sum_r prices_r ||w_r||``: the norm of the convex problems below ``p = 1``.

It is also the plain sum of the block norms for the kernels ``G_r / prices_r^2``.
"""

from dataclasses import dataclass

import cvxpy as cp

from mklfeat._base.linalg import Vector
from mklfeat._bounds.norms import LpNorm
from mklfeat._kernel_sets import forming
from mklfeat._kernel_sets.finite import FiniteSet
from mklfeat._kernel_sets.lists import GramList
from mklfeat._kernel_sets.products.base import KernelMatrices
from mklfeat._norms.forms import Forms, forms_of


def scaled_set(matrices: KernelMatrices, factors: Vector) -> FiniteSet:
    """Return the set of the kernels ``factors_r G_r``, to solve on and not to show."""
    shared = matrices.per_output
    kernel_list = GramList(
        forming.scaled(shared, factors), factors, ("",) * len(factors), is_scaled=False
    )
    return FiniteSet(kernel_list, matrices.n_samples // shared.n_samples)


@dataclass(frozen=True, eq=False)
class PricedDual(LpNorm):
    """Serves for its dual norm alone, to bound ``L(u) + sum_r prices_r ||w_r||`` from below."""

    prices: Vector

    @property
    def is_sparse(self) -> bool:
        """The largest ``||Gamma_r||`` need not be the largest for its price."""
        return False

    def dual_value(self, gamma_norms: Vector) -> float:
        return float((gamma_norms / self.prices).max())


@dataclass(frozen=True, eq=False)
class PricedExpression(LpNorm):
    """Serves for its two forms in CVXPY alone. A solved problem is read as at ``p = 1``."""

    prices: cp.Parameter


@forms_of.register(PricedExpression)
class _PricedForms(Forms):
    norm: PricedExpression

    def norm_at_most(self, block_norms: cp.Expression, bound: cp.Expression) -> list[cp.Constraint]:
        return [self.norm.prices @ block_norms <= bound]

    def dual_at_most(self, gamma_norms: cp.Expression, bound: cp.Expression) -> list[cp.Constraint]:
        return [gamma_norms <= self.norm.prices * bound]
