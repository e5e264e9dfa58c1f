"""The one linear system of a Newton step: ``H = diag(d) + sum_r eta_r G_r``."""

import numpy as np
from scipy.linalg import blas, lapack

from mklfeat._base.linalg import EPSILON, Matrix, Vector, add_to_diagonal, cholesky, dot, lower_gram
from mklfeat._kernel_sets.matrices import Features, KernelMatrices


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
            shifted = np.maximum(diagonal, shift)
            if not np.isfinite(shift):
                raise FloatingPointError("Newton's matrix is not finite.")
            if isinstance(matrices, Features) and matrices.sizes[eta > 0].sum() < 0.6 * m:
                self._roots = 1 / np.sqrt(shifted)
                self._rows = matrices.weighted_rows(eta)
                self._rows *= self._roots
                inner = lower_gram(self._rows) if eta.any() else np.zeros((0, 0))
                factor = cholesky(add_to_diagonal(inner, 1.0)) if eta.any() else inner
            else:
                factor = cholesky(add_to_diagonal(matrices.combine(eta), shifted))
            shift = 30 * shift or np.inf
        self._factor = factor
        self._ones = self._inverse(np.ones((m, 1)))[:, 0] if centred else None

    def _inverse(self, columns: Matrix) -> Matrix:
        if self._rows is None:
            return np.asarray(lapack.dpotrs(self._factor, columns, lower=True)[0])
        scaled = columns * self._roots[:, None]
        if len(self._rows):
            small = lapack.dpotrs(self._factor, dot(self._rows, scaled), lower=True)[0]
            scaled -= dot(self._rows.T, small)
        return np.asarray(scaled * self._roots[:, None])

    def solve(self, right: Vector) -> tuple[Vector, float]:
        """Return ``x`` and ``b``."""
        x = self._inverse(right[:, None])[:, 0]
        if self._ones is None:
            return x, 0.0
        b = float(x.sum() / self._ones.sum())
        return x - b * self._ones, b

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
