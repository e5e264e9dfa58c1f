"""Solving along a grid of ``mu``, each point from the one before."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector, frozen
from mklfeat._bounds.records import Lengths
from mklfeat._duality.instance import Instance
from mklfeat._kernel_sets.products.scan import SCALE_SLACK
from mklfeat._objective.additive import AdditiveObjective
from mklfeat._problems.results.base import Present
from mklfeat._problems.results.path import Path
from mklfeat._problems.results.solution import Solution
from mklfeat._solvers.run import Run
from mklfeat._solvers.settings import Settings

#: Where a default grid ends: a fraction of ``mu_max`` or, without one, of its own top.
_BELOW_MU_MAX, _BELOW_TOP = 1e-3, 1e-5
#: Where the data give no scale, the grid starts at this multiple of the problem's own ``mu``.
_ABOVE_MU = 1e2
#: A solution holds three vectors of the targets' size, and about this much beside them.
_BYTES_OF_A_SOLUTION = 4000


def _require_room(instance: Instance, size: int) -> None:
    each = _BYTES_OF_A_SOLUTION + 3 * instance.objective.y.nbytes
    validation.require_memory(size * each, "A solution for each mu", "Use fewer values of mu.")


def default_grid(
    instance: Instance, objective: AdditiveObjective, mu_max: float, size: int
) -> Vector:
    """Fall three decades from ``mu_max``; without one, five from where the fit has barely begun."""
    _require_room(instance, size)
    if 0 < mu_max < math.inf:
        return np.geomspace(mu_max, _BELOW_MU_MAX * mu_max, size)
    top, loss = _ABOVE_MU * objective.mu, objective.total_loss.hints.removable
    descent = instance.kernel_set.scan(
        objective.hints.starting_dual(), instance.norm, slack=SCALE_SLACK
    ).dual_norm
    if descent > 0 and 0 < loss < math.inf:
        # Price the norm that would remove the loss, at its first slope, at ten times that loss.
        price = objective.penalty_rise(Lengths(loss / descent))
        top = 10 * loss / price if 0 < price < math.inf else top
    return np.geomspace(top, _BELOW_TOP * top, size)


def checked_mus(mus: Any) -> Vector:
    """Return a user's grid of ``mu``."""
    grid = validation.vector("mus", mus, per="solution")
    if grid.min() <= 0:
        raise InputError(f"mus must all be above 0; entry {grid.argmin()} is {grid.min():g}.")
    return grid


def trace_path(
    instance: Instance,
    objective: AdditiveObjective,
    mus: Vector,
    settings: Settings,
    present: Present[Solution],
    progress: bool,
) -> Path:
    """Solve from the largest ``mu`` down, each from the last; return them in the order given."""
    _require_room(instance, len(mus))
    order: Iterable[int] = np.argsort(-mus, kind="stable").tolist()
    if progress:
        from tqdm.auto import tqdm

        order = tqdm(order, desc="path", unit="mu")
    run, solutions = Run(instance, settings), {}
    for index in order:
        here = replace(instance, objective=replace(objective, mu=float(mus[index])))
        solutions[index] = present(here, run.solve(here), settings.tol, run.iterations)
    return Path(frozen(mus), tuple(solutions[index] for index in range(len(mus))))
