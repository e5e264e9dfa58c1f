"""Powers and p-norms for exactly the exponent asked; CVXPY by default rounds it."""

import math

import cvxpy as cp


def norm_expression(vector: cp.Expression, p: float) -> cp.Expression:
    """Return the p-norm for exactly this p; by default CVXPY rounds p to a fraction."""
    return cp.norm(vector, p) if p in (1, 2, math.inf) else cp.pnorm(vector, p, approx=False)


def power_expression(base: cp.Expression, exponent: float) -> cp.Expression:
    """Return a power of a nonnegative expression, for exactly this exponent."""
    if exponent == 1:
        return base
    return cp.square(base) if exponent == 2 else cp.power(base, exponent, approx=False)
