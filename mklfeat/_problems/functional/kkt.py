"""The KKT conditions of a ``FunctionalProblem``, whose blocks are its atoms or its nodes."""

from dataclasses import replace

import numpy as np

from mklfeat._base.box import Box
from mklfeat._base.errors import InputError
from mklfeat._duality.blocks import evaluate_blocks
from mklfeat._duality.instance import Instance
from mklfeat._kernel_sets.products.scan import Keys
from mklfeat._problems.functional.lp import LpInstance
from mklfeat._problems.functional.measures import MeasureSet
from mklfeat._problems.functional.solution import FunctionalSolution
from mklfeat._problems.kkt import conditions
from mklfeat._problems.results.kkt import KKT
from mklfeat._problems.samples import read_free_coef

_ON_NODES = "The integrals are those of the solution's quadrature."


def kkt_of(whole: Instance | LpInstance, box: Box, solution: FunctionalSolution) -> KKT:
    """Check a measure on its atoms, or a function on the nodes of its rule."""
    if not isinstance(solution, FunctionalSolution):
        raise InputError(f"solution must come from solve(); got {type(solution).__name__}.")
    is_measure, m = isinstance(whole, Instance), len(whole.objective.y)
    same_box = solution._box.sides == box.sides
    if not same_box or (solution._rule is None) != is_measure or len(solution.dual_point) != m:
        raise InputError(
            "The solution does not fit this problem: the two must have the same box and the same "
            "number of functionals, and p = 1 in both or in neither."
        )
    keys: Keys
    if isinstance(whole, Instance):
        assert isinstance(whole.kernel_set, MeasureSet)
        assert solution.atoms is not None
        assert solution.amplitudes is not None
        instance, theta, w = whole, solution.atoms, solution.amplitudes
        if not len(w):  # the zero measure, which may as well sit in the middle
            theta, w = box.parameters(np.full((1, box.dimension), 0.5)), np.zeros(1)
        keys = whole.kernel_set.keys_at(theta)
    else:
        assert solution._rule
        theta, weights = solution._rule.nodes
        instance, keys = whole.on(theta, weights), range(len(weights))
        w = weights ** (1 / whole.p) * solution.omega(theta)
    free_coef = read_free_coef(instance.objective.unpenalized, solution.intercept, None)
    answer = evaluate_blocks(instance.subproblem(keys), w, free_coef, solution.dual_coef)
    names = ["theta = " + ", ".join(f"{x:.6g}" for x in np.ravel(point)) for point in theta]
    found = conditions(instance, keys, names, answer, solution.dual_point, solution.tol)
    return found if is_measure else replace(found, notes=(*found.notes, _ON_NODES))
