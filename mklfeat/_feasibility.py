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
from mklfeat._linalg import Matrix, magnitude, square_root
from mklfeat._pools import Keys, Scan
from mklfeat._solvers.units import standardised
from mklfeat._sources import unit_trace_scales
from mklfeat._working_set import Task


def spanning_keys(task: Task, keys: Keys, opening: Scan) -> Keys:
    """Widen a working set until its functions can meet the loss's constraints."""
    criterion = task.criterion
    if math.isfinite(criterion.baseline[1]) or not isinstance(criterion, Additive):
        return keys
    while (distance := _distance(task.model(keys))) > _terms.FEASIBILITY:
        if distance == math.inf:
            raise InfeasibleError(
                f"{criterion.fit.loss!r} is infinite for these targets, whatever the fitted "
                "values. Check y against the loss's domain, and its constraints against each other."
            )
        wider = task.pool.widened(keys, opening)
        if wider is None:
            raise InfeasibleError(
                f"No function of these kernels meets the constraints of {criterion.fit.loss!r}: "
                f"to working precision, the nearest misses by {distance:.2g} of max |y|. Look for "
                "equal rows with different targets, add a narrower kernel, or use a loss that "
                "allows residuals."
            )
        keys = wider
    return keys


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


def _distance(model: Model) -> float:
    """Return how far the range is from the loss's domain, as a fraction of ``max |y|``."""
    basis = _range(model)
    m, rank = basis.shape
    if rank == m:
        return 0.0
    targets = standardised(model.criterion)
    assert isinstance(targets.criterion, Additive)
    allowed = cp.Variable(m)
    cost, constraints = targets.criterion.fit.term(allowed)
    miss = allowed - basis @ cp.Variable(rank) if rank else allowed
    distance = _terms.minimum(cp.norm(miss, "inf"), constraints + cost.domain)
    return distance * targets.unit / magnitude(model.criterion.y)
