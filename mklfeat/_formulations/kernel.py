"""The kernel side, in its dual form.

    E_G = max -q*(-a, d)   subject to   d >= the q-norm of (sqrt(a' G_r a))_r,

and ``sum(a) = 0`` with an intercept. The kernel weights are the constraints' multipliers.
"""

import cvxpy as cp
import numpy as np

from mklfeat._duality.instance import Subproblem
from mklfeat._formulations import shared


def formulate(subproblem: Subproblem) -> shared.Program:
    features = shared.features_of(subproblem)
    dual = cp.Variable(features.n_samples, name="a")
    gamma_norms = cp.Variable(len(features), name="g")
    dual_norm = cp.Variable(nonneg=True, name="d")

    # sqrt(a' G_r a) is written ||F_r' a||, because quad_form fails on singular matrices.
    groups = list(shared.by_size(features, features.rows @ dual))
    cones = [cp.SOC(gamma_norms[group], gammas) for group, gammas in groups]
    bounded = subproblem.norm.dual_expression(gamma_norms, dual_norm)
    centred = [cp.sum(dual) == 0] if subproblem.objective.fit_intercept else []
    cost, constraints = subproblem.objective.conjugate_term(dual, dual_norm)
    problem = cp.Problem(cp.Maximize(-cost), [*cones, *bounded, *centred, *constraints])

    def read() -> shared.RawSolution:
        w = np.empty(len(features.rows))
        for (group, _), cone in zip(groups, cones, strict=True):
            w[features.members(group)] = -np.ravel(cone.dual_value[1], order="F")
        b = float(sum(constraint.dual_value for constraint in centred))
        return shared.point_from_blocks(features, w, subproblem.norm, b, dual.value)

    variables = {"dual_point": dual, "gamma_norms": gamma_norms, "dual_norm": dual_norm}
    return shared.Program(problem, variables, read)
