"""A set of weights in units of its own, so that a solver resolves the small ones too.

Under ``sum_r lambda_r trace(G_r) <= 1`` the weights are as far apart as the kernels, and the least
can matter most. So each weight gets a unit, and each constraint is divided by its own size.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import InputError, SolverError
from mklfeat._base.linalg import Mask, Matrix, Vector, frozen, unit_vector
from mklfeat._convex.backend import internals
from mklfeat._convex.backend.solving import solve_small
from mklfeat._convex.conic.rays import is_proved_empty
from mklfeat._convex.terms import Cost
from mklfeat._convex.tracing import mistakes
from mklfeat._convex.tracing.homogeneity import with_arguments_near_one
from mklfeat._convex.vector_functions import VectorFunction

#: A share below this is a solver's noise around zero.
NOISE = 1e-8
#: One look at the set sees weights within this factor of their units, either way.
_SIGHT = 1e4
#: That is a range of 1e-24 to 1e24. A weight that leaves it counts as zero, or as unbounded.
_MOST_LOOKS = 6
#: Where a second series of looks starts: about 1e12.
_HUGE_UNIT = 2.0**40
#: Weights within this factor of each other share a unit.
_UNIT_STEP = 64.0
#: A constraint's size is its change under a few random moves of this share of the units.
_MOVE, _N_MOVES = 1e-3, 3

_IN_UNITS = (
    "If the weights are far from 1, divide them by their size inside any curved function, as in "
    "cp.sum_squares(lam / size) <= 1."
)
_ONLY_ZERO = "weight_set holds only weights of zero, so there is no kernel to learn."
_ONLY_ZERO_FOUND = (
    "No weights other than 0 were found in weight_set. Check that it allows some, and limits them "
    f"all. {_IN_UNITS}"
)
_UNBOUNDED = (
    "weight_set is unbounded, so the kernel could grow without end. Limit every weight, "
    f"for instance by cp.sum(lam) <= 1. {_IN_UNITS}"
)


@dataclass(frozen=True, eq=False)
class ScaledSet:
    """The set of shares ``lambda / units``. Units and sizes are powers of 2, and so exact."""

    given: VectorFunction
    units: Vector
    #: What each constraint is divided by, by its place in the list.
    sizes: dict[int, Matrix] = field(default_factory=dict)

    def __call__(self, shares: cp.Expression) -> Cost:
        cost, rules = self.given.term(cp.multiply(self.units, shares))
        rules = [with_arguments_near_one(rule, shares) for rule in rules]
        for place, size in self.sizes.items():
            excess = cp.multiply(1 / size, rules[place].expr)
            rules[place] = (
                excess == 0 if internals.kind(rules[place]) == "Equality" else excess <= 0
            )
        return cost, rules

    @cached_property
    def members(self) -> VectorFunction:
        """The function of the shares that is 0 on the set, and infinite off it."""
        return replace(self.given, function=replace(self))

    def measured_at(self, weights: Vector, units: Vector) -> "ScaledSet":
        """Return it in these units, with the sizes that its constraints have near some weights."""
        variable, (_, rules) = self.given.traced()
        moves = _MOVE * np.random.default_rng(0).random((_N_MOVES, len(units)))
        sizes = {}
        for place, rule in enumerate(rules):
            if _is_explicit(rule, variable) and internals.kind(rule) in ("Equality", "Inequality"):
                here, *near = (
                    _value(rule.expr, variable, weights + units * move) for move in (0, *moves)
                )
                size = np.maximum(np.abs(near - here).max(axis=0) / _MOVE, -here)
                sizes[place] = _power_of_two(np.where(np.isfinite(size) & (size > 0), size, 1.0))
        return ScaledSet(self.given, units, sizes)


def _is_explicit(rule: cp.Constraint, variable: cp.Variable) -> bool:
    """Tell whether a constraint is on the weights alone, so that NumPy can value it."""
    return [leaf.id for leaf in rule.variables()] == [variable.id]


def _value(expression: cp.Expression, variable: cp.Variable, at: Vector) -> Matrix:
    variable.save_value(at)
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(expression.value), dtype=float)


def _power_of_two(sizes: Any) -> Matrix:
    return np.asarray(np.exp2(np.round(np.log2(sizes))))


def read_set(weight_set: Callable[..., Any], n_kernels: int) -> tuple[ScaledSet, Vector]:
    """Return the set, and weights in it that are positive wherever any are. Refuse a bad set."""
    what = f"weight_set, given the weights of {n_kernels:,} kernels,"
    given = VectorFunction(what, _Indicator(weight_set), n_kernels)
    mistakes.require_conic("weight_set", given.traced().term)
    try:
        return _located(ScaledSet(given, np.ones(n_kernels)))
    except SolverError as error:
        raise SolverError(f"No point of weight_set was found. {error} {_IN_UNITS}") from None


def _in_final_units(scaled: ScaledSet, weights: Vector) -> tuple[ScaledSet, Vector]:
    """Round the units to a few steps near these weights. Return the set in them, and its centre."""
    largest = weights.max()
    sizes = np.where(weights > 0, weights, np.minimum(scaled.units, largest))
    steps = np.floor(np.log(largest / sizes) / np.log(_UNIT_STEP))
    scaled = scaled.measured_at(weights, frozen(_power_of_two(largest) / _UNIT_STEP**steps))
    return scaled, frozen(np.where(weights > 0, scaled.units * _centre_of(scaled.members), 0.0))


@dataclass(frozen=True, eq=False)
class _Indicator:
    weight_set: Callable[[cp.Expression], Any]

    def __call__(self, weights: cp.Expression) -> Cost:
        given = self.weight_set(weights)
        return cp.Constant(0.0), [given] if isinstance(given, cp.Constraint) else given


def _located(plain: ScaledSet) -> tuple[ScaledSet, Vector]:
    """Refuse a set only if it is bad from afar too. To a solver, a huge one can look like any."""
    try:
        return _in_final_units(*_focused(plain))
    except (InputError, SolverError):
        units = plain.units * _HUGE_UNIT
        with suppress(InputError, SolverError):
            return _in_final_units(*_focused(plain.measured_at(units, units)))
        raise


def _focused(scaled: ScaledSet) -> tuple[ScaledSet, Vector]:
    """Move the units until each weight is in sight. Return them, and a point of the set."""
    shares, is_zero = _look_at(scaled.members), np.zeros(len(scaled.units), dtype=bool)
    for _ in range(_MOST_LOOKS - 1):
        if (is_zero | ((shares > 1 / _SIGHT) & (shares < _SIGHT / 2))).all():
            break
        weights = scaled.units * shares
        units = scaled.units * _power_of_two(np.clip(shares, 1 / _SIGHT, _SIGHT))
        is_zero |= _is_noise(scaled.measured_at(weights, units), weights, shares <= 1 / _SIGHT)
        scaled = scaled.measured_at(weights, np.where(is_zero, units.max(), units))
        shares = np.where(is_zero, 0.0, _look_at(scaled.members))
    if shares.max() >= _SIGHT / 2:
        if not np.isfinite(scaled.members.evaluator(1.0)(shares)):
            raise SolverError("The solver's weights do not meet its constraints.")
        raise InputError(_UNBOUNDED)
    if shares.max() < NOISE:
        raise InputError(_ONLY_ZERO if scaled.members.held_at_zero.all() else _ONLY_ZERO_FOUND)
    return scaled, np.where(shares > NOISE, scaled.units * shares, 0.0)


def _is_noise(scaled: ScaledSet, weights: Vector, suspects: Mask) -> Mask:
    """Find the weights that no constraint feels at their units: what a solver leaves of a 0."""
    value, found = scaled.members.evaluator(1.0), np.zeros(len(weights), dtype=bool)
    for index in np.flatnonzero(suspects).tolist():
        found[index] = np.isfinite(value(weights / scaled.units + unit_vector(len(found), index)))
    return found


def _look_at(members: VectorFunction) -> Vector:
    """Maximise the product of the shares, which gives each 1 / n or more of the most it can be."""
    shares, (_, constraints) = members.traced()
    product = cp.sum(cp.log(cp.minimum(shares, _SIGHT) + 1 / _SIGHT))
    with suppress(SolverError):
        if solve_small(-product, constraints) in cp.settings.SOLUTION_PRESENT:
            return np.asarray(np.maximum(shares.value, 0))
    return _centre_of(members)


def _centre_of(members: VectorFunction) -> Vector:
    """Return a point well within the set, or refuse one that is proved empty."""
    shares, (_, constraints) = members.traced()
    status = solve_small(-cp.sum(shares), constraints)
    if status.startswith(cp.INFEASIBLE) and is_proved_empty(constraints):
        raise InputError(
            f"weight_set is empty: no {members.size:,} nonnegative weights meet its constraints."
        )
    if status not in cp.settings.SOLUTION_PRESENT:
        raise SolverError(f"The solver gave up with the status {status}, which is unproved.")
    farthest = np.maximum(shares.value, 0)
    # With nothing to minimise, an interior-point method ends in the middle of the set.
    solve_small(0 * cp.sum(shares), constraints)
    return np.asarray((farthest + np.maximum(shares.value, 0)) / 2)
