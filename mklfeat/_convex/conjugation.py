"""The conjugate of any DCP function, as CVXPY constraints or as a solver's value.

This module reads CVXPY's internal problem data; its tests pin what it
assumes. CVXPY writes ``f(x)`` as the conic program ``min c'z + c0`` subject to ``b - Az`` in
a cone ``K``, where ``z`` holds ``x`` and the auxiliary variables. By conic duality,

    f*(v) = min b'y - c0   subject to   A'y + c = (v in the slots of x),   y in the dual of K.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import magnitude
from mklfeat._convex import solving
from mklfeat._convex.terms import CLARABEL_STEPS, FEASIBILITY, Term

#: Near rounding first; then, if Clarabel overshoots and fails there, a tolerance that it can reach.
_TOLERANCES = (1e-12, 1e-9)
#: The widest gap and dual residual at which a value is used: a hundredth of the default ``tol``.
_VOUCHED = 1e-8
#: The primal residual allowed where the value does not rest on it.
_IDLE_RESIDUAL = 1e-4


def conjugate(term: Term, argument: cp.Expression, slope: cp.Expression) -> Term:
    """Return the conjugate of a scalar ``term``, as a function of ``argument``, at ``slope``."""
    # CVXPY replaces variables that have attributes, so follow a plain copy instead.
    point = cp.Variable(argument.size)
    problem = cp.Problem(cp.Minimize(term.cost), [*term.constraints, point == argument])
    options = {"ignore_dpp": True, "use_quad_obj": False}
    data, _, inverse = solving.compiled(problem, "CLARABEL", options)
    first_slot = data["param_prob"].var_id_to_col[point.id]
    slots = sparse.eye_array(len(data["c"]), point.size, k=-first_slot, format="csc")

    multipliers = cp.Variable(len(data["b"]), name="conjugate_multipliers")
    stationary = data["A"].T @ multipliers + data["c"] == slots @ slope
    return Term(
        data["b"] @ multipliers - inverse[-1]["offset"],
        [stationary, *_dual_cones(multipliers, data["dims"])],
    )


def accurate_minimum(
    cost: cp.Expression, constraints: list[cp.Constraint], unit: float, *, from_below: bool = False
) -> float:
    """Return a minimum that Clarabel vouches for, or raise ``SolverError``.

    The variables are of size ``unit``. Dividing ``b`` by it brings them all near 1, the user's
    latent ones and CVXPY's own included, which no rewriting of the expression could.

    A value ``from_below`` rests on the dual residual alone. That matters, because on second-order
    cones Clarabel's primal residual can grow again after the value has converged.
    """
    problem = cp.Problem(cp.Minimize(cost), constraints)
    form = solving.compiled(problem, "CLARABEL", {"ignore_dpp": True})
    with solving.quiet_solver():
        height = _change_units(form.data, unit)
    for tolerance in _TOLERANCES:
        raw = solving.run(problem, form, _clarabel_options(tolerance, from_below))
        status = str(raw.status)
        if status.endswith("Infeasible") or (status.endswith("Solved") and raw.r_dual <= _VOUCHED):
            with solving.quiet_solver():
                restored = SimpleNamespace(
                    x=unit * np.array(raw.x),
                    z=height * np.array(raw.z),
                    obj_val=unit * height * (raw.obj_val_dual if from_below else raw.obj_val),
                    **{name: getattr(raw, name) for name in ("status", "solve_time", "iterations")},
                )
            solving.unpack(problem, form, restored)
            return float(problem.solution.opt_val)
    raise SolverError(f"Clarabel stopped with the status {status}.")


def _change_units(data: dict[str, Any], unit: float) -> float:
    """Measure the variables in ``unit`` and bring the cost near 1; return the cost's divisor."""
    quadratic = unit * data["P"] if "P" in data else sparse.csc_array((len(data["c"]),) * 2)
    height = magnitude(np.append(data["c"], quadratic.data))
    data.update(b=data["b"] / unit, c=data["c"] / height, P=quadratic / height)
    return height


def _clarabel_options(tolerance: float, from_below: bool) -> dict[str, float]:
    """Aim at ``tolerance``. The "reduced" tolerances are what Clarabel settles for if it stalls."""
    options = dict(CLARABEL_STEPS)
    for name in ("tol_gap_abs", "tol_gap_rel", "tol_feas"):
        options |= {name: tolerance, f"reduced_{name}": _VOUCHED}
    return options | {"reduced_tol_feas": _IDLE_RESIDUAL if from_below else FEASIBILITY}


def _dual_cones(y: cp.Variable, cones: Any) -> Iterator[cp.Constraint]:
    """Constrain ``y`` to the dual cone, whose rows come in Clarabel's order."""
    row = cones.zero  # the dual of the zero cone is free

    def take(size: int) -> Any:
        nonlocal row
        row += size
        return y[row - size : row]

    if cones.nonneg:
        yield take(cones.nonneg) >= 0

    sizes = np.array(cones.soc, dtype=int)
    starts = row + np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        tips = starts[sizes == size]
        rest = y[(tips[:, None] + np.arange(1, size)).ravel()]
        yield cp.SOC(y[tips], cp.reshape(rest, (size - 1, len(tips)), order="F"))
    row += int(sizes.sum())

    for side in cones.psd:
        rows, columns = np.tril_indices(side)
        matrix = cp.Variable((side, side), PSD=True)
        scale = np.where(rows == columns, 1.0, np.sqrt(2))
        yield take(len(rows)) == cp.multiply(scale, matrix[rows, columns])

    if cones.exp:
        part = take(3 * cones.exp)
        yield cp.ExpCone(part[0::3] - part[1::3], -part[0::3], part[2::3])

    if len(cones.p3d):
        alpha = np.array(cones.p3d)
        part = take(3 * len(alpha))
        yield cp.PowCone3D(part[0::3] / alpha, part[1::3] / (1 - alpha), part[2::3], alpha)

    for exponents in cones.pnd:
        alpha = np.array(exponents)
        yield cp.PowConeND(take(len(alpha)) / alpha, take(1)[0], alpha)

    if row != y.size:
        raise NotImplementedError(f"CVXPY {cp.__version__} produced a cone that mklfeat lacks.")
