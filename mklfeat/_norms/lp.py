"""The paper's mixed norm ``||w||_p``, whose kernel weights have unit h-norm."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector, inner, p_norm, unit_vector
from mklfeat._convex.powers import dual_exponent, norm_expression
from mklfeat._norms.base import BlockNorm, Laws, kernel_norm
from mklfeat._norms.exponents import h_from_p

#: For ``p > 2``, a share of ``||Gamma||_q`` below this is a solver's noise around zero.
_NOISE_SHARE = 1e-7


@dataclass(frozen=True)
class LpNorm(BlockNorm):
    """``(sum_r ||w_r||^p)^(1/p)``, for ``1 <= p < inf``."""

    p: float

    @property
    def q(self) -> float:
        """The exponent of the dual norm."""
        return dual_exponent(self.p)

    @property
    def h(self) -> float:
        """The exponent in which the kernel weights have length 1."""
        return h_from_p(self.p)

    @property
    def is_sparse(self) -> bool:
        return self.p == 1

    @property
    def is_strictly_convex(self) -> bool:
        return self.p > 1

    @property
    def description(self) -> str:
        return f"p={self.p:.6g}"

    @property
    def laws(self) -> Laws:
        if self.is_sparse:
            return Laws(
                "(3.4) weight = ||w_r|| / ||w||_1", "||Gamma_r|| peaks at ||w||_1 on the support"
            )
        return Laws(
            "(3.8) weight = (||w_r|| / ||w||_p)^(2-p)",
            "||Gamma||_q = ||w||_p, in Hoelder's equality",
        )

    @property
    def notes(self) -> tuple[str, ...]:
        if self.is_sparse:
            return ("The weights sum to 1.",)
        length = f"The weights have h-norm 1, with h = {self.h:.6g}."
        turned = "As p > 2, h is negative and E_G is a maximum over the weights, not a minimum."
        return (length, turned) if self.is_maximum else (length,)

    def value(self, block_norms: Vector) -> float:
        return p_norm(block_norms, self.p)

    def dual_value(self, gamma_norms: Vector) -> float:
        return p_norm(gamma_norms, self.q)

    def bounding_norm(self, weights: Vector, block_norms: Vector) -> float:
        """For ``p <= 2`` it is the kernel side's ``sqrt(c'Kc)``, at least ``||w||_p`` by Lemma 3.1.

        For ``p > 2`` that inequality turns, and only ``||w||_p`` will do.
        """
        return kernel_norm(weights, block_norms) if self.p <= 2 else self.value(block_norms)

    def weights_length(self, weights: Vector) -> float:
        return p_norm(weights, self.h)

    def weights_from_blocks(self, block_norms: Vector) -> Vector:
        """A zero block gets weight 0, except at ``p = 2``. If all are zero, weights are equal."""
        return _power_of_share(block_norms, self.p, 2 - self.p)

    def weights_from_dual(self, gamma_norms: Vector) -> Vector:
        """They are ``(||Gamma_r|| / ||Gamma||_q)^(q - 2)``; at ``p = 1``, all on the largest."""
        if self.is_sparse:
            return unit_vector(len(gamma_norms), int(gamma_norms.argmax()))
        return _power_of_share(gamma_norms, self.q, self.q - 2)

    def settled_weights(self, weights: Vector, gamma_norms: Vector, caution: float) -> Vector:
        """Give the kernels that only a solver's barrier holds up the weight that the dual implies.

        At the optimum ``lambda_r^(p - 1) = (||Gamma_r|| / ||Gamma||_q)^(2 - p)`` or, at ``p = 1``,
        ``lambda_r = 0``. A barrier leaves the product of a kernel's share and its misfit in that
        equation small but not zero; whichever of the two is smaller is the one that should vanish.
        """
        p = self.p
        if p == 2 or not gamma_norms.any():
            return weights
        ratios = gamma_norms / self.dual_value(gamma_norms)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            balance = ratios ** (2 - p) / weights ** (p - 1)
            misfit = 1 - np.minimum(balance, 1 / balance)
        held_up = ~(caution * weights * ratios**2 >= misfit)
        implied = 0.0 if self.is_sparse else self.weights_from_dual(gamma_norms)
        settled = np.where(held_up, implied, weights)
        if p > 2:  # a Gamma_r that is zero but for rounding would get an enormous weight
            settled[ratios < _NOISE_SHARE / caution**2] = 0
        return settled if settled.any() else weights

    def weights_error(self, weights: Vector, block_norms: Vector) -> float:
        """Average the weights' relative errors by each block's share of the norm."""
        used = block_norms > 0
        expected = self.weights_from_blocks(block_norms)[used]
        shares = (block_norms[used] / self.value(block_norms)) ** self.p
        return inner(shares, np.abs(weights[used] / expected - 1))

    def expression(self, block_norms: cp.Expression, norm: cp.Expression) -> list[cp.Constraint]:
        if self.is_sparse:
            return [cp.sum(block_norms) <= norm]
        return [norm_expression(block_norms, self.p) <= norm]

    def dual_expression(
        self, gamma_norms: cp.Expression, dual_norm: cp.Expression
    ) -> list[cp.Constraint]:
        if self.is_sparse:
            return [gamma_norms <= dual_norm]
        return [norm_expression(gamma_norms, self.q) <= dual_norm]

    def weights_expression(self, weights: cp.Expression, multiple: Any) -> list[cp.Constraint]:
        if self.h != 1:
            return [norm_expression(weights, self.h) <= multiple]
        on_simplex = not isinstance(multiple, cp.Expression)
        return [cp.sum(weights) == multiple if on_simplex else cp.sum(weights) <= multiple]

    @property
    def sdp_obstacle(self) -> str | None:
        if self.is_maximum:
            return f"p <= 2; got p = {self.p:g}, where E_G is a maximum over the kernel weights"
        return f"p >= 1; got p = {self.p:g}" if self.p < 1 else None


def as_lp(norm: BlockNorm) -> LpNorm | None:
    """Return the norm if it is the paper's, for the methods that are about ``p`` itself."""
    return norm if isinstance(norm, LpNorm) else None


def _power_of_share(sizes: Vector, norm: float, exponent: float) -> Vector:
    if not sizes.any():
        sizes = np.ones_like(sizes)
    shares = sizes / p_norm(sizes, norm)
    used = (shares > 0) | (exponent == 0)
    with np.errstate(over="ignore"):  # for p > 2, a block that small counts as zero
        weights = np.power(shares, exponent, out=np.zeros_like(shares), where=used)
    return np.where(np.isinf(weights), 0.0, weights)
