"""Section 3: finitely many kernels."""

import cvxpy as cp
import numpy as np

import mklfeat as mf
from mklfeat._paper import routes
from mklfeat._paper.claims import POINT, Relations, claim, equal, refuted
from mklfeat._paper.data import PAIR, PATH, TRIPLE


@claim("Corollary 3.1", "E_G = V_Phi for finitely many kernels", equations="3.2 3.3")
def finitely_many() -> Relations:
    """Three random kernels with the hinge loss: (3.2) by hand, against Gram matrices alone."""
    labels, w = np.sign(TRIPLE.y), cp.Variable((3, 6))
    hinge = cp.sum(cp.pos(1 - cp.multiply(labels, TRIPLE.fitted(w))))
    expected = routes.minimum(hinge + 4 * cp.square(cp.sum(cp.norm(w, axis=1))))
    problem = mf.Problem.from_grams(TRIPLE.grams, labels, loss=mf.losses.Hinge(), mu=4)
    for name in ("kernel", "sdp"):
        yield equal(f"E_G, by the {name} formulation", expected, problem.solve(name).objective)


@claim("Equations 3.4, 3.6", "lambda_r = ||w_r|| / ||w||_1 if w != 0")
def weights_from_norms() -> Relations:
    """On the path data, lambda by a scan of the simplex against the feature side's w. With the
    root and mu = 12, w = 0 and every lambda has the value ||y||^2 = 10.
    """
    norms = PATH.problem().solve("feature").block_norms
    yield equal("lambda", routes.scan_weights(PATH, 1)[0], norms / norms.sum(), POINT)
    problem = PATH.root(mu=12)
    values = [problem.fix_kernel([t, 1 - t]).solve().objective for t in (0, 0.3, 1)]
    yield equal("E(K) at three lambda, when w = 0", 10, values)
    solution = problem.solve()
    yield equal("c, when w = 0", 0, solution.dual_coef)
    yield refuted(
        "the nonzero w_r, as it divides by ||w||_1",
        1,
        np.count_nonzero(solution.block_norms),
        relation=">=",
        correct="at w = 0 any lambda is optimal, with c = 0",
    )


@claim("Equation 3.5", "with B(t) = sqrt t it is the lasso")
def lasso() -> Relations:
    """The path data with the root, against the lasso solved by hand and in plain CVXPY."""
    solution, w = PATH.root().solve("kernel"), cp.Variable(2)
    yield equal("E_G", 15 / 4, solution.objective)
    yield equal("w", [0, 5 / 2], solution.feature_coef, POINT)
    cost = cp.sum_squares(PATH.y - np.hstack(PATH.blocks) @ w) + cp.norm1(w)
    yield equal("the lasso in CVXPY", 15 / 4, routes.minimum(cost))


@claim("Theorem 3.1", "Aronszajn: a sum's norm is the best split")
def aronszajn() -> Relations:
    """The squared norm y' (sum_r G_r)^-1 y, against the least sum_r ||w_r||^2 that fits y."""
    expected = TRIPLE.y @ np.linalg.solve(sum(TRIPLE.grams), TRIPLE.y)
    w = cp.Variable((3, 6))
    split = routes.minimum(cp.sum_squares(w), [TRIPLE.fitted(w) == TRIPLE.y])
    yield equal("the cheapest split", expected, split)
    problem = TRIPLE.problem(loss=mf.losses.Interpolation(), p=2)
    yield equal("interpolation at p = 2", expected, problem.solve("feature").objective)


@claim("Lemma 3.1", "min (sum a^2 / lambda)^(1/2) = ||a||_p", equations="3.8")
def variational_norm() -> Relations:
    """For a = (3, 4), a scan of the weights against the norm and the weights of (3.8)."""
    a = np.array([3.0, 4.0])

    def least(h: float) -> tuple[float, float]:
        return routes.scan(lambda t: np.sqrt(np.sum(a**2 / routes.on_sphere(t, h))), 1e-6, 1 - 1e-6)

    for h in (1, 0.5, 3):
        p, (share, value) = 2 * h / (h + 1), least(h)
        norm = np.sum(a**p) ** (1 / p)
        yield equal(f"the minimum, h = {h}", norm, value)
        yield equal(f"(3.8), h = {h}", (a / norm) ** (2 - p), routes.on_sphere(share, h), POINT)
    yield refuted(
        "the minimum is ||a||_p^2", a.sum() ** 2, least(1)[1], correct="it is ||a||_p, for h > 0"
    )


@claim("Proposition 3.1", "sum lambda^h = 1 matches p = 2h / (h + 1)", equations="3.7")
def h_and_p() -> Relations:
    """Two random kernels: a scan of ridge regression over the weights, against (3.7)."""
    for h in (2, 1, 3):
        weights, value = routes.scan_weights(PAIR, h)
        solution = PAIR.problem(p=mf.p_from_h(h)).solve("feature")
        yield equal(f"the value, h = {h}", value, solution.objective)
        yield equal(f"the weights, h = {h}", weights, solution.kernel_weights, POINT)
    yield refuted(
        "h = 0 is allowed: sum lambda^0 is 1",
        1,
        np.sum(weights**0),
        correct="h > 0, here and in Lemma 3.1",
    )
