"""Whether a loss's constraints can be met at all, decided before any solver's verdict."""

import math

import cvxpy as cp
import numpy as np
from scipy.linalg import orth

from mklfeat import _terms
from mklfeat._blocks import Features
from mklfeat._certificate import Model
from mklfeat._criterion import Additive
from mklfeat._errors import InfeasibleError
from mklfeat._linalg import Matrix, Vector, square_root
from mklfeat._pools import Keys
from mklfeat._solvers.units import standardised
from mklfeat._sources import unit_trace_scales
from mklfeat._working_set import Task


def spanning_keys(task: Task, keys: Keys) -> Keys:
    """Widen a working set until its functions can meet the loss's constraints."""
    criterion = task.criterion
    if math.isfinite(criterion.baseline[1]) or not isinstance(criterion, Additive):
        return keys
    while True:
        distance, miss = _distance(task.model(keys))
        if distance <= _terms.FEASIBILITY:
            return keys
        if distance == math.inf:
            raise InfeasibleError(
                f"{criterion.fit.loss!r} is infinite for these targets, whatever the fitted "
                "values. Check y against the loss's domain, and its constraints against each other."
            )
        wider = task.pool.widened(keys, task.pool.scan(miss, task.q, slack=1e-2, enough=0.0))
        if wider is None:
            raise InfeasibleError(
                f"No function of these kernels meets the constraints of {criterion.fit.loss!r}: "
                f"to working precision, the nearest misses by {distance:.2g} of the size of y. "
                "Look for equal rows with different targets, add a narrower kernel, or use a loss "
                "that allows residuals."
            )
        keys = wider


def _range(model: Model) -> Matrix:
    """Return an orthonormal basis of all possible fitted values."""
    blocks, scales = model.blocks, unit_trace_scales(model.blocks.traces)
    columns = (
        blocks.weighted_rows(scales).T
        if isinstance(blocks, Features)
        else square_root(blocks.combine(scales))
    )
    if model.criterion.fit_intercept:
        columns = np.column_stack([columns, np.full(len(columns), len(columns) ** -0.5)])
    return np.asarray(orth(columns))


def _distance(model: Model) -> tuple[float, Vector]:
    """Return how far the range is from the loss's domain, relative to y's size, and which way."""
    basis = _range(model)
    m, rank = basis.shape
    if rank == m:
        return 0.0, np.zeros(m)
    targets = standardised(model.criterion)
    assert isinstance(targets.criterion, Additive)
    allowed = cp.Variable(m)
    cost, constraints = targets.criterion.fit.term(allowed)
    miss = allowed - basis @ cp.Variable(rank) if rank else allowed
    distance = _terms.minimum(cp.norm(miss, "inf"), constraints + cost.domain)
    unit = _terms.feasibility_unit(model.criterion.y, model.criterion.fit_intercept)
    nearest = np.zeros(m) if allowed.value is None else allowed.value
    return distance * targets.unit / unit, nearest - basis @ (basis.T @ nearest)
