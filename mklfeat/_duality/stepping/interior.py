"""A point that meets the inequalities with room to spare, as Slater's condition asks for.

A solver proposes it, and nothing rests on its being inside: the step towards it is checked.
"""

import cvxpy as cp
import numpy as np
from scipy.linalg import svd

from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import Matrix, Vector, magnitude
from mklfeat._base.rounding import FORMULA, Enclosure
from mklfeat._convex.conic.conjugation import accurate_minimum
from mklfeat._duality.stepping.moves import Moves, Point, combined, free_columns
from mklfeat._objective.constraints import Constraints

#: The widest margin that is sought, as a share of the data's size. More would only go farther off.
_ENOUGH = 0.1
#: How many times as long as the answer its function may be.
_REACH = 2.0


def origin(answer: Point) -> Point:
    """Return ``w = 0``, which is inside any limit on the norm."""
    return Point(Enclosure.exact(0 * answer.function.values), 0 * answer.ceilings, answer.latent)


def along_answer(constraints: Constraints, answer: Point, centre: Vector) -> Point | None:
    """Seek it among the multiples of the answer's function. That takes no matrix."""
    found = _widest(constraints, centre, answer.function.values, answer.function.values[:, None])
    if found is None:
        return None
    (factor,), rest = found
    function = combined(
        Enclosure(answer.function.values[:, None], answer.function.errors[:, None]),
        np.array([factor]),
    )
    ceilings = abs(factor) * answer.ceilings * (1 + FORMULA)
    return Point(function.plus(rest.function), ceilings, rest.latent)


def among(
    moves: Moves, norm: float, constraints: Constraints, answer: Point, centre: Vector
) -> Point | None:
    """Seek it among the functions of a kernel, in which the answer has about this ``norm``."""
    if not moves.columns.size:
        return None
    vectors, sizes, turn = svd(moves.columns, full_matrices=False)
    found = _widest(constraints, centre, answer.function.values, vectors * (sizes * norm))
    if found is None:
        return None
    coordinates, rest = found
    values, ceilings = moves.made((norm * coordinates @ turn)[:, None])
    function = Enclosure(values.values[:, 0], values.errors[:, 0])
    return Point(function.plus(rest.function), ceilings[:, 0], rest.latent)


def _widest(
    constraints: Constraints, centre: Vector, own: Vector, columns: Matrix
) -> tuple[Vector, Point] | None:
    """Maximise the margin, with a combination of ``columns`` in place of the answer's ``own``.

    A combination of length 1 is taken to have the answer's norm. Return its coefficients, and the
    rest of the point: the move along ``Z``, and the latent variables.
    """
    rules, unit = constraints.rules, constraints.unit
    fitted, lengths, latent = np.split(centre, np.cumsum([len(own), constraints.lengths.size]))
    free = free_columns(constraints.objective.unpenalized)
    sizes = np.repeat(
        [unit, magnitude(lengths), magnitude(latent)], [len(fitted), len(lengths), len(latent)]
    )
    # Each new variable is of the data's size, as the solver's scaling takes all of them to be.
    scaled, margin = cp.Variable(columns.shape[1]), cp.Variable()
    free_coef = cp.Variable(free.values.shape[1]) if free.values.size else None
    change = columns / unit @ scaled + (0.0 if free_coef is None else free.values @ free_coef)
    within = [
        constraints.fitted == fitted - own + change,
        constraints.lengths >= cp.norm(scaled) * (lengths / unit),
        constraints.lengths <= _REACH * magnitude(lengths),
        cp.norm(scaled) <= _REACH * unit,
        margin <= _ENOUGH * unit,
        *([] if free_coef is None else [cp.norm(free_coef) <= unit]),
        *rules.with_margin(margin / unit, centre, sizes),
        *(cp.abs(leaf - leaf.value) <= magnitude(latent) for leaf in rules.latent),
    ]
    try:
        if not accurate_minimum(-margin, within, unit) < 0:
            return None
    except SolverError:
        return None
    if (found := rules.latent_values()) is None:
        return None
    move = combined(free, np.zeros(0) if free_coef is None else free_coef.value)
    return scaled.value / unit, Point(move, np.zeros(0), Enclosure.exact(found))
