"""Whether entry ``j`` of an expression depends on ``u[j]`` alone.

The lower bound searches all the samples at once, so it needs a proof of this, and probes give
none: a coupling may bite only far from them. The proof follows the expression's tree.
"""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.axis_atom import AxisAtom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero

from mklfeat._base.linalg import Indices, Matrix, Vector
from mklfeat._convex.terms import Term

_ENTRYWISE = (Elementwise, AddExpression, NegExpression, DivExpression, cp.multiply, Promote)
_REARRANGING = (Hstack, Vstack, index, special_index, cp.reshape, cp.transpose, cp.broadcast_to)


def _earliest(part: cp.Expression, ranks: Vector) -> Matrix:
    """Return, for each entry, the least rank of a sample that it may depend on."""
    if not part.variables():
        return np.full(part.shape, np.inf)
    if isinstance(part, cp.Variable) and part.shape[-1:] == ranks.shape:
        return np.broadcast_to(ranks, part.shape)
    if isinstance(part, _ENTRYWISE):
        inner = (np.broadcast_to(_earliest(arg, ranks), part.shape) for arg in part.args)
        return np.asarray(np.min(list(inner), axis=0))
    if isinstance(part, _REARRANGING):
        return np.reshape(part.numeric([_earliest(arg, ranks) for arg in part.args]), part.shape)
    if isinstance(part, AxisAtom) and len(part.args) == 1:
        reduced = np.min(_earliest(part.args[0], ranks), axis=part.axis, keepdims=part.keepdims)
        if reduced.shape == part.shape:
            return np.asarray(reduced)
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
    if not isinstance(rule, Equality | Inequality | NonNeg | NonPos | Zero):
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
            if not np.allclose(values[0], values[1], rtol=1e-13, atol=0, equal_nan=True):
                return True
    return False
