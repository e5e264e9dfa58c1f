"""Whether a loss's constraints can be met at all, decided before any solver's verdict."""

import math

import cvxpy as cp
import numpy as np
from scipy.linalg import orth

from mklfeat._base.errors import InfeasibleError
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._convex import terms
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._kernel_sets.base import RANKING_SLACK, Keys
from mklfeat._kernel_sets.lists import unit_trace_scales
from mklfeat._objective.additive import as_additive
from mklfeat._solvers.conic.units import standardised


def spanning_keys(instance: Instance, keys: Keys) -> Keys:
    """Widen a working set until its functions can meet the loss's constraints."""
    objective = as_additive(instance.objective)
    if objective is None or math.isfinite(objective.baseline.value):
        return keys
    while True:
        distance, miss = _distance(instance.subproblem(keys))
        if distance <= terms.FEASIBILITY:
            return keys
        if distance == math.inf:
            raise InfeasibleError(
                f"{objective.total_loss.loss!r} is infinite for these targets, whatever the fitted "
                "values. Check y against the loss's domain, and its constraints against each other."
            )
        wider = instance.kernel_set.widened(
            keys, instance.kernel_set.scan(miss, instance.norm, slack=RANKING_SLACK, enough=0.0)
        )
        if wider is None:
            raise InfeasibleError(
                "No function of these kernels meets the constraints of "
                f"{objective.total_loss.loss!r}: "
                f"to working precision, the nearest misses by {distance:.2g} of the size of y. "
                "Look for equal rows with different targets, add a narrower kernel, or use a loss "
                "that allows residuals."
            )
        keys = wider


def _range(subproblem: Subproblem) -> Matrix:
    """Return an orthonormal basis of all possible fitted values, less the offset."""
    columns = subproblem.matrices.span(unit_trace_scales(subproblem.matrices.traces))
    part = subproblem.objective.unpenalized
    free = np.kron(part.basis * len(part.basis) ** -0.5, np.eye(part.n_outputs))
    return np.asarray(orth(np.column_stack([columns, free])))


def _distance(subproblem: Subproblem) -> tuple[float, Vector]:
    """Return how far the range is from the loss's domain, relative to y's size, and which way."""
    basis = _range(subproblem)
    m, rank = basis.shape
    if rank == m:
        return 0.0, np.zeros(m)
    targets = standardised(subproblem.objective)
    additive = as_additive(targets.objective)
    assert additive
    allowed = cp.Variable(m)
    cost, constraints = additive.total_loss.term(allowed)
    offset = additive.unpenalized.offset
    miss = allowed - offset - (basis @ cp.Variable(rank) if rank else 0.0)
    distance = terms.minimum(cp.norm(miss, "inf"), constraints + cost.domain)
    unit = terms.feasibility_unit(subproblem.objective.y, additive.unpenalized.has_intercept)
    nearest = np.zeros(m) if allowed.value is None else allowed.value - offset
    return distance * targets.unit / unit, nearest - basis @ (basis.T @ nearest)
