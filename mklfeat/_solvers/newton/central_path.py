"""The optimality conditions with a barrier, and Newton's step for them.

Write ``f(a) = L*(-a)``, ``eta = lambda s / d`` so that the fit is ``K_eta a + b``, and
``T_r = a' G_r a + sigma_r``. For the penalty ``mu s^k`` and every p, optimality is

    f'(a) + K_eta a + b = (forces from the walls of the box that a lies in),    sum(a) = 0,
    (2 - p) log T_r - 2 (p - 1) log eta_r = 2 log(k mu) + 2 (1 - p/k) log(eta'T / (k mu)),

with ``eta_r sigma_r = 0`` and ``slack * force = 0``. The second line is equation (3.8) together
with ``d = phi'(s)``, in logarithms, where it is nearly linear; at ``p = 1`` it says that every
``T_r`` is the same. On the central path the products are a small ``nu`` instead of 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from mklfeat._base.linalg import Matrix, Vector, add_to_diagonal, dot, inner, magnitude, project
from mklfeat._duality.instance import Subproblem
from mklfeat._objective.total_loss import TotalLoss
from mklfeat._solvers.newton.requirements import parts_of
from mklfeat._solvers.newton.ridge import Ridge


class Pieces:
    """The dual point as a sum of pieces, each in an interval where the conjugate is smooth.

    There is one piece, or a positive and a negative one if the conjugate has a kink at zero.
    """

    def __init__(self, total_loss: TotalLoss) -> None:
        low, high = total_loss.dual_box
        kink = np.full(len(low), total_loss.loss.conjugate_kink(total_loss.y), dtype=float)
        if kink.any():
            self.low = np.array([np.maximum(low, 0), np.minimum(low, 0)])
            self.high = np.array([np.maximum(high, 0), np.minimum(high, 0)])
            self.slope = np.array([kink, -kink])
        else:
            self.low, self.high, self.slope = low[None], high[None], kink[None]
        self.fixed = self.low == self.high
        below = np.flatnonzero(np.isfinite(self.low) & ~self.fixed)
        above = np.flatnonzero(np.isfinite(self.high) & ~self.fixed)
        # Each finite end is a wall, with the slack sign * (piece[index] - position).
        self.index = np.concatenate([below, above])
        self.sign = np.repeat([1.0, -1.0], [len(below), len(above)])
        self.position = np.concatenate([self.low.flat[below], self.high.flat[above]])

    def along_walls(self, pieces: Matrix) -> Vector:
        return np.asarray(self.sign * pieces.ravel()[self.index])

    def gather(self, per_wall: Vector) -> Matrix:
        sums = np.bincount(self.index, per_wall, self.low.size)
        return sums.reshape(self.low.shape).astype(float, copy=False)

    def inside(self, dual: Vector, margin: Vector, *, centred: bool) -> Matrix:
        """Split a point into pieces that keep away from the walls, as far as there is room."""
        pieces = np.clip(dual, self.low, self.high)
        for share in (1.0, 1e-2, 1e-6):  # unbalanced classes need the room near the walls
            gap = share * np.minimum((self.high - self.low) / 4, margin)
            low, high = (self.low + gap).ravel(), (self.high - gap).ravel()
            if (flat := project(pieces.ravel(), low, high, centred=centred)) is not None:
                return flat.reshape(pieces.shape)
        return np.clip(pieces, self.low + gap, self.high - gap)


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point, or a step. ``slack`` pairs with ``force``, and ``eta`` with ``sigma``."""

    pieces: Matrix
    intercept: float
    slack: Vector
    force: Vector
    eta: Vector
    sigma: Vector

    @cached_property
    def dual(self) -> Vector:
        return np.asarray(self.pieces.sum(axis=0))

    @cached_property
    def products(self) -> Vector:
        return np.concatenate([self.slack * self.force, self.eta * self.sigma / 2])

    @cached_property
    def positives(self) -> Vector:
        return np.concatenate([self.slack, self.force, self.eta, self.sigma])

    def moved(self, step: "Iterate", length: float) -> "Iterate":
        return Iterate(
            self.pieces + length * step.pieces,
            self.intercept + length * step.intercept,
            self.slack + length * step.slack,
            self.force + length * step.force,
            self.eta + length * step.eta,
            self.sigma + length * step.sigma,
        )

    def reach(self, step: "Iterate") -> float:
        """Return how far one can go along a step before a positive quantity reaches zero."""
        fastest = float(-(step.positives / self.positives).min())
        return 1 / fastest if fastest > 0 else math.inf


class CentralPath:
    """The equations of one problem. ``images`` are always the rows ``G_r a``."""

    def __init__(self, subproblem: Subproblem) -> None:
        parts = parts_of(subproblem)
        self.subproblem, self.total_loss, self.p = subproblem, parts.total_loss, parts.norm.p
        self.box = Pieces(self.total_loss)
        mu, self.k = parts.power.mu, parts.power.exponent
        self.rate = self.k * mu  # phi'(s) = rate s^(k - 1)
        # The coefficients of the equation in logarithms, scaled to be of size 1 for every p.
        p = self.p
        self.scale = 1 / (abs(2 - p) + 2 * (p - 1))
        self.alpha, self.beta = self.scale * (2 - p), self.scale * 2 * (p - 1)
        self.gamma = self.scale * 2 * (1 - p / self.k)
        low, high = self.total_loss.slope_domain
        self._open_domain = np.nextafter(low, high), np.nextafter(high, low)
        self._free = ~self.box.fixed.all(axis=0)

    def loss_terms(self, dual: Vector) -> tuple[Vector, Vector]:
        """Return ``f'(a)`` and ``f''(a)``, without the kink; zero where ``a`` cannot move."""
        total_loss, (low, high) = self.total_loss, self._open_domain
        slopes = np.minimum(np.maximum(total_loss.slopes(dual), low), high)
        derivatives = total_loss.conjugate_derivatives(slopes)
        assert derivatives is not None
        first, second = derivatives
        return np.where(self._free, -first, 0.0), np.where(
            self._free, second / total_loss.weights, 0.0
        )

    def imbalance(self, eta: Vector, level: Vector) -> Vector:
        """Return the residual of the equation in logarithms, where ``level`` is T."""
        right = 2 * self.scale * math.log(self.rate)
        right += self.gamma * np.log(inner(eta, level) / self.rate)
        return np.asarray(self.alpha * np.log(level) - self.beta * np.log(eta) - right)

    def cold_start(self, *, feasible: bool) -> Iterate:
        """Start along the loss's slope at ``w = 0``, with equal weights, in the problem's units.

        If ``feasible``, shrink that slope until the equation in logarithms holds.
        """
        total_loss, box, matrices = self.total_loss, self.box, self.subproblem.matrices
        intercept, loss = total_loss.baseline.intercept, abs(total_loss.baseline.value) or 1.0
        low, high = total_loss.subgradients(np.full(len(total_loss.y), intercept))
        slope = np.nan_to_num((low + high) / 2, posinf=0, neginf=0)
        typical = float(np.abs(slope).sum() / total_loss.weights.sum()) or 1.0
        pieces = box.inside(
            slope, total_loss.weights * typical / 2, centred=total_loss.fit_intercept
        )
        dual = pieces.sum(axis=0)

        # No optimal norm costs more than the whole loss, so start with that one.
        norm, n = (loss * self.k / self.rate) ** (1 / self.k), len(matrices)
        eta = np.full(n, n ** (1 - 2 / self.p) * norm ** (2 - self.k) / self.rate)
        level = self.k * loss / eta.sum()
        images = matrices.images(dual)
        squares = np.maximum(dot(images, dual), 0)
        shrink = min(1.0, math.sqrt(level / (2 * magnitude(squares))))
        if not feasible:
            eta, level, shrink = eta * shrink, level / shrink**2, 1.0
        # What two pieces have in common cancels in a, so it need not shrink.
        common = np.sign(pieces) * np.abs(pieces).min(axis=0) * (len(pieces) > 1)
        pieces = shrink * pieces + (1 - shrink) * common

        slack = box.along_walls(pieces) - box.sign * box.position
        fitted = shrink * dot(images.T, eta) + intercept
        pull = box.along_walls(self.loss_terms(shrink * dual)[0] + fitted + box.slope)
        force = np.maximum(pull, 0) * (slack <= magnitude(pieces)) + loss / len(dual) / slack
        return Iterate(pieces, intercept, slack, force, eta, level - shrink**2 * squares)


class NewtonSystem:
    """Newton's system at one point, factored once for any number of steps."""

    def __init__(self, path: CentralPath, point: Iterate, images: Matrix, level: Vector) -> None:
        box, eta, matrices = path.box, point.eta, path.subproblem.matrices
        self._path, self._point = path, point
        self._rows = images * eta[:, None]
        self.energy = eta * level
        self.imbalance = path.imbalance(eta, level)
        gradient, curvature = path.loss_terms(point.dual)
        residual = gradient + self._rows.sum(axis=0) + point.intercept + box.slope
        self._residual = np.where(box.fixed, 0.0, residual - box.gather(box.sign * point.force))

        # The barrier makes each piece a spring, and the pieces of one sample act in series.
        springs = np.maximum(box.gather(point.force / point.slack), 1e-150)
        self._springs = np.where(box.fixed, 1e150, springs)
        series = 1 / (1 / self._springs).sum(axis=0)
        self._shares = series / self._springs
        # A floor on the diagonal damps the step a little, and keeps the solves accurate.
        floor = 1e-11 * inner(eta, matrices.traces) / matrices.n_samples
        diagonal = np.maximum(curvature + series, floor)
        self._ridge = Ridge(matrices, eta, diagonal, centred=path.total_loss.fit_intercept)
        own = path.beta * self.energy + path.alpha * eta * point.sigma
        self._solve_weights = _weight_system(self._ridge, self._rows, own, 2 * path.alpha)

        # How everything answers to a unit change in log(eta'T), which couples the kernels.
        self._unit = self._solve_weights(-path.gamma * self.energy)
        self._unit_response = self._response(self._unit, np.zeros(matrices.n_samples))
        self._pivot = self.energy.sum() - self._unit_response[2]

    def _response(self, growth: Vector, right: Vector) -> tuple[Vector, float, float]:
        """Return the changes in a, b and ``eta'T`` when each eta grows by these fractions."""
        change, intercept = self._ridge.solve(right - dot(self._rows.T, growth))
        own = inner(self.energy - self._point.eta * self._point.sigma, growth)
        return change, intercept, own + 2 * float(dot(self._rows, change).sum())

    def step(self, wanted: Vector) -> Iterate:
        """Return the step that removes the residuals and changes the products by ``wanted``."""
        path, point, box = self._path, self._point, self._path.box
        at_walls, at_kernels = wanted[: len(point.slack)], 2 * wanted[len(point.slack) :]
        pushes = box.gather(box.sign * at_walls / point.slack) - self._residual
        right = (self._shares * pushes).sum(axis=0)
        # Far from the path, a logarithm's tangent asks for too much at once.
        imbalance = self.energy * self.imbalance / max(1.0, np.abs(self.imbalance).max() / 2)
        drift = 2 * dot(self._rows, self._ridge.solve(right)[0]) + at_kernels
        growth = self._solve_weights(path.alpha * drift + imbalance)
        change, intercept, total = self._response(growth, right)
        common = (total + at_kernels.sum()) / self._pivot
        growth = growth + common * self._unit

        pieces = self._shares * (change + common * self._unit_response[0])
        if len(pieces) > 1:
            transfer = (pushes[0] - pushes[1]) / self._springs.sum(axis=0)
            pieces += np.array([transfer, -transfer])
        pieces[box.fixed] = 0
        slack = box.along_walls(pieces)
        return Iterate(
            pieces,
            intercept + common * self._unit_response[1],
            slack,
            (at_walls - point.force * slack) / point.slack,
            point.eta * growth,
            at_kernels / point.eta - point.sigma * growth,
        )


def _weight_system(
    ridge: Ridge, rows: Matrix, diagonal: Vector, factor: float
) -> Callable[[Vector], Vector]:
    """Return a solver for ``diag(diagonal) + factor U H^-1 U'``, working on its shorter side."""
    n, m = rows.shape
    if factor == 0:
        return lambda right: right / diagonal
    if n <= max(m, 300):
        products = factor * ridge.curvature(rows)
        roots = 1 / np.sqrt(np.abs(diagonal) + np.abs(products.diagonal()))
        solve = _factored(add_to_diagonal(products, diagonal) * roots * roots[:, None])
        return lambda right: roots * solve(roots * right)
    inverse = ridge.curvature(np.eye(m))
    scaled = rows * (factor / diagonal)[:, None]
    solve = _factored(add_to_diagonal(dot(inverse, dot(rows.T, scaled)), 1.0))
    return lambda right: (
        right / diagonal - dot(scaled, solve(dot(inverse, dot(rows.T, right / diagonal))))
    )


def _factored(matrix: Matrix) -> Callable[[Vector], Vector]:
    factors, pivots, _ = lapack.dgetrf(matrix, overwrite_a=True)
    return lambda right: np.asarray(lapack.dgetrs(factors, pivots, right)[0])
