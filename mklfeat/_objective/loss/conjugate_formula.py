"""A loss's own formula for its conjugate in CVXPY, and the box on which that holds."""

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._convex import terms
from mklfeat._convex.terms import Term
from mklfeat._convex.tracing import calling, mistakes
from mklfeat.losses import Loss


def conjugate_formula(loss: Loss, y: Vector, slopes: cp.Expression) -> Term | None:
    """Return the loss's own ``conjugate_expression``, checked, or None if it has none."""
    what, missing = "The loss's conjugate_expression", cp.Constant(0.0)

    def formula() -> terms.Cost:
        given = loss.conjugate_expression(y, slopes)
        return missing if given is None else given

    term = calling.trace(what, formula)
    if term.cost is missing:
        return None
    if term.cost.size != (len(y) if loss.separable else 1):
        raise InputError(f"{what} must have the shape of the loss; got shape {term.cost.shape}.")
    mistakes.require_conic(what, term)
    return term


def within_box(dual: cp.Expression, low: Vector, high: Vector) -> list[cp.Constraint]:
    """Return ``low <= a <= high``, with no infinite end, and an equation where the ends meet."""
    fixed = low == high
    below, above = np.isfinite(low) & ~fixed, np.isfinite(high) & ~fixed
    limits = [dual[fixed] == low[fixed]] if fixed.any() else []
    limits += [dual[below] >= low[below]] if below.any() else []
    limits += [dual[above] <= high[above]] if above.any() else []
    return limits
