"""The kernel side as the paper states it: a minimum over the kernel weights themselves.

By the Schur complement, ``[[K, f], [f', t]]`` is positive semidefinite exactly when ``f = K c``
with ``c'Kc <= t``. That is the squared norm, which suits ``B(t) = t``. For any other penalty,
scale the weights to ``eta = s lambda``: the same matrix then bounds the norm ``s`` itself.
"""

import cvxpy as cp
import numpy as np

from mklfeat import _validation
from mklfeat._certificate import Model
from mklfeat._criterion import Additive
from mklfeat._errors import InputError
from mklfeat._formulations import shared
from mklfeat._linalg import p_norm
from mklfeat._norms import h_from_p, norm_expression

#: An interior-point step costs m^6 here: seconds at m = 60, and minutes past this limit.
MOST_SAMPLES = 100


def require_applicable(p: float, n_samples: int) -> None:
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


def formulate(model: Model) -> shared.Program:
    features, criterion, h = shared.features_of(model), model.criterion, h_from_p(model.p)
    m, n = features.n_samples, len(features)
    _validation.require_memory(250 * n * m**2, f"An SDP with {n:,} kernels", "Use 'kernel'.")
    grams = np.column_stack([(block.T @ block).ravel() for block in features.split(features.rows)])

    weights = cp.Variable(n, nonneg=True, name="weights")
    corner = cp.Variable(nonneg=True, name="t")
    function = cp.Variable(m, name="f")
    fitted = cp.Variable(m, name="u")
    intercept = shared.intercept_of(model)

    kernel = cp.reshape(grams @ weights, (m, m), order="C")
    column = cp.reshape(function, (m, 1), order="C")
    schur = cp.bmat([[kernel, column], [column.T, cp.reshape(corner, (1, 1), order="C")]]) >> 0
    prediction = fitted == sum(intercept.values(), function)
    length = cp.sum(weights) if h == 1 else norm_expression(weights, h)

    squared = isinstance(criterion, Additive) and criterion.penalty._power == 2
    if isinstance(criterion, Additive) and squared:
        loss, constraints = criterion.fit.term(fitted)
        cost, budget = loss + criterion.mu * corner, (length == 1 if h == 1 else length <= 1)
        variables = {"kernel_weights": weights, "squared_norm": corner}
    else:
        (cost, constraints), budget = criterion.term(fitted, corner), length <= corner
        variables = {"eta": weights, "norm": corner}
    problem = cp.Problem(cp.Minimize(cost), [schur, budget, prediction, *constraints])

    def read() -> shared.Point:
        found = np.maximum(weights.value, 0)
        found = found if found.any() else np.ones(n)
        norm = max(float(corner.value), 0.0) ** (0.5 if squared else 1)
        b = float(sum(variable.value for variable in intercept.values()))
        return shared.Point(found / p_norm(found, h), norm, fitted.value, b, prediction.dual_value)

    return shared.Program(problem, {**variables, "fitted": fitted, **intercept}, read)
