"""A point at which a loss is finite, from which its chords are drawn."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._convex.backend import solving
from mklfeat._convex.terms import Cost
from mklfeat._convex.tracing import calling
from mklfeat._convex.univariate.scalar import Function


def centre_of(expression: Callable[..., Cost], y: Vector, curve: Function) -> Vector:
    """Return fitted values at which a loss is finite, if there are any. ``curve`` evaluates it."""
    centre = np.zeros(len(y))
    probabilities = np.full(len(y), 0.5)  # inside the domain of any loss on (0, 1)
    for trial in (y, probabilities, None):
        outside = ~np.isfinite(curve(centre))
        if not outside.any():
            break
        centre = np.where(outside, _inner_point(expression, y) if trial is None else trial, centre)
    return centre


def _inner_point(expression: Callable[..., Cost], y: Vector) -> Vector:
    """Ask for any point of the domain. An interior-point solver returns one well inside."""
    u = cp.Variable(len(y), name="u")
    term = calling.trace("The loss", expression, y, u)
    nothing = 0 * cp.sum(u)
    return y if np.isinf(solving.minimum(nothing, term.constraints + term.domain())) else u.value
