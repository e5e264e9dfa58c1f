"""The ``mu`` that an estimator uses when it is given none."""

import math

import numpy as np

from mklfeat._criterion import Additive
from mklfeat._linalg import Vector, inner, p_norm
from mklfeat._problem import Problem
from mklfeat._solve import dual_at_zero

_PRICE = 0.25


def _descent(criterion: Additive) -> Vector:
    """Return minus the loss's gradient at ``w = 0``, or else its part along the targets."""
    fit, direction = criterion.fit, dual_at_zero(criterion)
    if fit.provable or not direction.any():
        return direction
    (intercept, loss), step = fit.baseline, 0.01 * direction
    drop = loss - fit.value(intercept + step)
    return direction * (drop / inner(step, direction) if math.isfinite(drop) else 0.0)


def default_mu(problem: Problem) -> float:
    """Return the ``mu`` that prices a reference norm at a quarter of the loss at ``w = 0``.

    Call the removable part of that loss L, and its gradient a. If a were noise, the loss would
    start to fall at about ``||a|| sigma`` per unit of norm, where sigma is the q-norm of the
    kernels' standard deviations. The reference norm, ``L / (||a|| sigma)``, would remove all of L
    at that rate. So the fit depends on the units of neither the targets nor the kernels.
    """
    task, criterion = problem._task, problem._additive("The default mu")
    loss = criterion.fit.removable
    if not 0 < loss < math.inf:  # nothing to fit, or a constraint in place of a loss
        return 1.0
    gradient = _descent(criterion)

    # Every kernel of a list; of a family, those that the gradient favours.
    blocks = task.pool.blocks(task.pool.scan(gradient, task.q, slack=0.1).keys)
    m = blocks.n_samples
    variances = blocks.traces / m
    if problem.fit_intercept:  # which takes over each kernel's constant part
        centred = variances - blocks.gamma_norms(np.full(m, 1 / m)) ** 2
        variances = np.where(centred > 1e-12 * variances, centred, 0.0)

    # A sample of k times the mean weight counts as k samples, not as one with k times the noise.
    weights = criterion.fit.weights[criterion.fit.counted]
    noise = p_norm(gradient[criterion.fit.counted] * np.sqrt(weights.mean() / weights), 2)
    rate = noise * p_norm(np.sqrt(variances), task.q)
    if 0 < rate < math.inf:
        price = criterion.penalty.value(loss / rate) - criterion.penalty.value(0.0)
        if 0 < price < math.inf:
            return _PRICE * loss / price
    return 1.0  # nothing to fit with, or a constraint in place of a penalty
