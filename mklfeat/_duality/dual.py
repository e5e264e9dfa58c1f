"""Lower bounds: any vector ``a``, repaired into a dual point and valued from the data."""

import math
from dataclasses import dataclass

import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._duality.primal import PrimalPoint
from mklfeat._kernel_sets.base import Keys
from mklfeat._objective.base import Objective


@dataclass(frozen=True, eq=False)
class DualPoint:
    """A feasible dual point ``a`` and its value, a lower bound."""

    value: float
    point: Vector


def better(older: DualPoint, newer: DualPoint) -> DualPoint:
    """Return the higher of two lower bounds, the newer on a tie."""
    return older if older.value > newer.value else newer


def trivial_bound(objective: Objective) -> DualPoint:
    """Return the bound of ``a = 0``, the least that loss and penalty can each be."""
    zeros = np.zeros(len(objective.y))
    value = -math.inf if objective.caveat else objective.lower_bound(zeros, 0.0, zeros, 0.0).value
    return DualPoint(value, zeros)


def lower_bound(
    objective: Objective, dual: Vector, dual_norm: float, near: PrimalPoint
) -> DualPoint:
    """Return the bound of a repaired point, given a bound on its dual norm over all kernels."""
    found = objective.lower_bound(dual, dual_norm, near.fitted, float(near.block_norms.sum()))
    return DualPoint(found.value, found.shrink * dual)


def subproblem_bound(subproblem: Subproblem, dual: Vector, near: PrimalPoint) -> DualPoint:
    """Repair any vector into a dual point, and return its bound on a working set alone."""
    repaired = subproblem.objective.repair(dual) if np.isfinite(dual).all() else None
    if repaired is None:
        return trivial_bound(subproblem.objective)
    dual_norm = subproblem.norm.dual_value(subproblem.matrices.gamma_norms(repaired))
    return lower_bound(subproblem.objective, repaired, dual_norm, near)


def instance_bound(
    instance: Instance, dual: Vector, near: PrimalPoint, keys: Keys = ()
) -> DualPoint:
    """Repair any vector into a dual point, and return its bound over the whole set of kernels."""
    trivial, repaired = trivial_bound(instance.objective), instance.objective.repair(dual)
    if repaired is None:
        return trivial
    dual_norm = instance.kernel_set.scan(repaired, instance.norm, near=keys).dual_norm
    return better(trivial, lower_bound(instance.objective, repaired, dual_norm, near))
