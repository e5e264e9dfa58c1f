"""A family's Gram matrices on a fine grid, as combinations of a few of them.

The grid is visited once. From then on, ``a' G a`` at every grid point costs only those few, for
any ``a``. A smooth stretch needs hardly any, and a narrow peak brings in its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import interpolative

from mklfeat._base.linalg import Matrix, Vector, dot

_PRECISION = 1e-12  # of the combinations: far below any tol, and above the sketches' rounding
_MOST_HELD_BYTES = 2**28  # beyond this, the chosen matrices are computed again at each scan
_SKETCH_ENTRIES = 512  # about as many as a grid has points, so that none need be lost
_LEAST_PROBES = 3  # one could, by bad luck, nearly miss a narrow peak's matrix


@dataclass(frozen=True, eq=False)
class Skeleton:
    """``G`` on the grid is ``mixing`` times ``G`` at ``points``, which are ``held`` if they fit."""

    points: Matrix
    mixing: Matrix
    held: Matrix | None
    #: About the largest Frobenius norm of a ``G`` on the grid.
    size: float

    @classmethod
    def of(cls, gram: Callable[[Vector], Matrix], mesh: Matrix, m: int, share: float) -> "Skeleton":
        """Visit ``mesh``, and keep at most this ``share`` of the memory for held matrices."""
        points = mesh.reshape(-1, mesh.shape[-1])
        # Linear relations among the G are, almost surely, just those among the G Z for a random Z.
        n_probes = min(m, max(_LEAST_PROBES, _SKETCH_ENTRIES // m))
        probes = np.random.default_rng(0).standard_normal((m, n_probes))
        sketches = np.array([dot(gram(point), probes).ravel() for point in points])
        sizes = np.linalg.norm(sketches, axis=1)
        if not sizes.any():
            return cls(points[:1], np.zeros((*mesh.shape[:-1], 1)), None, 0.0)
        sizes = np.maximum(sizes, _PRECISION * sizes.max())
        sketches /= sizes[:, None]
        size = float(sizes.max() / np.sqrt(n_probes))
        rank, order, rest = interpolative.interp_decomp(sketches.T, _PRECISION, rand=False)
        mixing = interpolative.reconstruct_interp_matrix(order, rest).T
        chosen = order[:rank]
        mixing = (mixing * sizes[:, None] / sizes[chosen]).reshape(*mesh.shape[:-1], rank)
        if 8 * rank * m**2 > share * _MOST_HELD_BYTES:
            return cls(points[chosen], mixing, None, size)
        held = np.empty((rank, m, m))
        for room, point in zip(held, points[chosen], strict=True):
            room[...] = gram(point)
        return cls(points[chosen], mixing, held, size)

    def samples(self, squares: Callable[[Matrix], Vector], dual: Matrix) -> Matrix:
        """Return ``a' G a`` on the grid, where ``a`` may have a row for each output.

        ``squares`` computes it at any points.
        """
        if self.held is None:
            return self.mixing @ squares(self.points)
        stacked = self.held.reshape(-1, dual.shape[-1])
        each = [dot(dot(stacked, a).reshape(-1, len(a)), a) for a in np.atleast_2d(dual)]
        return np.asarray(self.mixing @ np.sum(each, axis=0))
