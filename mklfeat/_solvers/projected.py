"""Projected Newton steps on the kernel weights, for a square loss at ``p = 1``.

For fixed weights ``eta`` the problem is ridge regression, so ``a = H^-1 y`` exactly, and

    J(eta) = y' H^-1 y / 2 + psi(eta),      H = diag(f'') + sum_r eta_r G_r,

is convex, with gradient ``-a' G_r a / 2 + psi'`` and Hessian ``U H^-1 U'``, where ``U_r = G_r a``.
For ``Norm``, ``psi = mu^2 sum(eta) / 2``; for ``SquaredNorm``, ``sum(eta) = 1 / (2 mu)``. Each step
minimises the quadratic model over ``eta >= 0`` exactly, so zeros are exact, a new kernel costs no
new factorisation, and the solution at one ``mu`` is an excellent start for the next. That is why
this exists beside the interior-point method, which can do none of the three.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas
from scipy.optimize import nnls

from mklfeat import _certificate
from mklfeat._certificate import Candidate, Model
from mklfeat._criterion import Additive
from mklfeat._fit import DataFit
from mklfeat._linalg import Matrix, Vector, add_to_diagonal, cholesky, dot, inner, magnitude
from mklfeat._solvers.protocol import Budget, carried
from mklfeat._solvers.ridge import Ridge

_MOST_STEPS = 60


def quadratic_terms(fit: DataFit) -> tuple[Vector, Vector] | None:
    """Return ``(target, d)`` if ``L*(-a)`` is ``-target'a + a' diag(d) a / 2`` plus a constant."""
    if np.isfinite(fit.slope_domain).any() or np.any(fit.loss.conjugate_kink(fit.y)):
        return None
    ones = np.ones(len(fit.y))
    with np.errstate(all="ignore"):
        probes = [
            fit.loss.conjugate_derivatives(fit.y, v * ones) for v in (0, 1e-3, -1, 1e3, -1e9, 1e9)
        ]
    first = probes[0]
    if first is None or not all(p is not None and (p[1] == first[1]).all() for p in probes):
        return None
    if not (first[1] > 0).all():
        return None
    return first[0], first[1] / np.maximum(fit.weights, 1e-150 * fit.weights.max())


@dataclass(frozen=True, eq=False)
class _Fit:
    """The ridge regression at one ``eta``."""

    keys: Sequence[Hashable]
    eta: Vector
    ridge: Ridge
    dual: Vector
    intercept: float


class ProjectedNewton:
    """Remembers its last ridge regression, which stays valid when kernels join or mu changes."""

    name = "newton"
    resumes = True

    def __init__(self, target: Vector, diagonal: Vector) -> None:
        self._target, self._diagonal = target, diagonal
        self._last: _Fit | None = None

    def _fit(self, model: Model, keys: Sequence[Hashable], eta: Vector) -> _Fit:
        ridge = Ridge(model.blocks, eta, self._diagonal, centred=model.criterion.fit_intercept)
        return _Fit(keys, eta, ridge, *ridge.solve(self._target))

    def _start(self, model: Model, keys: Sequence[Hashable]) -> _Fit:
        if self._last is None:
            return self._fit(model, keys, np.zeros(len(keys)))
        eta = carried(self._last.eta, self._last.keys, keys, 0.0)
        if np.count_nonzero(eta) == np.count_nonzero(self._last.eta):
            return replace(self._last, keys=keys, eta=eta)
        return self._fit(model, keys, eta)

    def solve(
        self, model: Model, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Candidate:
        assert isinstance(model.criterion, Additive) and model.criterion.power
        mu, exponent = model.criterion.power
        fit = self._start(model, keys)
        best = None
        for _ in range(_MOST_STEPS):
            images = model.blocks.images(fit.dual)
            gap = _gap(model, fit.eta, fit.dual, fit.intercept, images)
            if best is None or gap < best[0]:
                best = gap, fit.eta, fit.dual, fit.intercept
            if gap <= accuracy or budget.exhausted:
                break
            budget.used += 1
            moved = self._step(model, fit, images, mu, exponent)
            if moved is None:
                break
            fit = moved
        self._last = fit
        assert best is not None
        gap, eta, dual, intercept = best
        if not eta.any():
            return Candidate(
                _certificate.zero_answer(model.criterion, np.eye(1, len(keys))[0]), dual, gap
            )
        return Candidate(_certificate.evaluate(model, eta, dual, intercept), dual, gap)

    def _step(
        self, model: Model, fit: _Fit, images: Matrix, mu: float, exponent: float
    ) -> _Fit | None:
        squares = np.maximum(dot(images, fit.dual), 0)
        if not squares.any():
            return None
        hessian = fit.ridge.curvature(images)
        if exponent == 2:
            price, total = 0.0, 1 / (2 * mu)
            if not np.isclose(fit.eta.sum(), total, rtol=1e-9, atol=0):
                eta = fit.eta if fit.eta.any() else (squares >= 0.5 * squares.max()).astype(float)
                return self._fit(model, fit.keys, eta * (total / eta.sum()))
            proposals = [_on_simplex(hessian, (squares.max() - squares) / 2, fit.eta, total)]
            gradient = -squares / 2
        else:
            price = mu**2 / 2
            gradient = price - squares / 2
            # 1/||Gamma_r|| is nearly linear in eta, so aim that at 1/mu, as trust-region solvers do.
            secular = squares * (1 - np.sqrt(squares) / mu)
            proposals = (
                _on_orthant(hessian, g, fit.eta)
                for g in (np.minimum(secular, np.where(gradient > 0, np.inf, 0)), gradient)
            )

        for proposal in proposals:
            step = proposal - fit.eta
            slope = inner(gradient, step)
            length = 1.0
            while slope < 0 and length > 1e-6:
                trial = self._fit(
                    model, fit.keys, proposal if length == 1 else fit.eta + length * step
                )
                # J's change, as a product: the difference of two values would drown in rounding.
                change = length * (price * step.sum() - inner(step, dot(images, trial.dual)) / 2)
                if change <= 1e-4 * length * slope:
                    return trial
                length /= 3
        return None


def _gap(model: Model, eta: Vector, dual: Vector, intercept: float, images: Matrix) -> float:
    criterion = model.criterion
    squares = np.maximum(dot(images, dual), 0)
    upper = criterion.value(
        dot(images.T, eta) + intercept, np.sqrt(eta.sum() * inner(eta, squares))
    )
    inside = criterion.repair(dual)
    lower = criterion.lower_bound(inside, float(np.sqrt(squares.max())), dual, 0.0)[0]
    return _certificate.relative_gap(criterion, upper, lower)


def _least_squares_form(hessian: Matrix, gradient: Vector) -> tuple[Matrix, Vector, Vector]:
    """Return ``A``, ``r`` and scales with ``x'Hx/2 + g'x = ||A (x / scales) + r||^2 / 2 + const``."""
    diagonal = hessian.diagonal()
    scales = 1 / np.sqrt(np.maximum(diagonal, 1e-30 * magnitude(diagonal)))
    factor, damping = None, 1e-11
    while factor is None:
        if damping > 1:
            raise FloatingPointError("Newton's matrix is not finite.")
        factor = cholesky(add_to_diagonal((hessian * scales * scales[:, None]).T, damping))
        damping *= 100
    return np.triu(factor.T), blas.dtrsv(factor, gradient * scales, lower=True), scales


def _on_orthant(hessian: Matrix, gradient: Vector, eta: Vector) -> Vector:
    """Minimise the quadratic model around ``eta`` over the nonnegative orthant."""
    matrix, residual, scales = _least_squares_form(hessian, gradient)
    return scales * nnls(matrix, dot(matrix, eta / scales) - residual, maxiter=30 * len(eta))[0]


def _on_simplex(hessian: Matrix, gradient: Vector, eta: Vector, total: float) -> Vector:
    """Minimise the quadratic model around ``eta`` over ``x >= 0`` with ``sum(x) = total``."""
    matrix, residual, scales = _least_squares_form(hessian, gradient)
    # On the simplex A x - b is linear in x, and the nearest point of a cone is found by NNLS.
    vertices = matrix * (total / scales) - (dot(matrix, eta / scales) - residual)[:, None]
    vertices /= np.linalg.norm(vertices, axis=0).min() or 1.0
    rows = np.vstack([vertices, np.ones(len(eta))])
    shares = nnls(rows, np.eye(1, len(rows), len(eta))[0], maxiter=30 * len(eta))[0]
    return np.asarray(shares * (total / shares.sum()))
