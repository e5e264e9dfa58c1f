"""Checking a solver's claim that a problem is infeasible or unbounded."""

import math
from typing import NoReturn

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import InputError, SolverError, UnprovedVerdictError
from mklfeat._base.linalg import Vector
from mklfeat._convex import terms
from mklfeat._convex.rays import is_proved_empty
from mklfeat._duality.dual import trivial_bound
from mklfeat._duality.infeasibility import refuse_out_of_reach
from mklfeat._duality.instance import Subproblem
from mklfeat._formulations import BUILDERS
from mklfeat._solvers.conic.units import Targets, natural_units


def raise_verdict(subproblem: Subproblem, solver: str, status: str) -> NoReturn:
    """Raise the error that a ray proves, after a solver has stopped with no answer.

    A problem is infeasible if no function within its limits on the norm meets its constraints.
    It is unbounded if ``w = 0`` does, and the kernel side, its dual, has no point. The status
    itself counts for nothing.
    """
    objective = subproblem.objective
    if objective.baseline.value == math.inf:
        if (miss := _least_miss(subproblem)) is not None:
            refuse_out_of_reach(subproblem, miss)
    elif trivial_bound(objective).value == -math.inf and _has_no_dual_point(subproblem):
        raise InputError(
            "The problem is unbounded below: the loss falls faster than the penalty grows. "
            "Check the loss's sign (check_loss tests that it is nonnegative), or raise mu."
        )
    raise UnprovedVerdictError(
        f"{solver} gave up with the status {status}, but no ray bears that out, so it may be poor "
        "scaling. Bring y and the kernels nearer to 1, or try another solver or formulation."
    )


def _in_natural_units(subproblem: Subproblem) -> Subproblem:
    # The targets keep their units, since only probes say that a loss is the same in others.
    objective = subproblem.objective
    return natural_units(subproblem, Targets(objective, objective.unpenalized)).convert(subproblem)


def _has_no_dual_point(subproblem: Subproblem) -> bool:
    problem = BUILDERS["kernel"](_in_natural_units(subproblem)).problem
    return is_proved_empty([*problem.constraints, *problem.objective.expr.domain])


def _least_miss(subproblem: Subproblem) -> Vector | None:
    """Propose a ray: the shortest way from a function to the fitted values that are allowed."""
    side = BUILDERS["feature"](_in_natural_units(subproblem)).problem
    prediction, *others = side.constraints
    miss = prediction.expr
    try:
        terms.minimum(cp.norm(miss), [*others, *side.objective.expr.domain])
    except SolverError:
        return None
    return np.zeros(miss.size) if miss.value is None else np.asarray(miss.value)
