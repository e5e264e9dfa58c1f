"""``mu_max`` where the problem is not convex: the greatest ratio of loss saved to penalty paid.

``w = 0`` is optimal exactly when ``mu`` is at least that ratio, for every w. Dinkelbach's method
finds it: solve at one ``mu``, and take the answer's own ratio for the next.
"""

import math
from dataclasses import replace

import numpy as np

from mklfeat._base.errors import warn_if_inaccurate
from mklfeat._bounds.records import Lengths
from mklfeat._duality.instance import Instance
from mklfeat._duality.points import PrimalPoint
from mklfeat._objective.additive import AdditiveObjective
from mklfeat._solvers.run import Run
from mklfeat._solvers.settings import DEFAULT_TOL, Settings

_RATIO_TOL = 1e-7  # of each search, and the least rise of the ratio that is worth another
_MOST_SEARCHES = 40  # the method converges faster than linearly, but may first have to halve mu
#: Of each search. At the threshold a whole ray may tie with w = 0, and no budget would close that.
_MOST_SOLVES = 300
_STACK_LEVEL = 6  # of the caller of Problem.mu_max


def searched_mu_max(instance: Instance, objective: AdditiveObjective, descent: float) -> float:
    """Return the greatest ratio, given how fast the loss falls from ``w = 0`` in a convex norm."""
    limit = descent / objective.first_slope  # of the ratio, as w goes to 0
    # At a kink the steepest way down may take several kernels, which below p = 1 costs more.
    greatest = limit if instance.norm.is_convex or _starts_smoothly(objective) else 0.0
    mu = limit or _first_guess(objective, descent)
    run = Run(instance, Settings(tol=_RATIO_TOL, max_iter=_MOST_SOLVES))
    for _ in range(_MOST_SEARCHES):
        found = run.solve(replace(instance, objective=replace(objective, mu=mu)))
        ratio = _ratio(instance, objective, found.primal)
        if ratio > mu * (1 + _RATIO_TOL):
            mu = greatest = ratio
        elif greatest == 0:
            mu /= 2
        else:
            break
    warn_if_inaccurate(found.relative_gap, DEFAULT_TOL, _STACK_LEVEL)
    return greatest


def _ratio(instance: Instance, objective: AdditiveObjective, answer: PrimalPoint) -> float:
    total_loss, norm = objective.total_loss, instance.norm.value(answer.block_norms)
    paid = objective.penalty_rise(Lengths(norm))
    return (
        (total_loss.hints.baseline.value - total_loss.value(answer.fitted)) / paid
        if paid > 0
        else 0.0
    )


def _first_guess(objective: AdditiveObjective, descent: float) -> float:
    """Return the ratio that the loss would reach if it kept its first slope until it was gone."""
    loss = objective.total_loss.hints.removable
    paid = objective.penalty_rise(Lengths(loss / descent))
    return loss / paid if 0 < paid < math.inf and loss > 0 else objective.mu


def _starts_smoothly(objective: AdditiveObjective) -> bool:
    slopes = objective.total_loss.hints.first_subgradients()
    return slopes is not None and np.array_equal(*slopes)
