"""Evidence that a program has no feasible point, or no minimum. A solver's status is neither."""

import math
from collections.abc import Callable
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._base.linalg import magnitude
from mklfeat._convex.conic_form import conic_form
from mklfeat._convex.minorants import Minorants
from mklfeat._convex.terms import Term

#: Distances along a ray: far beyond any data, though their squares are still floats.
_DISTANCES = (1e30, 1e60, 1e90)
#: A logarithm falls equally between those, and anything with a minimum by less and less.
_STEADY = 0.99


def is_proved_empty(constraints: list[cp.Constraint]) -> bool:
    """Tell whether Farkas's lemma proves that no point meets these constraints.

    In conic form they say that ``b - A z`` is in a cone. Let ``f(t)`` be 0 if some ``t b - A z``
    is, and otherwise infinite. A minorant of ``f`` that is positive at 1 is then the proof, and
    its multipliers are the ray.
    """
    form = conic_form(Term(cp.Constant(0.0), constraints), cp.Variable(1)).minimised(1)
    column = sparse.csr_array(form.limits[:, None] / magnitude(form.limits))
    tie = -sparse.eye_array(1, 1)
    homogeneous = replace(
        form,
        matrix=sparse.block_array([[None, tie], [form.matrix, -column]], format="csr"),
        limits=np.zeros(len(form.limits) + 1),
        cost=np.zeros(len(form.cost) + 1),
        cones=replace(form.cones, zero=form.cones.zero + 1),
        size=1,
    )
    found = Minorants(homogeneous).near(np.ones(1), np.zeros(1))
    if found is None or found.doubt is not None:
        return False
    return bool(found.height + found.slope[0] - found.error[0] > 0)


def falls_without_end(along: Callable[[float], float]) -> bool:
    """Tell whether a function of the distance along a ray is still falling steadily far out."""
    with np.errstate(all="ignore"):
        near, far, farther = (along(distance) for distance in _DISTANCES)
    return farther < far < near < math.inf and far - farther >= _STEADY * (near - far)
