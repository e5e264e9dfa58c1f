"""Weak duality in ball arithmetic. For any ``(lambda, c, beta)`` and any feasible ``a``,

    -L*(-a) - offset'a - phi*(d)  <=  the optimal value  <=  L(u) + phi(s).

On the right, ``w_r = lambda_r F_r'c``, ``s = ||w||_p`` and ``u = K c + Z beta + offset``. On the
left, ``d`` is the q-norm of the numbers ``sqrt(a'G_r a)``. docs/mathematics.md derives it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from flint import arb, ctx, fmpq

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector, magnitude
from mklfeat._kernel_sets.lists import KernelList
from mklfeat._proofs import limits, matrices, terms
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
#: To interpolate, a kernel of weight 0 gets this share, as the others may not span the samples.
_LEAST_SHARE = 1e-4

#: Takes ``V``, and yields each ``G_r V``.
_Images: TypeAlias = Callable[[Balls], Iterator[matrices.Image]]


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


class Prover:
    """Building one refuses a problem that it does not cover."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.loss = terms.loss_formulas(data.loss)
        self.penalty = terms.penalty_formulas(data.penalty, exact(data.mu))
        if data.p < 1:
            raise InputError(f"prove covers p >= 1, and not p = {data.p:g}, which is not convex.")
        m, n_outputs = data.y.shape
        limits.require_within_reach(
            data.kernels,
            n_vectors=2 * n_outputs + (m if self.loss.interpolates else 0),
            n_equations=data.columns.shape[1] * (n_outputs if self.loss.sums_to_zero else 1),
        )
        self.y, self.weights = each(exact, data.y), each(exact, data.sample_weight)
        if self.loss.sums_to_zero:  # probabilities in floats sum to 1 only to rounding
            self.y = self.y / self.y.sum(axis=1, keepdims=True)
        self.counted = np.flatnonzero(data.sample_weight)

    def enclose(self, witness: Witness, shifts: Vector | None = None) -> Enclosure:
        """Bound the optimal value. Poor points give wide bounds."""
        data = self.data
        with ctx.workprec(_PRECISION), np.errstate(all="ignore"):
            shifts = matrices.checked_shifts(data.kernels, data.normalize, shifts)
            images = partial(matrices.images, data.kernels, data.normalize, shifts=shifts)
            columns = each(exact, data.columns)
            dual = feasible(witness.dual, self.loss, self.y, self.weights, columns)
            products = _products(witness, each(arb, dual), images)
            lower = -float_above(-self._dual_value(dual, products))
            upper = float_above(self._primal_value(witness, products, images))
        return Enclosure(max(0.0, lower), upper, shifts)  # no loss or penalty is negative

    def _dual_value(self, dual: Rationals, products: _Products) -> Any:
        """Return a ball whose lower end is a lower bound."""
        d = terms.dual_norm(products.gamma_norms, self.data.p)
        shrink = _shrink(d, self.penalty.steepest)
        a, weights = (dual * shrink)[self.counted], self.weights[self.counted, None]
        conjugates = each(self.loss.conjugate, self.y[self.counted], -a / weights) * weights
        known = each(arb, self.data.offset[self.counted]) * a
        return -np.sum(each(arb, conjugates) + known) - self.penalty.conjugate(d * shrink)

    def _primal_value(self, witness: Witness, products: _Products, images: _Images) -> Any:
        """Return a ball whose upper end is an upper bound."""
        data, block_norms = self.data, products.block_norms
        free = as_array(as_matrix(data.columns) * as_matrix(witness.free_coef)) + data.offset
        if self.loss.interpolates:
            residual = (self.y - (products.function + free))[self.counted]
            if not all(entry.is_zero() for entry in residual.flat):
                block_norms = self._interpolating_norms(witness, residual, images)
        s = terms.norm(block_norms, data.p)
        shrink = _shrink(s, self.penalty.radius)
        if self.loss.interpolates and shrink != 1:
            return arb.pos_inf()
        u = products.function * shrink + free
        loss = sum(self.weights[j] * self.loss.value(self.y[j], u[j]) for j in self.counted)
        return self.penalty.value(s * shrink) + loss

    def _interpolating_norms(self, witness: Witness, residual: Balls, images: _Images) -> list[arb]:
        """Return the block norms of a ``w`` near the witness's, at which ``u = y`` holds exactly.

        For any shares ``h``, let ``(sum_r h_r G_r + Z Z') e = y - u``. Adding ``h_r F_r'e`` to each
        ``w_r``, and ``Z'e`` to ``beta``, removes the residual.
        """
        counted, weights, coef = self.counted, witness.weights, each(arb, witness.coef)
        shares = (weights + _LEAST_SHARE * magnitude(weights)).tolist()
        columns = as_matrix(self.data.columns[counted])
        matrix, identity = columns * columns.transpose(), each(arb, np.eye(len(coef))[:, counted])
        for share, image in zip(shares, images(identity), strict=True):
            matrix += as_matrix(image.product[counted]) * share
        e = 0 * coef
        e[counted] = as_array(matrix.solve(as_matrix(residual), nonstop=True))
        if not all(entry.is_finite() for entry in e.flat):  # the matrix may be singular
            return [arb.nan()]
        norms = []
        moved = zip(weights.tolist(), shares, images(np.hstack([coef, e])), strict=True)
        for weight, share, image in moved:
            of_coef, of_e = np.hsplit(image.product, 2)
            norms.append(_length(coef * weight + e * share, of_coef * weight + of_e * share))
        return norms


def _products(witness: Witness, dual: Balls, images: _Images) -> _Products:
    coef = each(arb, witness.coef)
    function, block_norms, gamma_norms = 0 * coef, [], []
    for weight, image in zip(
        witness.weights.tolist(), images(np.hstack([coef, dual])), strict=True
    ):
        of_coef, of_dual = np.hsplit(image.product, 2)
        function = function + of_coef * weight
        block_norms.append(_length(coef, of_coef) * abs(weight))
        gamma_norms.append(_length(dual, of_dual))
    return _Products(function, block_norms, gamma_norms)


def _length(vector: Balls, image: Balls) -> arb:
    """Bound ``||F'v|| = sqrt(v'G v)`` from above, given ``v`` and ``G v``."""
    return power(np.sum(vector * image), 0.5)


def _shrink(size: arb, most: fmpq | None) -> fmpq:
    """Return a factor of at most 1 that takes a size to ``most`` or below."""
    top = ceiling(size)
    if most is None or top <= most:
        return fmpq(1)
    return most / top.fmpq() if top.is_finite() else fmpq(0)
