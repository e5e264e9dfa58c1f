"""``mu_max``, the least ``mu`` at which ``w = 0`` is optimal."""

import math
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from mklfeat._criterion import Additive
from mklfeat._fit import DataFit
from mklfeat._linalg import Vector, magnitude, p_norm
from mklfeat._solve import Request, Run, dual_at_zero
from mklfeat._terms import Cost
from mklfeat._working_set import Task
from mklfeat.losses import Loss
from mklfeat.penalties import NormBall, SquaredNorm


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


def steepest_descent(task: Task, criterion: Additive) -> float:
    """Return how fast the loss can fall from ``w = 0``, per unit of norm.

    That is the least dual norm of a subgradient there; at a kink, finding it is itself a solve.
    """
    fit, (intercept, loss) = criterion.fit, criterion.fit.baseline
    dual = dual_at_zero(criterion)
    rough = task.pool.scan(dual, task.q).dual_norm
    if rough == 0 or (loss == 0 and fit.provable and not dual.any()):
        return 0.0
    low, high = fit.subgradients(np.full(len(dual), intercept)) if fit.provable else (dual, dual)
    if fit.provable and (low == high).all():
        return rough
    if fit.provable and np.isfinite([low, high]).all():
        height = abs(loss) or 1.0
        tangent = DataFit(
            _Tangent(height / len(dual), -high, -low),
            0 * dual,
            np.ones(len(dual)),
            fit.fit_intercept,
        )
        local = Additive(tangent, SquaredNorm(), rough**2 / (2 * height))
    else:  # no slopes in NumPy, so read them off a very small ball
        radius = 1e-5 * magnitude(fit.y - intercept) * p_norm(dual, 1) / rough
        local = replace(criterion, penalty=NormBall(radius))
    inner = replace(task, criterion=local)
    point = Run(inner, Request(tol=1e-10)).solve(inner).bound.point
    least = task.pool.scan(point, task.q).dual_norm
    return least if not fit.provable or least > 1e-7 * rough else 0.0


def mu_max(task: Task, criterion: Additive) -> float:
    """Return the least ``mu`` with ``w = 0``: infinite if there is none, and 0 if all have it."""
    if not math.isfinite(criterion.baseline[1]):
        return math.inf
    descent, slope = steepest_descent(task, criterion), criterion.penalty._slopes()[0]
    if descent == 0:
        return 0.0
    return descent / slope if slope > 0 else math.inf
