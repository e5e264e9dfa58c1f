"""Evidence that a program has no feasible point, or no minimum. A solver's status is neither."""

import math
from collections.abc import Callable
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from mklfeat._base.errors import SolverError
from mklfeat._base.exact import of_unit_size
from mklfeat._base.linalg import Vector, unit_vector
from mklfeat._convex.conic.conic_form import conic_form
from mklfeat._convex.conic.equations import NoProofError
from mklfeat._convex.conic.multipliers import InteriorDual
from mklfeat._convex.terms import Term

#: Distances along a ray: far beyond any data, though their squares are still floats.
_DISTANCES = (1e30, 1e60, 1e90)
#: A logarithm falls equally between those, and anything with a minimum by less and less.
_STEADY = 0.99


def farkas_ray(
    constraints: list[cp.Constraint], miss: cp.Expression, *, is_rounded: bool = False
) -> Vector | None:
    """Prove that ``miss`` is 0 at no point that meets these constraints, or return None.

    In conic form all this says that ``b - A z`` is in a cone. By Farkas's lemma no ``z`` does if
    some ``y`` in the dual cone has ``A'y = 0`` and ``b'y = -1``. An exact ``y`` is enclosed, and
    its part ``a`` on ``miss`` is returned: ``a'miss > 0`` wherever the constraints hold.

    The enclosure is wide enough to hold even if each coefficient has been rounded four times.
    But rounding can make equations repeat each other, so if ``miss`` ``is_rounded``, a proof may
    not rest on that for any variable that it reads twice.
    """
    form = conic_form(Term(cp.Constant(0.0), constraints), miss)
    limits = sparse.csr_array(of_unit_size(form.limits[:, None]))
    rays = replace(
        form,
        matrix=sparse.hstack([form.matrix, limits], format="csr"),
        cost=unit_vector(len(form.cost) + 1, len(form.cost)),
    )
    try:
        prover = InteriorDual.of(rays, np.zeros((form.size, 0)))
    except (NoProofError, SolverError):
        return None
    is_read_twice = (prover.form.matrix[: form.size] != 0).sum(axis=0) > 1
    if is_rounded and (prover.equations.dependent & is_read_twice).any():
        return None
    return -prover.inner.values[: form.size]


def is_proved_empty(constraints: list[cp.Constraint]) -> bool:
    """Tell whether Farkas's lemma proves that no point meets these constraints."""
    return farkas_ray(constraints, cp.Variable(1)) is not None


def falls_without_end(along: Callable[[float], float]) -> bool:
    """Tell whether a function of the distance along a ray is still falling steadily far out."""
    with np.errstate(all="ignore"):
        near, far, farther = (along(distance) for distance in _DISTANCES)
    return farther < far < near < math.inf and far - farther >= _STEADY * (near - far)
