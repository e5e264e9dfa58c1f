"""Held-out scores along a grid of ``mu``, and the values of ``mu`` that they favour."""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.display import Displayed, Table
from mklfeat._base.linalg import Matrix, Vector

_SHOWN_ROWS = 11
#: Scores that differ by less than this share of their size differ by rounding.
_SAME = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Displayed):
    """What ``Problem.cross_validate`` found. It prints as a table.

    Attributes
    ----------
    mus : ndarray of shape (n_mus,)
        The grid, in the order given.
    scores : ndarray of shape (n_folds, n_mus)
        The score on each fold's held-out rows. Lower is better.
    relative_gaps : ndarray of shape (n_folds, n_mus)
        The relative gap of the certificate behind each score.
    best_mu : float
        The ``mu`` of least mean score; on a tie, the largest.
    one_se_mu : float
        The largest ``mu`` whose mean score is within one standard error of the best.
    notes : tuple of str
        The folds that were skipped and the rows that were left out of a score, if any.
    """

    mus: Vector
    scores: Matrix
    relative_gaps: Matrix
    notes: tuple[str, ...] = ()

    @property
    def _is_flat(self) -> bool:
        """Whether there are several values of ``mu``, and no fold tells them apart."""
        is_same = np.isclose(self.scores, self.scores[:, :1], rtol=_SAME, atol=0)
        return bool(np.ptp(self.mus) > 0 and is_same.all())

    @property
    def _means(self) -> Vector:
        return np.asarray(self.scores.mean(axis=0))

    @property
    def _standard_errors(self) -> Vector:
        """Of each mean, over the folds. One fold, or an infinite score, gives 0."""
        finite = np.where(np.isfinite(self._means), self.scores, 0.0)
        n_folds = len(finite)
        return np.asarray(finite.std(axis=0) / np.sqrt(max(n_folds - 1, 1)))

    def _largest_within(self, level: float) -> float:
        return float(self.mus[self._means <= level].max())

    @property
    def best_mu(self) -> float:
        """The ``mu`` of least mean score; on a tie, the largest."""
        return self._largest_within(self._means.min())

    @property
    def one_se_mu(self) -> float:
        """The largest ``mu`` whose mean score is within one standard error of the best."""
        best = np.argmax(self.mus == self.best_mu)
        return self._largest_within(self._means[best] + self._standard_errors[best])

    def __repr__(self) -> str:
        return (
            f"CrossValidation({len(self.scores)} folds, {len(self.mus)} values of mu, "
            f"best_mu={self.best_mu:.4g}, one_se_mu={self.one_se_mu:.4g})"
        )

    def _layout(self) -> tuple[str, list[Table], list[str]]:
        marks = {self.one_se_mu: "one standard error", self.best_mu: "best"}
        spaced = np.linspace(0, len(self.mus) - 1, _SHOWN_ROWS).round().astype(int)
        shown = np.union1d(spaced, np.flatnonzero(np.isin(self.mus, list(marks))))
        columns = (self.mus[shown], self._means[shown], self._standard_errors[shown])
        rows = [
            [f"{mu:.4g}", f"{mean:.6g}", f"{error:.2g}", marks.get(mu, "")]
            for mu, mean, error in zip(*columns, strict=True)
        ]
        note = f"The worst relative gap of any fit is {self.relative_gaps.max():.1e}."
        return (
            repr(self),
            [Table(["mu", "mean score", "standard error", ""], rows)],
            [note, *self.notes],
        )
