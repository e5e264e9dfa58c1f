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

from mklfeat._base.linalg import Matrix, Vector, dot, inner
from mklfeat._duality.instance import Subproblem
from mklfeat._duality.primal import evaluate, zero_answer
from mklfeat._objective.total_loss import TotalLoss
from mklfeat._solvers.newton.quadratic import minimise_quadratic
from mklfeat._solvers.newton.requirements import parts_of
from mklfeat._solvers.newton.ridge import Ridge
from mklfeat._solvers.protocol import Budget, Proposal, carried

_MOST_STEPS = 60
_SMALL_STEP = 0.05  # a step that changes a by less than this fraction reuses the factorisation


def quadratic_terms(fit: TotalLoss) -> tuple[Vector, Vector] | None:
    """Return ``(target, d)`` if ``L*(-a)`` is ``-target'a + a' diag(d) a / 2`` plus a constant."""
    if np.isfinite(fit.slope_domain).any() or np.any(fit.loss.conjugate_kink(fit.y)):
        return None
    ones = np.ones(len(fit.y))
    with np.errstate(all="ignore"):
        probes = [fit.conjugate_derivatives(v * ones) for v in (0, 1e-3, -1, 1e3, -1e9, 1e9)]
    first = probes[0]
    if first is None or not all(p is not None and (p[1] == first[1]).all() for p in probes):
        return None
    if not (first[1] > 0).all():
        return None
    return first[0], first[1] / np.maximum(fit.weights, 1e-150 * fit.weights.max())


@dataclass(frozen=True, eq=False)
class _Fit:
    """The ridge regression at one ``eta``. If ``stale``, it was updated rather than refactored."""

    keys: Sequence[Hashable]
    eta: Vector
    ridge: Ridge
    dual: Vector
    intercept: float
    stale: bool = False


class ProjectedNewton:
    """Remembers its last ridge regression, which stays valid when kernels join or mu changes."""

    def __init__(
        self, target: Vector, diagonal: Vector, like: "ProjectedNewton | None" = None
    ) -> None:
        """``like`` is a solver of the same problem in other rows, whose weights to start from."""
        self._target, self._diagonal = target, diagonal
        self._last: _Fit | None = None
        self._inherited: _Fit | None = like._last if like else None

    def _fit(self, subproblem: Subproblem, keys: Sequence[Hashable], eta: Vector) -> _Fit:
        ridge = Ridge(
            subproblem.matrices, eta, self._diagonal, centred=subproblem.objective.fit_intercept
        )
        return _Fit(keys, eta, ridge, *ridge.solve(self._target))

    def _start(self, subproblem: Subproblem, keys: Sequence[Hashable], total: float | None) -> _Fit:
        """Resume from the last solve, with weights that add up to ``total`` if there is one."""
        last, known = self._last, self._last or self._inherited
        eta = carried(known.eta, known.keys, keys, 0.0) if known else np.zeros(len(keys))
        intact = last is not None and np.count_nonzero(eta) == np.count_nonzero(last.eta)
        if total is not None and not np.isclose(eta.sum(), total, rtol=1e-12, atol=0):
            eta = eta if eta.any() else np.ones(len(keys))
            eta, intact = eta * (total / eta.sum()), False
        return (
            replace(last, keys=keys, eta=eta)
            if last and intact
            else self._fit(subproblem, keys, eta)
        )

    def solve(
        self, subproblem: Subproblem, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Proposal:
        power = parts_of(subproblem).power
        mu, exponent = power.mu, power.exponent
        fit = best = self._start(subproblem, keys, 1 / (2 * mu) if exponent == 2 else None)
        least = math.inf
        for _ in range(_MOST_STEPS):
            images = subproblem.matrices.images(fit.dual)
            gap = _gap(subproblem, fit.eta, fit.dual, fit.intercept, images)
            slow = gap > least / 4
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
            answer = evaluate(subproblem, best.eta, best.dual, best.intercept)
        else:
            answer = zero_answer(subproblem.objective, np.eye(1, len(keys))[0])
        return Proposal(answer, best.dual, least)

    def _step(
        self, subproblem: Subproblem, fit: _Fit, images: Matrix, *, may_update: bool
    ) -> _Fit | None:
        """Return the next fit, or None if rounding allows no further descent."""
        power = parts_of(subproblem).power
        mu, exponent = power.mu, power.exponent
        residual = self._target - self._diagonal * fit.dual - dot(images.T, fit.eta) - fit.intercept
        dual = fit.dual + 2 * fit.ridge.solve(residual)[0] if fit.stale else fit.dual
        squares = np.maximum(dot(images, dual), 0)  # a' G_r a, to first order at the exact a
        if not squares.any():
            return None
        hessian = fit.ridge.curvature(images)
        level = mu**2 if exponent == 1 else inner(fit.eta, squares) / fit.eta.sum() or squares.max()
        gradient = (level - squares) / 2
        # 1/||Gamma_r|| is nearly linear in eta, so first aim that at its level, as trust-region
        # solvers do, but let idle kernels fall faster. Near the solution the two aims agree.
        secular = squares * (1 - np.sqrt(squares / level))
        for aim in (np.where(gradient < 0, secular, np.maximum(secular, 0.6 * gradient)), gradient):
            proposal = minimise_quadratic(hessian, aim, fit.eta, same_sum=exponent == 2)
            step = proposal - fit.eta
            change, shift = fit.ridge.solve(residual - dot(images.T, step))
            if may_update and np.abs(change).max() <= _SMALL_STEP * np.abs(fit.dual).max():
                return _Fit(
                    fit.keys, proposal, fit.ridge, fit.dual + change, fit.intercept + shift, True
                )
            if fit.stale:
                return self._fit(subproblem, fit.keys, proposal if may_update else fit.eta)
            slope, length = inner(gradient, step), 1.0
            while slope < 0 and length > 1e-4:
                trial = self._fit(subproblem, fit.keys, fit.eta + length * step)
                # J's change, as a product: the difference of two values would drown in rounding.
                if inner(step, level - dot(images, trial.dual)) / 2 <= 1e-4 * slope:
                    return trial
                length /= 3
        return None


def _gap(
    subproblem: Subproblem, eta: Vector, dual: Vector, intercept: float, images: Matrix
) -> float:
    objective = subproblem.objective
    squares = np.maximum(dot(images, dual), 0)
    upper = objective.value(
        dot(images.T, eta) + intercept, np.sqrt(eta.sum() * inner(eta, squares))
    )
    inside = np.clip(
        dual, *parts_of(subproblem).total_loss.dual_box
    )  # zero where a sample has no weight
    lower = objective.lower_bound(inside, float(np.sqrt(squares.max())), dual, 0.0).value
    return objective.relative_gap(upper, lower)
