"""The kernel side, in its dual form.

    E_G = max -q*(-a, d)   subject to   d >= the q-norm of (sqrt(a' G_r a))_r,

and ``sum(a) = 0`` with an intercept. The kernel weights are the constraints' multipliers.
"""

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import dot
from mklfeat._convex.terms import Term
from mklfeat._duality.instance import Subproblem
from mklfeat._formulations import shared
from mklfeat._formulations.expansion import Expansion, Step, StepProgram
from mklfeat._norms.base import BlockNorm
from mklfeat._objective.base import Objective


class _KernelSide:
    """Maximises ``-q*(-a, d)`` less the term ``own``, where ``d`` bounds the ``gamma_norms``."""

    def __init__(
        self,
        objective: Objective,
        block_norm: BlockNorm,
        dual: cp.Variable,
        gamma_norms: cp.Variable,
        own: Term,
    ) -> None:
        dual_norm = cp.Variable(nonneg=True, name="d")
        bounded = block_norm.dual_expression(gamma_norms, dual_norm)
        self._centred = [cp.sum(dual) == 0] if objective.fit_intercept else []
        cost, constraints = objective.conjugate_term(dual, dual_norm)
        self.problem = cp.Problem(
            cp.Maximize(-cost if own.cost.is_constant() else -cost - own.cost),
            [*own.constraints, *bounded, *self._centred, *constraints],
        )
        self.variables = {"dual_point": dual, "gamma_norms": gamma_norms, "dual_norm": dual_norm}

    @property
    def intercept(self) -> float:
        """``b`` is the multiplier of ``sum(a) = 0``."""
        return float(sum(constraint.dual_value for constraint in self._centred))


def formulate(subproblem: Subproblem) -> shared.Program:
    """Return the whole kernel side, with a cone for every kernel."""
    features = shared.features_of(subproblem)
    dual = cp.Variable(features.n_samples, name="a")
    gamma_norms = cp.Variable(len(features), name="g")

    # sqrt(a' G_r a) is written ||F_r' a||, because quad_form fails on singular matrices.
    groups = list(shared.by_size(features, features.rows @ dual))
    cones = [cp.SOC(gamma_norms[group], gammas) for group, gammas in groups]
    side = _KernelSide(
        subproblem.objective, subproblem.norm, dual, gamma_norms, Term(cp.Constant(0.0), cones)
    )

    def read() -> shared.RawSolution:
        w = np.empty(len(features.rows))
        for (group, _), cone in zip(groups, cones, strict=True):
            w[features.members(group)] = -np.ravel(cone.dual_value[1], order="F")
        return shared.point_from_blocks(features, w, subproblem.norm, side.intercept, dual.value)

    return shared.Program(side.problem, side.variables, read)


def step(objective: Objective, block_norm: BlockNorm, expansion: Expansion) -> StepProgram:
    """Return Newton's step: maximise ``-q*(-a, g) - ||F'a||^2 / 2`` over ``g >= D'a``."""
    directions, turning = expansion.directions, expansion.turning
    dual = cp.Variable(len(directions), name="a")
    gamma_norms = cp.Variable(directions.shape[1], name="g")
    tangents = directions.T @ dual <= gamma_norms
    own = Term(cp.sum_squares(turning.T @ dual) / 2, [tangents, gamma_norms >= 0])
    side = _KernelSide(objective, block_norm, dual, gamma_norms, own)

    def read() -> Step:
        lengths = np.maximum(tangents.dual_value, 0)
        function = dot(directions, lengths) + dot(turning, dot(turning.T, dual.value))
        return Step(lengths, function + side.intercept, side.intercept, dual.value)

    return StepProgram(side.problem, read)
