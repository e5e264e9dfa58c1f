"""From a solver's blurred point to a clean ``(lambda, c, b)``."""

import numpy as np
from scipy.optimize import nnls

from mklfeat._certificate import Answer, Model, evaluate, gap_unit
from mklfeat._linalg import Vector, magnitude, p_norm
from mklfeat._norms import dual_exponent, weights_from_dual

#: A bold and a careful setting of ``settled_weights``, to be tried in this order.
CAUTIONS = (1.0, 1e3)


def settled_weights(weights: Vector, gamma_norms: Vector, p: float, caution: float = 1.0) -> Vector:
    """Give the kernels that only a solver's barrier holds up the weight that the dual implies.

    At the optimum ``lambda_r^(p - 1) = (||Gamma_r|| / ||Gamma||_q)^(2 - p)`` or, at ``p = 1``,
    ``lambda_r = 0``. A barrier leaves the product of a kernel's share and its misfit in that
    equation small but not zero; whichever of the two is smaller is the one that should vanish.
    """
    if p == 2 or not gamma_norms.any():
        return weights
    ratios = gamma_norms / p_norm(gamma_norms, dual_exponent(p))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        balance = ratios ** (2 - p) / weights ** (p - 1)
        misfit = 1 - np.minimum(balance, 1 / balance)
    held_up = ~(caution * weights * ratios**2 >= misfit)
    implied = 0.0 if p == 1 else weights_from_dual(gamma_norms, p)
    settled = np.where(held_up, implied, weights)
    if p > 2:  # a Gamma_r that is zero but for rounding would get an enormous weight
        settled[ratios < 1e-7 / caution**2] = 0
    return settled if settled.any() else weights


def first_good(model: Model, answers: list[Answer], accuracy: float) -> Answer:
    """Return the first answer, in order of preference, that is nearly as good as the best."""
    least = min(answer.objective for answer in answers)
    allowed = least + accuracy * gap_unit(model.criterion, least) / 4
    return next(answer for answer in answers if answer.objective <= allowed)


def fewest_atoms(model: Model, answer: Answer, accuracy: float) -> Answer:
    """At ``p = 1``, move the weight of tied kernels onto at most m + 1, as Caratheodory allows."""
    support = np.flatnonzero(answer.weights)
    if model.p != 1 or len(support) <= model.blocks.n_samples:
        return answer
    images = model.blocks.take(support).images(answer.coef)
    columns = np.vstack([images.T / magnitude(images), np.ones(len(support))])
    # Lawson and Hanson's method keeps its columns independent, so its solution is sparse.
    weights = np.zeros(len(answer.weights))
    weights[support] = nnls(columns, columns @ answer.weights[support], maxiter=50 * len(support))[
        0
    ]
    return first_good(
        model, [evaluate(model, weights, answer.coef, answer.intercept), answer], accuracy
    )
