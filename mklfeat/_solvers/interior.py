"""A primal-dual interior-point method for any loss with a separable conjugate.

Write ``f(a) = L*(-a)``, ``eta = lambda s / d`` so that the fit is ``K_eta a + b``, and
``T_r = a' G_r a + sigma_r``. For the penalty ``mu s^k`` and every p, optimality is

    f'(a) + K_eta a + b = (multipliers of the box that a lies in),        sum(a) = 0,
    (2 - p) log T_r - 2 (p - 1) log eta_r = 2 log(k mu) + 2 (1 - p/k) log(eta'T / (k mu)),

with ``eta_r sigma_r = 0``. The second line is equation (3.8) together with ``d = phi'(s)``, in
logarithms, where it is nearly linear. At ``p = 1`` it says that every ``T_r`` is the same. We
follow the path on which each complementary product is a small ``nu``, by Mehrotra's predictor
and corrector; both reuse one Cholesky factorisation of ``f'' + barrier + K_eta``.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from mklfeat import _certificate, _cleaning
from mklfeat._certificate import Candidate, Model
from mklfeat._criterion import Additive
from mklfeat._fit import DataFit, project
from mklfeat._linalg import Matrix, Vector, add_to_diagonal, dot, inner, magnitude, p_norm
from mklfeat._norms import h_from_p
from mklfeat._solvers.protocol import Budget, carried
from mklfeat._solvers.ridge import Ridge

_MOST_STEPS = 150
_PATIENCE = 15  # steps without a better gap before giving up


class _Pieces:
    """The dual point as a sum of pieces, each in an interval where the conjugate is smooth.

    There is one piece, or a positive and a negative one if the conjugate has a kink at zero.
    """

    def __init__(self, fit: DataFit) -> None:
        low, high = fit.dual_box
        kink = np.full(len(low), fit.loss.conjugate_kink(fit.y), dtype=float)
        if kink.any():
            self.low = np.array([np.maximum(low, 0), np.minimum(low, 0)])
            self.high = np.array([np.maximum(high, 0), np.minimum(high, 0)])
            self.slope = np.array([kink, -kink])
        else:
            self.low, self.high, self.slope = low[None], high[None], kink[None]
        self.fixed = self.low == self.high
        below = np.flatnonzero(np.isfinite(self.low) & ~self.fixed)
        above = np.flatnonzero(np.isfinite(self.high) & ~self.fixed)
        # Each finite end is a wall: sign * (piece[index] - position) is its slack.
        self.index = np.concatenate([below, above])
        self.sign = np.repeat([1.0, -1.0], [len(below), len(above)])
        self.position = np.concatenate([self.low.flat[below], self.high.flat[above]])

    def along_walls(self, pieces: Matrix) -> Vector:
        return self.sign * pieces.ravel()[self.index]

    def gather(self, per_wall: Vector) -> Matrix:
        return (
            np.bincount(self.index, per_wall, self.low.size).reshape(self.low.shape).astype(float)
        )


@dataclass(frozen=True, eq=False)
class _Iterate:
    """A point, or a step. ``slack`` pairs with ``force``, and ``eta`` with ``sigma``."""

    pieces: Matrix
    intercept: float
    slack: Vector
    force: Vector
    eta: Vector
    sigma: Vector
    level: Vector

    def moved(self, step: "_Iterate", length: float) -> "_Iterate":
        pairs = zip(vars(self).values(), vars(step).values(), strict=True)
        return _Iterate(*(here + length * change for here, change in pairs))

    def products(self) -> Vector:
        return np.concatenate([self.slack * self.force, self.eta * self.sigma / 2])

    def positives(self) -> Vector:
        return np.concatenate([self.slack, self.force, self.eta, self.sigma, self.level])


class InteriorPoint:
    """Remembers its iterates, to restart from one that is as far off as the next problem is."""

    name = "newton"
    resumes = True

    def __init__(self) -> None:
        self._trail: list[tuple[Sequence[Hashable], _Iterate]] = []

    def solve(
        self, model: Model, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Candidate:
        path = _Path(model)
        with np.errstate(all="ignore"):
            start = self._warm_start(path, keys)
            best = self._follow(path, start or path.cold_start(), keys, accuracy, budget)
            if start and best.gap > 10 * accuracy and not budget.exhausted:
                self._trail.clear()
                again = self._follow(path, path.cold_start(), keys, accuracy, budget)
                best = min(best, again, key=lambda candidate: candidate.gap)
        return best

    def _warm_start(self, path: "_Path", keys: Sequence[Hashable]) -> _Iterate | None:
        """Return the latest iterate whose barrier outweighs what has changed since."""
        while self._trail:
            old_keys, point = self._trail.pop()
            if start := path.adapted(point, old_keys, keys):
                return start
        return None

    def _follow(
        self,
        path: "_Path",
        point: _Iterate,
        keys: Sequence[Hashable],
        accuracy: float,
        budget: Budget,
    ) -> Candidate:
        best, waited = None, 0
        for _ in range(_MOST_STEPS):
            images = path.model.blocks.images(point.pieces.sum(axis=0))
            gap, weights = path.judge(point, images, accuracy)
            self._trail.append((keys, point))
            waited += 1
            if best is None or gap < best[0]:
                waited = 0 if best is None or gap < 0.9 * best[0] else waited
                best = gap, weights, point
            if gap <= accuracy or waited > _PATIENCE + 30 * (best[0] > 1e-3) or budget.exhausted:
                break
            budget.used += 1
            try:
                point = path.step(point, images)
            except FloatingPointError:
                break
        assert best is not None
        gap, weights, point = best
        dual = point.pieces.sum(axis=0)
        return Candidate(
            _certificate.evaluate(path.model, weights, dual, point.intercept), dual, gap
        )


class _Path:
    """The equations of one problem's central path."""

    def __init__(self, model: Model) -> None:
        assert isinstance(model.criterion, Additive) and model.criterion.power
        self.model, self.fit = model, model.criterion.fit
        self.box = _Pieces(self.fit)
        mu, self.k = model.criterion.power
        self.rate = self.k * mu  # phi'(s) = rate s^(k - 1)
        self.alpha, self.beta = 2 - model.p, 2 * (model.p - 1)
        self.gamma = 2 * (1 - model.p / self.k)

    def _loss_terms(self, dual: Vector) -> tuple[Vector, Vector]:
        """Return ``f'(a)`` and ``f''(a)``, without the kink; zero where ``a`` cannot move."""
        fit, (low, high) = self.fit, self.fit.slope_domain
        inside = np.clip(fit.slopes(dual), np.nextafter(low, high), np.nextafter(high, low))
        derivatives = fit.loss.conjugate_derivatives(fit.y, inside)
        assert derivatives is not None
        free = ~self.box.fixed.all(axis=0)
        return np.where(free, -derivatives[0], 0.0), np.where(
            free, derivatives[1] / fit.weights, 0.0
        )

    def _imbalance(self, eta: Vector, level: Vector) -> Vector:
        """Return the residual of the equation in logarithms."""
        right = 2 * math.log(self.rate) + self.gamma * np.log(inner(eta, level) / self.rate)
        return self.alpha * np.log(level) - self.beta * np.log(eta) - right

    def cold_start(self) -> _Iterate:
        """Start near the loss's slope at ``w = 0``, with everything in the problem's own units."""
        fit, box, blocks = self.fit, self.box, self.model.blocks
        intercept, loss = fit.baseline
        dual = np.nan_to_num(
            sum(fit.subgradients(np.full(len(fit.y), intercept))) / 2, posinf=0, neginf=0
        )
        typical = float(np.abs(dual).sum() / fit.weights.sum()) or 1.0
        margin = np.minimum((box.high - box.low) / 4, fit.weights * typical / 2)
        low, high = box.low + margin, box.high - margin
        sides = np.clip(dual, low, high)
        flat = project(sides.ravel(), low.ravel(), high.ravel(), centred=fit.fit_intercept)
        if flat is None:  # unbalanced classes need the room near the walls
            flat = project(
                sides.ravel(),
                (box.low + 1e-6 * margin).ravel(),
                (box.high - 1e-6 * margin).ravel(),
                centred=True,
            )
        pieces = sides if flat is None else flat.reshape(sides.shape)
        dual = pieces.sum(axis=0)

        images = blocks.images(dual)
        squares = np.maximum(dot(images, dual), 0)
        sigma = np.full(len(blocks), magnitude(squares) / 2)
        level = squares + sigma
        dual_norm = p_norm(np.sqrt(level), self.model.q)
        # The norm that would remove the whole loss at this slope, or cost as much as it does.
        loss = max(abs(loss), 1e-300)
        norm = min(loss / dual_norm, (loss * self.k / self.rate) ** (1 / self.k))
        weights = np.ones(len(blocks)) if self.model.p < 4 / 3 else level ** (self.model.q / 2 - 1)
        eta = weights / p_norm(weights, h_from_p(self.model.p)) * norm ** (2 - self.k) / self.rate

        slack = box.along_walls(pieces) - box.sign * box.position
        residual = self._loss_terms(dual)[0] + dot(images.T, eta) + intercept + box.slope
        pull = box.along_walls(residual)
        shift = (np.abs(pull).mean() if pull.size else 0.0) + loss / (np.abs(pieces).sum() or 1.0)
        typical_slack = np.minimum(slack, magnitude(pieces))
        force = (np.maximum(pull, 0) + shift) * typical_slack / slack
        return _Iterate(pieces, intercept, slack, force, eta, sigma, level)

    def adapted(
        self, point: _Iterate, old_keys: Sequence[Hashable], keys: Sequence[Hashable]
    ) -> _Iterate | None:
        """Carry an iterate over to these kernels and this mu, unless it would jam at a wall."""
        eta, sigma, level = (
            carried(values, old_keys, keys, math.nan)
            for values in (point.eta, point.sigma, point.level)
        )
        new = np.isnan(eta)
        if new.all() or point.slack.shape != self.box.index.shape:
            return None
        products = point.products()
        common = float(np.nanmax(level))
        misfit = 0.0
        if new.any():
            dual = point.pieces.sum(axis=0)
            excess = self.model.blocks.take(np.flatnonzero(new)).gamma_norms(dual) ** 2 - common
            sigma[new] = np.maximum(np.abs(excess), np.nanmedian(sigma))
            eta[new] = np.minimum(2 * products.mean() / sigma[new], np.nanmax(eta))
            level[new] = common
            misfit = max(excess.max() / common, 0)
        misfit += np.abs(self._imbalance(eta, level)).max()
        if misfit * inner(eta, level) > 10 * products.sum():
            return None
        return replace(point, eta=eta, sigma=sigma, level=level)

    def judge(self, point: _Iterate, images: Matrix, accuracy: float) -> tuple[float, Vector]:
        """Return the gap that this point would be certified with, and its cleaned ``eta``."""
        criterion, p = self.model.criterion, self.model.p
        dual = point.pieces.sum(axis=0)
        gammas = np.sqrt(np.maximum(dot(images, dual), 0))
        inside = np.clip(dual, *self.fit.dual_box)
        lower = criterion.lower_bound(inside, p_norm(gammas, self.model.q), dual, 0.0)[0]

        def gap_at(eta: Vector) -> float:
            length = p_norm(eta, h_from_p(p))
            norm = _certificate.bounding_norm(eta / length, eta * gammas, p)
            upper = criterion.value(dot(images.T, eta) + point.intercept, norm)
            return _certificate.relative_gap(criterion, min(upper, criterion.baseline[1]), lower)

        gap, eta = gap_at(point.eta), point.eta
        if gap <= max(accuracy, 1e-7):
            # Only a clean point counts as done.
            length = p_norm(eta, h_from_p(p))
            options = [
                length * _cleaning.settled_weights(eta / length, gammas, p, c) for c in (1.0, 1e3)
            ]
            for option in options:
                if (settled := gap_at(option)) <= accuracy:
                    return settled, option
            if accuracy < 1e-5:
                return max(gap, min(settled, 1.01 * accuracy)), option if settled < 1e-7 else eta
        return gap, eta

    def step(self, point: _Iterate, images: Matrix) -> _Iterate:
        """Take one predictor-corrector step."""
        direction, infeasibility = self._linearised(point, images)
        products = point.products()
        nu = float(products.mean())
        predictor = direction(-products, None)
        reach = min(_longest_step(point, predictor), 1.0)
        centring = (float(point.moved(predictor, reach).products().mean()) / nu) ** 3
        # The equations are not linear, so nu must not run ahead of their residuals.
        target = max(
            min(centring, 1.0) * nu, min(FLOOR * infeasibility / len(products), nu), 1e-3 * nu
        )
        step = direction(target - products - reach * predictor.products(), None)
        length = min(0.99 * _longest_step(point, step), 1.0)
        # Logarithms are nearly linear only while their arguments change by a moderate factor.
        bend = max(
            abs(self.beta) * np.abs(step.eta / point.eta).max() / 3,
            abs(self.alpha) * np.abs(step.level / point.level).max() / 3,
            -(step.level / point.level).min() / 0.8,
        )
        moved = point.moved(step, min(length, 1 / bend) if bend > 0 else length)
        if not np.isfinite(moved.products().sum() + moved.pieces.sum()):
            raise FloatingPointError("Newton's step is not finite.")
        return moved

    def _linearised(
        self, point: _Iterate, images: Matrix
    ) -> tuple[Callable[[Vector, None], _Iterate], float]:
        """Factor the Newton system; return the map from a change in the products to a step."""
        box, eta, level = self.box, point.eta, point.level
        dual = point.pieces.sum(axis=0)
        gradient, curvature = self._loss_terms(dual)
        weighted = images * eta[:, None]
        stationarity = (
            gradient
            + weighted.sum(axis=0)
            + point.intercept
            + box.slope
            - box.gather(box.sign * point.force)
        )
        stationarity[box.fixed] = 0
        mismatch = dot(weighted, dual) + eta * (point.sigma - level)
        energy = eta * level
        imbalance = energy * self._imbalance(eta, level)

        # Pieces act like springs in series; a fixed one is infinitely stiff.
        stiffness = np.where(
            box.fixed, 1e150, np.maximum(box.gather(point.force / point.slack), 1e-150)
        )
        series = 1 / (1 / stiffness).sum(axis=0)
        shares = series / stiffness
        ridge = Ridge(self.model.blocks, eta, curvature + series, centred=self.fit.fit_intercept)
        solve_weights = _weight_system(
            ridge, weighted, self.beta * energy + self.alpha * eta * point.sigma, 2 * self.alpha
        )

        def respond(relative: Vector, right: Vector) -> tuple[Vector, float, Vector]:
            """Return the changes in a, b and ``eta T`` when eta changes by these fractions."""
            change, intercept = ridge.solve(right - dot(weighted.T, relative))
            return change, intercept, 2 * dot(weighted, change) - eta * point.sigma * relative

        # How everything answers to a unit change in log(eta'T), which couples the kernels.
        unit = solve_weights(-self.gamma * energy)
        unit_change, unit_intercept, unit_level = respond(unit, np.zeros(len(dual)))
        pivot = energy.sum() - inner(energy, unit) - unit_level.sum()

        def direction(wanted: Vector, _: None) -> _Iterate:
            at_walls, at_kernels = wanted[: len(point.slack)], 2 * wanted[len(point.slack) :]
            pushes = box.gather(box.sign * at_walls / point.slack) - stationarity
            right = (shares * pushes).sum(axis=0)
            known = mismatch + at_kernels
            free_change = ridge.solve(right)[0]
            relative = solve_weights(
                self.alpha * (2 * dot(weighted, free_change) + known) + imbalance
            )
            change, intercept, level_change = respond(relative, right)
            common = (inner(energy, relative) + (level_change + known).sum()) / pivot
            relative, change = relative + common * unit, change + common * unit_change
            pieces = shares * change
            if len(pieces) > 1:
                pieces += (pushes - right) / stiffness
            pieces[box.fixed] = 0
            slack = box.along_walls(pieces)
            return _Iterate(
                pieces,
                intercept + common * unit_intercept,
                slack,
                (at_walls - point.force * slack) / point.slack,
                eta * relative,
                at_kernels / eta - point.sigma * relative,
                (level_change + common * unit_level + known) / eta,
            )

        return direction, float(np.abs(mismatch).sum() + np.abs(imbalance).sum())


FLOOR = 0.1


def _weight_system(
    ridge: Ridge, rows: Matrix, diagonal: Vector, factor: float
) -> Callable[[Vector], Vector]:
    """Return a solver for ``diag(diagonal) + factor U H^-1 U'``, working on its shorter side."""
    n, m = rows.shape
    if factor == 0:
        return lambda right: right / diagonal
    if n <= max(m, 300):
        roots = 1 / np.sqrt(
            np.abs(diagonal) + abs(factor) * np.abs((products := ridge.curvature(rows)).diagonal())
        )
        solve = _factored(add_to_diagonal(factor * products, diagonal) * roots * roots[:, None])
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


def _longest_step(point: _Iterate, step: _Iterate) -> float:
    """Return how far one can go before a positive quantity reaches zero."""
    fastest = float(-(step.positives() / point.positives()).min())
    return 1 / fastest if fastest > 0 else math.inf
