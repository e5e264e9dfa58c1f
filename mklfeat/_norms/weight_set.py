"""The norm that any compact convex set ``Lambda`` of kernel weights induces: problem (1.1).

    s^2 = min over Lambda of sum_r ||w_r||^2 / lambda_r
    d^2 = max over Lambda of sum_r lambda_r ||Gamma_r||^2

A solver proposes the weights. Any point of the set bounds ``s`` from above, and ``d`` is bounded
from above by the dual of its maximum, so neither bound rests on the solver.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Mask, Vector, frozen, magnitude
from mklfeat._base.portable import function_name
from mklfeat._convex import conjugation, terms
from mklfeat._convex.terms import Cost, Term
from mklfeat._convex.vector_functions import VectorFunction, solve_small
from mklfeat._norms.base import BlockNorm, Laws, kernel_norm, without_traces

#: A weight below this share of the largest is a solver's noise around zero.
_NOISE = 1e-8
#: A set with no weight above this cannot be told from the point 0 by a solver.
_LEAST_WEIGHT = 1e-10
#: This much of the set's centre is mixed in, so that no block is divided by a weight of zero.
_CENTRE_SHARE = 1e-10


@dataclass(frozen=True, eq=False)
class WeightSetNorm(BlockNorm):
    """``members`` is 0 on the set and infinite off it. ``centre`` is a point well within it."""

    members: VectorFunction
    centre: Vector
    name: str

    p = 1.0
    label = "in weight_set"
    is_sparse = False
    is_strictly_convex = False
    laws = Laws(
        "the weights are the best in the set for w",
        "Gamma's dual norm = ||w||, in Hoelder's equality",
    )

    @classmethod
    def read(cls, weight_set: Callable[..., Any], n_kernels: int) -> "WeightSetNorm":
        """Refuse a set that is not convex, is empty or unbounded, or holds only zero."""
        what = f"weight_set, given the weights of {n_kernels:,} kernels,"
        members = VectorFunction(what, partial(_indicator, weight_set), n_kernels)
        terms.require_convex("weight_set", members.traced()[1])
        return cls(members, _centre_of(members), function_name(weight_set))

    @property
    def description(self) -> str:
        return f"weight_set={self.name}"

    @property
    def notes(self) -> tuple[str, ...]:
        return ("The weights lie in weight_set.",)

    @property
    def caveat(self) -> str | None:
        if doubt := self.members.doubt:
            return f"The lower bound rests on a solver's maximum over weight_set: {doubt}."
        return None

    @cached_property
    def _size(self) -> float:
        """The size of a weight, which the conic forms and the constraints are measured in."""
        return float(self.centre.max())

    def value(self, block_norms: Vector) -> float:
        if not block_norms.any():
            return 0.0
        best = self.weights_from_blocks(block_norms)
        return kernel_norm(best + _CENTRE_SHARE * (self.centre - best), block_norms)

    def dual_value(self, gamma_norms: Vector) -> float:
        squares = np.where(self.centre > 0, gamma_norms, 0.0) ** 2
        return math.sqrt(self._support(squares))

    def dual_ceiling(self, gamma_norms: Vector) -> float:
        """Where only a solver says that a weight must be 0, charge for the most that it can be."""
        largest_left_out = float(gamma_norms[self._left_out].max(initial=0.0))
        charge = largest_left_out and largest_left_out * math.sqrt(self._most_left_out)
        return math.hypot(self.dual_value(gamma_norms), charge)

    @cached_property
    def _left_out(self) -> Mask:
        """The weights that are taken to be 0, though no single constraint says so."""
        is_zero = self.centre == 0
        return is_zero & ~self.members.held_at_zero if is_zero.any() else is_zero

    @cached_property
    def _most_left_out(self) -> float:
        """A proved bound on their sum."""
        return self._support(1.0 * self._left_out)

    def _support(self, squares: Vector) -> float:
        """Return a proved bound on the greatest ``lambda'squares`` over the set."""
        if not 0 < (largest := float(squares.max())) < math.inf:
            return largest
        found = self.members.conjugate_above(squares / largest, self.centre, increasing=False)
        return largest * found.conjugate / found.shrink if found.shrink else math.inf

    def bounding_norm(self, weights: Vector, block_norms: Vector) -> float:
        return kernel_norm(weights, block_norms) if self.admits(weights) else math.inf

    def admits(self, weights: Vector) -> bool:
        if weights[self.centre == 0].any():
            return False
        return bool(np.isfinite(self.members.evaluator(self._size)(weights)))

    def infeasibility(self, weights: Vector) -> float:
        return float(self.members.evaluator(self._size).violation(weights))

    def weights_length(self, weights: Vector) -> float:
        return 1.0

    def weights_from_blocks(self, block_norms: Vector) -> Vector:
        if not (lengths := np.where(self.centre > 0, block_norms, 0.0)).any():
            return self.centre
        shares, ratios = cp.Variable(len(lengths), nonneg=True), cp.Variable(len(lengths))
        cones = _ratios_above(lengths / lengths.sum(), shares, ratios)
        return self._best(shares, cp.sum(ratios), [cones], idle=lengths == 0)

    def weights_from_dual(self, gamma_norms: Vector) -> Vector:
        shares = cp.Variable(len(gamma_norms), nonneg=True)
        gain = (gamma_norms / magnitude(gamma_norms)) ** 2 @ shares
        return self._best(shares, -gain, [], idle=np.ones(len(gamma_norms), dtype=bool))

    def weights_towards(self, proportions: Vector) -> Vector | None:
        multiple = cp.Variable(nonneg=True)
        direction = proportions * (self._size / proportions.max())
        status = solve_small(-multiple, self.members.term(multiple * direction).constraints)
        if status != cp.OPTIMAL or multiple.value < _NOISE:
            return None
        return np.asarray(multiple.value * direction)

    def _best(
        self, shares: cp.Expression, cost: cp.Expression, own: list[cp.Constraint], idle: Mask
    ) -> Vector:
        """Minimise over weights of ``_size`` times ``shares``. The ``idle`` may get exact zeros."""
        within = self.members.term(self._size * shares).constraints
        if solve_small(cost, within + own) not in cp.settings.SOLUTION_PRESENT:
            return self.centre
        found = np.where(self.centre > 0, self._size * np.maximum(shares.value, 0), 0.0)
        sparser = np.where(idle & (found < _NOISE * found.max()), 0.0, found)
        return sparser if sparser.any() and self.admits(sparser) else found

    def settled_weights(self, weights: Vector, gamma_norms: Vector, caution: float) -> Vector:
        block_norms = weights * gamma_norms
        kept = without_traces(block_norms, caution)
        return weights if np.array_equal(kept, block_norms) else self.weights_from_blocks(kept)

    def weights_error(self, weights: Vector, block_norms: Vector) -> float:
        # The norm at other weights exceeds the least by about the square of their error.
        return math.sqrt(max(kernel_norm(weights, block_norms) / self.value(block_norms) - 1, 0))

    def expression(self, block_norms: cp.Expression, norm: cp.Expression) -> list[cp.Constraint]:
        """With ``eta = s lambda`` in ``s Lambda``, it is ``sum_r ||w_r||^2 / eta_r <= s``."""
        shares, ratios = cp.Variable((2, block_norms.size), name="eta_and_ratios")
        return [
            _ratios_above(block_norms / self._size**0.5, shares, ratios),
            cp.sum(ratios) <= norm,
            *self.weights_expression(self._size * shares, norm),
        ]

    def dual_expression(
        self, gamma_norms: cp.Expression, dual_norm: cp.Expression
    ) -> list[cp.Constraint]:
        """With ``v_r >= ||Gamma_r||^2 / d``, it is ``lambda'v <= d`` all over the set."""
        ratios = cp.Variable(gamma_norms.size, name="v")
        level = dual_norm * np.ones(gamma_norms.size)
        support = self._support_term(ratios)
        return [
            _ratios_above(gamma_norms * self._size**0.5, level, ratios),
            support.cost <= dual_norm,
            *support.constraints,
        ]

    def _support_term(self, slope: cp.Expression) -> Term:
        """Return the greatest ``lambda'slope / _size`` over the set, by conic duality."""
        shares = cp.Variable(slope.size, nonneg=True)
        return conjugation.conjugate(self.members.term(self._size * shares), shares, slope)

    def weights_expression(self, weights: cp.Expression, multiple: Any) -> list[cp.Constraint]:
        """The pairs ``(s lambda, s)`` form a cone, which is the polar of its polar."""
        slope, level = cp.Variable(weights.size), cp.Variable(1)
        support = self._support_term(slope)
        polar = Term(cp.Constant(0.0), [support.cost + level <= 0, *support.constraints])
        pair = cp.hstack([weights / self._size, multiple * np.ones(1)])
        return conjugation.conjugate(polar, cp.hstack([slope, level]), pair).constraints


def _ratios_above(lengths: Any, divisors: cp.Expression, ratios: cp.Expression) -> cp.Constraint:
    """Say ``ratios >= lengths^2 / divisors``, entry by entry, in rotated second-order cones."""
    return cp.SOC(divisors + ratios, cp.vstack([2 * lengths, divisors - ratios]))


def _indicator(weight_set: Callable[[cp.Expression], Any], weights: cp.Expression) -> Cost:
    given = weight_set(weights)
    return cp.Constant(0.0), [given] if isinstance(given, cp.Constraint) else given


def _centre_of(members: VectorFunction) -> Vector:
    """Return a point of the set that is positive wherever any point of it is."""
    weights, (_, constraints) = members.traced()
    status = solve_small(-cp.sum(weights), constraints)
    if status.startswith(cp.INFEASIBLE):
        raise InputError(
            f"weight_set is empty: no {members.size:,} nonnegative weights meet its constraints."
        )
    if status not in cp.settings.SOLUTION_PRESENT:
        raise InputError(
            "weight_set is unbounded, so the kernel could grow without end. Limit every weight, "
            "for instance by cp.sum(lam) <= 1."
        )
    farthest = np.maximum(weights.value, 0)
    # With nothing to minimise, an interior-point method ends in the middle of the set.
    solve_small(0 * cp.sum(weights), constraints)
    centre = (farthest + np.maximum(weights.value, 0)) / 2
    if centre.max() < _LEAST_WEIGHT:
        raise InputError("weight_set holds only weights of zero, so there is no kernel to learn.")
    return frozen(np.where(centre > _NOISE * centre.max(), centre, 0.0))
