"""Lower bounds: any vector ``a``, repaired into a dual point and valued from the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from mklfeat._base.assumptions import Assumptions
from mklfeat._base.linalg import Vector
from mklfeat._base.rounding import FORMULA, sum_error
from mklfeat._base.twofold import Twofold
from mklfeat._bounds.feasible import Feasible
from mklfeat._bounds.records import ZERO, Guess, Lengths, RepairedPoint
from mklfeat._duality.anchoring import anchored
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._duality.points import PrimalPoint, restricted
from mklfeat._kernel_sets.base import Keys, Scan
from mklfeat._kernel_sets.near_dual import NearDual
from mklfeat._objective.additive import as_additive
from mklfeat._objective.base import Objective

#: An earlier repair of a vector. Its evidence may have taken a solver, and need not be found again.
Earlier: TypeAlias = RepairedPoint[Any] | None


@dataclass(frozen=True, eq=False)
class DualPoint:
    """A feasible dual point ``a`` and its value, a lower bound."""

    value: float
    point: Vector
    assumptions: Assumptions = ()
    #: Under steep features the point has a ``tail`` of further digits. Its ``||Gamma_r||`` are then
    #: kept too, for every kernel of the list, as ``point`` alone has lost them.
    tail: Vector | None = None
    gamma_norms: Vector | None = None
    #: Where the value came from, if it is not that of this one point.
    notes: tuple[str, ...] = ()
    #: The repair that it is a multiple of.
    repaired: Earlier = None


def better(older: DualPoint, newer: DualPoint) -> DualPoint:
    """Return the higher of two lower bounds, the newer on a tie."""
    return older if older.value > newer.value else newer


def trivial_bound(objective: Objective) -> DualPoint:
    """Return the bound of ``a = 0``, the least that loss and penalty can each be."""
    zeros = np.zeros(len(objective.y))
    found = objective.proven_bound(RepairedPoint(zeros), ZERO)
    return DualPoint(found.value, zeros, found.assumptions)


def floor_bound(objective: Objective) -> DualPoint:
    """Return the best bound of ``a = 0``. Unlike :func:`trivial_bound`, it may run a solver."""
    found = objective.floor()
    return DualPoint(found.value, np.zeros(len(objective.y)), found.assumptions)


def repaired_on(
    subproblem: Subproblem, dual: Vector, near: PrimalPoint, earlier: Earlier = None
) -> RepairedPoint[Any] | None:
    """Repair any vector into a dual point for a working set, or return None."""

    def dual_norm_of(point: Vector) -> float:
        return subproblem.norm.dual_value(subproblem.matrices.gamma_norms(point))

    return _repaired(subproblem.objective, dual, near, dual_norm_of, earlier)


def repaired_in(
    instance: Instance, dual: Vector, near: PrimalPoint, keys: Keys, earlier: Earlier = None
) -> RepairedPoint[Any] | None:
    """Repair any vector into a dual point for the whole set of kernels, or return None."""

    def dual_norm_of(point: Vector) -> float:
        return instance.kernel_set.scan(point, instance.norm, near=keys).dual_norm

    return _repaired(instance.objective, dual, near, dual_norm_of, earlier)


def _repaired(
    objective: Objective,
    dual: Vector,
    near: PrimalPoint,
    dual_norm_of: Callable[[Vector], float],
    earlier: Earlier,
) -> RepairedPoint[Any] | None:
    guess = Guess(near.fitted, float(near.block_norms.sum()), dual_norm_of, earlier)
    return objective.repair(dual, guess) if np.isfinite(dual).all() else None


def subproblem_bound(subproblem: Subproblem, dual: Vector, near: PrimalPoint) -> DualPoint:
    """Repair any vector into a dual point, and return its bound on a working set alone."""
    objective, matrices, norm = subproblem.objective, subproblem.matrices, subproblem.norm
    if (repaired := repaired_on(subproblem, dual, near)) is None:
        return trivial_bound(objective)
    computed = matrices.gamma_norms(repaired.vector)
    ceiling = partial(NearDual(repaired.vector, repaired.drift).lengths, matrices, norm, computed)
    found = _proven(subproblem, repaired, norm.dual_value(computed), ceiling, near)
    return _or_anchored(subproblem, repaired.vector, near, found)


def instance_bound(
    instance: Instance, dual: Vector, near: PrimalPoint, keys: Keys = (), earlier: Earlier = None
) -> DualPoint:
    """Repair any vector into a dual point, and return its bound over the whole set of kernels."""
    trivial = trivial_bound(instance.objective)
    if (repaired := repaired_in(instance, dual, near, keys, earlier)) is None:
        return trivial
    scan = instance.kernel_set.scan(repaired.vector, instance.norm, near=keys)
    return better(trivial, scanned_bound(instance, repaired, scan, near, keys))


def scanned_bound(
    instance: Instance, dual: RepairedPoint[Any], scan: Scan, near: PrimalPoint, keys: Keys
) -> DualPoint:
    """Return the bound of a repaired point over the whole set, given its complete scan."""
    near_dual = NearDual(dual.vector, dual.drift)
    ceiling = partial(instance.kernel_set.ceiling, near_dual, scan, instance.norm, keys)
    found = _proven(instance, dual, scan.dual_norm, ceiling, near)
    if not (instance.kernel_set.is_steep and near.blocks):
        return found
    every = instance.kernel_set.every_key
    answer = restricted(keys, near, every)
    return _or_anchored(instance.subproblem(every), dual.vector, answer, found)


def _or_anchored(
    subproblem: Subproblem, dual: Vector, near: PrimalPoint, found: DualPoint
) -> DualPoint:
    """Where steep features may be what keeps a bound short, try the point with more digits."""
    objective, steep = as_additive(subproblem.objective), subproblem.matrices.steep
    box = objective.total_loss.bounds.domain if objective else None
    if not (box and near.block_norms[steep].any()):
        return found
    if not (
        subproblem.norm.ties_blocks
        and dual.any()
        and subproblem.negligible < near.gap_to(found.value)
    ):
        return found
    with np.errstate(all="ignore"):
        moved = anchored(subproblem, box, dual, near)
    if moved is None or not np.isfinite(moved.ceilings).all():
        return found
    dual_norm = subproblem.norm.dual_ceiling(moved.ceilings) * (1 + FORMULA + sum_error(len(steep)))
    exact = RepairedPoint(moved.point.head, evidence=Feasible.within(moved.feasible))
    bound = subproblem.objective.proven_bound(exact, Lengths(dual_norm))
    point = moved.point.times(Twofold.of(np.array(bound.shrink)))
    finer = DualPoint(
        bound.value, point.head, bound.assumptions, point.tail, bound.shrink * moved.ceilings
    )
    return better(finer, found)


def _proven(
    problem: Instance | Subproblem,
    dual: RepairedPoint[Any],
    computed: float,
    ceiling: Callable[..., Lengths],
    near: PrimalPoint,
) -> DualPoint:
    """Value a point at a ``ceiling`` on its dual norm, a sharp one if the plain one is too dear."""
    lengths, norm = ceiling(sharp=False), float(near.block_norms.sum())
    # The slope of phi* at the optimal d is the optimal norm, which the answer is near.
    charge = (lengths.norm - computed) * (norm or near.unit / (lengths.norm or 1.0))
    if not (problem.norm.ties_blocks and charge <= problem.negligible * near.unit < math.inf):
        lengths = ceiling(sharp=True)
    found = problem.objective.proven_bound(dual, lengths, Lengths(norm, near.block_norms))
    return DualPoint(found.value, found.shrink * dual.vector, found.assumptions, repaired=dual)
