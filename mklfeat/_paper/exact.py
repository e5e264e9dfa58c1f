"""Problems with closed forms, against both formulations."""

import numpy as np

import mklfeat as mf
from mklfeat._paper import data, routes
from mklfeat._paper.claims import POINT, Relations, claim, equal

_GRAM, _FIRST = np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([1.0, 0.0])
_UNITS = data.scalars(np.eye(3), [4, 3, 1])


def _both_sides(problem: mf.Problem, value: float, w: list[float] | None = None) -> Relations:
    report = problem.verify()
    yield equal(f"E_G, p = {problem.p:.3g}", value, report.E_G)
    yield equal(f"V_Phi, p = {problem.p:.3g}", value, report.V_Phi)
    if w is not None:
        yield equal("w", w, report.feature.feature_coef, POINT)


@claim("Exact, one kernel", "mu y' (G + mu I)^-1 y")
def one_kernel() -> Relations:
    """G = [[2, 1], [1, 2]] and y = (1, 0)."""
    yield from _both_sides(mf.Problem.from_grams([_GRAM], _FIRST), 3 / 8)
    yield equal("the formula", 3 / 8, routes.ridge(_GRAM, _FIRST))


@claim("Exact, n copies", "ridge regression with n^(2 - 2/p) G")
def copies() -> Relations:
    """Four copies of G = [[2, 1], [1, 2]], and y = (1, 0)."""
    for p, value in ((4 / 3, 5 / 21), (1, 3 / 8), (2, 9 / 65)):
        yield from _both_sides(mf.Problem.from_grams([_GRAM] * 4, _FIRST, p=p), value)
        yield equal(
            f"the formula, p = {p:.3g}", value, routes.ridge(4 ** (2 - 2 / p) * _GRAM, _FIRST)
        )


@claim("Exact, one sample", "mu y^2 / (mu + ||sqrt G_r||_q^2)")
def one_sample() -> Relations:
    """G = (9, 16) and y = 1."""
    instance = data.scalars([[3], [4]], [1])
    yield from _both_sides(instance.problem(), 1 / 17)
    yield from _both_sides(instance.problem(p=2), 1 / 26)
    yield equal("V_Phi, p = inf", 1 / 50, routes.feature_minimum(instance, np.inf)[1])


@claim("Exact, projections", "||w_r|| = (||G_r y|| - mu ||w||_1)_+")
def projections() -> Relations:
    """G_r = e_r e_r' and y = (4, 3, 1)."""
    yield from _both_sides(_UNITS.problem(), 52 / 3, [5 / 3, 2 / 3, 0])


@claim("Exact, root", "||w_r|| = (||G_r y|| - mu / 2)_+")
def soft_threshold() -> Relations:
    """G_r = e_r e_r' and y = (4, 3, 1), with the root and mu = 4."""
    yield from _both_sides(_UNITS.root(mu=4), 21, [2, 1, 0])


@claim("Exact, hinge", "min 2 (1 - w)_+ + mu w^2")
def hinge() -> Relations:
    """The feature and y are both (1, -1), and mu = 2."""
    problem = data.scalars([[1, -1]], [1, -1]).problem(loss=mf.losses.Hinge(), mu=2)
    yield from _both_sides(problem, 3 / 2, [1 / 2])
