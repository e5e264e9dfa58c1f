"""Weak duality in ball arithmetic. For any ``(lambda, c, beta)`` and any feasible ``a``,

    -L*(-a) - offset'a - phi*(d)  <=  the optimal value  <=  L(u) + phi(s).

On the right, ``w_r = lambda_r F_r'c``, ``s = ||w||_p`` and ``u = K c + Z beta + offset``. On the
left, ``d`` is the q-norm of the numbers ``sqrt(a'G_r a)``. docs/mathematics.md derives it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._kernel_sets.lists import KernelList
from mklfeat._proofs import matrices, terms
from mklfeat._proofs.balls import (
    Balls,
    Rationals,
    as_array,
    as_matrix,
    ceiling,
    each,
    exact,
    float_above,
    power,
)
from mklfeat._proofs.feasible import feasible
from mklfeat.losses import Loss
from mklfeat.penalties import Penalty

#: The bits of a ball's centre. Fewer would widen an enclosure, and could not make it false.
_PRECISION = 128
#: Exact interpolation solves an m x m system in balls, which takes minutes beyond this.
_MOST_INTERPOLATED = 1000


@dataclass(frozen=True, eq=False)
class Data:
    """A problem. ``y`` and ``offset`` are m x T. ``columns`` is Z, with the intercept's ones."""

    kernels: KernelList
    normalize: bool
    y: Matrix
    sample_weight: Vector
    columns: Matrix
    offset: Matrix
    loss: Loss
    penalty: Penalty
    mu: float
    p: float


@dataclass(frozen=True, eq=False)
class Witness:
    """Any finite ``lambda``, ``c``, ``beta`` and ``a``. The last three have T columns."""

    weights: Vector
    coef: Matrix
    free_coef: Matrix
    dual: Matrix


@dataclass(frozen=True, eq=False)
class Enclosure:
    """Bounds on the optimal value, and the shift of each given Gram matrix."""

    lower: float
    upper: float
    shifts: Vector


@dataclass(frozen=True, eq=False)
class _Products:
    """All that the bounds need of the kernels. Lengths are bounded from above."""

    function: Balls  # K c
    block_norms: list[arb]  # ||w_r||
    gamma_norms: list[arb]  # sqrt(a'G_r a)
    total: Balls  # sum_r G_r, for interpolation; otherwise it has no columns


class Prover:
    """Building one refuses a problem that it does not cover."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.loss = terms.loss_formulas(data.loss)
        self.penalty = terms.penalty_formulas(data.penalty, exact(data.mu))
        if data.p < 1:
            raise InputError(f"prove covers p >= 1, and not p = {data.p:g}, which is not convex.")
        if self.loss.interpolates and len(data.y) > _MOST_INTERPOLATED:
            raise InputError(f"prove covers Interpolation up to {_MOST_INTERPOLATED:,} samples.")
        matrices.require_covered(data.kernels)
        self.y, self.weights = each(exact, data.y), each(exact, data.sample_weight)
        if self.loss.sums_to_zero:  # probabilities in floats sum to 1 only to rounding
            self.y = self.y / self.y.sum(axis=1, keepdims=True)
        self.counted = np.flatnonzero(data.sample_weight)

    def enclose(self, witness: Witness, shifts: Vector | None = None) -> Enclosure:
        """Bound the optimal value. Poor points give wide bounds."""
        data = self.data
        with ctx.workprec(_PRECISION), np.errstate(all="ignore"):
            shifts = matrices.checked_shifts(data.kernels, data.normalize, shifts)
            dual = feasible(
                witness.dual, self.loss, self.y, self.weights, each(exact, data.columns)
            )
            products = self._products(witness, each(arb, dual), shifts)
            lower = -float_above(-self._dual_value(dual, products))
            upper = float_above(self._primal_value(witness, products))
        return Enclosure(max(0.0, lower), upper, shifts)  # no loss or penalty is negative

    def _products(self, witness: Witness, dual: Balls, shifts: Vector) -> _Products:
        (m, n_outputs), coef = dual.shape, each(arb, witness.coef)
        identity = each(arb, np.eye(m, m if self.loss.interpolates else 0))
        function, total, block_norms, gamma_norms = 0 * coef, 0 * identity, [], []
        vectors = np.hstack([coef, dual, identity])
        images = matrices.images(self.data.kernels, self.data.normalize, vectors, shifts)
        for weight, image in zip(witness.weights.tolist(), images, strict=True):
            of_coef, of_dual, gram = np.hsplit(image.product, [n_outputs, 2 * n_outputs])
            function, total = function + of_coef * weight, total + gram
            block_norms.append(power(np.sum(coef * of_coef), 0.5) * abs(weight))
            gamma_norms.append(power(np.sum(dual * of_dual), 0.5))
        return _Products(function, block_norms, gamma_norms, total)

    def _dual_value(self, dual: Rationals, products: _Products) -> Any:
        """Return a ball whose lower end is a lower bound."""
        d = terms.dual_norm(products.gamma_norms, self.data.p)
        shrink = _shrink(d, self.penalty.steepest)
        a, weights = (dual * shrink)[self.counted], self.weights[self.counted, None]
        conjugates = each(self.loss.conjugate, self.y[self.counted], -a / weights) * weights
        known = each(arb, self.data.offset[self.counted]) * a
        return -np.sum(each(arb, conjugates) + known) - self.penalty.conjugate(d * shrink)

    def _primal_value(self, witness: Witness, products: _Products) -> Any:
        """Return a ball whose upper end is an upper bound."""
        data, block_norms = self.data, products.block_norms
        free = as_array(as_matrix(data.columns) * as_matrix(witness.free_coef)) + data.offset
        if self.loss.interpolates:
            extra = self._length_to_interpolate(self.y - (products.function + free), products.total)
            block_norms = [length + extra for length in block_norms]
        s = terms.norm(block_norms, data.p)
        shrink = _shrink(s, self.penalty.radius)
        if self.loss.interpolates and shrink != 1:
            return arb.pos_inf()
        u = products.function * shrink + free
        loss = sum(self.weights[j] * self.loss.value(self.y[j], u[j]) for j in self.counted)
        return self.penalty.value(s * shrink) + loss

    def _length_to_interpolate(self, residual: Balls, total: Balls) -> arb:
        """Bound what must be added to each ``||w_r||`` for ``u = y`` to hold exactly.

        Let ``M = sum_r G_r + Z Z'`` and ``M e = y - u``. Adding ``F_r'e`` to each ``w_r``, and
        ``Z'e`` to ``beta``, removes the residual. And ``e'G_r e <= e'M e = e'(y - u)``.
        """
        residual, columns = residual[self.counted], as_matrix(self.data.columns[self.counted])
        if all(entry.is_zero() for entry in residual.flat):
            return arb(0)
        matrix = as_matrix(total[np.ix_(self.counted, self.counted)])
        e = (matrix + columns * columns.transpose()).solve(as_matrix(residual), nonstop=True)
        return power(np.sum(as_array(e) * residual), 0.5)  # NaN, if M may be singular


def _shrink(size: arb, most: fmpq | None) -> fmpq:
    """Return a factor of at most 1 that takes a size to ``most`` or below."""
    top = ceiling(size)
    if most is None or top <= most:
        return fmpq(1)
    return most / top.fmpq() if top.is_finite() else fmpq(0)
