"""Which problems ``solver="newton"`` takes, and by which of its two methods."""

import numpy as np

from mklfeat._criterion import Additive, Criterion
from mklfeat._solvers.compressed import CompressedNewton
from mklfeat._solvers.interior import InteriorPoint
from mklfeat._solvers.projected import quadratic_terms
from mklfeat._solvers.protocol import Solver


def obstacle(criterion: Criterion) -> str | None:
    """Say what keeps the Newton solver from this problem, if anything does."""
    if not isinstance(criterion, Additive):
        return "it needs a loss and a penalty, not a general objective"
    if criterion.power is None:
        return f"it needs SquaredNorm, Norm or NormPower as the penalty; got {criterion.penalty!r}"
    fit = criterion.fit
    with np.errstate(all="ignore"):
        known = fit.provable and fit.conjugate_derivatives(np.zeros(len(fit.y))) is not None
    if not known:
        return f"it needs a separable loss with the method conjugate_derivatives; got {fit.loss!r}"
    return None


def newton_solvers(criterion: Criterion, p: float) -> list[Solver]:
    """Return the methods that apply, fastest first."""
    assert isinstance(criterion, Additive)
    assert criterion.power
    quadratic = quadratic_terms(criterion.fit) if p == 1 and criterion.power[1] in (1, 2) else None
    return [CompressedNewton(*quadratic), InteriorPoint()] if quadratic else [InteriorPoint()]
