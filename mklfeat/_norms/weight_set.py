"""The norm that any compact convex set ``Lambda`` of kernel weights induces: problem (1.1).

    s^2 = min over Lambda of sum_r ||w_r||^2 / lambda_r
    d^2 = max over Lambda of sum_r lambda_r ||Gamma_r||^2

A solver proposes the weights. Any point of the set bounds ``s`` from above, and ``d`` is bounded
from above by the dual of its maximum, so neither bound rests on the solver.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._base.assumptions import Assumption, Assumptions, Ground
from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import Indices, Mask, Vector, magnitude
from mklfeat._base.portable import function_name
from mklfeat._convex.conic import conjugation
from mklfeat._convex.terms import Term
from mklfeat._convex.vector_functions import VectorFunction, solve_small
from mklfeat._norms.base import BlockNorm, Laws, kernel_norm, without_traces
from mklfeat._norms.weight_steps import WeightSteps
from mklfeat._norms.weight_units import NOISE, read_set

#: This much of the set's centre is mixed in, so that no block is divided by a weight of zero.
_CENTRE_SHARE = 1e-10
#: An unused kernel's share below this part of the largest may be only a solver's trace of a zero.
_FAINT = 1e-4

_NO_STEP = Assumption(
    Ground.TOLERANCE,
    "The weights are in weight_set only to a tolerance, and none were proved to be in it exactly, "
    "so the optimum may lie above the objective. That happens where its inequalities leave no "
    "room, which == says better, or its equations repeat each other only to rounding.",
)


@dataclass(frozen=True, eq=False)
class WeightSetNorm(BlockNorm):
    """``members`` is 0 where the shares ``lambda / units`` are in the set, and else infinite.

    ``centre`` holds weights that are well within the set.
    """

    members: VectorFunction
    units: Vector
    centre: Vector
    name: str
    #: The set in the weights themselves, as its user wrote it.
    given: VectorFunction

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
        scaled, centre = read_set(weight_set, n_kernels)
        return cls(scaled.members, scaled.units, centre, function_name(weight_set), scaled.given)

    @property
    def description(self) -> str:
        return f"weight_set={self.name}"

    @property
    def notes(self) -> tuple[str, ...]:
        return ("The weights lie in weight_set.",)

    @property
    def assumptions(self) -> Assumptions:
        unstepped = () if self._steps else (_NO_STEP,)
        if doubt := self.members.doubt:
            sentence = f"The lower bound rests on a solver's maximum over weight_set: {doubt}."
            return (Assumption(Ground.ESTIMATED, sentence), *unstepped)
        return unstepped

    @cached_property
    def _steps(self) -> WeightSteps | None:
        return WeightSteps.of(self.members, self.centre / self.units)

    @cached_property
    def _roots(self) -> Vector:
        """The units of ``||w_r||``, which go as the roots of the weights'."""
        return np.sqrt(np.where(self.centre > 0, self.units, self.units.max()))

    def value(self, block_norms: Vector) -> float:
        if not block_norms.any():
            return 0.0
        best = self.weights_from_blocks(block_norms)
        return self.kernel_side_norm(best + _CENTRE_SHARE * (self.centre - best), block_norms)

    def dual_value(self, gamma_norms: Vector) -> float:
        return self._dual_over(self.centre > 0, gamma_norms)

    def dual_ceiling(self, gamma_norms: Vector) -> float:
        """Where only a solver says that a weight must be 0, its kernel still counts."""
        return self._dual_over(~self.members.held_at_zero, gamma_norms)

    def _dual_over(self, counted: Mask, gamma_norms: Vector) -> float:
        return math.sqrt(self._support(self.units * np.where(counted, gamma_norms, 0.0) ** 2))

    def _support(self, squares: Vector) -> float:
        """Return a proved bound on the greatest ``shares'squares`` over the set."""
        if not 0 < (largest := float(squares.max())) < math.inf:
            return largest
        centre = self.centre / self.units
        found = self.members.conjugate_above(squares / largest, centre, increasing=False)
        return largest * found.conjugate / found.shrink if found.shrink else math.inf

    def bounding_norm(self, weights: Vector, block_norms: Vector) -> float:
        return self.kernel_side_norm(weights, block_norms) if self.admits(weights) else math.inf

    def kernel_side_norm(self, weights: Vector, block_norms: Vector) -> float:
        """Return the kernel's norm, charged for weights that a solver left just outside the set."""
        norm = kernel_norm(weights, block_norms)
        if self._steps is None:
            # With no proof, take each weight to be too large by the relative residual.
            return norm * math.sqrt(1 + self.infeasibility(weights))
        proved = self.units * self._steps.below_a_member(weights / self.units)
        if block_norms[(proved == 0) & (weights > 0)].any():
            return math.inf
        return max(norm, kernel_norm(proved * (weights > 0), block_norms))

    def admits(self, weights: Vector) -> bool:
        if weights[self.centre == 0].any():
            return False
        return bool(np.isfinite(self.members.evaluator(1.0)(weights / self.units)))

    def infeasibility(self, weights: Vector) -> float:
        return float(self.members.evaluator(1.0).violation(weights / self.units))

    def weights_length(self, weights: Vector) -> float:
        return 1.0

    def weights_from_blocks(self, block_norms: Vector) -> Vector:
        return self._best_among(np.arange(len(block_norms)), block_norms)

    def _best_among(self, places: Indices, block_norms: Vector) -> Vector:
        """Return the weights that are best for ``w``, of those that are 0 off these places."""
        if not (lengths := np.where(self.centre > 0, block_norms / self._roots, 0.0)).any():
            return self.centre
        own, ratios = cp.Variable(len(places), nonneg=True), cp.Variable(len(places))
        cones = _ratios_above(lengths[places] / lengths.sum(), own, ratios)
        shares = sparse.eye_array(len(lengths), format="csc")[:, places] @ own
        return self._best(shares, cp.sum(ratios), [cones], idle=lengths == 0)

    def weights_from_dual(self, gamma_norms: Vector) -> Vector:
        shares = cp.Variable(len(gamma_norms), nonneg=True)
        lengths = np.where(self.centre > 0, gamma_norms * self._roots, 0.0)
        gain = (lengths / magnitude(lengths)) ** 2 @ shares
        return self._best(shares, -gain, [], idle=np.ones(len(gamma_norms), dtype=bool))

    def weights_towards(self, proportions: Vector) -> Vector | None:
        multiple = cp.Variable(nonneg=True)
        direction = proportions / self.units / (proportions / self.units).max()
        status = solve_small(-multiple, self.members.term(multiple * direction).constraints)
        if status != cp.OPTIMAL or multiple.value < NOISE:
            return None
        return np.asarray(multiple.value * direction * self.units)

    def _best(
        self, shares: cp.Expression, cost: cp.Expression, own: list[cp.Constraint], idle: Mask
    ) -> Vector:
        """Return the weights whose ``shares`` minimise a cost. The ``idle`` may get exact zeros."""
        within = self.members.term(shares).constraints
        if solve_small(cost, within + own) not in cp.settings.SOLUTION_PRESENT:
            return self.centre
        found = np.where(self.centre > 0, np.maximum(shares.value, 0), 0.0)
        sparser = np.where(idle & (found < NOISE * found.max()), 0.0, self.units * found)
        return sparser if sparser.any() and self.admits(sparser) else self.units * found

    def settled_weights(self, weights: Vector, gamma_norms: Vector, caution: float) -> Vector:
        block_norms = weights * gamma_norms
        kept = np.where(without_traces(block_norms / self._roots, caution) > 0, block_norms, 0.0)
        if np.array_equal(kept, block_norms):
            return weights
        best = self.weights_from_blocks(kept)
        # Many traces add up to more than a constraint forgives, so the rest are found without them.
        shares = best / self.units
        limit = shares[kept > 0].min(initial=2 * _FAINT * shares.max()) / 2
        if shares[shares < limit].any():
            with suppress(SolverError):
                sparser = self._best_among(np.flatnonzero(shares >= limit), kept)
                if not sparser[shares < limit].any() and self.admits(sparser):
                    return sparser
        return best

    def weights_error(self, weights: Vector, block_norms: Vector) -> float:
        # The norm at other weights exceeds the least by about the square of their error.
        return math.sqrt(max(kernel_norm(weights, block_norms) / self.value(block_norms) - 1, 0))

    def expression(self, block_norms: cp.Expression, norm: cp.Expression) -> list[cp.Constraint]:
        """With ``eta = s lambda`` in ``s Lambda``, it is ``sum_r ||w_r||^2 / eta_r <= s``."""
        shares, ratios = cp.Variable((2, block_norms.size), name="eta_and_ratios")
        return [
            _ratios_above(block_norms / self._roots, shares, ratios),
            cp.sum(ratios) <= norm,
            *self._in_multiple(shares, norm),
        ]

    def dual_expression(
        self, gamma_norms: cp.Expression, dual_norm: cp.Expression
    ) -> list[cp.Constraint]:
        """With ``v_r >= ||Gamma_r||^2 / d``, it is ``lambda'v <= d`` all over the set."""
        ratios = cp.Variable(gamma_norms.size, name="v")
        level = dual_norm * np.ones(gamma_norms.size)
        support = self._support_term(ratios)
        return [
            _ratios_above(cp.multiply(self._roots * (self.centre > 0), gamma_norms), level, ratios),
            support.cost <= dual_norm,
            *support.constraints,
        ]

    def _support_term(self, slope: cp.Expression) -> Term:
        """Return the greatest ``shares'slope`` over the set, by conic duality."""
        shares = cp.Variable(slope.size, nonneg=True)
        return conjugation.conjugate(self.members.term(shares), shares, slope)

    def weights_expression(self, weights: cp.Expression, multiple: Any) -> list[cp.Constraint]:
        return self._in_multiple(weights / self._roots**2, multiple)

    def _in_multiple(self, shares: cp.Expression, multiple: Any) -> list[cp.Constraint]:
        """The pairs ``(s shares, s)`` form a cone, which is the polar of its polar."""
        slope, level = cp.Variable(shares.size), cp.Variable(1)
        support = self._support_term(slope)
        polar = Term(cp.Constant(0.0), [support.cost + level <= 0, *support.constraints])
        pair = cp.hstack([shares, multiple * np.ones(1)])
        within = conjugation.conjugate(polar, cp.hstack([slope, level]), pair).constraints
        return within if self.centre.all() else [*within, shares[self.centre == 0] == 0]


def _ratios_above(lengths: Any, divisors: cp.Expression, ratios: cp.Expression) -> cp.Constraint:
    """Say ``ratios >= lengths^2 / divisors``, entry by entry, in rotated second-order cones."""
    return cp.SOC(divisors + ratios, cp.vstack([2 * lengths, divisors - ratios]))
