"""For each exercise of each lesson: likely mistakes, and right answers in other forms.

Each is a piece of code that runs after the lesson's solutions. So a default argument such as
``right=shrink`` holds the solution's own answer.
"""

from typing import NamedTuple


class Answers(NamedTuple):
    wrong: list[str]
    right: list[str]


TWO_SIDES = [
    Answers(
        wrong=[
            "weights_from = lambda w: w / w.sum()",
            "weights_from = lambda w: w**2 / (w @ w)",
            "weights_from = lambda w: abs(w) / np.linalg.norm(w)",
            "weights_from = lambda w: np.array([0.25, 0.75])",
        ],
        right=[
            "weights_from = lambda w: [abs(v) / (abs(w[0]) + abs(w[1])) for v in w]",
            "def weights_from(w):\n    w /= abs(w).sum()\n    return abs(w)",
        ],
    ),
    Answers(
        wrong=[
            "best_value = ridge_value",
            "best_value = lambda least: E.min()",
            "best_value = lambda least: ridge_value(least if least > 0.5 else 0.25)",
            "best_value = lambda least: E[1 - weights >= least].min()",
        ],
        right=[
            "best_value = lambda least: ridge_value(max(least, 0.25))",
            "best_value = lambda least: E[weights >= least].min()",
        ],
    ),
    Answers(
        wrong=[
            "dual_point = lambda weight, right=dual_point: right(weight) / 2",
            "dual_point = lambda weight, right=dual_point: right(1 - weight)",
            "dual_point = lambda weight: report.kernel.dual_point",
        ],
        right=[
            "dual_point = lambda weight, right=dual_point: right(weight)[:, None]",
            "dual_point = lambda t: problem.fix_kernel([t, 1 - t]).solve().dual_point.tolist()",
        ],
    ),
]

LASSO = [
    Answers(
        wrong=[
            "one_input = lambda x, y, mu, right=one_input: right(x, y, 2 * mu)",
            "one_input = lambda x, y, mu: (x @ y - np.sign(x @ y) * mu / 2) / (x @ x)",
            "one_input = lambda x, y, mu: max(x @ y - mu / 2, 0) / (x @ x)",
            "one_input = lambda x, y, mu, right=one_input: right(x, y, mu) * (abs(x @ y) > mu)",
            "one_input = lambda x, y, mu, right=one_input: right(x - x.mean(), y, mu)",
        ],
        right=["one_input = lambda x, y, mu: [(x @ y - (x @ y).clip(-mu / 2, mu / 2)) / (x @ x)]"],
    ),
    Answers(
        wrong=[
            "mu_max = lambda grams, y: max(2 * np.sqrt(y @ G @ y) for G in grams)",
            "mu_max = lambda grams, y, right=mu_max: right(grams, y) / 2",
            "mu_max = lambda grams, y, right=mu_max: right(grams[:1], y)",
            "mu_max = lambda grams, y, right=mu_max: right([sum(grams)], y)",
        ],
        right=[
            "def mu_max(grams, y):\n    y -= y.mean()\n"
            "    return 2 * np.sqrt((np.array(grams) @ y @ y).max())"
        ],
    ),
    Answers(
        wrong=[
            "largest_pull = lambda G, a, r: np.sqrt(a @ G @ a) + r * np.sqrt(np.trace(G))",
            "largest_pull = lambda G, a, r: np.sqrt(a @ G @ a) + r * np.linalg.norm(G, 2)",
            "largest_pull = lambda G, a, r: np.sqrt(a @ G @ a + r**2 * np.linalg.norm(G, 2))",
            "def largest_pull(G, a, r):\n    top = r * np.linalg.eigh(G)[1][:, -1]\n"
            "    return max(np.sqrt(b @ G @ b) for b in (a + top, a - top))",
        ],
        right=[
            "def largest_pull(G, a, r):\n    top = np.linalg.norm(G, 2)\n"
            "    return np.sqrt(a @ G @ a + 2 * r * np.linalg.norm(G @ a) + r**2 * top)"
        ],
    ),
]

SPARSITY = [
    Answers(
        wrong=[
            "p_for = lambda h: h",
            "p_for = lambda h: h / (2 - h)",
            "p_for = lambda h: 2 * h / (round(h) + 1)",
        ],
        right=["p_for = lambda h: 2 / (1 + 1 / np.float64(h))"],
    ),
    Answers(
        wrong=[f"two_mus = lambda: {mus}" for mus in [(0.05, 0.25), (1, 0.25), (0.05, 1), (1, 3)]],
        right=["two_mus = lambda: np.array([0.13, 2.4])", "two_mus = lambda: [0.49, 0.51]"],
    ),
    Answers(
        wrong=[
            "alternate = lambda grams, y, mu, p, right=alternate: right(grams, y, 1, p)",
            "alternate = lambda grams, y, mu, p, right=alternate: right(grams, y, 2 * mu, p)",
            "alternate = lambda G, y, mu, p, right=alternate: right(G, y - y.mean(), mu, p)",
            "alternate = lambda *given, right=alternate: right(*given) / right(*given).sum()",
        ],
        right=[
            "def alternate(grams, y, mu, p):\n"
            "    lam = np.ones(len(grams)) / len(grams)\n"
            "    for _ in range(25):\n"
            "        c = np.linalg.solve(grams.T @ lam + mu * np.eye(len(y)), y)\n"
            "        lam = (lam**2 * (grams @ c @ c)) ** (1 - p / 2)\n"
            "        lam /= np.linalg.norm(lam, p / (2 - p))\n"
            "    return list(lam)"
        ],
    ),
]

_ONE_LINE = "quantile = lambda tau: mf.losses.from_cvxpy(lambda y, u: {})"
_MENDED = "class MendedExpectile(Expectile):\n    def factor(self, v):\n        return {}"

NEW_LOSS = [
    Answers(
        wrong=[
            "quantile = lambda tau, right=quantile: right(1 - tau)",
            "quantile = expectile",
            "quantile = lambda tau: lambda y, u: cp.maximum(tau * (y - u), (tau - 1) * (y - u))",
            _ONE_LINE.format("tau * cp.pos(y - u + 1) + (1 - tau) * cp.neg(y - u + 1)"),
        ],
        right=[
            _ONE_LINE.format("cp.maximum(tau * (y - u), (tau - 1) * (y - u))"),
            _ONE_LINE.format("cp.sum(cp.abs(y - u) / 2 + (tau - 0.5) * (y - u))"),
        ],
    ),
    Answers(
        wrong=[
            "MendedExpectile = Expectile",
            _MENDED.format("np.where(v > 0, 0.05, 0.95)"),
            _MENDED.format("super().factor(v)")
            + "\n    def expression(self, y, u):\n        return super().expression(u, y)",
        ],
        right=[_MENDED.format("super().factor(-v)")],
    ),
    Answers(
        wrong=[
            "conjugate = lambda y, v, epsilon: v * y + epsilon * v + v**2 / 4",
            "conjugate = lambda y, v, epsilon: v * y + epsilon**2 * abs(v) + v**2 / 4",
            "conjugate = lambda y, v, epsilon: -v * y + epsilon * abs(v) + v**2 / 4",
        ],
        right=["conjugate = lambda y, v, e: [s * (y + np.sign(s) * e + s / 4) for s in v]"],
    ),
]

CONTINUUM = [
    Answers(
        wrong=[
            "gamma_norm = lambda scale, c: np.linalg.norm(mf.kernels.Gaussian(scale)(x) @ c)",
            "gamma_norm = lambda scale, c, right=gamma_norm: right(scale, c) ** 2",
            "gamma_norm = lambda scale, c: solution.gamma_norm([scale])[0]",
        ],
        right=[
            "gamma_norm = lambda s, c: [(c @ np.exp(-((x[:, None] - x) / s) ** 2 / 2) @ c) ** 0.5]"
        ],
    ),
    Answers(
        wrong=[
            "scales = lambda n: np.linspace(low, high, n)",
            "scales = lambda n: np.geomspace(low, high, n + 1)",
            "scales = lambda n: np.resize(solution.atoms, n)",
        ],
        right=["scales = lambda n: (high * (low / high) ** (k / (n - 1)) for k in range(n))"],
    ),
    Answers(
        wrong=[
            "lower_bound = lambda grams, y, mu, c, right=lower_bound: right(grams, y, mu, c / 2)",
            "lower_bound = lambda grams, y, mu, c: mu * c @ y",
            "lower_bound = lambda grams, y, mu, c, right=lower_bound: right(grams, y, 0.1, c)",
            "lower_bound = lambda grams, y, mu, c, right=lower_bound: right(grams[-6:], y, mu, c)",
        ],
        right=[  # the best multiple of c
            "lower_bound = lambda G, y, mu, c: mu * (c @ y) ** 2 / (mu * c @ c + max(G @ c @ c))"
        ],
    ),
]

MEASURES = [
    Answers(
        wrong=[
            "masses_at = lambda positions, y: fourier(positions) @ y / 7",
            "masses_at = lambda positions, y, right=masses_at: abs(right(positions, y))",
            "masses_at = lambda positions, y, right=masses_at: right(np.sort(positions), y)",
        ],
        right=["masses_at = lambda at, y: np.linalg.pinv(fourier(at).T) @ y[:, None]"],
    ),
    Answers(
        wrong=[
            "lighter = lambda separation: ([0.4, 0.4 + separation], [1, -1])",
            "lighter = lambda separation: ([0.4, 0.4 + separation], [0.99, -0.99])",
            "lighter = lambda separation, right=lighter: right(0.03)",
        ],
        right=[  # most of the pair, and a little of the lightest measure
            "def lighter(separation, right=lighter):\n    where, mass = right(separation)\n"
            "    return [0.4, 0.4 + separation, *where], [0.97, -0.97, *(0.03 * mass)]"
        ],
    ),
    Answers(
        wrong=[
            "certificate = lambda positions: np.eye(13)[0]",
            "certificate = lambda at: np.linalg.lstsq(fourier(at), np.ones(len(at)))[0]",
            "certificate = lambda at, right=certificate: right(np.r_[at, 0.5317][:6])",
            "certificate = lambda at, right=certificate: 2 * right(at) - np.eye(13)[0]",
        ],
        right=["certificate = lambda at, right=certificate: list((right(at) + np.eye(13)[0]) / 2)"],
    ),
]

SETS = [
    Answers(
        wrong=[
            "four_thirds = lambda lam: [cp.norm(lam, 4 / 3) <= 1]",
            "four_thirds = lambda lam: cp.norm(lam, 4) <= 1",
            "four_thirds = lambda lam: [cp.norm(lam[:3]) <= 1, lam <= 1]",
        ],
        right=[
            "four_thirds = lambda lam: cp.norm(lam, 2) <= 1",
            "four_thirds = lambda lam: (cp.sum_squares(lam) <= 1, lam >= 0)",
        ],
    ),
    Answers(
        wrong=[
            "dual_norm = lambda g, k: np.sort(g)[-k:].sum()",
            "dual_norm = lambda g, k: np.linalg.norm(np.sort(g)[5 - k :])",
            "dual_norm = lambda g, k: np.linalg.norm(g[-k:])",
        ],
        right=["def dual_norm(g, k):\n    g **= 2\n    g.sort()\n    return g[-k:].sum() ** 0.5"],
    ),
    Answers(
        wrong=[
            "elastic_norm = lambda w, k: np.linalg.norm(w) + np.abs(w).sum() / k",
            "elastic_norm = lambda w, k: np.sqrt(w @ w + w.sum() ** 2 / k)",
            "elastic_norm = lambda w, k, right=elastic_norm: right(w, k + 3 - len(w))",
        ],
        right=["elastic_norm = lambda w, k: np.hypot(np.linalg.norm(w), abs(w).sum() / k**0.5)"],
    ),
]

_INTERCEPT = "intercept = lambda alpha, G, y, mu: {}((y - G @ (y * alpha) / {})[{}])"
_ON_MARGIN = "(alpha > 1e-3) & (alpha < 0.999)"
_SQUARED = "squared_hinge_dual = lambda al, G, y, mu: al.sum() - {} - y * al @ G @ (y * al) / {}"

LAGRANGIAN = [
    Answers(
        wrong=[
            "dual_function = lambda alpha: -2 * alpha - alpha**2 / 4",
            "dual_function = lambda alpha: 2 * alpha - alpha**2 / 4 if alpha > 4 else 4",
        ],
        right=["dual_function = lambda alpha: 4 - (alpha - 4) ** 2 / 4"],
    ),
    Answers(
        wrong=[
            _INTERCEPT.format("np.mean", "(2 * mu)", ":"),
            _INTERCEPT.format("np.median", "(2 * mu)", ":"),
            _INTERCEPT.format("np.mean", "(2 * mu)", "alpha > 1e-3"),
            _INTERCEPT.format("np.median", "(2 * mu)", "(alpha > 0) & (alpha < 1)"),
            _INTERCEPT.format("np.median", "1", _ON_MARGIN),
        ],
        right=[
            _INTERCEPT.format("np.mean", "(2 * mu)", _ON_MARGIN),
            # The two classes have nearly as many samples inside the margin, so those cancel.
            _INTERCEPT.format("np.median", "(2 * mu)", "alpha > 1e-3"),
            _INTERCEPT.format("float", "(2 * mu)", "abs(alpha - 0.5).argmin()"),
        ],
    ),
    Answers(
        wrong=[
            _SQUARED.format("0", "(4 * mu)"),
            _SQUARED.format("al @ al / 4", "2"),
            _SQUARED.format("al @ al / (8 * mu)", "(4 * mu)"),
        ],
        right=[
            "squared_hinge_dual = lambda al, G, y, mu: "
            "sum(al) - al @ (G * np.outer(y, y) / mu + np.eye(len(y))) @ al / 4"
        ],
    ),
    Answers(
        wrong=[
            "gap_parts = lambda *given, right=gap_parts: (sum(right(*given)), 0, 0)",
            "gap_parts = lambda *given, right=gap_parts: right(*given[:-1], 0.5)",
            "gap_parts = lambda *given, right=gap_parts: right(*given)[::-1]",
        ],
        right=[
            "gap_parts = lambda u, s, a, d, y, mu: np.array([np.sum((1 - y * u).clip(0) "
            "- a * (y - u)), s * d - a @ u, mu * s**2 - s * d + d**2 / (4 * mu)])"
        ],
    ),
]

ALGORITHM = [
    Answers(
        wrong=[
            "shrink = lambda z, t: np.sign(z) * np.maximum(np.abs(z) - t, 0)",
            "shrink = lambda z, t, right=shrink: right(z, t**2)",
            "shrink = lambda z, t: (z.reshape(-1, 3) * (1 - t / lengths(z).clip(1e-9))).ravel()",
            "shrink = lambda z, t: z * np.repeat((lengths(z) - t).clip(0) / lengths(z), 3)",
        ],
        right=[
            "def shrink(z, t):\n    for block in z.reshape(-1, 3):\n"
            "        block *= 1 - t / max(np.linalg.norm(block), t)\n    return z"
        ],
    ),
    Answers(
        wrong=[
            "shrink = lambda z, t, right=shrink: right(z, t * L)",
            "proximal_gradient = lambda right=proximal_gradient: islice(right(), 5)",
            "proximal_gradient = lambda: iter([])",
        ],
        right=["proximal_gradient = lambda right=proximal_gradient: list(islice(right(), 900))"],
    ),
    Answers(
        wrong=[
            "dual_point = lambda w: 2 * (y - F @ w)",
            "dual_point = lambda w, right=dual_point: right(w) / 2",
            "dual_point = lambda w: solution.dual_point * (1 - 1e-7)",
        ],
        right=["dual_point = lambda w: mu * (y - F @ w) / lengths(F.T @ (y - F @ w)).max()"],
    ),
    Answers(
        wrong=[
            "def dual_ascent(right=dual_ascent):\n"
            "    return ({**step, 'feature_coef': 2 * step['feature_coef']} for step in right())",
            "def dual_ascent(right=dual_ascent):\n"
            "    return ({**step, 'dual_point': abs(step['dual_point'])} for step in right())",
            "dual_ascent = lambda right=dual_ascent: ({'feature_coef': s['feature_coef']} "
            "for s in right())",
        ],
        right=["dual_ascent = lambda right=dual_ascent: first_steps(right(), 280)"],
    ),
]

#: In the order of the lessons.
ANSWERS = [TWO_SIDES, LASSO, SPARSITY, NEW_LOSS, CONTINUUM, MEASURES, SETS, LAGRANGIAN, ALGORITHM]
