"""The block norms to second order, which shrinks either side to a problem of size m + n.

Near a dual point ``a``, block r keeps the one direction ``Gamma_r / g_r``, ``g_r = ||Gamma_r||``,
and a length ``t_r`` along it. Turning away from it by ``v_r`` adds ``||v_r||^2 / (2 t_r)`` to
``||w_r||``, at the price ``g_r``. With ``eta_r = t_r / g_r``, all that turning is one ridge term:

    u = D t + F z + b    at the cost    ||z||^2 / 2,
    D_r = G_r a / g_r,                  F F' = sum_r eta_r (G_r - D_r D_r').

Minimising over ``(t, z)`` is Newton's step. It reads the Gram matrices, and factors none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.linalg import qr

from mklfeat._base.linalg import EPSILON, Matrix, Vector, dot, lower_gram, p_norm, pivoted_factor
from mklfeat._kernel_sets import forming
from mklfeat._kernel_sets.products.base import KernelMatrices

#: At this multiple of its rounding, ``||Gamma_r||`` gives a block's length to three digits.
_ABOVE_ROUNDING = 30


@dataclass(frozen=True, eq=False)
class Expansion:
    """``directions`` is ``D``, of shape (m, n), and ``turning`` is ``F``."""

    directions: Matrix
    turning: Matrix

    @classmethod
    def around(
        cls, matrices: KernelMatrices, dual: Vector, eta: Vector, own: Matrix | float = 0.0
    ) -> "Expansion":
        """Expand around ``a``. A block with ``Gamma_r = 0`` keeps its ``own`` ``D_r``."""
        gamma_norms = matrices.gamma_norms(dual)
        known = gamma_norms > least_gamma(matrices, dual)
        directions = np.where(
            known, matrices.images(dual).T / np.where(known, gamma_norms, 1.0), own
        )
        along = directions * np.sqrt(eta)
        if matrices.n_entries >= matrices.n_samples**2:
            return cls(
                directions, pivoted_factor((forming.combine(matrices, eta) - lower_gram(along)).T)
            )
        # With few features, form nothing of size m x m: work in a basis of their span.
        basis, within = qr(forming.span(matrices, eta) if eta.any() else along, mode="economic")
        curvature = lower_gram(within) - lower_gram(dot(basis.T, along))
        return cls(directions, dot(basis, pivoted_factor(curvature.T)))


def least_gamma(matrices: KernelMatrices, dual: Vector) -> Vector:
    """Return the size below which each ``||Gamma_r||`` is too near the rounding in ``a' G_r a``."""
    return np.asarray(_ABOVE_ROUNDING * np.sqrt(EPSILON * matrices.traces) * p_norm(dual, 2))


@dataclass(frozen=True, eq=False)
class SolvedStep:
    """A solved step: the lengths ``t``, the fitted values, ``beta``, and the next dual point."""

    lengths: Vector
    fitted: Vector
    free_coef: Vector
    dual: Vector


@dataclass(frozen=True, eq=False)
class StepProgram:
    """A step as a CVXPY problem, and the way back from its solution."""

    problem: cp.Problem
    read: Callable[[], SolvedStep]
