"""The kernel side as the paper states it: a minimum over the kernel weights themselves.

By the Schur complement, ``[[K, f], [f', t]]`` is positive semidefinite exactly when ``f = K c``
with ``c'Kc <= t``. That is the squared norm, which suits ``B(t) = t``. For any other penalty,
scale the weights to ``eta = s lambda``: the same matrix then bounds the norm ``s`` itself.
"""

import cvxpy as cp
import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import p_norm
from mklfeat._convex.powers import norm_expression
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._formulations import shared
from mklfeat._norms.lp import as_lp
from mklfeat._objective.additive import as_additive

#: An interior-point step costs m^6 here: seconds at m = 60, and minutes past this limit.
MOST_SAMPLES = 100


def require_expressible(instance: Instance) -> None:
    """Refuse a problem that is no SDP, or too large a one."""
    norm, n_samples = as_lp(instance.norm), len(instance.objective.y)
    assert norm
    p = norm.p
    if p < 1:
        raise InputError(
            f"The 'sdp' formulation needs p >= 1; got p = {p:g}. Use 'kernel' or 'feature'."
        )
    if p > 2:
        raise InputError(
            f"The 'sdp' formulation needs p <= 2; got p = {p:g}, where E_G is a maximum over the "
            "kernel weights. Use 'kernel' or 'feature'."
        )
    if n_samples > MOST_SAMPLES:
        raise InputError(
            f"The 'sdp' formulation is limited to m = {MOST_SAMPLES} samples; got m = {n_samples}. "
            "Use 'kernel' or 'feature', which have the same value."
        )


def formulate(subproblem: Subproblem) -> shared.Program:
    features, objective = shared.features_of(subproblem), subproblem.objective
    lp_norm, additive = as_lp(subproblem.norm), as_additive(objective)
    assert lp_norm
    h = lp_norm.h
    m, n = features.n_samples, len(features)
    validation.require_memory(
        shared.BYTES_PER_ENTRY * n * m**2, f"An SDP with {n:,} kernels", "Use 'kernel'."
    )
    grams = np.column_stack([(block.T @ block).ravel() for block in features.split(features.rows)])

    weights = cp.Variable(n, nonneg=True, name="weights")
    corner = cp.Variable(nonneg=True, name="t")
    function = cp.Variable(m, name="f")
    fitted = cp.Variable(m, name="u")
    free = shared.FreeVariables(objective.unpenalized)

    kernel = cp.reshape(grams @ weights, (m, m), order="C")
    column = cp.reshape(function, (m, 1), order="C")
    schur = cp.bmat([[kernel, column], [column.T, cp.reshape(corner, (1, 1), order="C")]]) >> 0
    prediction = fitted == free.added_to(function)
    length = cp.sum(weights) if h == 1 else norm_expression(weights, h)

    squared = objective.power is not None and objective.power.exponent == 2
    if additive and squared:
        loss, constraints = additive.total_loss.term(fitted)
        cost, budget = loss + additive.mu * corner, (length == 1 if h == 1 else length <= 1)
        variables = {"kernel_weights": weights, "squared_norm": corner}
    else:
        (cost, constraints), budget = objective.term(fitted, corner), length <= corner
        variables = {"eta": weights, "norm": corner}
    problem = cp.Problem(cp.Minimize(cost), [schur, budget, prediction, *constraints])

    def read() -> shared.RawSolution:
        found = np.maximum(weights.value, 0)
        found = found if found.any() else np.ones(n)
        norm = max(float(corner.value), 0.0) ** (0.5 if squared else 1)
        return shared.RawSolution(
            found / p_norm(found, h), norm, fitted.value, free.value, prediction.dual_value
        )

    return shared.Program(problem, {**variables, "fitted": fitted, **free.by_name}, read)
