"""Which search a nonconvex instance needs."""

from dataclasses import replace

from mklfeat._duality.instance import Instance
from mklfeat._solvers.nonconvex.branching import BranchAndBound
from mklfeat._solvers.nonconvex.norm_search import NormSearch
from mklfeat._solvers.nonconvex.protocol import OpenRoute, Search
from mklfeat._solvers.settings import Settings


def search_for(instance: Instance, settings: Settings, open_route: OpenRoute) -> Search | None:
    """Return the search for this instance, or None if it is convex."""
    if instance.is_convex:
        return None
    search = NormSearch if instance.norm.is_convex else BranchAndBound
    return search(replace(instance, objective=instance.objective.centred), settings, open_route)
