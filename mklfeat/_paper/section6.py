"""Section 6: the proof, step by step, at points that are not optimal too."""

import numpy as np

import mklfeat as mf
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._paper import routes
from mklfeat._paper.claims import POINT, Claim, Relations, at_least, claim, equal, refuted
from mklfeat._paper.data import PATH, TRIPLE, Example

_DRAWS = 8


def _norm(w: Matrix) -> float:
    """Return ``||L|| = ||w||_1``."""
    return float(np.linalg.norm(w, axis=1).sum())


def _value(instance: Example, w: Matrix) -> float:
    """Return ``V(L)`` of (2.4)."""
    return float(np.sum((instance.y - instance.fitted(w)) ** 2) + _norm(w) ** 2)


def _rho(instance: Example, z: Vector) -> float:
    """Return the least squared norm that interpolates ``z``, over all the kernels' mixtures."""
    problem = mf.Problem.from_grams(instance.grams, z, loss=mf.losses.Interpolation())
    return problem.solve().objective


def _functional(instance: Example, z: Vector) -> tuple[Matrix, Vector, Vector, float]:
    """Return the functional F of the proof's second half, and its lambda, c and gamma."""
    weights, coef, gamma = routes.saddle(instance, z)
    return weights[:, None] * instance.gamma(coef) / gamma, weights, coef, gamma


@claim(
    "Equations 6.1 to 6.7",
    "any K gives an L_K with V(L_K) <= E(K)",
    equations="6.2 6.3 6.4 6.5 6.6",
)
def kernel_to_functional() -> Relations:
    """The first construction, at eight random lambda of three kernels. The line shows the least
    slack.
    """
    problem, rows = TRIPLE.problem(), []
    for weights in np.random.default_rng(1).dirichlet(np.ones(3), _DRAWS):
        K, fixed = TRIPLE.kernel(weights), problem.fix_kernel(weights).solve()
        coef = np.asarray(np.linalg.solve(K, fixed.fitted_values))
        w = weights[:, None] * TRIPLE.gamma(coef)
        misfit = np.abs(TRIPLE.fitted(w) - fixed.fitted_values).max()
        integral = weights @ TRIPLE.gamma_norms(coef) ** 2
        rows.append([fixed.objective, _value(TRIPLE, w), fixed.norm, _norm(w), integral, misfit])
    kernel_values, feature_values, g_norms, l_norms, integrals, misfits = np.array(rows).T
    yield at_least("E(K) - V(L_K)", 0, np.min(kernel_values - feature_values))
    yield at_least("V(L_K) - V_Phi", 0, feature_values.min() - problem.solve("feature").objective)
    yield equal("(6.4): D_x(L_K) - y_K", 0, misfits.max())
    yield equal("(6.6): the mean ||Gamma||^2 is ||g_K||^2", g_norms**2, integrals, POINT)
    yield at_least("(6.7): ||g_K|| - ||L_K||", 0, np.min(g_norms - l_norms))
    yield refuted(
        "||g_K||^2 = rho(K, y)",
        TRIPLE.y @ np.linalg.solve(K, TRIPLE.y),
        g_norms[-1] ** 2,
        correct="||g_K||^2 = rho(K, y_K)",
    )


@claim("Theorem 6.1", "a saddle point of c'Kc, of value 1 / rho", equations="6.8 6.9 6.10 6.11")
def saddle_point() -> Relations:
    """(6.8) to (6.11) for three random kernels, with (6.10) at random c and lambda. The misprint is
    shown on the path data, whose fitted values are y_hat = (5/3, 1/3).
    """
    z, random = TRIPLE.y, np.random.default_rng(2)
    weights, coef, gamma = routes.saddle(TRIPLE, z)
    K, squares = TRIPLE.kernel(weights), TRIPLE.gamma_norms(coef) ** 2
    yield equal("(6.11): gamma = 1 / rho", gamma, 1 / _rho(TRIPLE, z))
    yield equal("(6.9): rho = y' K^-1 y", 1 / gamma, z @ np.linalg.solve(K, z))
    yield equal("(6.8): c' G c at the atoms", squares.max(), squares[weights > POINT], POINT)
    mixtures = random.dirichlet(np.ones(3), 200) @ squares
    yield at_least("(6.10): the slack over K", 0, coef @ K @ coef - mixtures.max())
    others = coef + 0.01 * random.normal(size=(200, len(z)))
    others /= (others @ z)[:, None]
    yield at_least(
        "(6.10): the slack over c", 0, np.sum(others @ K * others, axis=1).min() - coef @ K @ coef
    )
    solution = PATH.problem().solve("feature")
    gamma = routes.saddle(PATH, solution.fitted_values)[2]
    yield equal("gamma = ||L||^-2, on the path data", gamma, solution.norm**-2, POINT)
    yield refuted(
        "gamma = 1 / rho(K(G), y), in the proof",
        1 / _rho(PATH, PATH.y),
        gamma,
        correct="gamma = 1 / rho(K(G), y_hat)",
    )


@claim("Section 6, converse", "any L gives a K with E(K) <= V(L)")
def functional_to_kernel() -> Relations:
    """The second construction, at eight random w of three kernels; the slack is the least."""
    problem, rows = TRIPLE.problem(), []
    for w in np.random.default_rng(3).normal(size=(_DRAWS, 3, 6)) / 4:
        z = TRIPLE.fitted(w)
        F, weights, _, _ = _functional(TRIPLE, z)
        g_norm = np.sqrt(z @ np.linalg.solve(TRIPLE.kernel(weights), z))
        kernel_value = problem.fix_kernel(weights.clip(0)).solve().objective
        misfit = np.abs(TRIPLE.fitted(F) - z).max() / np.abs(z).max()
        rows.append([_value(TRIPLE, w), _value(TRIPLE, F), kernel_value, _norm(F), g_norm, misfit])
    l_values, f_values, kernel_values, f_norms, g_norms, misfits = np.array(rows).T
    yield at_least("V(L) - E(K)", 0, np.min(l_values - kernel_values))
    yield at_least("V(L) - V(F)", 0, np.min(l_values - f_values))
    yield at_least("V(F) - E(K)", 0, np.min(f_values - kernel_values))
    yield at_least("E(K) - E_G", 0, kernel_values.min() - problem.solve("kernel").objective)
    yield equal("D_x(F) - D_x(L)", 0, misfits.max(), POINT)
    yield equal("||g||_K = ||F||", f_norms, g_norms, POINT)


def _path_fit() -> Vector:
    return PATH.problem().solve("feature").fitted_values


@claim("Section 6, norm of F", "||F|| = gamma^(-1/2)")
def norm_of_f() -> Relations:
    """On the path data gamma = 9/16. The norm of F is summed over its blocks."""
    F, _, _, gamma = _functional(PATH, _path_fit())
    yield equal("||F||", gamma**-0.5, _norm(F), POINT)
    yield equal("gamma", 9 / 16, gamma, POINT)
    yield refuted("||F|| = gamma^(1/2)", gamma**0.5, _norm(F), correct="||F|| = gamma^(-1/2)")


@claim("Section 6, D_x(F)", "D_x(F) = K c / gamma = y_hat")
def values_of_f() -> Relations:
    """On the path data y_hat = (5/3, 1/3). The numbers refuted are the first entries."""
    F, weights, coef, gamma = _functional(PATH, _path_fit())
    K, values = PATH.kernel(weights), PATH.fitted(F)
    yield equal("D_x(F), first entry", 5 / 3, values[0], POINT)
    yield equal("K c / gamma", [5 / 3, 1 / 3], K @ coef / gamma, POINT)
    yield refuted(
        "D_x(F) = K^-1 c / gamma",
        np.linalg.solve(K, coef)[0] / gamma,
        values[0],
        correct="D_x(F) = K c / gamma",
    )


@claim("Section 6, two c", "Theorem 2.1's c is ||L||^2 times this c")
def two_vectors() -> Relations:
    """Theorem 2.1 has K c = y_hat, while section 6 and Proposition 4.1 have (c, y_hat) = 1."""
    solution = PATH.problem().solve("kernel")
    coef = routes.saddle(PATH, _path_fit())[1]
    peak = PATH.gamma_norms(coef).max()
    yield equal(
        "the ratio of the two peaks",
        16 / 9,
        PATH.gamma_norms(solution.dual_coef).max() / peak,
        POINT,
    )
    yield equal("the ratio, entry by entry", solution.norm**2, solution.dual_coef / coef, POINT)
    yield refuted(
        "one c: max ||Gamma|| = ||L|| here too",
        solution.norm,
        peak,
        correct="with (c, y_hat) = 1 it is 1 / ||L||",
    )


slips = Claim(
    "Small slips",
    "of notation, with no number to check",
    "The sublevel set of Definition 2.1 lies in R^(m+1). In section 3, ||f_r|| = ||w_r|| only for "
    "the shortest w_r that gives f_r. A in (4.2) has two arguments. The proof of Proposition 4.1 "
    "needs directions with (a, y_hat) = 0. F acts on C, not on its dual.",
)
