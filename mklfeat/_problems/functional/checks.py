"""``verify`` for ``1 < p < inf``: the primal, the dual and (5.1), on one common rule."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from mklfeat._base.checks import Check
from mklfeat._base.linalg import dot, p_norm
from mklfeat._bounds.norms import LpNorm, dual_exponent
from mklfeat._bounds.records import relative_gap
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.instance import Instance
from mklfeat._kernel_sets import forming
from mklfeat._kernel_sets.finite import FiniteSet
from mklfeat._kernel_sets.lists import GramList
from mklfeat._problems.functional.lp import Side
from mklfeat._problems.functional.representer import signed_power
from mklfeat._problems.functional.solution import FunctionalSolution
from mklfeat._problems.results.report import Report
from mklfeat._problems.verification.comparison import compare
from mklfeat._problems.verification.structure import vector_tolerance
from mklfeat._solvers.run import Run
from mklfeat._solvers.settings import Settings
from mklfeat._solvers.special_cases import is_slack

_RIDGE_MARGIN = 10  # the comparison is held to tol, so its own solve must be closer


def compare_on_rule(
    feature: Side, kernel: Side, tol: float, shown: list[FunctionalSolution], description: str
) -> Report[FunctionalSolution]:
    """Compare the two sides as on any list of kernels, and add the checks of (5.1)."""
    instance, estimates = feature.estimate.instance, (feature.estimate, kernel.estimate)
    finite = compare(instance, feature.found, kernel.found, tol, shown, description)
    checks = _form_checks(instance, feature.found, kernel.estimate.certificate, finite.V_Phi, tol)

    lower = max(estimate.widened.dual.value for estimate in estimates)
    error = max(estimate.error for estimate in estimates)
    unit = feature.found.primal.unit
    bracket = max(relative_gap(value, lower, unit) for value in (finite.E_G, finite.V_Phi))
    checks.append(Check("the bounds meet, quadrature error included", bracket + error, tol))

    whole = replace(
        finite, lower_bound=lower, relative_gap=bracket + error, checks=(*finite.checks, *checks)
    )
    if finite.status not in ("verified", "unproved") or all(check.passed for check in checks):
        return whole
    # The finite problem's claims hold and imply these, so only accuracy can be wanting.
    remark = "The quadrature or the form (5.1) fell short of tol."
    return replace(whole, status="inconclusive", _remarks=(*finite._remarks, remark))


def _form_checks(
    instance: Instance, feature: Certificate, formed: Certificate, value: float, tol: float
) -> list[Check]:
    """Compare the primal answer and its ``value`` with (5.1), ``formed`` from the dual."""
    gap, answer = partial(relative_gap, unit=feature.primal.unit), formed.primal
    checks = [Check("(5.1) attains the primal value", gap(value, answer.value), tol)]
    if feature.primal.block_norms.any() and answer.coef.any() and not is_slack(instance, answer):
        distance = _distance(instance, feature, formed)
        checks.append(Check("the primal omega is that of (5.1)", distance, vector_tolerance(tol)))
    if instance.norm.p == 2:
        ridge_gap = gap(value, _ridge(instance, tol))
        checks.append(Check("the kernel (4.4) gives this value", ridge_gap, tol))
    return checks


def _distance(instance: Instance, feature: Certificate, formed: Certificate) -> float:
    """Return the distance between two directions in ``L^p``, mapped to the sphere of ``L^2``.

    Scaled like this, its square is at most their shortfall in Hoelder's inequality, for any p.
    """
    directions = []
    for side in (feature, formed):
        w = side.primal.weights * dot(
            forming.factored(instance.kernel_set.matrices(side.keys)).rows, side.primal.coef
        )
        directions.append(signed_power(w / p_norm(w, instance.norm.p), instance.norm.p / 2))
    return p_norm(np.subtract(*directions), 2) / math.sqrt(
        max(instance.norm.p, dual_exponent(instance.norm.p))
    )


def _ridge(instance: Instance, tol: float) -> float:
    """Return the value with the one kernel ``K = integral of phi phi'``."""
    assert isinstance(instance.kernel_set, FiniteSet)
    rows = forming.factored(instance.kernel_set.kernel_list.matrices).rows
    kernel_list = GramList.read([dot(rows.T, rows)], rows.shape[1:], normalize=False)
    single = Instance(FiniteSet(kernel_list), instance.objective, LpNorm(1.0))
    return Run(single, Settings(tol=tol / _RIDGE_MARGIN)).solve(single).primal.value
