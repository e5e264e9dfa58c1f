"""Upper bounds: the objective at a point ``(lambda, c, b)``, recomputed from the data."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from mklfeat._base.assumptions import Assumptions
from mklfeat._base.linalg import Vector
from mklfeat._base.rounding import FORMULA, UNDERFLOW, sum_error
from mklfeat._bounds.records import ZERO, Lengths, PrimalValue
from mklfeat._duality.instance import Subproblem
from mklfeat._kernel_sets.base import Keys
from mklfeat._kernel_sets.matrices import Blocks
from mklfeat._objective.base import Objective, relative_gap

#: A norm of the kernel weights and the block norms.
Measure: TypeAlias = Callable[[Vector, Vector], float]


@dataclass(frozen=True)
class Step:
    """The objective at a point near an answer that meets every constraint exactly."""

    value: float
    assumptions: Assumptions = ()


@dataclass(frozen=True, eq=False)
class PrimalPoint:
    """A point ``(lambda, c, b)`` and what follows from it. ``value`` is an upper bound.

    That value is trusted, so get one only from :func:`evaluate` or :func:`zero_answer`.
    """

    weights: Vector
    coef: Vector
    #: ``beta``, the coefficients of the unpenalised part, with the intercept's first.
    free_coef: Vector
    fitted: Vector
    block_norms: Vector
    value: float
    #: The size of its loss and its penalty, which gaps are measured against.
    unit: float
    #: Whether the optimum is 0 as far as can be told, so that ``unit`` is the data's instead.
    is_exact_fit: bool = False
    #: The ``w_r`` of the active kernels with explicit features. They are the answer there, and
    #: ``lambda_r F_r'c`` is only as near to them as the digits of ``c`` allow.
    blocks: Blocks = field(default_factory=dict)
    #: Until it has taken this, ``value`` forgives the constraints a tolerance: see ``stepping``.
    step: Step | None = None

    def gap_to(self, lower: float) -> float:
        """Return the relative gap to a lower bound."""
        return relative_gap(self.value, lower, self.unit)


def evaluate(
    subproblem: Subproblem,
    weights: Vector,
    coef: Vector,
    free_coef: Vector,
    blocks: Blocks | None = None,
    *,
    shrink: bool = True,
    measure: Measure | None = None,
) -> PrimalPoint:
    """Scale ``lambda`` into its set, keeping ``K c``, and bound the objective there.

    A kernel that is among the ``blocks`` has that ``w_r`` in place of ``lambda_r F_r'c``.
    With ``shrink``, an answer that rounding left outside a norm ball is pulled into it. A
    ``measure`` takes the place of the norm's ``bounding_norm``.
    """
    objective, matrices = subproblem.objective, subproblem.matrices
    measure = measure or subproblem.norm.bounding_norm
    length = subproblem.norm.weights_length(weights)
    # The norm is a sum over the blocks, and so is the length of the weights.
    rounding = FORMULA + 2 * sum_error(int(np.count_nonzero(weights)))
    stretch = 1 + rounding
    if abs(length - 1) <= rounding:
        # Scaling would only round c, and so bound another answer than the one given.
        stretch += abs(length - 1)
    else:
        weights, coef = weights / length, coef * length
    blocks = {r: w for r, w in (blocks or {}).items() if weights[r]}
    for sharp in (False, True):
        applied = matrices.applied(weights, coef, blocks, sharp=sharp)
        if coef.any() and applied.ceilings.max() < UNDERFLOW:  # no charge can bound such a norm
            coef, blocks = np.zeros_like(coef), {}
            applied = matrices.applied(weights, coef, blocks, sharp=sharp)
        if shrink and (norm := measure(weights, applied.block_norms)) > objective.radius:
            factor = objective.radius / norm
            coef, blocks = coef * factor, {r: w * factor for r, w in blocks.items()}
            applied = matrices.applied(weights, coef, blocks, sharp=sharp)
        norm, ceiling = measure(weights, applied.block_norms), measure(weights, applied.ceilings)
        if not (np.isfinite(applied.function.largest).all() and math.isfinite(ceiling)):
            value = PrimalValue(math.inf, math.inf, math.inf)
            break
        lengths = Lengths(stretch * ceiling, applied.ceilings)
        value = objective.proven_value(applied.function, free_coef, lengths)
        # A penalty grows about as the square of the norm.
        charge = value.above - value.computed + 2 * (ceiling / (norm or 1.0) - 1) * value.size
        if charge <= subproblem.negligible * value.size < math.inf:
            break
    fitted = applied.function.values + objective.unpenalized.values(free_coef)
    point = PrimalPoint(
        weights, coef, free_coef, fitted, applied.block_norms, value.above, value.size
    )
    return with_unit(
        objective, replace(point, blocks=applied.blocks), Lengths(norm, applied.ceilings)
    )


def zero_answer(objective: Objective, weights: Vector) -> PrimalPoint:
    """Return the answer ``w = 0``, with the best ``beta`` and the given weights."""
    at_zero, zeros = objective.baseline, np.zeros(len(objective.y))
    block_norms, value = np.zeros(len(weights)), objective.value_at_zero
    point = PrimalPoint(
        weights, zeros, at_zero.free_coef, at_zero.fitted, block_norms, value.above, value.size
    )
    return with_unit(objective, point, ZERO)


def with_unit(objective: Objective, point: PrimalPoint, lengths: Lengths) -> PrimalPoint:
    """Give a point whose own size is 0, or nearly so, another unit for its gaps."""
    if not math.isfinite(point.value):
        return replace(point, unit=math.inf)
    if exact := objective.exact_fit_size(point.fitted, lengths, point.value):
        return replace(point, unit=exact, is_exact_fit=True)
    return replace(point, unit=max(point.unit, abs(point.value)) or 1.0)


def restricted(keys: Keys, answer: PrimalPoint, onto: Sequence[Hashable]) -> PrimalPoint:
    """Rewrite an answer for another list of kernels, which includes its active ones."""
    places = {key: place for place, key in enumerate(onto)}
    weights, block_norms = np.zeros((2, len(onto)))
    for index in np.flatnonzero(answer.weights).tolist():
        weights[places[keys[index]]] = answer.weights[index]
        block_norms[places[keys[index]]] = answer.block_norms[index]
    blocks = {places[keys[index]]: w for index, w in answer.blocks.items()}
    return replace(answer, weights=weights, block_norms=block_norms, blocks=blocks)
