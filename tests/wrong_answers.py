"""A likely mistake for each exercise of each lesson, which its check must call wrong."""

WRONG_ANSWERS = {
    "1-two-sides": [
        "weights_from = lambda w: w / w.sum()",
        "best_value = ridge_value",
        "dual_point = lambda weight, right=dual_point: right(weight) / 2",
    ],
    "2-lasso-to-kernels": [
        "one_input = lambda x, y, mu, right=one_input: right(x, y, 2 * mu)",
        "mu_max = lambda grams, y: max(2 * np.sqrt(y @ G @ y) for G in grams)",
        "largest_pull = lambda G, a, radius: np.sqrt(a @ G @ a) + radius * np.sqrt(np.trace(G))",
    ],
    "3-p-h-and-sparsity": [
        "p_for = lambda h: h",
        "two_mus = lambda: (0.05, 0.25)",
        "alternate = lambda grams, y, mu, p, right=alternate: right(grams, y, 1, p)",
    ],
    "4-a-new-loss": [
        "quantile = lambda tau, right=quantile: right(1 - tau)",
        "MendedExpectile = Expectile",
        "conjugate = lambda y, v, epsilon: v * y + epsilon * v + v**2 / 4",
    ],
    "5-a-continuum-of-kernels": [
        "gamma_norm = lambda scale, c: np.linalg.norm(mf.kernels.Gaussian(scale)(x) @ c)",
        "scales = lambda n: np.linspace(low, high, n)",
        "lower_bound = lambda grams, y, mu, c, right=lower_bound: right(grams, y, mu, c / 2)",
    ],
    "6-measures-and-super-resolution": [
        "masses_at = lambda positions, y: fourier(positions) @ y / 7",
        "lighter = lambda separation: ([0.4, 0.4 + separation], [1, -1])",
        "certificate = lambda positions: np.eye(13)[0]",
    ],
    "7-sets-of-kernels": [
        "four_thirds = lambda lam: [cp.norm(lam, 4 / 3) <= 1]",
        "dual_norm = lambda g, k: np.sort(g)[-k:].sum()",
        "elastic_norm = lambda w, k: np.linalg.norm(w) + np.abs(w).sum() / k",
    ],
    "8-lagrangian-kkt-and-the-svm": [
        "dual_function = lambda alpha: -2 * alpha - alpha**2 / 4",
        "intercept = lambda alpha, G, y, mu: np.mean(y - G @ (y * alpha) / (2 * mu))",
        "squared_hinge_dual = lambda alpha, G, y, mu: sum(alpha) - y * alpha @ G @ (y * alpha) / 2",
        "gap_parts = lambda *given, right=gap_parts: (sum(right(*given)), 0, 0)",
    ],
    "9-write-an-algorithm": [
        "shrink = lambda z, t: np.sign(z) * np.maximum(np.abs(z) - t, 0)",
        "shrink = lambda z, t, right=shrink: right(z, t * L)",
        "dual_point = lambda w: 2 * (y - F @ w)",
        "def dual_ascent(right=dual_ascent):\n"
        "    return ({**step, 'feature_coef': 2 * step['feature_coef']} for step in right())",
    ],
}
