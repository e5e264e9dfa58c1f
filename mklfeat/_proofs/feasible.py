"""An exactly feasible dual point near any given one, in rational arithmetic."""

from functools import partial

import numpy as np
from flint import fmpq, fmpq_mat

from mklfeat._proofs.balls import Rationals, as_array, each
from mklfeat._proofs.terms import LossFormulas

#: Each round drops the entries that the last one pushed past 0. One or two do for a good point.
_MOST_ROUNDS = 8


def feasible(
    dual: Rationals, loss: LossFormulas, y: Rationals, weights: Rationals, columns: Rationals
) -> Rationals:
    """Return ``a`` with ``Z'a = 0``, whose slopes ``-a / weight`` are in the domain of ``A*``.

    Both sets hold 0, so any multiple of ``a`` between 0 and 1 is feasible too. The last lines check
    the point, so the proof does not rest on how it was found.
    """

    def clip(y: fmpq, weight: fmpq, a: fmpq) -> fmpq:
        return -weight * loss.clip(y, -a / weight) if weight else fmpq(0)

    clipped = partial(each, clip, y, weights[:, None])
    start = clipped(dual)
    # Where slopes sum to 0, each sample's likeliest class makes up the sum.
    last = (y * weights[:, None] - start).argmax(axis=1) if loss.sums_to_zero else None
    for _ in range(_MOST_ROUNDS):
        point = _balanced(start, columns, last)
        inside = clipped(point)
        if not (crossed := (inside == 0) & (point != 0)).any():
            break
        start = np.where(crossed, inside, start)
    outside = inside != point
    point = point * min(inside[outside] / point[outside], default=fmpq(1))

    is_in_domain = (clipped(point) == point).all()
    is_balanced = (_product(columns.T, point) == 0).all()
    has_zero_sums = not loss.sums_to_zero or (point.sum(axis=1) == 0).all()
    return np.asarray(point if is_in_domain and is_balanced and has_zero_sums else 0 * point)


def _balanced(dual: Rationals, columns: Rationals, last: np.ndarray | None) -> Rationals:
    """Reach ``Z'a = 0`` by moving each entry in proportion to its size, so that zeros stay."""
    if last is None:
        return np.column_stack([_orthogonal(output, columns) for output in dual.T])
    (m, n_outputs), unit = dual.shape, np.eye(dual.shape[1], dtype=object)
    # What entry (j, t) adds to Z'a, with the change that it forces on entry (j, last[j]).
    effects = (unit - unit[last, None])[..., None] * columns[:, None, None, :]
    flat = effects.reshape(dual.size, n_outputs * columns.shape[1])
    point = _orthogonal(dual.ravel(), flat).reshape(dual.shape)
    point[np.arange(m), last] -= point.sum(axis=1)
    return point


def _orthogonal(vector: Rationals, columns: Rationals) -> Rationals:
    """Return ``a - |a| Z g``, where ``Z'|a| Z g = Z'a``. Such a ``g`` exists, whatever the rank."""
    moves = abs(vector)[:, None] * columns
    system = _product(columns.T, np.column_stack([moves, vector]))
    reduced, rank = fmpq_mat(*system.shape, system.ravel().tolist()).rref()
    g = np.full((columns.shape[1], 1), fmpq(0))
    for row in as_array(reduced)[:rank]:
        g[np.argmax(row != 0)] = row[-1]
    return np.asarray(vector - _product(moves, g)[:, 0])


def _product(left: Rationals, right: Rationals) -> Rationals:
    first, second = (fmpq_mat(*side.shape, side.ravel().tolist()) for side in (left, right))
    return as_array(first * second)
