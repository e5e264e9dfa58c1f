"""``mu_max``, the least ``mu`` at which ``w = 0`` is optimal."""

import math
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector, magnitude, p_norm
from mklfeat._convex.terms import Cost
from mklfeat._duality.instance import Instance
from mklfeat._objective.additive import AdditiveObjective
from mklfeat._objective.total_loss import TotalLoss
from mklfeat._problems.searched_threshold import searched_mu_max
from mklfeat._solvers.nonconvex.stand_in import additive_of, convex_part
from mklfeat._solvers.run import Run
from mklfeat._solvers.settings import Settings
from mklfeat.losses import Loss
from mklfeat.penalties import NormBall, SquaredNorm

#: A ball that moves the fit by this fraction of the residuals sees only the loss's first slope.
_SMALL_BALL = 1e-5
#: A dual point is good to about the root of the gap, so this gives mu_max five digits or more.
_SLOPE_TOL = 1e-10
#: A descent below this fraction of the first estimate is the solver's noise around none.
_NO_DESCENT = 1e-7


@dataclass(frozen=True, eq=False)
class _Tangent(Loss):
    """A loss to first order around a point: a height, and a slope on either side."""

    height: float
    left: Vector
    right: Vector

    def expression(self, y: Vector, u: cp.Expression) -> Cost:
        return self.height + cp.maximum(cp.multiply(self.left, u), cp.multiply(self.right, u))

    def value(self, y: Vector, u: Vector) -> Vector:
        return self.height + np.maximum(self.left * u, self.right * u)

    def derivative(self, y: Vector, u: Vector) -> Vector:
        return np.where(u > 0, self.right, self.left)

    def conjugate(self, y: Vector, v: Vector) -> Vector:
        return np.full_like(v, -self.height)

    def conjugate_domain(self, y: Vector) -> tuple[Vector, Vector]:
        return self.left, self.right

    def conjugate_derivatives(self, y: Vector, v: Vector) -> tuple[Vector, Vector]:
        return 0 * v, 0 * v


def steepest_descent(instance: Instance, objective: AdditiveObjective) -> float:
    """Return how fast the loss can fall from ``w = 0``, per unit of norm.

    That is the least dual norm of a subgradient there; at a kink, finding it is itself a solve.
    """
    total_loss = objective.total_loss
    fitted, loss = total_loss.baseline.fitted, total_loss.baseline.value
    dual = objective.starting_dual()
    rough = instance.kernel_set.scan(dual, instance.norm).dual_norm
    if rough == 0 or (loss == 0 and total_loss.provable and not dual.any()):
        return 0.0
    low, high = total_loss.subgradients(fitted) if total_loss.provable else (dual, dual)
    if total_loss.provable and (low == high).all():
        return rough
    if total_loss.provable and np.isfinite([low, high]).all():
        height = abs(loss) or 1.0
        tangent = TotalLoss(
            _Tangent(height / len(dual), -high, -low),
            0 * dual,
            np.ones(len(dual)),
            total_loss.unpenalized.without_offset(),
        )
        local = AdditiveObjective(tangent, SquaredNorm(), rough**2 / (2 * height))
    else:  # no slopes in NumPy, so read them off a very small ball
        radius = _SMALL_BALL * magnitude(total_loss.y - fitted) * p_norm(dual, 1) / rough
        local = replace(objective, penalty=NormBall(radius))
    inner = replace(instance, objective=local)
    point = Run(inner, Settings(tol=_SLOPE_TOL)).solve(inner).dual.point
    least = instance.kernel_set.scan(point, instance.norm).dual_norm
    return least if not total_loss.provable or least > _NO_DESCENT * rough else 0.0


def mu_max(instance: Instance, objective: AdditiveObjective) -> float:
    """Return the least ``mu`` with ``w = 0``: infinite if there is none, and 0 if all have it."""
    if not math.isfinite(objective.baseline.value):
        return math.inf
    convex = convex_part(instance)
    descent, slope = steepest_descent(convex, additive_of(convex)), objective.first_slope
    if descent == 0:
        return 0.0
    if slope == 0:
        return math.inf
    return descent / slope if instance.is_convex else searched_mu_max(instance, objective, descent)
