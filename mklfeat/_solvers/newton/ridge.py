"""The one linear system of a Newton step: ``H = diag(d) + sum_r eta_r G_r``."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from mklfeat._base.linalg import EPSILON, Matrix, Vector, add_to_diagonal, cholesky, dot, lower_gram
from mklfeat._kernel_sets.matrices import Features, KernelMatrices

_FEW_FEATURES = 0.6  # below this many per sample, the factor in feature space is the cheaper one
_SHIFT_GROWTH = 30  # after a failed factorisation; a few tries then span every size of rounding


class RidgeSolution(NamedTuple):
    """The ``x`` and the ``b`` of ``H x + b = r``: a dual point and an intercept, or their steps."""

    dual: Vector
    intercept: float


class Ridge:
    """Solves ``H x + b = r``, where ``sum(x) = 0`` if ``centred`` and ``b = 0`` if not.

    With fewer active features than samples it factors in feature space, by Woodbury's identity,
    and forms nothing of size m x m.
    """

    def __init__(
        self, matrices: KernelMatrices, eta: Vector, diagonal: Vector, *, centred: bool
    ) -> None:
        m = matrices.n_samples
        self._rows: Matrix | None = None
        # Rounding makes K slightly indefinite; a shift of that size changes only the step.
        shift = EPSILON * float(eta @ matrices.traces) / m
        factor = None
        while factor is None:
            if not np.isfinite(shift):
                raise FloatingPointError("Newton's matrix is not finite.")
            shifted = np.maximum(diagonal, shift)
            if isinstance(matrices, Features) and matrices.sizes[eta > 0].sum() < _FEW_FEATURES * m:
                factor = self._factor_by_features(matrices, eta, shifted)
            else:
                factor = cholesky(add_to_diagonal(matrices.combine(eta), shifted))
            shift = _SHIFT_GROWTH * shift or np.inf
        self._factor = factor
        self._ones = self._inverse(np.ones((m, 1)))[:, 0] if centred else None

    def _factor_by_features(
        self, features: Features, eta: Vector, diagonal: Vector
    ) -> Matrix | None:
        """Factor ``I + R R'``, where ``H = D^(1/2) (I + R'R) D^(1/2)``, and keep ``R``."""
        self._roots = 1 / np.sqrt(diagonal)
        self._rows = features.weighted_rows(eta)
        self._rows *= self._roots
        if not eta.any():
            return np.zeros((0, 0))
        return cholesky(add_to_diagonal(lower_gram(self._rows), 1.0))

    def _inverse(self, columns: Matrix) -> Matrix:
        if self._rows is None:
            return np.asarray(lapack.dpotrs(self._factor, columns, lower=True)[0])
        scaled = columns * self._roots[:, None]
        if len(self._rows):
            small = lapack.dpotrs(self._factor, dot(self._rows, scaled), lower=True)[0]
            scaled -= dot(self._rows.T, small)
        return np.asarray(scaled * self._roots[:, None])

    def solve(self, right: Vector) -> RidgeSolution:
        """Return ``x`` and ``b``."""
        x = self._inverse(right[:, None])[:, 0]
        if self._ones is None:
            return RidgeSolution(x, 0.0)
        b = float(x.sum() / self._ones.sum())
        return RidgeSolution(x - b * self._ones, b)

    def curvature(self, vectors: Matrix) -> Matrix:
        """Return the symmetric matrix of ``u_r' x_s``, where ``x_s`` solves for the row ``u_s``."""
        if self._rows is None:
            half = blas.dtrsm(1.0, self._factor, vectors.T, lower=True)
            products = dot(half.T, half)
        else:
            products = dot(vectors, self._inverse(vectors.T))
        if self._ones is not None:
            sums = dot(vectors, self._ones)
            products -= np.outer(sums, sums / self._ones.sum())
        return products
