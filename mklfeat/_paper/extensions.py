"""What the paper leaves out and a numerical method needs."""

import cvxpy as cp
import numpy as np

from mklfeat._paper import data, routes
from mklfeat._paper.claims import POINT, Relations, at_most, claim, equal
from mklfeat._paper.data import TRIPLE, UNIT


@claim("Root, kernel side", "not convex in lambda, but convex in eta")
def root_kernel_side() -> Relations:
    """The penalty (mu / 2) (z' K_eta^-1 z + ||eta||_h) is convex, and lambda = eta / ||eta||_h;
    here h = 2. For m = y = 1 and mu = 2, E(K) at K = 1 lies above its chord from 1/4 to 7/4.
    """
    eta, z = cp.Variable(3, nonneg=True), cp.Variable(len(TRIPLE.y))
    K = sum(eta[r] * gram for r, gram in enumerate(TRIPLE.grams))
    value = routes.minimum(cp.sum_squares(TRIPLE.y - z) + (cp.matrix_frac(z, K) + cp.norm(eta)) / 2)
    solution = TRIPLE.root(p=4 / 3).solve("feature")
    yield equal("the value", value, solution.objective)
    yield equal("lambda", eta.value / np.linalg.norm(eta.value), solution.kernel_weights, POINT)
    values = [UNIT.root(mu=2).fix_kernel([k]).solve().objective for k in (1 / 4, 1, 7 / 4)]
    yield equal("E(K) at K = 1/4, 1, 7/4", [1, 1, 4 / np.sqrt(7) - 4 / 7], values)


@claim("Singular K", "c is the dual point, not K^+ z")
def singular_kernel() -> Relations:
    """The features are (1, 0) and (2, -2), and y = (2, 1). Both vectors give the same fit, but with
    K^+ z the inactive kernel has the larger ||Gamma_r||.
    """
    instance = data.scalars([[1, 0], [2, -2]], [2, 1])
    solution = instance.problem().solve()
    yield equal("c", [1, 1], solution.dual_coef, POINT)
    yield equal("Gamma", [1, 0], instance.gamma(solution.dual_coef), POINT)
    shortest = np.linalg.pinv(instance.kernel(solution.kernel_weights)) @ solution.fitted_values
    yield equal("Gamma from K^+ z", [1, 2], instance.gamma(shortest), POINT)


@claim("Intercept", "E_G = V_Phi with a free constant too")
def intercept() -> Relations:
    """For the square loss, a free constant against centring y and the features by hand."""
    instance = data.drawn(4, 12, 1)
    centred = data.Example(
        [F - F.mean(axis=0) for F in instance.blocks], instance.y - instance.y.mean()
    )
    report = instance.problem(fit_intercept=True).verify()
    expected = routes.feature_minimum(centred, 1)[1]
    yield equal("E_G", expected, report.E_G)
    yield equal("V_Phi", expected, report.V_Phi)
    yield equal("the sum of c", 0, report.kernel.dual_coef.sum(), POINT)
    yield at_most(
        "atoms, with m = 4", 3, len(instance.problem(fit_intercept=True, mu=0.01).solve().support)
    )
    yield equal(
        "mu_max", 2 * centred.gamma_norms(centred.y).max(), instance.root(fit_intercept=True).mu_max
    )
