"""The feature side: ``V_Phi = min q(sum_r F_r w_r + b, ||w||_p)``, equations (3.2) and (3.7)."""

import cvxpy as cp

from mklfeat._duality.instance import Subproblem
from mklfeat._formulations import shared


def formulate(subproblem: Subproblem) -> shared.Program:
    features = shared.features_of(subproblem)
    w = cp.Variable(len(features.rows), name="w")
    block_norms = cp.Variable(len(features), name="block_norms")
    norm = cp.Variable(nonneg=True, name="s")
    fitted = cp.Variable(features.n_samples, name="u")
    intercept = shared.intercept_of(subproblem)

    prediction = fitted == sum(intercept.values(), features.rows.T @ w)
    mixed_norm = [
        *(cp.SOC(block_norms[group], blocks) for group, blocks in shared.by_size(features, w)),
        *subproblem.norm.expression(block_norms, norm),
    ]
    cost, constraints = subproblem.objective.term(fitted, norm)
    problem = cp.Problem(cp.Minimize(cost), [prediction, *mixed_norm, *constraints])

    def read() -> shared.RawSolution:
        b = float(sum(variable.value for variable in intercept.values()))
        return shared.point_from_blocks(
            features, w.value, subproblem.norm, b, prediction.dual_value
        )

    variables = {"w": w, "block_norms": block_norms, "norm": norm, "fitted": fitted, **intercept}
    return shared.Program(problem, variables, read)
