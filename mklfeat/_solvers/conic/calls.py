"""Calling a CVXPY solver: its name, its options for an accuracy, and its share of the budget."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp

from mklfeat._base.errors import InputError
from mklfeat._convex import solving, terms
from mklfeat._solvers.protocol import Budget

_ITERATION_LIMITS = {"CLARABEL": "max_iter", "SCS": "max_iters", "ECOS": "max_iters"}
_LEAST_RESIDUAL = 1e-13  # Clarabel's residuals stall here, though its gap may go on falling


def checked_solver(name: object) -> str:
    """Return the name of an installed CVXPY solver."""
    if isinstance(name, str) and name.upper() in ("CLARABEL", "SCS"):  # our own dependencies
        return name.upper()
    installed = cp.installed_solvers()
    if not isinstance(name, str) or name.upper() not in installed:
        raise InputError(
            f"solver {name!r} is not installed. Use 'newton' or one of CVXPY's installed solvers: "
            f"{', '.join(installed)}."
        )
    return name.upper()


def options_for(solver: str, tolerance: float) -> dict[str, Any]:
    """Return the options that ask a solver for this accuracy; none for a solver we do not know."""
    if solver == "SCS":
        return {"eps_abs": tolerance, "eps_rel": tolerance, "max_iters": terms.SCS_ITERATIONS}
    if solver != "CLARABEL":
        return {}
    gaps = {"tol_gap_abs": tolerance, "tol_gap_rel": tolerance}
    return {**terms.CLARABEL_STEPS, **gaps, "tol_feas": max(tolerance, _LEAST_RESIDUAL)}


def run_solver(problem: cp.Problem, solver: str, options: Mapping[str, Any], budget: Budget) -> str:
    """Solve within what is left of the budget, charge it, and return CVXPY's status."""
    if budget.limit is not None:
        if solver not in _ITERATION_LIMITS:
            raise InputError(f"max_iter is unknown to {solver}; use solver_options.")
        name, left = _ITERATION_LIMITS[solver], budget.limit - budget.used
        options = {**options, name: min(left, options.get(name, left))}
    budget.used += solving.solve(problem, solver, **options)
    return str(problem.status)
