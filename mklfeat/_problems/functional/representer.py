"""Proposition 5.1: putting an answer in the form ``omega = sign(Gamma) |Gamma|^(q-1)``.

A solver's ``w`` has that form only to the root of its gap, which a kinked loss would feel in full.
So keep its fitted values ``u`` and solve (5.2), their interpolation by the least norm, through the
convex dual: minimise ``||Gamma||_q^q / q - c'u`` over ``c``.
"""

import numpy as np
from scipy.linalg import lstsq

from mklfeat._base.linalg import Matrix, Vector, dot, inner, p_norm
from mklfeat._bounds.norms import LpNorm
from mklfeat._convex.univariate.roots import first_root
from mklfeat._duality.answers import evaluate
from mklfeat._duality.instance import Subproblem
from mklfeat._duality.points import PrimalPoint
from mklfeat._kernel_sets import forming
from mklfeat._norms.weights import weights_of

_MOST_STEPS = 40  # far from q = 2, many damped steps precede the quadratic ones
_LARGEST_POWER = 1e100  # a product of three such numbers is still finite
_EXACT_FIT = 1e-14  # a relative miss this small is rounding
_CLOSE_FIT = 1e-10  # below this, a step that fails to halve the miss has met rounding
_LEAST_GAMMA = 1e-16  # of the largest; for q < 2 the Hessian is infinite at a zero of Gamma
_DEPENDENT = 1e-11  # smaller singular values of R come from dependent phi_j
_LENGTH_PRECISION = 1e-3  # the next Newton step mends what a line search leaves


def signed_power(values: Vector, exponent: float) -> Vector:
    """Return ``sign(values) |values|^exponent``, capped so that it cannot overflow."""
    largest = _LARGEST_POWER ** (1 / max(exponent, 1))
    return np.asarray(np.sign(values) * np.minimum(np.abs(values), largest) ** exponent)


def represented(subproblem: Subproblem, answer: PrimalPoint) -> PrimalPoint:
    """Return an answer of the form (5.1) on these nodes, with the same fitted values."""
    lp_norm = LpNorm(subproblem.norm.p)
    norm, rows = lp_norm.value(answer.block_norms), forming.factored(subproblem.matrices).rows
    length = p_norm(dot(rows, answer.coef), lp_norm.q)
    if norm == 0 or length == 0:
        return evaluate(subproblem, np.ones(len(rows)), 0 * answer.coef, answer.free_coef)
    part = subproblem.objective.unpenalized
    rows, target = part.residual(rows), part.residual(answer.fitted)
    coef = _interpolating(rows, target / norm, answer.coef / length, lp_norm.q)
    coef = part.residual(coef)

    gamma_norms = subproblem.matrices.gamma_norms(coef)
    weights = weights_of(lp_norm).from_dual(gamma_norms)
    coef = coef * norm * p_norm(gamma_norms, lp_norm.q) ** (lp_norm.q - 2)
    rest = answer.fitted - subproblem.matrices.function(weights, coef)
    return evaluate(subproblem, weights, coef, part.nearest(rest))


def _interpolating(rows: Matrix, target: Vector, coef: Vector, q: float) -> Vector:
    """Take Newton steps from ``coef``, and return the point that missed ``target`` by least."""
    best, least = coef, np.inf
    for _ in range(_MOST_STEPS):
        gamma = dot(rows, coef)
        residual = target - dot(rows.T, signed_power(gamma, q - 1))
        miss = p_norm(residual, 2) / p_norm(target, 2) if target.any() else 0.0
        stalled = least < _CLOSE_FIT and miss > least / 2
        if miss < least:
            best, least = coef, miss
        if miss < _EXACT_FIT or stalled:
            break
        step = _newton_step(rows, gamma, residual, q)
        length = _step_length(gamma, dot(rows, step), inner(target, step), q)
        if length == 0:
            break
        coef = coef + length * step
    return best


def _newton_step(rows: Matrix, gamma: Vector, residual: Vector, q: float) -> Vector:
    """Solve ``R'R step = residual``, where ``R'R`` is the dual's Hessian.

    Working with R keeps nearly dependent ``phi_j`` within reach.
    """
    sizes = np.maximum(np.abs(gamma), _LEAST_GAMMA * np.abs(gamma).max())
    root = np.linalg.qr(rows * np.sqrt((q - 1) * sizes ** (q - 2))[:, None], mode="r")
    units = np.linalg.norm(root, axis=0)
    units[units == 0] = 1
    halfway = lstsq((root / units).T, residual / units, _DEPENDENT)[0]
    return np.asarray(lstsq(root / units, halfway, _DEPENDENT)[0] / units)


def _step_length(gamma: Vector, change: Vector, gain: float, q: float) -> float:
    """Return where the dual stops falling along a step, if that is before the step's end."""

    def slope(length: float) -> float:
        return inner(signed_power(gamma + length * change, q - 1), change) - gain

    return 0.0 if slope(0) >= 0 else first_root(slope, (0, 1), rtol=_LENGTH_PRECISION)
