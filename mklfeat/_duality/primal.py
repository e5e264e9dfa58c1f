"""Upper bounds: the objective at a point ``(lambda, c, b)``, recomputed from the data."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._duality.instance import Subproblem
from mklfeat._kernel_sets.base import Keys
from mklfeat._objective.base import Objective


@dataclass(frozen=True, eq=False)
class PrimalPoint:
    """A point ``(lambda, c, b)`` and what follows from it. ``value`` is an upper bound.

    That value is trusted, so get one only from :func:`evaluate` or :func:`zero_answer`.
    """

    weights: Vector
    coef: Vector
    intercept: float
    fitted: Vector
    block_norms: Vector
    value: float


def evaluate(
    subproblem: Subproblem, weights: Vector, coef: Vector, intercept: float, *, shrink: bool = True
) -> PrimalPoint:
    """Scale ``lambda`` into its set, keeping ``K c``, and compute the objective there.

    With ``shrink``, an answer that rounding left outside a norm ball is pulled into it.
    """
    objective = subproblem.objective
    length = subproblem.norm.weights_length(weights)
    weights, coef = weights / length, coef * length
    function, block_norms = subproblem.matrices.apply(weights, coef)
    norm = subproblem.norm.bounding_norm(weights, block_norms)
    if shrink and norm > objective.radius:
        factor, norm = objective.radius / norm, objective.radius
        coef, function, block_norms = factor * coef, factor * function, factor * block_norms
    fitted = function + intercept
    finite = np.isfinite(fitted).all() and math.isfinite(norm)
    value = objective.value(fitted, norm) if finite else math.inf
    return PrimalPoint(weights, coef, float(intercept), fitted, block_norms, value)


def zero_answer(objective: Objective, weights: Vector) -> PrimalPoint:
    """Return the answer ``w = 0``, with the best intercept and the given weights."""
    intercept, zeros = objective.baseline.intercept, np.zeros(len(objective.y))
    return PrimalPoint(
        weights,
        zeros,
        intercept,
        zeros + intercept,
        np.zeros(len(weights)),
        objective.baseline.value,
    )


def restricted(keys: Keys, answer: PrimalPoint, onto: Sequence[Hashable]) -> PrimalPoint:
    """Rewrite an answer for another list of kernels, which includes its active ones."""
    places = {key: place for place, key in enumerate(onto)}
    weights, block_norms = np.zeros((2, len(onto)))
    for index in np.flatnonzero(answer.weights).tolist():
        weights[places[keys[index]]] = answer.weights[index]
        block_norms[places[keys[index]]] = answer.block_norms[index]
    return replace(answer, weights=weights, block_norms=block_norms)
