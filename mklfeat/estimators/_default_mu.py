"""The ``mu`` that an estimator uses when it is given none."""

import math

import numpy as np

from mklfeat._base.linalg import Vector, p_norm
from mklfeat._bounds.records import Lengths
from mklfeat._kernel_sets import forming
from mklfeat._kernel_sets.products.scan import SCALE_SLACK
from mklfeat._problems.problem import Problem

#: The penalty at the reference norm, as a share of the loss. It makes ridge's default mu sigma^2.
_PRICE = 0.25
#: A variance below this share of the kernel's mean diagonal is what rounding left of a constant.
_CANCELLED = 1e-12


def default_mu(problem: Problem, sample_weight: Vector | None, n_samples: float) -> float:
    """Return the ``mu`` that prices a reference norm at a quarter of the loss at ``w = 0``.

    Call the removable part of that loss L, and its gradient a. If a were noise, the loss would
    start to fall at about ``||a|| sigma`` per unit of norm, where sigma is the q-norm of the
    kernels' standard deviations. The reference norm, ``L / (||a|| sigma)``, would remove all of L
    at that rate. So the fit depends on the units of neither the targets nor the kernels.

    ``sample_weight`` is without the factors of any classes, and stands for ``n_samples``.
    """
    instance, objective = problem._instance, problem._additive("The default mu")
    loss = objective.total_loss.hints.removable
    if not 0 < loss < math.inf:  # nothing to fit, or a constraint in place of a loss
        return 1.0
    gradient = objective.total_loss.hints.descent()

    # Every kernel of a list; of a family, those that the gradient favours.
    matrices = instance.kernel_set.matrices(
        instance.kernel_set.scan(gradient, instance.norm, slack=SCALE_SLACK).keys
    )
    shared = matrices.per_output
    given = np.ones(shared.n_samples) if sample_weight is None else sample_weight
    shares = given / given.sum()
    variances = forming.weighted_traces(shared, shares)
    if problem.fit_intercept:  # which takes over each kernel's constant part
        centred = variances - shared.gamma_norms(shares) ** 2
        variances = np.where(centred > _CANCELLED * variances, centred, 0.0)

    # A sample of k times the mean weight counts as k samples, not as one with k times the noise.
    counted = objective.total_loss.form.counted
    weights = objective.total_loss.weights[counted]
    by_row = objective.unpenalized.by_output(objective.total_loss.weights)[:, 0]
    mean_weight = by_row.sum() / (n_samples * shares[by_row > 0].sum())
    noise = p_norm(gradient[counted] * np.sqrt(mean_weight / weights), 2)
    rate = noise * instance.norm.dual_value(np.sqrt(variances))
    if 0 < rate < math.inf:
        price = objective.penalty_rise(Lengths(loss / rate))
        if 0 < price < math.inf:
            return _PRICE * loss / price
    return 1.0  # nothing to fit with, or a constraint in place of a penalty
