"""Mixed norms, and the exponents p, q and h that go together."""

import math
from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat import _validation
from mklfeat._errors import InputError
from mklfeat._linalg import Vector, p_norm


def dual_exponent(p: float) -> float:
    """Return q, with ``1/p + 1/q = 1``."""
    return math.inf if p == 1 else p / (p - 1)


def h_from_p(p: float) -> float:
    """Return ``h = p / (2 - p)``, the norm in which the kernel weights have length one."""
    return math.inf if p == 2 else p / (2 - p)


def p_from_h(h: float) -> float:
    """Return ``p = 2h / (h + 1)``, the feature norm that matches kernel weights of unit h-norm.

    This is Proposition 3.1. ``h = inf`` gives 2, and ``h < -1`` gives ``p > 2``.
    """
    if h in (math.inf, -math.inf):
        return 2.0
    h = _validation.number("h", h)
    if -1 <= h <= 0:
        raise InputError(f"h must be positive, or below -1 for p > 2; got {h:g}.")
    return 2 * h / (h + 1)


def checked_p(p: object) -> float:
    """Return the exponent of a problem that can be solved: ``1 <= p < inf``."""
    if isinstance(p, float) and p == math.inf:
        raise InputError(
            "p = inf is not supported: the kernel side need not attain its value, because a "
            "weight can be infinite. Use a large finite p."
        )
    value = _validation.number("p", p)
    if value < 1:
        raise InputError(f"p must be at least 1; got {value:g}. Below 1 the problem is not convex.")
    return value


def norm_expression(vector: cp.Expression, p: float) -> cp.Expression:
    """Return the p-norm for exactly this p; by default CVXPY rounds p to a fraction."""
    return cp.norm(vector, p) if p in (1, 2, math.inf) else cp.pnorm(vector, p, approx=False)


def power_expression(base: cp.Expression, exponent: float) -> cp.Expression:
    """Return a power of a nonnegative expression, for exactly this exponent."""
    if exponent == 1:
        return base
    return cp.square(base) if exponent == 2 else cp.power(base, exponent, approx=False)


def mixed_norm(blocks: Iterable[Any], p: float) -> Any:
    """Return ``(sum_r ||w_r||^p)^(1/p)`` for ``1 <= p <= inf``, the norm of section 3.

    Arrays give a float. If any block is a CVXPY expression, so is the result.
    """
    if p != math.inf:
        p = checked_p(p)
    if not isinstance(blocks, Iterable) or not (parts := list(blocks)):
        raise InputError(f"blocks must be a list with at least one block; got {blocks!r}.")
    if any(isinstance(part, cp.Expression) for part in parts):
        lengths = [cp.norm(cp.vec(part, order="F")) for part in parts]
        return norm_expression(cp.hstack(lengths), p)
    arrays = [_validation.real_array(f"blocks[{r}]", part) for r, part in enumerate(parts)]
    for r, array in enumerate(arrays):
        _validation.require_finite(f"blocks[{r}]", array)
    return p_norm(np.array([p_norm(array.ravel(), 2) for array in arrays]), p)


def weights_from_blocks(block_norms: Vector, p: float) -> Vector:
    """Return the kernel weights (lambda) of equation (3.8), which have unit h-norm.

    A zero block gets weight 0, except at ``p = 2`` where every weight is 1. If every block
    is zero, return equal weights.
    """
    return _power_of_share(block_norms, p, 2 - p)


def weights_from_dual(gamma_norms: Vector, p: float) -> Vector:
    """Return ``(||Gamma_r|| / ||Gamma||_q)^(q - 2)``: the same weights, read off the dual side.

    At ``p = 1`` all the weight goes to the first largest ``||Gamma_r||``.
    """
    if p == 1:
        return np.eye(1, len(gamma_norms), int(gamma_norms.argmax())).ravel()
    q = dual_exponent(p)
    return _power_of_share(gamma_norms, q, q - 2)


def _power_of_share(sizes: Vector, norm: float, exponent: float) -> Vector:
    if not sizes.any():
        sizes = np.ones_like(sizes)
    shares = sizes / p_norm(sizes, norm)
    used = (shares > 0) | (exponent == 0)
    with np.errstate(over="ignore"):  # for p > 2, a block that small counts as zero
        weights = np.power(shares, exponent, out=np.zeros_like(shares), where=used)
    return np.where(np.isinf(weights), 0.0, weights)
