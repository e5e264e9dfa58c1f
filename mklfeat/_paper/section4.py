"""Section 4: single features, and measures."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import hilbert

import mklfeat as mf
from mklfeat._base.linalg import Matrix
from mklfeat._paper import data, routes
from mklfeat._paper.claims import POINT, Relations, claim, equal, refuted
from mklfeat._paper.data import MOMENTS, UNIT, moments, ramp

_GRID = np.linspace(-1, 1, 11)


def _spikes(solution: Any) -> Matrix:
    """Return a measure's atoms, from left to right, above their masses."""
    return np.array([solution.atoms, solution.amplitudes])[:, np.argsort(solution.atoms)]


@claim("Corollary 4.1", "L is a few spikes, at the peaks of Gamma")
def spikes() -> Relations:
    """phi = (1, theta, theta^2) on [-1, 1] and y = (1, 0, -2). By hand, Gamma is 5/6 of the
    Chebyshev polynomial 1 - 2 theta^2, and L has masses -1/6, 1/2 and -1/6 at -1, 0 and 1.
    """
    problem = mf.FunctionalProblem(
        moments, MOMENTS, bounds=(-1, 1), penalty=mf.penalties.SquaredNorm()
    )
    solution = problem.solve()
    yield equal("the value", 25 / 6, solution.objective)
    atoms, masses = _spikes(solution)
    yield equal("the atoms", [-1, 0, 1], atoms, POINT)
    yield equal("their masses", [-1 / 6, 1 / 2, -1 / 6], masses, POINT)
    instance = data.scalars(moments(_GRID), MOMENTS)
    kernel = mf.Problem.from_grams(instance.grams, MOMENTS).solve("kernel")
    gamma = instance.gamma(kernel.dual_coef).ravel()
    yield equal("Gamma, on a grid", 5 / 6 * (1 - 2 * _GRID**2), gamma, POINT)
    masses = routes.feature_minimum(instance, 1)[0]
    yield equal("gamma_i = lambda_i Gamma(theta_i)", masses, kernel.kernel_weights * gamma, POINT)


@claim("Equation 4.1", "its q takes the norm; (2.4)'s the square", equations="4.2")
def conventions() -> Relations:
    """One sample with G = y = 1, and the same q(z, t) = (1 - z)^2 + t in both equations."""
    norm, square = (
        UNIT.problem(objective=lambda y, u, s, k=k: cp.sum_squares(y - u) + s**k).solve().objective
        for k in (1, 2)
    )
    yield equal("(4.1), with t the norm", 3 / 4, norm)
    yield equal("(2.4), with t its square", 1 / 2, square)
    yield refuted(
        "with one q, (4.1) is the problem (2.4)",
        square,
        norm,
        correct="q(z, t) in (4.1) is q(z, t^2) in (2.4)",
    )


@claim("Equations 4.3, 4.4", "p = 2 is ridge with K = int phi phi'")
def hilbert_case() -> Relations:
    """On [0, 1], phi = theta has K = 1/3, and the moments have the Hilbert matrix. With phi = y = 1
    and q(z, t) = |1 - z| + t, each constant omega from 0 to 1 is a minimiser.
    """
    yield equal(
        "phi = theta, y = 1",
        3 / 4,
        mf.FunctionalProblem(ramp, [1], bounds=(0, 1), p=2).solve().objective,
    )
    solution = mf.FunctionalProblem(moments, MOMENTS, bounds=(0, 1), p=2).solve()
    yield equal("three moments", routes.ridge(hilbert(3), MOMENTS), solution.objective)
    theta, coef = np.linspace(0, 1, 5), np.linalg.solve(hilbert(3) + np.eye(3), MOMENTS)
    yield equal("omega = sum_j c_j phi_j", moments(theta) @ coef, solution.omega(theta), POINT)
    least = UNIT.root(loss=mf.losses.AbsoluteError(), p=2).solve().objective
    constants = np.array([-0.5, 0, 0.5, 1, 1.5])
    ties = np.isclose(np.abs(1 - constants) + np.abs(constants), least)
    yield refuted(
        "the number of minimisers",
        1,
        ties.sum(),
        relation="<=",
        correct="one if the objective is strictly convex",
    )


@claim("Example 1", "min(alpha, 1), unattained if alpha > 1")
def example() -> Relations:
    """Steps on N equal cells reach min(alpha, 2N / (2N - 1)), and measures reach min(alpha, 1).
    At alpha = 1, every t delta_1 with t from 0 to 1 is a minimiser.
    """
    absolute = mf.losses.AbsoluteError()

    def infimum(alpha: float) -> float:
        problem = mf.FunctionalProblem(ramp, [1], bounds=(0, 1), loss=absolute, mu=1 / alpha)
        return float(alpha * problem.solve().objective)

    yield equal(
        "measures, alpha = 1/2, 1, 2", [0.5, 1, 1], [infimum(alpha) for alpha in (0.5, 1, 2)]
    )
    for cells in (1, 10, 100):
        steps = data.scalars((np.arange(cells)[:, None] + 0.5) / cells, [1])
        values = [steps.root(loss=absolute, sample_weight=[a]).solve().objective for a in (0.5, 3)]
        yield equal(f"{cells} cells, alpha = 1/2, 3", [0.5, 2 * cells / (2 * cells - 1)], values)
    masses = np.array([0, 0.4, 1])
    yield equal("t delta_1 at alpha = 1", infimum(1), np.abs(1 - masses) + masses)
    constants = np.linspace(0, 2, 5)
    attained = np.isclose(0.5 * np.abs(1 - constants / 2) + constants, infimum(0.5))
    yield refuted(
        "minimisers in L^1, at alpha = 1/2",
        0,
        attained.sum(),
        correct="omega = 0 is one whenever alpha <= 1",
    )


@claim("Proposition 4.1", "signed masses, of total size 1 / sigma", equations="4.5")
def signed_masses() -> Relations:
    """For phi = theta on [0, 1] and y = -3, L = -5/2 delta_1, and no probability measure comes
    near. For three moments, sigma of (4.5) comes from a linear program on a grid.
    """
    solution = mf.FunctionalProblem(ramp, [-3], bounds=(0, 1)).solve()
    yield equal("the value", 11 / 4, solution.objective)
    yield equal("the atom and its mass", [1, -5 / 2], _spikes(solution), POINT)
    shares = cp.Variable(11, nonneg=True)
    cost = cp.square(-3 - np.linspace(0, 1, 11) @ shares) + cp.sum(shares)
    on_simplex = routes.minimum(cost, [cp.sum(shares) == 1])
    yield equal("the best probability measure", 10, on_simplex)
    yield refuted(
        "the minimum has masses in the simplex",
        on_simplex,
        solution.objective,
        correct="they have signs; their sizes sum to ||L||",
    )
    solution, d = mf.FunctionalProblem(moments, MOMENTS, bounds=(-1, 1)).solve(), cp.Variable(3)
    sigma = routes.minimum(cp.norm_inf(moments(_GRID) @ d), [solution.fitted_values @ d == 1])
    atoms, masses = _spikes(solution)
    yield equal("||L|| = 1 / sigma", 1 / sigma, np.abs(masses).sum(), POINT)
    yield equal("|Gamma| = sigma at the atoms", sigma, np.abs(moments(atoms) @ d.value), POINT)
