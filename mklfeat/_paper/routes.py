"""Slow, plain ways to the same numbers. None of them uses the package's solvers."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import optimize

from mklfeat._base.linalg import Matrix, Vector
from mklfeat._convex.backend import solving
from mklfeat._paper.data import Example


def ridge(kernel: Matrix, y: Vector) -> float:
    """Return ``E(K) = y' (K + I)^-1 y``, at ``mu = 1``."""
    return float(y @ np.linalg.solve(kernel + np.eye(len(y)), y))


def scan(function: Callable[[float], Any], low: float, high: float) -> tuple[float, float]:
    """Return the place and the value of a global minimum on an interval: a grid, then Brent."""
    grid = np.linspace(low, high, 201)
    best = int(np.argmin([function(x) for x in grid]))
    around = grid[max(best - 1, 0)], grid[min(best + 1, 200)]
    refined = optimize.minimize_scalar(function, bounds=around, options={"xatol": 1e-12}).x
    place = min(grid[best], refined, key=function)
    return float(place), float(function(place))


def scan_plane(function: Callable[[Vector], Any], reach: float) -> float:
    """Return a global minimum on ``[-reach, reach]^2``: a grid, then Nelder-Mead."""
    start = optimize.brute(function, [(-reach, reach)] * 2, Ns=61, finish=None)
    options = {"xatol": 1e-10, "fatol": 1e-12}
    return float(optimize.minimize(function, start, method="Nelder-Mead", options=options).fun)


def on_sphere(share: float, h: float) -> Vector:
    """Return the two weights with ``lambda_1^h = share`` and ``lambda_2^h = 1 - share``."""
    return np.asarray(np.array([share, 1 - share]) ** (1 / h))


def scan_weights(instance: Example, h: float) -> tuple[Vector, float]:
    """Return the best weights of two kernels, and ``E(K)``: least for h > 0, else greatest."""
    sign = np.sign(h)
    margin = 0.0 if h > 0 else 1e-9  # for h < 0 the ends are infinite weights

    def value(share: float) -> float:
        return float(sign * ridge(instance.kernel(on_sphere(share, h)), instance.y))

    share, best = scan(value, margin, 1 - margin)
    return on_sphere(share, h), float(sign * best)


def minimum(cost: cp.Expression, constraints: Sequence[cp.Constraint] = ()) -> float:
    """Solve a hand-written CVXPY problem, leaving the minimiser in its variables."""
    problem = cp.Problem(cp.Minimize(cost), list(constraints))
    solving.solve(problem, "CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        raise cp.SolverError(f"a reference problem ended as {problem.status}")
    return float(problem.value)


def feature_minimum(instance: Example, p: float) -> tuple[Matrix, float]:
    """Return ``w``, a block to a row, and the value of (3.7), for ``1 <= p <= inf``."""
    w = cp.Variable((len(instance.blocks), instance.blocks[0].shape[1]))
    norm = cp.norm(cp.norm(w, axis=1), p)
    value = minimum(cp.sum_squares(instance.y - instance.fitted(w)) + cp.square(norm))
    return w.value, value


def saddle(instance: Example, z: Vector) -> tuple[Vector, Vector, float]:
    """Return ``(lambda, c, gamma)`` for ``gamma = min max_r c' G_r c`` over ``(c, z) = 1``."""
    coef, level = cp.Variable(len(z)), cp.Variable()
    peaks = cp.hstack([cp.norm(block.T @ coef) for block in instance.blocks]) <= level
    root = minimum(level, [peaks, z @ coef == 1])
    return peaks.dual_value, coef.value, root**2


def quadrature(low: float, high: float, panels: int = 200) -> tuple[Vector, Vector]:
    """Return the nodes and weights of a composite four-point Gauss rule."""
    nodes, weights = np.polynomial.legendre.leggauss(4)
    width = (high - low) / panels
    places = np.arange(panels)[:, None] + (nodes + 1) / 2
    return low + width * places.ravel(), np.tile(weights * width / 2, panels)
