"""Checking a solver's claim that a problem is infeasible or unbounded."""

import math
from typing import NoReturn

from mklfeat._base.errors import InfeasibleError, InputError, UnprovedVerdictError
from mklfeat._convex.rays import is_proved_empty
from mklfeat._duality.dual import trivial_bound
from mklfeat._duality.instance import Subproblem
from mklfeat._formulations import BUILDERS
from mklfeat._solvers.conic.units import Targets, natural_units


def raise_verdict(subproblem: Subproblem, solver: str, status: str) -> NoReturn:
    """Raise the error that a ray proves, after a solver has stopped with no answer.

    A problem is infeasible if its feature side has no point. It is unbounded if that has one and
    the kernel side, its dual, has none. The status itself counts for nothing.
    """
    objective = subproblem.objective
    if objective.baseline.value == math.inf:
        if _has_no_point(subproblem, "feature"):
            raise InfeasibleError(
                "No function of these kernels meets the constraints of the loss and the penalty. "
                "Loosen them, or add kernels."
            )
    elif trivial_bound(objective).value == -math.inf and _has_no_point(subproblem, "kernel"):
        raise InputError(
            "The problem is unbounded below: the loss falls faster than the penalty grows. "
            "Check the loss's sign (check_loss tests that it is nonnegative), or raise mu."
        )
    raise UnprovedVerdictError(
        f"{solver} gave up with the status {status}, but no ray bears that out, so it may be poor "
        "scaling. Bring y and the kernels nearer to 1, or try another solver or formulation."
    )


def _has_no_point(subproblem: Subproblem, side: str) -> bool:
    # The targets keep their units, since only probes say that a loss is the same in others.
    objective = subproblem.objective
    units = natural_units(subproblem, Targets(objective, objective.unpenalized))
    problem = BUILDERS[side](units.convert(subproblem)).problem
    return is_proved_empty([*problem.constraints, *problem.objective.expr.domain])
