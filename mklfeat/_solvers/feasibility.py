"""Whether a loss's constraints can be met at all, decided before any solver's verdict."""

import math

import cvxpy as cp
import numpy as np
from scipy.linalg import orth

from mklfeat._base.errors import InfeasibleError
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._convex import terms
from mklfeat._convex.rays import is_proved_empty
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._kernel_sets.base import RANKING_SLACK, Keys
from mklfeat._kernel_sets.scaling import unit_trace_scales
from mklfeat._objective.additive import AdditiveObjective, as_additive
from mklfeat._objective.total_loss import TotalLoss
from mklfeat._solvers.conic.units import standardised

#: The share of the constraints' tolerance that a ray must rule out. The solver's distance, which
#: prompts the search for one, is all of it, and is not exact.
_SURE_MISS = 0.5


def spanning_keys(instance: Instance, keys: Keys) -> Keys:
    """Widen a working set until its functions can meet the loss's constraints.

    A solver measures the miss. Only a ray may turn it into an ``InfeasibleError``.
    """
    objective = as_additive(instance.objective)
    if objective is None or math.isfinite(objective.baseline.value):
        return keys
    while True:
        basis = _range(instance.subproblem(keys))
        distance, miss = _distance(objective, basis)
        if distance <= terms.FEASIBILITY:
            return keys
        if distance == math.inf:
            _refuse_empty_domain(objective.total_loss)
            return keys
        wider = instance.kernel_set.widened(
            keys, instance.kernel_set.scan(miss, instance.norm, slack=RANKING_SLACK, enough=0.0)
        )
        if wider is None:
            _refuse_out_of_range(objective.total_loss, basis, distance)
            return keys
        keys = wider


def _domain(total_loss: TotalLoss, u: cp.Expression) -> list[cp.Constraint]:
    cost, constraints = total_loss.term(u)
    return [*constraints, *cost.domain]


def _refuse_empty_domain(total_loss: TotalLoss) -> None:
    """Raise ``InfeasibleError`` if a ray proves that the loss is infinite everywhere."""
    if is_proved_empty(_domain(total_loss, cp.Variable(len(total_loss.y)))):
        raise InfeasibleError(
            f"{total_loss.loss!r} is infinite for these targets, whatever the fitted values. Check "
            "y against the loss's domain, and its constraints against each other."
        )


def _refuse_out_of_range(total_loss: TotalLoss, basis: Matrix, distance: float) -> None:
    """Raise ``InfeasibleError`` if a ray proves that the loss's domain is far from the range."""
    part, miss = total_loss.unpenalized, cp.Variable(len(basis))
    # An intercept leaves the range as it is, and takes a large offset out of the constraints.
    centre = part.values(part.constant(float(np.median(total_loss.y))))
    u = centre + miss + (basis @ cp.Variable(basis.shape[1]) if basis.size else 0.0)
    allowed = _SURE_MISS * terms.FEASIBILITY * total_loss.unit
    if is_proved_empty([*_domain(total_loss, u), miss <= allowed, miss >= -allowed]):
        raise InfeasibleError(
            f"No function of these kernels meets the constraints of {total_loss.loss!r}: to "
            f"working precision, the nearest misses by {distance:.2g} of the size of y. Look for "
            "equal rows with different targets, add a narrower kernel, or use a loss that allows "
            "residuals."
        )


def _range(subproblem: Subproblem) -> Matrix:
    """Return an orthonormal basis of all possible fitted values that count, less the offset."""
    columns = subproblem.matrices.span(unit_trace_scales(subproblem.matrices.traces))
    part, counted = subproblem.objective.unpenalized, subproblem.objective.counted[:, None]
    free = np.kron(part.basis * len(part.basis) ** -0.5, np.eye(part.n_outputs))
    return np.asarray(orth(np.column_stack([columns, free]) * counted) * counted)


def _distance(objective: AdditiveObjective, basis: Matrix) -> tuple[float, Vector]:
    """Return how far the range is from the loss's domain, relative to y's size, and which way."""
    m, rank = basis.shape
    if rank == objective.counted.sum():
        return 0.0, np.zeros(m)
    targets = standardised(objective)
    additive = as_additive(targets.objective)
    assert additive
    allowed = cp.Variable(m)
    offset = additive.unpenalized.offset
    miss = allowed - offset - (basis @ cp.Variable(rank) if rank else 0.0)
    distance = terms.minimum(cp.norm(miss, "inf"), _domain(additive.total_loss, allowed))
    unit = objective.total_loss.unit
    nearest = np.zeros(m) if allowed.value is None else allowed.value - offset
    return distance * targets.unit / unit, nearest - basis @ (basis.T @ nearest)
