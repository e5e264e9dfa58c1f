"""``verify`` for ``1 < p < inf``: the primal, the dual and (5.1), on one common rule."""

import math
from typing import Any

import numpy as np

from mklfeat import _certificate, _verify
from mklfeat._functional.lp import Estimate
from mklfeat._functional.representer import signed_power
from mklfeat._linalg import dot, p_norm
from mklfeat._pools import FinitePool
from mklfeat._report import Check
from mklfeat._solve import Request, Run, is_slack
from mklfeat._sources import GramSource
from mklfeat._working_set import Outcome, Task


def compare(outcomes: list[Outcome], estimates: list[Estimate], tol: float) -> dict[str, Any]:
    """Return a report's values, checks and status, for the feature side and the kernel side."""
    task, (feature, kernel) = estimates[0].task, outcomes
    lower = max(estimate.widened.bound.value for estimate in estimates)
    fields = _verify.compare(task, feature, kernel, tol)

    def from_primal(value: float) -> float:
        return _certificate.relative_gap(task.criterion, fields["V_Phi"], value)

    formed = estimates[1].outcome.answer
    checks = [Check("(5.1) attains the primal value", from_primal(formed.objective), tol)]
    if feature.answer.block_norms.any() and formed.coef.any() and not is_slack(task, formed):
        distance = _distance(task, feature, estimates[1].outcome)
        checks.append(
            Check("the primal omega is that of (5.1)", distance, _verify.vector_tolerance(tol))
        )
    if task.p == 2:
        checks.append(
            Check("the kernel (4.4) gives this value", from_primal(_ridge(task, tol)), tol)
        )
    error = max(estimate.error for estimate in estimates)
    bracket = max(
        _certificate.relative_gap(task.criterion, fields[side], lower) for side in ("E_G", "V_Phi")
    )
    checks.append(Check("the bounds meet, quadrature error included", bracket + error, tol))

    fields |= {"lower_bound": lower, "relative_gap": bracket + error}
    fields["checks"] += tuple(checks)
    if fields["status"] == "verified" and not all(check.passed for check in checks):
        # The finite problem's claims hold and imply these, so only accuracy can be wanting.
        fields["status"] = "inconclusive"
        fields["_remarks"] += ("The quadrature or the form (5.1) fell short of tol.",)
    return fields


def _distance(task: Task, feature: Outcome, formed: Outcome) -> float:
    """Return the distance between two directions in ``L^p``, mapped to the sphere of ``L^2``.

    Scaled like this, its square is at most their shortfall in Hoelder's inequality, for any p.
    """
    directions = []
    for side in (feature, formed):
        w = side.answer.weights * dot(task.pool.blocks(side.keys).factored().rows, side.answer.coef)
        directions.append(signed_power(w / p_norm(w, task.p), task.p / 2))
    return p_norm(np.subtract(*directions), 2) / math.sqrt(max(task.p, task.q))


def _ridge(task: Task, tol: float) -> float:
    """Return the value with the one kernel ``K = integral of phi phi'``."""
    assert isinstance(task.pool, FinitePool)
    rows = task.pool.source.blocks.factored().rows
    source = GramSource.read([dot(rows.T, rows)], rows.shape[1], normalize=False)
    single = Task(FinitePool(source), task.criterion, 1.0)
    return Run(single, Request(tol=tol / 10)).solve(single).answer.objective
