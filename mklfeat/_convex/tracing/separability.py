"""Whether entry ``j`` of an expression depends on ``u[j]`` alone.

The lower bound searches all the samples at once, so it needs a proof of this, and probes give
none: a coupling may bite only far from them. The proof follows the expression's tree.
"""

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Indices, Matrix, Vector
from mklfeat._convex.backend import internals
from mklfeat._convex.terms import Term
from mklfeat._convex.tolerances import ROUNDING


def _earliest(part: cp.Expression, ranks: Vector) -> Matrix:
    """Return, for each entry, the least rank of a sample that it may depend on."""
    if not part.variables():
        return np.broadcast_to(np.inf, part.shape)
    if isinstance(part, cp.Variable) and part.shape[-1:] == ranks.shape:
        return np.broadcast_to(ranks, part.shape)
    kind = internals.kind(part)
    if kind in internals.ENTRYWISE:
        inner = (np.broadcast_to(_earliest(arg, ranks), part.shape) for arg in part.args)
        return np.asarray(np.min(list(inner), axis=0))
    if kind in internals.REARRANGING:
        return np.reshape(part.numeric([_earliest(arg, ranks) for arg in part.args]), part.shape)
    if kind in internals.ALONG_AN_AXIS and not any(arg.variables() for arg in part.args[1:]):
        reduced = np.min(_earliest(part.args[0], ranks), axis=part.axis, keepdims=True)
        if reduced.size == part.size:
            return np.reshape(reduced, part.shape)
        return np.broadcast_to(reduced, part.shape)  # a running sum or maximum
    if kind == internals.MATRIX_PRODUCT and all(arg.ndim in (1, 2) for arg in part.args):
        # Entry (i, j) depends on row i of the left factor and column j of the right.
        left, right = (_earliest(arg, ranks) for arg in part.args)
        return np.reshape(np.minimum.outer(left.min(axis=-1), right.min(axis=0)), part.shape)
    return np.full(part.shape, -np.inf)


def _span(part: cp.Expression, n_samples: int) -> tuple[Matrix, Matrix]:
    """Return, for each entry, the first and the last sample that it may depend on."""
    ranks = np.arange(float(n_samples))
    return _earliest(part, ranks), -_earliest(part, -ranks)


def _acts_per_sample(part: cp.Expression, n_samples: int) -> bool:
    if part.shape[-1:] != (n_samples,):
        return False
    (first, last), own = _span(part, n_samples), np.arange(n_samples)
    return bool(((first >= own) & (last <= own)).all())


def owners(rule: cp.Constraint, n_samples: int) -> Indices | None:
    """Return the one sample that each entry of a constraint is about; None if any has several."""
    if internals.kind(rule) not in internals.LINEAR:
        return None
    first, last = _span(rule.expr, n_samples)
    if not (first >= last).all():
        return None
    return np.where(np.isfinite(first), first, 0).astype(np.intp)  # a constant entry is anyone's


def is_proven(term: Term, n_samples: int) -> bool:
    """Tell whether the cost, its constraints and its domain all act on one sample at a time."""
    return _acts_per_sample(term.cost, n_samples) and all(
        owners(rule, n_samples) is not None for rule in term.constraints + term.domain()
    )


def is_refuted(cost: cp.Expression, u: cp.Variable, y: Vector) -> bool:
    """Move half of the fitted values at a time, and tell whether another entry moves too."""
    size, random = len(y), np.random.default_rng(0)
    for bit in range(max(size - 1, 1).bit_length()):
        for moved in ((np.arange(size) >> bit) % 2 == side for side in (0, 1)):
            before, after = y * random.uniform(-1, 2, (2, size)) + random.random((2, size))
            values = []
            for point in (before, np.where(moved, after, before)):
                u.value = point
                with np.errstate(all="ignore"):
                    values.append(np.array(cost.value)[~moved])
            if not np.allclose(values[0], values[1], rtol=ROUNDING, atol=0, equal_nan=True):
                return True
    return False
