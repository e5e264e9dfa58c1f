"""The independent columns of a matrix, and an orthogonal basis for them."""

from dataclasses import dataclass, replace

import numpy as np

from mklfeat._base.exact import are_combinations
from mklfeat._base.linalg import EPSILON, Indices, Matrix, magnitude

#: A column is collinear with earlier ones if they explain it to this many roundings of their sum.
_COLLINEAR = 64 * EPSILON


@dataclass(frozen=True, eq=False)
class Span:
    """``columns[:, kept] @ inverse = basis``, whose columns are orthogonal, of mean square 1."""

    kept: Indices
    basis: Matrix
    inverse: Matrix

    @classmethod
    def of_basis(cls, basis: Matrix) -> "Span":
        """Return the span of columns that are such a basis already."""
        return cls(np.arange(basis.shape[1]), basis, np.eye(basis.shape[1]))

    @classmethod
    def of(cls, columns: Matrix) -> "Span":
        """Run Gram-Schmidt, which leaves a first column of ones as it is."""
        m, k = columns.shape
        basis, inverse = np.zeros((m, k), order="F"), np.zeros((k, k))
        units = np.array([magnitude(column) for column in columns.T])
        scaled, kept = columns / units, list[int]()
        lengths = np.sqrt(np.sum(scaled**2, axis=0) / max(m, 1))
        for index in np.flatnonzero(lengths).tolist():
            rank, rest, parts = len(kept), scaled[:, index], 0.0
            for _ in range(2):  # the second pass removes the rounding of the first
                shares = basis[:, :rank].T @ rest / m
                rest, parts = rest - basis[:, :rank] @ shares, parts + shares
            coef, length = inverse[:rank, :rank] @ parts, np.sqrt(np.mean(rest**2))
            if length > _COLLINEAR * (np.abs(coef) @ lengths[kept]):
                basis[:, rank] = rest / length
                inverse[: rank + 1, rank] = np.append(-coef, 1) / length
                kept.append(index)
        rank = len(kept)
        return cls(np.array(kept, int), basis[:, :rank], inverse[:rank, :rank] / units[kept, None])

    def is_all_of(self, columns: Matrix) -> bool:
        """Tell whether the columns that it leaves out are proved to add nothing at all."""
        return are_combinations(columns[:, self.kept], np.delete(columns, self.kept, axis=1))

    def among(self, places: Indices) -> "Span":
        """Return it for a wider matrix, where its own columns are at these places."""
        return replace(self, kept=places[self.kept])
