"""``verify`` for ``1 < p < inf``: the primal, the dual and (5.1), on one common rule."""

import math
from dataclasses import replace

import numpy as np

from mklfeat._base.checks import Check
from mklfeat._base.linalg import dot, p_norm
from mklfeat._convex.powers import dual_exponent
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.instance import Instance
from mklfeat._kernel_sets.finite import FiniteSet
from mklfeat._kernel_sets.lists import GramList
from mklfeat._norms.lp import LpNorm
from mklfeat._problems.functional.lp import Estimate
from mklfeat._problems.functional.representer import signed_power
from mklfeat._problems.verification.comparison import Comparison, compare
from mklfeat._problems.verification.structure import vector_tolerance
from mklfeat._solvers.run import Run, is_slack
from mklfeat._solvers.settings import Settings


def compare_on_rule(
    certificates: list[Certificate], estimates: list[Estimate], tol: float
) -> Comparison:
    """Return a report's values, checks and status, for the feature side and the kernel side."""
    instance, (feature, kernel) = estimates[0].instance, certificates
    lower = max(estimate.widened.dual.value for estimate in estimates)
    finite = compare(instance, feature, kernel, tol)

    def from_primal(value: float) -> float:
        return instance.objective.relative_gap(finite.V_Phi, value)

    formed = estimates[1].certificate.primal
    checks = [Check("(5.1) attains the primal value", from_primal(formed.value), tol)]
    if feature.primal.block_norms.any() and formed.coef.any() and not is_slack(instance, formed):
        distance = _distance(instance, feature, estimates[1].certificate)
        checks.append(Check("the primal omega is that of (5.1)", distance, vector_tolerance(tol)))
    if instance.norm.p == 2:
        checks.append(
            Check("the kernel (4.4) gives this value", from_primal(_ridge(instance, tol)), tol)
        )
    error = max(estimate.error for estimate in estimates)
    bracket = max(
        instance.objective.relative_gap(value, lower) for value in (finite.E_G, finite.V_Phi)
    )
    checks.append(Check("the bounds meet, quadrature error included", bracket + error, tol))

    whole = replace(
        finite, lower_bound=lower, relative_gap=bracket + error, checks=(*finite.checks, *checks)
    )
    if finite.status != "verified" or all(check.passed for check in checks):
        return whole
    # The finite problem's claims hold and imply these, so only accuracy can be wanting.
    remark = "The quadrature or the form (5.1) fell short of tol."
    return replace(whole, status="inconclusive", remarks=(*finite.remarks, remark))


def _distance(instance: Instance, feature: Certificate, formed: Certificate) -> float:
    """Return the distance between two directions in ``L^p``, mapped to the sphere of ``L^2``.

    Scaled like this, its square is at most their shortfall in Hoelder's inequality, for any p.
    """
    directions = []
    for side in (feature, formed):
        w = side.primal.weights * dot(
            instance.kernel_set.matrices(side.keys).factored().rows, side.primal.coef
        )
        directions.append(signed_power(w / p_norm(w, instance.norm.p), instance.norm.p / 2))
    return p_norm(np.subtract(*directions), 2) / math.sqrt(
        max(instance.norm.p, dual_exponent(instance.norm.p))
    )


def _ridge(instance: Instance, tol: float) -> float:
    """Return the value with the one kernel ``K = integral of phi phi'``."""
    assert isinstance(instance.kernel_set, FiniteSet)
    rows = instance.kernel_set.kernel_list.matrices.factored().rows
    kernel_list = GramList.read([dot(rows.T, rows)], rows.shape[1], normalize=False)
    single = Instance(FiniteSet(kernel_list), instance.objective, LpNorm(1.0))
    return Run(single, Settings(tol=tol / 10)).solve(single).primal.value
