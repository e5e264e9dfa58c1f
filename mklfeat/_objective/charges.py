"""The total loss and its conjugate from above, whatever rounding has done.

A loss's formula is taken to be backward stable: its result is within ``FORMULA`` of the exact one
for a target that is off by no more than ``FORMULA`` of its size. An expression bounds its own
rounding. Convexity does the rest.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from mklfeat._base.linalg import Vector, inner
from mklfeat._base.rounding import FORMULA, Enclosure, sum_above
from mklfeat._bounds.feasible import Feasible
from mklfeat._bounds.records import PrimalValue
from mklfeat.losses._base import overrides

if TYPE_CHECKING:
    from mklfeat._objective.total_loss import TotalLoss


def value_above(value: Enclosure) -> PrimalValue:
    """Return the upper end of an enclosed number."""
    computed = float(value.values)
    return PrimalValue(
        computed + float(value.errors) + FORMULA * abs(computed), computed, abs(computed)
    )


def loss_above(total_loss: "TotalLoss", u: Enclosure) -> PrimalValue:
    """Return the most that ``L`` can be on the enclosure."""
    if not total_loss.provable:
        return value_above(total_loss.evaluator().enclosed(u))
    if not math.isfinite(computed := total_loss.value(u.values)):
        return value_above(Enclosure(np.array(computed), np.array(0.0)))
    terms = total_loss.terms_above(u)
    if not overrides(total_loss.loss, "value"):
        terms += total_loss.value_errors(u.values)
    return PrimalValue(sum_above(terms), computed, abs(computed))


def conjugate_above(total_loss: "TotalLoss", feasible: Feasible) -> float:
    """Return the most that ``L*(-a) + offset'a`` can be, wherever the feasible point is."""
    if not all(map(total_loss.admits, feasible.ends)):
        return math.inf
    # A convex function is greatest at an end of an interval.
    terms = np.max([_terms_above(total_loss, end, feasible.drift) for end in feasible.ends], axis=0)
    sizes = np.abs(feasible.ends).max(axis=0)
    total = sum_above(terms) + FORMULA * inner(sizes, total_loss.sizes)
    if not total_loss.unpenalized.has_offset:
        return total
    offset = total_loss.unpenalized.offset
    products = np.max([offset * end for end in feasible.ends], axis=0)
    return sum_above(np.append(products + feasible.drift * np.abs(offset) * sizes, total))


def _terms_above(total_loss: "TotalLoss", dual: Vector, drift: float) -> Vector:
    """Return the most that each term of ``L*(-a)`` can be once ``a`` has shrunk by ``drift``."""
    terms, at_zero = total_loss.conjugates(dual), total_loss.conjugates_at_zero
    # On the way to 0 a conjugate stays below its chord. A loss with no minimum has no such chord.
    if np.isfinite(at_zero).all():
        rise = drift * (at_zero - terms)
    else:
        shrunk = total_loss.conjugates((1 - drift) * dual)
        with np.errstate(invalid="ignore"):  # two infinite values give NaN, and so no bound
            rise = shrunk - terms
    return terms + np.maximum(rise, 0)
