"""A term's constraints, checked with no tolerance on a whole box of points.

A point is one flat vector: the term's arguments, and then its latent variables.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._base.linalg import EPSILON, Vector, dense
from mklfeat._base.rounding import FORMULA, Enclosure
from mklfeat._convex.backend import internals
from mklfeat._convex.terms import Term
from mklfeat._convex.tolerances import FEASIBILITY
from mklfeat._convex.tracing.enclosures import error_bound
from mklfeat._convex.tracing.evaluation import holds_by_sign

#: The attributes of a variable whose entries move in pairs.
_SYMMETRIC = ("symmetric", "PSD", "NSD")
#: By convexity a certain share of the way inwards will do, but for rounding. These multiples of it
#: are tried in turn.
_MULTIPLES = (1.25, 8.0, 1e3, 1e6)


@dataclass(frozen=True, eq=False)
class _Inequality:
    """``excess <= 0``, and the constraint that makes it hold with a margin to spare."""

    excess: cp.Expression
    with_margin: Callable[[cp.Expression], cp.Constraint]


class Rules:
    """The equations and inequalities of a term. It writes to the variables, so do not share it."""

    def __init__(self, term: Term, arguments: Sequence[cp.Variable]) -> None:
        self.term = term
        rules = [*term.constraints, *filterfalse(holds_by_sign, term.domain())]
        # An argument's own sign is for the caller to keep.
        rules = [rule for rule in rules if not _is_sign_of(rule, arguments)]
        self.equations = [rule.expr for rule in rules if _is_equation(rule)]
        self._inequalities = [
            found for rule in filterfalse(_is_equation, rules) for found in _inequalities_of(rule)
        ]
        known = {argument.id for argument in arguments}
        is_bound = any(leaf.id not in known for rule in rules for leaf in rule.variables())
        #: The term's own variables, if the rules read any of them.
        self.latent = Term(term.cost, rules).latent(arguments) if is_bound else []
        self._variables = [*arguments, *self.latent]

    @property
    def binds(self) -> bool:
        """Whether there is any rule."""
        return bool(self.equations or self._inequalities)

    @property
    def has_inequalities(self) -> bool:
        return bool(self._inequalities)

    def latent_values(self) -> Vector | None:
        """Return what a solver last left in the latent variables, if it left anything."""
        if any(leaf.value is None for leaf in self.latent):
            return None
        return _flat(leaf.value for leaf in self.latent)

    @cached_property
    def latent_moves(self) -> sparse.csr_array:
        """Columns of ones and zeros: the ways to move the latent variables that keep their form."""
        return sparse.block_diag([sparse.csr_array((0, 0)), *map(_moves_of, self.latent)], "csr")

    def cost(self, box: Enclosure) -> Enclosure:
        """Enclose the term's cost."""
        return self._enclosed([self.term.cost], box)

    def residuals(self, box: Enclosure) -> Enclosure:
        """Enclose what each equation misses by."""
        found, errors = self._enclosed(self.equations, box), self._assign(box)
        # A variable less a constant, as in u == y, errs only by a share of the result.
        sharp = _flat(
            errors[leaf.id] + EPSILON * np.abs(equation.value)
            if (leaf := _set_by(equation)) is not None
            else np.full(equation.shape, np.inf)
            for equation in self.equations
        )
        return Enclosure(found.values, np.minimum(found.errors, sharp * (1 + FORMULA)))

    def excesses(self, box: Enclosure) -> Vector:
        """Return the most that each inequality can be broken by. It holds if that is at most 0."""
        found = self._enclosed([each.excess for each in self._inequalities], box)
        return np.asarray(np.nan_to_num(found.values + found.errors, nan=np.inf, posinf=np.inf))

    def with_margin(self, margin: cp.Expression, point: Vector, sizes: Vector) -> list[Any]:
        """Return the rules, with a ``margin`` in units of what moves of these ``sizes`` can do."""
        moves = self._assign(Enclosure(point, FEASIBILITY * sizes))
        rates = (error_bound(each.excess, moves) / FEASIBILITY for each in self._inequalities)
        return [
            *(equation == 0 for equation in self.equations),
            *(
                each.with_margin(margin * np.nan_to_num(rate, nan=1.0, posinf=1.0))
                for each, rate in zip(self._inequalities, rates, strict=True)
            ),
        ]

    @cached_property
    def linear_form(self) -> tuple[sparse.csr_array, Vector]:
        """``A`` and ``b``, where the equations say ``A x + b = 0``."""
        origin = Enclosure.exact(np.zeros(sum(leaf.size for leaf in self._variables)))
        constants, blocks = self.residuals(origin).values, []
        for equation in self.equations:
            slopes = {leaf.id: slope for leaf, slope in equation.grad.items()}
            blocks.append(
                [_block(slopes.get(leaf.id), leaf.size, equation.size) for leaf in self._variables]
            )
        matrix = sparse.block_array(blocks, format="csr")
        matrix.eliminate_zeros()
        return matrix, constants

    def _assign(self, box: Enclosure) -> dict[int, Vector]:
        """Set the variables to the box's centre, and return their errors by their ids."""
        errors, start = {}, 0
        for leaf in self._variables:
            own, start = slice(start, start + leaf.size), start + leaf.size
            leaf.save_value(box.values[own].reshape(leaf.shape, order="F"))
            errors[leaf.id] = box.errors[own].reshape(leaf.shape, order="F")
        return errors

    def _enclosed(self, expressions: list[cp.Expression], box: Enclosure) -> Enclosure:
        errors = self._assign(box)
        try:
            with np.errstate(all="ignore"):
                values = _flat(expression.value for expression in expressions)
            return Enclosure(values, _flat(error_bound(each, errors) for each in expressions))
        except ValueError:  # a matrix atom, at a matrix that is singular or not symmetric
            size = sum(expression.size for expression in expressions)
            return Enclosure.exact(np.full(size, np.inf))


def shares_inwards(excesses: Vector, inner_excesses: Vector) -> list[float]:
    """Return shares of the way to an inner point that should mend every inequality, least first."""
    is_broken = excesses > 0
    margins = -inner_excesses[is_broken]
    if not (margins > 0).all():
        return []
    # An infinite excess is outside some atom's domain, whose own inequality tells the share.
    finite = np.where(np.isfinite(excesses), excesses, 0.0)[is_broken]
    least = max(float(np.max(finite / (finite + margins))), 4 * EPSILON)
    return [least * multiple for multiple in _MULTIPLES if least * multiple <= 1]


def _flat(arrays: Iterator[Any]) -> Vector:
    return np.concatenate([np.zeros(0), *(dense(array).ravel(order="F") for array in arrays)])


def _set_by(equation: cp.Expression) -> cp.Variable | None:
    """Return the variable, if an equation only says that it equals a constant."""
    if internals.kind(equation) != "AddExpression" or len(equation.args) != 2:
        return None
    leaf, rest = equation.args
    return leaf if isinstance(leaf, cp.Variable) and rest.is_constant() else None


def _moves_of(leaf: cp.Variable) -> sparse.csr_array:
    each = sparse.eye_array(leaf.size, format="csr")
    if any(map(leaf.attributes.get, _SYMMETRIC)):
        places = np.arange(leaf.size).reshape(leaf.shape)
        pairs = np.minimum(places, places.swapaxes(-1, -2)).ravel()
        return each[pairs][:, np.unique(pairs)]
    return each


def _block(slope: Any, n_variables: int, n_equations: int) -> sparse.csr_array:
    """Transpose one of CVXPY's gradients, which may be sparse, a number, or absent."""
    if slope is None:
        return sparse.csr_array((n_equations, n_variables))
    given = slope if sparse.issparse(slope) else np.reshape(slope, (n_variables, n_equations))
    return sparse.csr_array(given.T)


def _is_sign_of(rule: cp.Constraint, arguments: Sequence[cp.Variable]) -> bool:
    """Tell whether a rule holds by the signs of the arguments alone, as ``s >= 0`` does."""
    is_own = {leaf.id for leaf in rule.variables()} <= {argument.id for argument in arguments}
    return is_own and internals.kind(rule) == "Inequality" and rule.expr.is_nonpos()


def _is_equation(rule: cp.Constraint) -> bool:
    return internals.kind(rule) in ("Equality", "Zero")


def _inequalities_of(rule: cp.Constraint) -> Iterator[_Inequality]:
    """Write a constraint as functions that must not be positive."""
    kind, sides = internals.kind(rule), rule.args
    if kind in ("PowCone3D", "PowConeND"):
        yield _in_power_cone(rule)
        return
    if kind == "ExpCone":
        x, y, z = sides
        excesses = [x + cp.rel_entr(y, z), -y, -z]
    elif kind == "SOC":
        excesses = [cp.norm(sides[1], axis=rule.axis if sides[1].ndim > 1 else None) - sides[0]]
    elif kind == "RSOC":  # ||x||^2 <= y z
        x, y, z = sides
        columns = cp.reshape(x.T if rule.axis else x, (-1, y.size), order="F")
        tips, differences = (cp.vec(each, order="F") for each in (y + z, y - z))
        excesses = [cp.norm(cp.vstack([2 * columns, differences]), axis=0) - tips]
    elif kind == "PSD":
        excesses = [cp.lambda_max(-(rule.expr + rule.expr.T) / 2)]
    else:
        excesses = [-rule.expr if kind == "NonNeg" else rule.expr]
    yield from map(_at_most_zero, excesses)


def _at_most_zero(excess: cp.Expression) -> _Inequality:
    return _Inequality(excess, lambda margin: excess + margin <= 0)


def _in_power_cone(rule: cp.Constraint) -> _Inequality:
    """``|z| <= prod_i x_i^alpha_i``. CVXPY can value that product, but not see its curvature."""
    *bases, z = rule.args
    logarithms = [cp.log(base) for base in bases]
    if len(bases) == 2:
        alpha = np.broadcast_to(np.ravel(rule.alpha.value), z.size).reshape(z.shape)
        mean = cp.multiply(alpha, logarithms[0]) + cp.multiply(1 - alpha, logarithms[1])
    else:
        axis = rule.axis if bases[0].ndim > 1 else None
        mean = cp.sum(cp.multiply(rule.alpha, logarithms[0]), axis=axis)

    def with_margin(margin: cp.Expression) -> cp.Constraint:
        return rule.copy([*(base - cp.sum(margin) / margin.size for base in bases), z])

    return _Inequality(cp.abs(z) - cp.exp(mean), with_margin)
