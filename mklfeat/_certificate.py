"""Both bounds on a problem's value, recomputed from the data. Nothing here trusts a solver."""

import math
from dataclasses import dataclass

import numpy as np

from mklfeat._blocks import Blocks
from mklfeat._criterion import Criterion
from mklfeat._linalg import Vector, p_norm
from mklfeat._norms import dual_exponent, h_from_p


@dataclass(frozen=True, eq=False)
class Model:
    """A problem over a finite list of kernels."""

    blocks: Blocks
    criterion: Criterion
    p: float

    @property
    def q(self) -> float:
        return dual_exponent(self.p)


@dataclass(frozen=True, eq=False)
class Answer:
    """A point ``(lambda, c, b)`` and what follows from it. ``objective`` is an upper bound."""

    weights: Vector
    coef: Vector
    intercept: float
    fitted: Vector
    block_norms: Vector
    objective: float


@dataclass(frozen=True, eq=False)
class Bound:
    """A feasible dual point ``a`` and its value, a lower bound."""

    value: float
    point: Vector


@dataclass(frozen=True, eq=False)
class Candidate:
    """What a solver returns: an answer, a dual point to repair, and its gap on its own kernels."""

    answer: Answer
    dual: Vector
    gap: float


def kernel_norm(weights: Vector, block_norms: Vector) -> float:
    """Return ``sqrt(c'Kc)``, which is ``sqrt(sum_r ||w_r||^2 / lambda_r)``."""
    active = weights > 0
    return p_norm(block_norms[active] / np.sqrt(weights[active]), 2)


def bounding_norm(weights: Vector, block_norms: Vector, p: float) -> float:
    """Return the norm at which the objective is an upper bound.

    For ``p <= 2`` that is the kernel side's ``sqrt(c'Kc)``, which by Lemma 3.1 is at least the
    feature side's ``||w||_p``. For ``p > 2`` the inequality turns, and only the latter will do.
    """
    return kernel_norm(weights, block_norms) if p <= 2 else p_norm(block_norms, p)


def evaluate(
    model: Model, weights: Vector, coef: Vector, intercept: float, *, shrink: bool = True
) -> Answer:
    """Scale ``lambda`` to unit h-norm, keeping ``K c``, and compute the objective there.

    With ``shrink``, an answer that rounding left outside a norm ball is pulled into it.
    """
    length = p_norm(weights, h_from_p(model.p))
    weights, coef = weights / length, coef * length
    function, block_norms = model.blocks.apply(weights, coef)
    norm = bounding_norm(weights, block_norms, model.p)
    if shrink and norm > model.criterion.radius:
        factor, norm = model.criterion.radius / norm, model.criterion.radius
        coef, function, block_norms = factor * coef, factor * function, factor * block_norms
    fitted = function + intercept
    finite = np.isfinite(fitted).all() and math.isfinite(norm)
    objective = model.criterion.value(fitted, norm) if finite else math.inf
    return Answer(weights, coef, float(intercept), fitted, block_norms, objective)


def zero_answer(criterion: Criterion, weights: Vector) -> Answer:
    """Return the answer ``w = 0``, with the best intercept and the given weights."""
    intercept, objective = criterion.baseline
    zeros = np.zeros(len(criterion.y))
    return Answer(weights, zeros, intercept, zeros + intercept, np.zeros(len(weights)), objective)


def lower_bound(criterion: Criterion, dual: Vector, dual_norm: float, near: Answer) -> Bound:
    """Return the bound of a repaired point, given a bound on its dual norm over all kernels."""
    norm = float(near.block_norms.sum())
    value, shrink = criterion.lower_bound(dual, dual_norm, near.fitted, norm)
    return Bound(value, shrink * dual)


def trivial_bound(criterion: Criterion) -> Bound:
    """Return the bound of ``a = 0``, the least that loss and penalty can each be."""
    zeros = np.zeros(len(criterion.y))
    value = -math.inf if criterion.caveat else criterion.lower_bound(zeros, 0.0, zeros, 0.0)[0]
    return Bound(value, zeros)


def bound_from(model: Model, dual: Vector, near: Answer) -> Bound:
    """Repair any vector into a dual point, and return its bound."""
    repaired = model.criterion.repair(dual) if np.isfinite(dual).all() else None
    if repaired is None:
        return trivial_bound(model.criterion)
    dual_norm = p_norm(model.blocks.gamma_norms(repaired), model.q)
    return lower_bound(model.criterion, repaired, dual_norm, near)


def better(first: Bound, second: Bound) -> Bound:
    """Return the higher of two lower bounds, the second on a tie."""
    return first if first.value > second.value else second


def gap_unit(criterion: Criterion, objective: float) -> float:
    """Return what gaps are relative to: the objective, but at least 1e-6 of that at ``w = 0``.

    An infinite objective at ``w = 0`` sets no floor. If the result would be 0, it is 1.
    """
    at_zero = abs(criterion.baseline[1])
    return max(abs(objective), 1e-6 * at_zero if math.isfinite(at_zero) else 0.0) or 1.0


def relative_gap(criterion: Criterion, objective: float, lower: float) -> float:
    """Return the relative distance between the bounds. Crossed bounds are no closer for it."""
    if not (math.isfinite(objective) and math.isfinite(lower)):
        return math.inf
    return abs(objective - lower) / gap_unit(criterion, objective)
