"""Both bounds once more, from whole Gram matrices, where factors leave too much to be charged."""

import math
from dataclasses import replace

from mklfeat._duality.answers import evaluate
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.dual import instance_bound
from mklfeat._duality.instance import Instance
from mklfeat._duality.points import better
from mklfeat._kernel_sets.products.scan import NearDual

#: The lower bound bears about a quarter of the charge for a remainder. If it has lost less than
#: this share of the gap, the gap has another cause.
_TELLING_SHARE = 0.01


def without_remainder(instance: Instance, certificate: Certificate, tol: float) -> Certificate:
    """Value the same two points again, if the remainder may be what keeps the gap above ``tol``."""
    answer, bound = certificate.primal, certificate.dual
    if answer.gap_to(bound.value) <= tol or not instance.is_convex:
        return certificate
    if (whole := instance.kernel_set.unabridged()) is None:
        return certificate
    scan = instance.kernel_set.scan(bound.point, instance.norm)
    near = NearDual(bound.point, 0.0)
    ceiling = instance.kernel_set.ceiling(
        near, scan, instance.norm, certificate.keys, sharp=True
    ).norm
    # The lower bound falls with the dual norm at the rate of the answer's norm.
    lost = (ceiling - scan.dual_norm) * float(answer.block_norms.sum())
    if lost < _TELLING_SHARE * (answer.value - bound.value) < math.inf:
        return certificate

    instance = replace(instance, kernel_set=whole)
    subproblem = instance.subproblem(certificate.keys)
    again = evaluate(subproblem, answer.weights, answer.coef, answer.free_coef, answer.blocks)
    dual = instance_bound(instance, bound.point, again, certificate.keys, bound.repaired)
    if again.gap_to(dual.value) > tol and scan.dual_norm > 0:
        # Where the penalty caps the dual norm, the charge has shrunk the point itself. Undo that.
        restored = bound.point * (ceiling / scan.dual_norm)
        dual = better(dual, instance_bound(instance, restored, again, certificate.keys))
    return certificate.merged(replace(certificate, primal=again, dual=dual))
