"""The convex problems that a search solves in place of a nonconvex one."""

from dataclasses import replace

from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._objective.additive import AdditiveObjective, as_additive
from mklfeat.penalties import NormPower


def additive_of(instance: Instance | Subproblem) -> AdditiveObjective:
    """Return an objective that is known to be a loss plus a penalty, as a nonconvex one is."""
    objective = as_additive(instance.objective)
    assert objective
    return objective


def stand_in(instance: Instance, mu: float = 1.0, exponent: float = 2.0) -> Instance:
    """Return the same loss and kernels with the penalty ``mu s^exponent``, and a convex norm."""
    objective = replace(additive_of(instance), penalty=NormPower(exponent), mu=mu)
    return replace(instance, objective=objective, norm=instance.norm.convex_hull)


def convex_part(instance: Instance) -> Instance:
    """Return what the solvers will be given: the instance itself, if it is convex."""
    return instance if instance.is_convex else stand_in(instance)
