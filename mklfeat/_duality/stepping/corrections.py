"""The least-norm correction that makes an answer meet its equations exactly.

For each equation take a move that changes its residual by about 1 and the others by about 0, and
let ``N`` hold what the moves really do. If ``||I - N|| < 1`` then ``N`` is invertible, and the
combination ``-N^-1 r`` of the moves removes a residual ``r`` exactly. Only its size is needed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from mklfeat._base.exact import are_combinations, independent_columns, of_unit_size
from mklfeat._base.linalg import Indices, Matrix, Vector, dot
from mklfeat._base.rounding import FORMULA, Enclosure, sum_error
from mklfeat._duality.stepping.moves import Moves, Point, combined, free_columns
from mklfeat._kernel_sets.base import KernelSet
from mklfeat._kernel_sets.exact_range import twins_in
from mklfeat._objective.constraints import Constraints

#: The largest dense matrix that a correction may take.
_MOST_ENTRIES = 20_000_000
#: ``||I - N||`` is near rounding unless the equations are too ill-conditioned to be of use.
_LARGEST_DEFECT = 0.5


@dataclass(frozen=True, eq=False)
class Correction:
    """A move for each of the equations ``kept``, which imply the others."""

    kept: Indices
    moves: Point
    #: The sums along the rows of ``|I - N|``.
    defects: Vector

    def applied(self, point: Point, residuals: Enclosure) -> Point:
        """Enclose the corrected point, given the residuals of the point as it is."""
        misses = residuals.largest[self.kept]
        # N^-1 r = r + (I - N) N^-1 r, whose last factor is at most ||r|| / (1 - ||I - N||).
        most = misses + self.defects * misses.max(initial=0.0) / (1 - _LARGEST_DEFECT)
        return point.widened(self.moves, most)


class EqualityConstraints:
    """``A_u u + A_s s + A_z z + b = 0``, in the fitted values, lengths and latent variables."""

    def __init__(self, constraints: Constraints, kernel_set: KernelSet) -> None:
        self._matrix, self._constants = constraints.rules.linear_form
        m, n = constraints.fitted.size, constraints.lengths.size
        self._on_fitted, self._on_lengths = self._matrix[:, :m], self._matrix[:, m : m + n]
        self._on_latent, self._latent = self._matrix[:, m + n :], constraints.rules.latent_moves
        self._part, self._kernel_set = constraints.objective.unpenalized, kernel_set
        self._unit = constraints.unit

    def correction(self, moves: Moves | None, norm: float, n_blocks: int) -> Correction | None:
        """Prove one through these kernels, ``Z`` and the latent variables, or return None.

        A function of this ``norm`` counts as much as a move of the data's size in the others.
        """
        # A correction that changed the norm would spoil an equation that reads it.
        if moves and (self._on_lengths.nnz or not self._on_fitted.nnz):
            return None
        count, m = self._on_fitted.shape
        n_moves = moves.columns.shape[1] if moves else 0
        if count * (m + n_moves + self._latent.shape[0]) > _MOST_ENTRIES:
            return None
        free = free_columns(self._part)
        effects = np.hstack(
            [
                self._on_fitted @ (moves.columns if moves else np.zeros((m, 0))) * norm,
                self._on_fitted @ free.values * self._unit,
                (self._on_latent @ self._latent).toarray() * self._unit,
            ]
        )
        kept = independent_columns(of_unit_size(effects).T)
        if not (len(kept) and self._are_implied_by(kept, moves)):
            return None
        own, free_coef, latent = np.split(
            _right_inverse(effects[kept]), np.cumsum([n_moves, free.values.shape[1]])
        )
        change = combined(free, free_coef * self._unit)
        latent = self._latent @ (latent * self._unit)
        for sharp in (False, True)[: 1 + bool(moves and moves.features is None)]:
            function, ceilings = change, np.zeros((n_blocks, len(kept)))
            if moves and n_moves:
                function, ceilings = moves.made(own * norm, sharp=sharp)
                function = function.plus(change)
            made = Point(function, ceilings, Enclosure(latent, 0 * latent))
            if (defects := self._defects(kept, made)).max() <= _LARGEST_DEFECT:
                return Correction(kept, made, defects)
        return None

    def _defects(self, kept: Indices, moves: Point) -> Vector:
        on_fitted, on_latent = self._on_fitted[kept], self._on_latent[kept]
        effects = on_fitted @ moves.function.values + on_latent @ moves.latent.values
        sizes = abs(on_fitted) @ moves.function.largest + abs(on_latent) @ moves.latent.largest
        # CVXPY rounds a few times as it folds an expression's constants into one coefficient.
        rounding = FORMULA + sum_error(int(np.diff(self._matrix.indptr).max()))
        errors = abs(on_fitted) @ moves.function.errors + rounding * sizes
        defects = np.sum(np.abs(effects - np.eye(len(kept))) + errors, axis=1)
        return np.asarray(defects * (1 + sum_error(len(kept))))

    def _are_implied_by(self, kept: Indices, moves: Moves | None) -> bool:
        """Tell whether the other equations hold exactly wherever these do, as on repeated rows."""
        if len(kept) == len(self._constants):
            return True
        # Products with A_u are exact if each equation reads one fitted value, as u == y does.
        on_fitted, part = self._on_fitted, self._part
        if np.diff(on_fitted.indptr).max() <= 1 and (np.abs(on_fitted.data) == 1).all():
            free = np.column_stack([np.kron(part.columns, np.eye(part.n_outputs)), part.offset])
            on_fitted = on_fitted @ sparse.hstack([self._span_of(moves), sparse.csr_array(free)])
        others = [self._on_lengths, self._on_latent @ self._latent, self._constants[:, None]]
        rows = sparse.hstack([on_fitted, *others], format="csr")
        if rows.shape[0] * rows.shape[1] > _MOST_ENTRIES:
            return False
        columns = of_unit_size(rows.toarray()).T
        return are_combinations(columns[:, kept], np.delete(columns, kept, axis=1))

    def _span_of(self, moves: Moves | None) -> sparse.csr_array:
        """Return columns whose span holds the answer and every move, exactly."""
        if moves and moves.features is not None and not moves.features.entry_error:
            return sparse.csr_array(moves.features.rows.T)
        m, groups = len(self._part.columns), twins_in(self._kernel_set)
        indicators = sparse.eye_array(m, format="csr")[np.arange(m) if groups is None else groups]
        return sparse.kron(indicators, sparse.eye_array(self._part.n_outputs), format="csr")


def _right_inverse(matrix: Matrix) -> Matrix:
    """Return the one of least norm. Taking large columns first keeps small ones accurate."""
    order = np.argsort(-np.abs(matrix).max(axis=0))
    basis, triangle, pivots = qr(matrix.T[order], mode="economic", pivoting=True)
    inverse = np.empty(matrix.T.shape)
    inverse[np.ix_(order, pivots)] = solve_triangular(triangle, basis.T, check_finite=False).T
    return np.asarray(inverse + dot(inverse, np.eye(len(matrix)) - dot(matrix, inverse)))
