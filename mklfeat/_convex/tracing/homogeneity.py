"""Taking constant factors out of homogeneous atoms, so that a change of units reaches the cones.

A solver can scale ``k^2 square(t)`` as it likes. In ``square(k t)`` the factor sits inside a cone,
beside a constant 1, and for a large or small ``k`` the solver gives up.
"""

import math
import operator
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._convex.backend import internals
from mklfeat._convex.terms import Term

#: Atoms of one argument with ``f(k x) = k f(x)`` for ``k > 0``, by their classes in lower case.
_NORMS = ("abs", "norm1", "norm_inf", "pnorm", "pnormapprox")
_SUMS = ("cumsum", "sum", "sum_largest")
_DEGREE_ONE = (*_NORMS, *_SUMS, "index", "max", "promote", "reshape", "special_index")
#: Atoms of which that is true when all their arguments are multiplied by one ``k``.
_JOINTLY = ("addexpression", "hstack", "maximum", "vstack")
#: A solver copes with arguments within so many powers of 2 from 1. A float ends near the second.
_MODERATE, _LARGEST_EXPONENT = 8, 1000


def with_factors_out(term: Term) -> Term:
    """Return the same term to rounding, with its factors as far out as they will go."""
    return Term(_joined(*_factored(term.cost)), [*map(_divided, term.constraints)])


def _divided(rule: cp.Constraint) -> cp.Constraint:
    """Divide both sides by their largest factor, since a solver's tolerance is absolute."""
    if internals.kind(rule) not in ("Equality", "Inequality") or not rule.variables():
        return rule
    sides = [_factored(side) for side in rule.args]
    largest = max(factor for factor, rest in sides if rest.variables())
    return type(rule)(*(_joined(factor / largest, rest) for factor, rest in sides))


def _joined(factor: float, rest: cp.Expression) -> cp.Expression:
    return rest if factor == 1 else factor * rest


def _factored(part: cp.Expression) -> tuple[float, cp.Expression]:
    """Return a positive factor, and the expression that it multiplies."""
    if not part.args or part.is_constant():
        return 1.0, part
    kind, factored = internals.kind(part).lower(), [_factored(each) for each in part.args]
    if kind == "multiply" and (multiple := _multiple(part.args[0])):
        factor, rest = factored[1]
        if rest.shape == part.shape:
            return multiple * factor, rest
    factors = {
        factor for (factor, _), each in zip(factored, part.args, strict=True) if each.variables()
    }
    is_linear = kind in ("multiply", "mulexpression") and any(e.is_constant() for e in part.args)
    is_joint = kind in _JOINTLY and all(each.variables() for each in part.args)
    if (is_linear or is_joint) and len(factors) == 1 and factors != {1.0}:
        return factors.pop(), part.copy([rest for _, rest in factored])
    if (degree := _degree(kind, part)) is not None:
        factor, rest = factored[0]
        return factor**degree, part.copy([rest, *part.args[1:]])
    if all(rest is each for (_, rest), each in zip(factored, part.args, strict=True)):
        return 1.0, part
    return 1.0, part.copy([_joined(*each) for each in factored])


def with_arguments_near_one(part: Any, leaf: cp.Expression) -> Any:
    """Return exactly the same expression or constraint, with each ``f(x)`` as ``k^n f(x / k)``.

    ``k`` is a power of 2 near the size of ``x`` where every entry of ``leaf`` is 1. Only curved,
    homogeneous atoms change, and only if that size is extreme.
    """
    if part is leaf or not part.args or (internals.is_atom(part) and part.is_affine()):
        return part
    args = [with_arguments_near_one(each, leaf) for each in part.args]
    kind = internals.kind(part).lower()
    degree = 1.0 if kind == "soc" else _degree(kind, part)
    if degree and (size := _size(part.args[0], leaf)):
        step = degree.as_integer_ratio()[1]  # so that k^n is a power of 2 as well
        exponent = step * round(math.log2(size) / step)
        if abs(exponent) > _MODERATE and abs(exponent * degree) < _LARGEST_EXPONENT:
            if kind == "soc":
                return part.copy([each * 2.0**-exponent for each in args])
            return 2.0 ** (exponent * degree) * part.copy([args[0] * 2.0**-exponent, *args[1:]])
    return part if all(map(operator.is_, args, part.args)) else part.copy(args)


def _size(part: cp.Expression, leaf: cp.Expression) -> float | None:
    """Return the largest entry where ``leaf`` is 1, unless that depends on other variables."""

    def at_one(each: cp.Expression) -> cp.Expression:
        if each is leaf:
            return cp.Constant(np.ones(leaf.shape))
        return each.copy([*map(at_one, each.args)]) if each.args else each

    if (fixed := at_one(part)).variables():
        return None
    with np.errstate(all="ignore"):
        size = float(abs(fixed.value).max())
    return size if 0 < size < math.inf else None


def _multiple(part: cp.Expression) -> float | None:
    """Return the number, if all entries are one positive constant."""
    if not part.is_constant() or sparse.issparse(part.value):
        return None
    values = np.unique(part.value)
    return float(values[0]) if len(values) == 1 and values[0] > 0 else None


def _degree(kind: str, atom: cp.Expression) -> float | None:
    """Return the degree in which an atom is homogeneous in its first argument, if it is."""
    if kind in ("power", "powerapprox"):
        return float(atom.p.value)
    if kind in ("quad_over_lin", "quadform") and atom.args[1].is_constant():
        return 2.0
    return 1.0 if kind in _DEGREE_ONE else None
