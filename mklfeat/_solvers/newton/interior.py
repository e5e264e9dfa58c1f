"""A primal-dual interior-point method, for any loss with a separable conjugate and any p.

It follows the central path by Mehrotra's predictor and corrector. Both use one Cholesky
factorisation of ``f'' + barrier + K_eta``, which is m x m however many kernels there are.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mklfeat._base.linalg import Matrix, Vector, dot, inner
from mklfeat._duality.cleaning import CAUTIONS
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._duality.primal import evaluate
from mklfeat._solvers.newton.central_path import CentralPath, Iterate, NewtonSystem
from mklfeat._solvers.newton.requirements import newton_obstacle
from mklfeat._solvers.protocol import Budget, Proposal, carried

_MOST_STEPS = 200
_LEEWAY = 0.2  # how far one step may stray from the equation in logarithms
_PATIENCE = 20  # steps without progress before giving up


@dataclass
class _Record:
    """The best of each bound so far. They need not come from the same iterate."""

    subproblem: Subproblem
    upper: tuple[float, Iterate] | None = None
    clean: tuple[float, Iterate] | None = None
    lower: tuple[float, Iterate] | None = None

    def gap(self, upper: float) -> float:
        assert self.lower
        objective = self.subproblem.objective
        return objective.relative_gap(min(upper, objective.baseline.value), self.lower[0])

    def add(self, point: Iterate, images: Matrix, squares: Vector, accuracy: float) -> float:
        """Take in an iterate, and return the absolute gap between its own two bounds."""
        objective, norm = self.subproblem.objective, self.subproblem.norm
        gammas, length = np.sqrt(squares), norm.weights_length(point.eta)
        dual = objective.repair(point.dual)
        lower = -math.inf
        if dual is not None:
            lower = objective.lower_bound(dual, norm.dual_value(gammas), dual, 0.0).value
        if self.lower is None or lower > self.lower[0]:
            self.lower = lower, point

        def value_with(eta: Vector) -> float:
            size = norm.bounding_norm(eta / norm.weights_length(eta), eta * gammas)
            return objective.value(dot(images.T, eta) + point.intercept, size)

        upper = value_with(point.eta)
        if self.upper is None or upper < self.upper[0]:
            self.upper = upper, point
        for caution in CAUTIONS if self.gap(upper) <= max(accuracy, 1e-7) else ():
            eta = length * norm.settled_weights(point.eta / length, gammas, caution)
            settled = value_with(eta)
            if self.clean is None or settled < self.clean[0]:
                self.clean = settled, replace(point, eta=eta)
            if self.gap(settled) <= accuracy:
                break
        return min(upper, objective.baseline.value) - lower

    def is_done(self, accuracy: float) -> bool:
        """A final answer must be clean; one that only steers the working set need not be."""
        best = self.upper if accuracy > 1e-5 else self.clean
        return best is not None and self.gap(best[0]) <= accuracy

    def proposal(self, accuracy: float) -> Proposal:
        assert self.upper
        assert self.lower
        value, point = self.upper
        if self.clean and self.gap(self.clean[0]) <= max(accuracy, 3 * self.gap(value)):
            value, point = self.clean
        answer = evaluate(self.subproblem, point.eta, point.dual, point.intercept)
        return Proposal(answer, self.lower[1].dual, self.gap(value))


class InteriorPoint:
    """Remembers its iterates, to restart from one that is as far off as the next problem is."""

    name = "newton"
    resumes = True
    is_conic = False

    def __init__(self) -> None:
        self._trail: list[tuple[Sequence[Hashable], Iterate, Vector]] = []

    def obstacle(self, instance: Instance) -> str | None:
        return newton_obstacle(instance)

    def solve(
        self, subproblem: Subproblem, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Proposal:
        path, record = CentralPath(subproblem), _Record(subproblem)
        with np.errstate(all="ignore"):
            warm = self._warm_start(path, keys)
            for feasible in (None, True, False) if warm else (True, False):
                start = (
                    warm if warm and feasible is None else path.cold_start(feasible=bool(feasible))
                )
                self._follow(path, start, keys, record, accuracy, budget)
                assert record.upper
                if record.gap(record.upper[0]) <= 3 * accuracy or budget.exhausted:
                    break
                self._trail.clear()
            return record.proposal(accuracy)

    def _warm_start(self, path: CentralPath, keys: Sequence[Hashable]) -> Iterate | None:
        """Return the latest iterate whose barrier outweighs what has changed since."""
        while self._trail:
            if start := _adapted(path, keys, *self._trail.pop()):
                return start
        return None

    def _follow(
        self,
        path: CentralPath,
        point: Iterate,
        keys: Sequence[Hashable],
        record: _Record,
        accuracy: float,
        budget: Budget,
    ) -> None:
        smallest, waited = math.inf, 0
        for count in range(_MOST_STEPS):
            if count % 5 == 0:  # in between they are updated, which lets rounding build up
                images = path.subproblem.matrices.images(point.dual)
            squares = np.maximum(dot(images, point.dual), 0)
            gap = record.add(point, images, squares, accuracy)
            self._trail.append((keys, point, squares))
            progress = abs(gap) + point.products.sum()
            smallest, waited = (
                (progress, 0) if progress < 0.9 * smallest else (smallest, waited + 1)
            )
            if record.is_done(accuracy) or waited > _PATIENCE or budget.exhausted:
                return
            budget.used += 1
            try:
                point, images = _advance(path, point, images, squares, gap)
            except FloatingPointError:
                return


def _advance(
    path: CentralPath, point: Iterate, images: Matrix, squares: Vector, gap: float
) -> tuple[Iterate, Matrix]:
    """Take one predictor-corrector step."""
    system = NewtonSystem(path, point, images, squares + point.sigma)
    products = point.products
    predictor = system.step(-products)
    reach = min(point.reach(predictor), 1.0)
    # The equations are not linear, so the barrier must not fall faster than their residuals.
    off_path = float(np.abs(system.imbalance).max())
    lag = 0.1 * inner(system.energy, np.abs(system.imbalance)) + 0.03 * gap
    centring = max(
        (point.moved(predictor, reach).products.sum() / products.sum()) ** 3,
        lag / products.sum(),
        (2 * off_path) ** 2,
        1e-3,
    )
    step = system.step(min(centring, 1.0) * products.mean() - products - reach * predictor.products)

    length = min(0.99 * point.reach(step), 1.0)
    moves = path.subproblem.matrices.images(step.dual)
    linear, quadratic = 2 * dot(images, step.dual) + step.sigma, dot(moves, step.dual)
    while length > 1e-8:
        level = squares + point.sigma + length * (linear + length * quadratic)
        after = np.abs(path.imbalance(point.eta + length * step.eta, level)).max()
        if after <= (1 - length) * off_path + _LEEWAY:
            moves *= length
            return point.moved(step, length), np.add(moves, images, out=moves)
        length *= 0.7
    raise FloatingPointError("Newton's step leads nowhere.")


def _adapted(
    path: CentralPath,
    keys: Sequence[Hashable],
    old_keys: Sequence[Hashable],
    point: Iterate,
    old_squares: Vector,
) -> Iterate | None:
    """Carry an iterate over to these kernels and this mu, unless it would jam at a wall."""
    eta, sigma, squares = (
        carried(values, old_keys, keys, math.nan)
        for values in (point.eta, point.sigma, old_squares)
    )
    new = np.isnan(eta)
    if new.all():
        return None
    if new.any():  # only at p = 1, where every T is the same
        level = float(np.median(old_squares + point.sigma))
        squares[new] = (
            path.subproblem.matrices.take(np.flatnonzero(new)).gamma_norms(point.dual) ** 2
        )
        sigma[new] = np.maximum(np.abs(level - squares[new]), np.median(point.sigma))
        eta[new] = np.minimum(2 * point.products.mean() / sigma[new], point.eta.max())
    misfit = np.abs(path.imbalance(eta, squares + sigma)).max() * inner(eta, squares + sigma)
    return replace(point, eta=eta, sigma=sigma) if misfit <= 3 * point.products.sum() else None
