"""The question that ends section 3: the form of the solutions for every ``p``."""

import cvxpy as cp
import numpy as np

import mklfeat as mf
from mklfeat._base.linalg import Vector
from mklfeat._paper import data, routes
from mklfeat._paper.claims import POINT, Relations, at_least, claim, equal
from mklfeat._paper.data import PAIR, TRIPLE


def _structure(instance: data.Example, p: float) -> Relations:
    """Compare the kernel side's lambda and c with a ``w`` found by hand."""
    q, (w, value) = p / (p - 1), routes.feature_minimum(instance, p)
    kernel = mf.Problem.from_grams(instance.grams, instance.y, p=p).solve("kernel")
    weights, norms = kernel.kernel_weights, np.linalg.norm(w, axis=1)
    gammas = instance.gamma_norms(kernel.dual_coef)
    norm, dual_norm = np.linalg.norm(norms, p), np.linalg.norm(gammas, q)
    yield equal("ridge at this lambda", value, routes.ridge(instance.kernel(weights), instance.y))
    yield equal(
        "w_r = lambda_r Gamma_r", w, weights[:, None] * instance.gamma(kernel.dual_coef), POINT
    )
    yield equal("lambda = (||w_r|| / ||w||_p)^(2-p)", (norms / norm) ** (2 - p), weights, POINT)
    yield equal(
        "lambda = (||Gamma_r|| / ||Gamma||_q)^(q-2)",
        (gammas / dual_norm) ** (q - 2),
        weights,
        POINT,
    )
    yield equal("||Gamma||_q = ||w||_p", norm, dual_norm, POINT)


@claim("Section 3, 1 < p < 2", "lambda_r grows as ||Gamma_r||^(q-2)")
def between_one_and_two() -> Relations:
    """Three random kernels at p = 3/2. A weight vanishes only with its Gamma_r, as does that of
    the third kernel for G_r = e_r e_r' and y = (4, 1, 0), although at p = 1 the second does too.
    """
    yield from _structure(TRIPLE, 1.5)
    units = data.scalars(np.eye(3), [4, 1, 0])
    counts = [np.sum(units.problem(p=p).solve().kernel_weights > POINT) for p in (1, 1.5)]
    yield equal("active kernels at p = 1 and 3/2", [1, 2], counts)


@claim("Section 3, dual", "V is a maximum over c, for every p")
def dual() -> Relations:
    """The maximum of 2 mu (c, y) - mu^2 ||c||^2 - mu ||Gamma||_q^2 by hand, at mu = 2."""
    mu, c = 2.0, cp.Variable(len(TRIPLE.y))
    gammas = cp.hstack([cp.norm(block.T @ c) for block in TRIPLE.blocks])
    for p, q in ((1, np.inf), (1.5, 3), (2, 2), (3, 1.5)):
        gain = (
            2 * mu * TRIPLE.y @ c - mu**2 * cp.sum_squares(c) - mu * cp.square(cp.norm(gammas, q))
        )
        primal = TRIPLE.problem(p=p, mu=mu).solve("feature")
        yield equal(f"the value, p = {p}", -routes.minimum(-gain), primal.objective)
        yield equal(
            f"c = (y - z) / mu, p = {p}", c.value, (TRIPLE.y - primal.fitted_values) / mu, POINT
        )


@claim("Section 3, p = 2", "ridge regression with sum_r G_r")
def two() -> Relations:
    """Here h is infinite, and every weight is 1."""
    solution = TRIPLE.problem(p=2).solve("feature")
    yield equal("the value", routes.ridge(TRIPLE.kernel(np.ones(3)), TRIPLE.y), solution.objective)
    yield equal("the weights", 1, solution.kernel_weights, POINT)


@claim("Section 3, p > 2", "V is the supremum of E(K), not the inf")
def above_two() -> Relations:
    """Two definite kernels at p = 3, so h = -3. Weights can grow without bound, so the infimum is
    0.
    """
    weights, greatest = routes.scan_weights(PAIR, -3)
    solution = PAIR.problem(p=3).solve("feature")
    yield equal("the supremum", greatest, solution.objective)
    yield equal("its weights", weights, solution.kernel_weights, POINT)
    yield equal("the infimum", 0, routes.ridge(PAIR.kernel(routes.on_sphere(1e-30, -3)), PAIR.y))
    yield from _structure(PAIR, 3)


@claim("Section 3, p = inf", "lambda_r = ||Gamma||_1 / ||Gamma_r||")
def infinity() -> Relations:
    """Two definite kernels with h = -1. For G_r = e_r e_r' and y = (1, 0), Gamma_2 = 0, and the
    supremum 1/2 is approached only as lambda_2 grows without bound.
    """
    w, value = routes.feature_minimum(PAIR, np.inf)
    weights, greatest = routes.scan_weights(PAIR, -1)
    gammas = PAIR.gamma_norms(PAIR.y - PAIR.fitted(w))
    yield equal("V, and the supremum of E(K)", value, greatest)
    yield equal("the weights", gammas.sum() / gammas, weights, POINT)
    yield equal("each ||w_r|| is ||Gamma||_1", gammas.sum(), np.linalg.norm(w, axis=1), POINT)
    weights, greatest = routes.scan_weights(data.scalars(np.eye(2), [1, 0]), -1)
    yield equal("the supremum if Gamma_2 = 0", 1 / 2, greatest)
    yield at_least("lambda_2 there", 1e6, weights[1])


@claim("Section 3, h < 1", "E_G = V_Phi, but neither side is convex")
def below_one() -> Relations:
    """G_r = e_r e_r', y = (1, 1) and h = 1/2, so p = 2/3. Each side has two minima, of value 3/2,
    with a hill between them.
    """
    units = data.scalars(np.eye(2), [1, 1])

    def feature(w: Vector) -> float:
        return float(np.sum((1 - w) ** 2) + np.sum(np.abs(w) ** (2 / 3)) ** 3)

    yield equal("E_G", 3 / 2, routes.scan_weights(units, 0.5)[1])
    yield equal("V_Phi", 3 / 2, routes.scan_plane(feature, 1.5))
    values = [routes.ridge(units.kernel(routes.on_sphere(t, 0.5)), units.y) for t in (0, 0.5, 1)]
    yield equal("E(K) at a vertex, midway, at the other", [3 / 2, 8 / 5, 3 / 2], values)
    yield equal(
        "the best w with w_1 = w_2", 8 / 5, routes.scan(lambda t: feature(np.full(2, t)), 0, 1)[1]
    )
