"""Solving both sides independently, and checking the paper's claims on the two answers."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mklfeat import _certificate
from mklfeat._criterion import Additive
from mklfeat._errors import InputError
from mklfeat._linalg import EPSILON, Vector, inner, magnitude, p_norm
from mklfeat._norms import weights_from_blocks
from mklfeat._report import Check, Report, Side
from mklfeat._solve import Request, Run, is_slack
from mklfeat._terms import FEASIBILITY, feasibility_unit
from mklfeat._working_set import Outcome, Task


def requests(task: Task, solver: Any, tol: Any) -> tuple[Request, Request]:
    """Check ``verify``'s arguments, and return the feature side's request and the kernel side's."""
    if isinstance(solver, str) and solver.lower() == "newton":
        raise InputError(
            "verify solves the two sides separately through CVXPY, and 'newton' solves only one. "
            "Name a CVXPY solver such as 'CLARABEL' or 'SCS', or use solve(solver='newton')."
        )
    return Request.read(task, "feature", solver, tol), Request.read(task, "kernel", solver, tol)


def verify(
    task: Task,
    solver: Any,
    tol: Any,
    present: Callable[[Outcome, float, int], Side],
    description: str,
) -> Report[Side]:
    """Solve both sides, each with a working set of its own, and compare them."""
    outcomes, sides = [], []
    for request in requests(task, solver, tol):
        run = Run(task, request)
        outcomes.append(run.solve(task))
        sides.append(present(outcomes[-1], request.tol, run.iterations))
    return Report(
        feature=sides[0],
        kernel=sides[1],
        description=description,
        **compare(task, outcomes[0], outcomes[1], float(tol)),
    )


def vector_tolerance(tol: float) -> float:
    """Near a minimum a value errs by the square of its point's error, so points get the root."""
    return 5 * math.sqrt(tol)


def compare(task: Task, feature: Outcome, kernel: Outcome, tol: float) -> dict[str, Any]:
    """Return a report's values, checks and status."""
    criterion = task.criterion
    feature, kernel = _recomputed(task, feature), _recomputed(task, kernel)
    ours, theirs = feature.answer, kernel.answer
    v_phi = criterion.value(ours.fitted, p_norm(ours.block_norms, task.p))
    e_g = criterion.value(
        theirs.fitted, _certificate.kernel_norm(theirs.weights, theirs.block_norms)
    )
    lower = max(feature.bound.value, kernel.bound.value) + 0.0
    bracket = max(_certificate.relative_gap(criterion, value, lower) for value in (e_g, v_phi))
    values = [
        Check("E_G = V_Phi", _certificate.relative_gap(criterion, e_g, v_phi), tol),
        Check("the lower bound meets both", bracket, tol),
    ]
    structure, remarks = _structure(task, feature, kernel, vector_tolerance(tol))

    unit = _certificate.gap_unit(criterion, min(e_g, v_phi))
    solved = max(feature.gap(criterion), kernel.gap(criterion)) <= tol
    if abs(e_g - lower) > tol * abs(e_g) and unit > abs(e_g):
        remarks.append(f"The objective is nearly 0, so gaps are relative to {unit:.3g} instead.")
    unmet = [check for check in structure if not check.passed]
    if lower - min(ours.objective, theirs.objective) > tol * unit + _noise(task, feature, kernel):
        status = "failed"
        remarks.append("The lower bound exceeds an upper bound. Test the loss with check_loss.")
    elif not solved:
        status = "inconclusive"
        remarks.append("A solver fell short of tol, so the claims are neither shown nor refuted.")
    elif not unmet and all(check.passed for check in values):
        status = "verified"
    else:
        # A gap pins the points down only as far as the penalty weighs in the objective.
        weight = abs(inner(kernel.bound.point, theirs.fitted - theirs.intercept)) / unit
        refuted = any(check.residual * math.sqrt(weight) > check.tolerance for check in unmet)
        status = "failed" if refuted or values[0].residual > 2 * tol else "inconclusive"
        remarks += (
            []
            if status == "failed"
            else ["The objective is too flat to fix the solution; lower tol."]
        )
    return {
        "E_G": e_g,
        "V_Phi": v_phi,
        "lower_bound": lower,
        "relative_gap": bracket,
        "checks": (*values, *structure),
        "status": status,
        "_remarks": tuple(remarks),
    }


def _noise(task: Task, *sides: Outcome) -> float:
    """Return how far rounding in the fitted values, and forgiven constraints, move a value."""
    criterion = task.criterion
    forgiven = max(criterion.infeasibility(side.answer.fitted, 0.0) for side in sides)
    unit = feasibility_unit(criterion.y, criterion.fit_intercept)
    error = 8 * EPSILON * magnitude(criterion.y) + min(forgiven, FEASIBILITY) * unit
    return error * max(p_norm(side.bound.point, 1) for side in sides)


def _recomputed(task: Task, outcome: Outcome) -> Outcome:
    """Take nothing from a side but its ``(lambda, c, b)`` and its bound."""
    found = outcome.answer
    model = task.model(outcome.keys)
    return replace(
        outcome,
        answer=_certificate.evaluate(
            model, found.weights, found.coef, found.intercept, shrink=False
        ),
    )


def _structure(
    task: Task, feature: Outcome, kernel: Outcome, allowed: float
) -> tuple[list[Check], list[str]]:
    """Check the optimality conditions; solutions need not be unique, so weights may differ."""
    p, sides = task.p, (feature, kernel)
    active = [side for side in sides if side.answer.block_norms.any()]
    checks, remarks = [], []
    if active:
        law = (
            "(3.4) weight = ||w_r|| / ||w||_1"
            if p == 1
            else "(3.8) weight = (||w_r|| / ||w||_p)^(2-p)"
        )
        checks.append(Check(law, max(_weight_error(side.answer, p) for side in active), allowed))
        pairs = [(side, side) for side in active]
        if len(active) == 2 and not any(is_slack(task, side.answer) for side in sides):
            pairs += [(feature, kernel), (kernel, feature)]
        dual_norms = {
            side: task.pool.scan(
                side.answer.coef, task.q, near=side.keys, slack=allowed / 100
            ).dual_norm
            for side in active
        }
        errors = [abs(dual_norms[side] / p_norm(side.answer.block_norms, p) - 1) for side in active]
        errors += [
            1 - _alignment(task, w, gamma.answer.coef) / (dual_norms[gamma] or math.inf)
            for w, gamma in pairs
        ]
        law = (
            "||Gamma_r|| peaks at ||w||_1 on the support"
            if p == 1
            else "||Gamma||_q = ||w||_p, in Hoelder's equality"
        )
        checks.append(Check(law, max(errors), allowed))
    else:
        remarks.append("At w = 0 the conditions on the weights and on Gamma say nothing.")
    if p == 1:
        atoms = max(int(np.count_nonzero(side.answer.block_norms)) for side in sides)
        checks.append(Check("at most m + 1 active kernels", atoms, len(task.criterion.y) + 1))
    if (difference := _fitted_difference(task, feature.answer, kernel.answer)) is not None:
        checks.append(Check("the fitted values agree", difference, allowed))
    else:
        remarks.append("The fitted values need not be unique here, so they are not compared.")
    return checks, remarks


def _weight_error(answer: _certificate.Answer, p: float) -> float:
    """Return the weights' relative errors, averaged by each block's share of the norm."""
    used = answer.block_norms > 0
    expected = weights_from_blocks(answer.block_norms, p)[used]
    shares = (answer.block_norms[used] / p_norm(answer.block_norms, p)) ** p
    return inner(shares, np.abs(answer.weights[used] / expected - 1))


def _alignment(task: Task, side: Outcome, coef: Vector) -> float:
    """Return ``sum_r ||w_r|| ||Gamma_r|| / ||w||_p``, which peaks at ``||Gamma||_q``."""
    block_norms = side.answer.block_norms
    return inner(block_norms, task.pool.blocks(side.keys).gamma_norms(coef)) / p_norm(
        block_norms, task.p
    )


def _fitted_difference(
    task: Task, first: _certificate.Answer, second: _certificate.Answer
) -> float | None:
    """Return the relative distance between the parts of the fit that are unique, if any is."""
    criterion = task.criterion
    if not isinstance(criterion, Additive):
        return None
    if criterion.fit.loss.strictly_convex:
        difference = first.fitted - second.fitted
    elif task.p > 1 and criterion.power and criterion.power[1] > 1:  # w is unique, if b is not
        difference = first.fitted - first.intercept - second.fitted + second.intercept
    else:
        return None
    roots, level = np.sqrt(criterion.fit.weights), criterion.baseline[0]
    # The typical residual at w = 0, in the units of u, or else the size of the fit itself.
    slope = (
        p_norm(criterion.fit.subgradients(np.full(len(roots), level))[0], 1)
        if math.isfinite(criterion.baseline[1])
        else math.inf
    )
    typical = abs(criterion.baseline[1]) / slope if 0 < slope < math.inf else 0.0
    size = max(p_norm(roots * (first.fitted - level), 2), typical * p_norm(roots, 2))
    return p_norm(roots * difference, 2) / (size or 1.0)
