"""Proof, from its expression's tree, that a loss reads its targets only as ``y - u``."""

from collections.abc import Hashable
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector, dense
from mklfeat._convex.backend import internals


def in_residuals(part: Any, u: cp.Variable, y: Vector) -> Hashable:
    """Describe an expression with each ``y - u`` as one symbol.

    If two sets of targets give equal descriptions, they give one function of the residuals. A
    ``u`` that stands elsewhere is described by its id, which no other trace has.
    """
    if not isinstance(part, cp.Expression):
        return repr(part)
    if part.is_constant():
        return part.shape, dense(part.value).tobytes()
    if isinstance(part, cp.Variable):
        return int(part.id)
    arguments, signs = list(part.args), []
    if internals.kind(part) == "AddExpression":
        for sign in (1, -1):
            fitted = [n for n, term in enumerate(arguments) if _sign_of(term, u) == sign]
            targets = [n for n, term in enumerate(arguments) if _equals(term, -sign * y)]
            if fitted and targets:
                paired = fitted[0], targets[0]
                arguments = [term for n, term in enumerate(arguments) if n not in paired]
                signs.append(sign)
    rest = [*arguments, *(part.get_data() or ())]
    return internals.kind(part), *signs, *(in_residuals(each, u, y) for each in rest)


def _sign_of(term: cp.Expression, u: cp.Variable) -> int:
    """Return 1 for ``u``, -1 for ``-u``, and 0 for anything else."""
    if internals.kind(term) == "NegExpression":
        return -_sign_of(term.args[0], u)
    return int(term is u)


def _equals(term: cp.Expression, values: Vector) -> bool:
    return bool(term.is_constant() and np.array_equal(term.value, values))
