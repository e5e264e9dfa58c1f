"""Projected Newton steps on the kernel weights, for a square loss at ``p = 1``.

For fixed weights ``eta`` the problem is ridge regression, so ``a = H^-1 y`` exactly, and

    J(eta) = y' H^-1 y / 2 + psi(eta),      H = diag(f'') + sum_r eta_r G_r,

is convex, with gradient ``-a' G_r a / 2 + psi'`` and Hessian ``U H^-1 U'``, where ``U_r = G_r a``.
For ``Norm``, ``psi = mu^2 sum(eta) / 2``; for ``SquaredNorm``, ``sum(eta) = 1 / (2 mu)``. Each step
minimises the quadratic model over ``eta >= 0`` exactly, so zeros are exact, a new kernel costs no
new factorisation, and the solution at one ``mu`` is an excellent start for the next. That is why
this exists beside the interior-point method, which can do none of the three.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mklfeat._base.linalg import Matrix, Vector, dot, inner, unit_vector
from mklfeat._bounds.records import Lengths, RepairedPoint
from mklfeat._duality.answers import evaluate, zero_answer
from mklfeat._duality.instance import Subproblem
from mklfeat._objective.hints import rough_gap
from mklfeat._objective.total_loss import TotalLoss
from mklfeat._solvers.newton.quadratic import minimise_quadratic
from mklfeat._solvers.newton.requirements import parts_of
from mklfeat._solvers.newton.ridge import Ridge
from mklfeat._solvers.protocol import Budget, Proposal, carried

_MOST_STEPS = 60
_SMALL_STEP = 0.05  # a step that changes a by less than this fraction reuses the factorisation
_LONGEST_STRIDE = 2  # a secant is trusted for this many times its own length
_FAST = 4  # a step that cuts the gap by less than this factor calls for a fresh factorisation
_SAME_SUM = 1e-12  # weights whose sum is this close to the one required differ by rounding
_IDLE_FALL = 0.6  # an idle kernel is aimed down by at least this share of its gradient; tuned
_SUFFICIENT = 1e-4  # Armijo's customary share of the decrease that the slope promises
_BACKTRACK, _SHORTEST_STEP = 3, 1e-4  # brisk, since each trial costs a factorisation
#: Slopes of every size and of both signs. A conjugate that curves alike at all is quadratic.
_PROBES = (1e-3, -1, 1e3, -1e9, 1e9)
_LEAST_WEIGHT = 1e-150  # of the largest; it stands for a weight of 0, and is safe to invert


@dataclass(frozen=True, eq=False)
class Squares:
    """A square loss, by its conjugate: ``L*(-a) = -target'a + a' diag(diagonal) a / 2 + const``.

    The offset has been taken from the target.
    """

    target: Vector
    diagonal: Vector


def is_square(total_loss: TotalLoss) -> bool:
    """Tell whether the loss is a weighted sum of squares."""
    y = total_loss.y
    if np.isfinite(total_loss.form.box.slope_range).any() or np.any(
        total_loss.loss.conjugate_kink(y)
    ):
        return False
    with np.errstate(all="ignore"):
        at_zero, *others = (
            total_loss.hints.conjugate_derivatives(np.full(len(y), float(v))) for v in (0, *_PROBES)
        )
    if at_zero is None:
        return False
    _, curvature = at_zero
    is_quadratic = all(other is not None and (other[1] == curvature).all() for other in others)
    return is_quadratic and bool((curvature > 0).all())


def as_squares(total_loss: TotalLoss) -> Squares:
    """Take apart a loss that :func:`is_square`."""
    weights = total_loss.weights
    with np.errstate(all="ignore"):
        at_zero = total_loss.hints.conjugate_derivatives(np.zeros(len(weights)))
    assert at_zero
    target, curvature = at_zero
    target = target - total_loss.unpenalized.offset
    return Squares(target, curvature / np.maximum(weights, _LEAST_WEIGHT * weights.max()))


@dataclass(frozen=True, eq=False)
class _Fit:
    """The ridge regression at one ``eta``. If ``stale``, it was updated rather than refactored."""

    keys: Sequence[Hashable]
    eta: Vector
    ridge: Ridge
    dual: Vector
    free_coef: Vector
    stale: bool = False


@dataclass(frozen=True, eq=False)
class _Weights:
    """``eta`` on the kernels ``keys``, without the factorisation that a fit holds."""

    keys: Sequence[Hashable]
    eta: Vector


class ProjectedNewton:
    """Remembers its last ridge regression, which stays valid when kernels join or mu changes."""

    def __init__(self, squares: Squares, like: "ProjectedNewton | None" = None) -> None:
        """``like`` is a solver of a similar problem, whose weights to start from."""
        self._target, self._diagonal = squares.target, squares.diagonal
        self._last: _Fit | None = None
        #: The weights at the ``mu`` before that of the last fit.
        self._earlier: _Weights | None = None
        self._inherited: _Fit | None = (like._last or like._inherited) if like else None

    def _fit(self, subproblem: Subproblem, keys: Sequence[Hashable], eta: Vector) -> _Fit:
        ridge = Ridge(subproblem.matrices, eta, self._diagonal, subproblem.objective.unpenalized)
        return _Fit(keys, eta, ridge, *ridge.solve(self._target))

    def _start(self, subproblem: Subproblem, keys: Sequence[Hashable], total: float | None) -> _Fit:
        """Resume from the last solve, with weights that add up to ``total`` if there is one."""
        last, known = self._last, self._last or self._inherited
        eta = carried(known.eta, known.keys, keys, 0.0) if known else np.zeros(len(keys))
        intact = last is not None and np.count_nonzero(eta) == np.count_nonzero(last.eta)
        if total is not None and not math.isclose(eta.sum(), total, rel_tol=_SAME_SUM):
            eta = self._predicted(keys, eta, total) if eta.any() else np.ones(len(keys))
            eta, intact = eta * (total / eta.sum()), False
        if last and intact:  # the same K_eta, so the same factorisation
            return replace(last, keys=keys, eta=eta)
        return self._fit(subproblem, keys, eta)

    def _predicted(self, keys: Sequence[Hashable], eta: Vector, total: float) -> Vector:
        """Continue the weights' shares along their secant in ``log(mu)``, and remember ``eta``."""
        earlier, self._earlier = self._earlier, _Weights(keys, eta)
        if earlier is None:
            return eta
        stride, last_stride = math.log(total / eta.sum()), math.log(eta.sum() / earlier.eta.sum())
        if not 0 < stride < _LONGEST_STRIDE * last_stride:
            return eta
        before = carried(earlier.eta / earlier.eta.sum(), earlier.keys, keys, 0.0)
        shares, length = eta / eta.sum(), stride / last_stride
        # A share that is dying away falls by a factor, so that it does not overshoot 0.
        factors = np.divide(shares, before, where=shares < before, out=np.ones(len(keys)))
        return np.asarray(shares * factors**length + length * np.maximum(shares - before, 0))

    def solve(
        self, subproblem: Subproblem, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Proposal:
        power = parts_of(subproblem).power
        mu, exponent = power.mu, power.exponent
        fit = best = self._start(subproblem, keys, 1 / (2 * mu) if exponent == 2 else None)
        least = math.inf
        for _ in range(_MOST_STEPS):
            images = subproblem.matrices.images(fit.dual)
            upper, lower = _bounds(subproblem, fit, images)
            budget.report(upper, lower)
            gap = rough_gap(upper, lower)
            slow = gap > least / _FAST
            if gap < least:
                best, least = fit, gap
            if gap <= accuracy or budget.exhausted:
                break
            budget.used += 1
            if (moved := self._step(subproblem, fit, images, may_update=not slow)) is None:
                break
            fit = moved
        self._last = fit
        if best.eta.any():
            answer = evaluate(subproblem, best.eta, best.dual, best.free_coef)
        else:
            answer = zero_answer(subproblem.objective, unit_vector(len(keys), 0))
        return Proposal(answer, best.dual, least)

    def _step(
        self, subproblem: Subproblem, fit: _Fit, images: Matrix, *, may_update: bool
    ) -> _Fit | None:
        """Return the next fit, or None if rounding allows no further descent."""
        power = parts_of(subproblem).power
        keeps_sum = power.exponent == 2

        # 1. The gradient and the Hessian of J, with a'G_r a to first order at the exact a.
        residual = self._target - self._diagonal * fit.dual - dot(images.T, fit.eta)
        residual -= subproblem.objective.unpenalized.change(fit.free_coef)
        dual = fit.dual + 2 * fit.ridge.solve(residual).dual if fit.stale else fit.dual
        squares = np.maximum(dot(images, dual), 0)
        if not squares.any():
            return None
        level = _mean_square(fit.eta, squares) if keeps_sum else power.mu**2
        gradient, hessian = (level - squares) / 2, fit.ridge.curvature(images)

        for aim in (_secular_aim(gradient, squares, level), gradient):
            # 2. The minimiser of the quadratic model.
            eta = minimise_quadratic(hessian, aim, fit.eta, same_sum=keeps_sum)
            step = eta - fit.eta

            # 3. A small step needs no new factorisation, and a line search needs an exact start.
            change = fit.ridge.solve(residual - dot(images.T, step))
            if may_update and np.abs(change.dual).max() <= _SMALL_STEP * np.abs(fit.dual).max():
                dual, free_coef = fit.dual + change.dual, fit.free_coef + change.free_coef
                return _Fit(fit.keys, eta, fit.ridge, dual, free_coef, stale=True)
            if fit.stale:
                return self._fit(subproblem, fit.keys, eta if may_update else fit.eta)

            # 4. Backtrack until J falls.
            if trial := self._descend(subproblem, fit, step, images, level, inner(gradient, step)):
                return trial
        return None

    def _descend(
        self,
        subproblem: Subproblem,
        fit: _Fit,
        step: Vector,
        images: Matrix,
        level: float,
        slope: float,
    ) -> _Fit | None:
        """Return the first fit along ``step`` that meets Armijo's condition."""
        length = 1.0
        while slope < 0 and length > _SHORTEST_STEP:
            trial = self._fit(subproblem, fit.keys, fit.eta + length * step)
            # J's change, as a product: the difference of two values would drown in rounding.
            if inner(step, level - dot(images, trial.dual)) / 2 <= _SUFFICIENT * slope:
                return trial
            length /= _BACKTRACK
        return None


def _mean_square(eta: Vector, squares: Vector) -> float:
    """Return the level that ``a' G_r a`` must reach when the sum of the weights is fixed."""
    return float(inner(eta, squares) / eta.sum() or squares.max())


def _secular_aim(gradient: Vector, squares: Vector, level: float) -> Vector:
    """Return the gradient that aims ``1 / ||Gamma_r||``, nearly linear in eta, at its level.

    Trust-region solvers do the same. Idle kernels may fall faster. Near the solution this agrees
    with the true gradient.
    """
    secular = squares * (1 - np.sqrt(squares / level))
    return np.asarray(np.where(gradient < 0, secular, np.maximum(secular, _IDLE_FALL * gradient)))


def _bounds(subproblem: Subproblem, fit: _Fit, images: Matrix) -> tuple[float, float]:
    """Return the upper and the lower bound of a fit, on the working set."""
    objective, eta, dual = subproblem.objective, fit.eta, fit.dual
    squares = np.maximum(dot(images, dual), 0)
    norm = np.sqrt(eta.sum() * inner(eta, squares))
    fitted = dot(images.T, eta) + objective.unpenalized.values(fit.free_coef)
    upper = objective.value(fitted, Lengths(norm))
    low, high = parts_of(subproblem).total_loss.form.box.ends
    inside = np.clip(dual, low, high)  # zero where a sample has no weight
    return upper, objective.hints.rough_bound(RepairedPoint(inside), float(np.sqrt(squares.max())))
