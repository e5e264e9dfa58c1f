"""The norm that any compact convex set ``Lambda`` of kernel weights induces: problem (1.1).

    s^2 = min over Lambda of sum_r ||w_r||^2 / lambda_r
    d^2 = max over Lambda of sum_r lambda_r ||Gamma_r||^2

A solver proposes the weights. Any point of the set bounds ``s`` from above, and ``d`` is bounded
from above by the dual of its maximum, so neither bound rests on the solver.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._base.assumptions import Assumption, Assumptions, Ground
from mklfeat._base.linalg import Indices, Mask, Vector
from mklfeat._base.portable import function_name
from mklfeat._bounds.norms import BlockNorm, kernel_norm
from mklfeat._convex.backend.solving import solve_small
from mklfeat._convex.vector_functions import VectorFunction
from mklfeat._norms.weight_steps import WeightSteps
from mklfeat._norms.weight_units import NOISE, read_set

#: This much of the set's centre is mixed in, so that no block is divided by a weight of zero.
_CENTRE_SHARE = 1e-10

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

    @classmethod
    def read(cls, weight_set: Callable[..., Any], n_kernels: int) -> "WeightSetNorm":
        """Refuse a set that is not convex, is empty or unbounded, or holds only zero."""
        scaled, centre = read_set(weight_set, n_kernels)
        return cls(scaled.members, scaled.units, centre, function_name(weight_set), scaled.given)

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
    def roots(self) -> Vector:
        """The units of ``||w_r||``, which go as the roots of the weights'."""
        return np.sqrt(np.where(self.centre > 0, self.units, self.units.max()))

    def value(self, block_norms: Vector) -> float:
        if not block_norms.any():
            return 0.0
        best = self.best_among(np.arange(len(block_norms)), block_norms)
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

    def best_among(self, places: Indices, block_norms: Vector) -> Vector:
        """Return the weights that are best for ``w``, of those that are 0 off these places."""
        if not (lengths := np.where(self.centre > 0, block_norms / self.roots, 0.0)).any():
            return self.centre
        own, ratios = cp.Variable(len(places), nonneg=True), cp.Variable(len(places))
        cones = ratios_above(lengths[places] / lengths.sum(), own, ratios)
        shares = sparse.eye_array(len(lengths), format="csc")[:, places] @ own
        return self.minimising(shares, cp.sum(ratios), [cones], idle=lengths == 0)

    def minimising(
        self, shares: cp.Expression, cost: cp.Expression, own: list[cp.Constraint], idle: Mask
    ) -> Vector:
        """Return the weights whose ``shares`` minimise a cost. The ``idle`` may get exact zeros."""
        within = self.members.term(shares).constraints
        if solve_small(cost, within + own) not in cp.settings.SOLUTION_PRESENT:
            return self.centre
        found = np.where(self.centre > 0, np.maximum(shares.value, 0), 0.0)
        sparser = np.where(idle & (found < NOISE * found.max()), 0.0, self.units * found)
        return sparser if sparser.any() and self.admits(sparser) else self.units * found


def ratios_above(lengths: Any, divisors: cp.Expression, ratios: cp.Expression) -> cp.Constraint:
    """Say ``ratios >= lengths^2 / divisors``, entry by entry, in rotated second-order cones."""
    return cp.SOC(divisors + ratios, cp.vstack([2 * lengths, divisors - ratios]))
