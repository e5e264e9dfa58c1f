"""Least squares on many rows and few features, reduced to as many rows as there are features.

With ``[F y]' [F y] = R' R``, the rows of ``R`` have the same residual norm for every ``w``. One
pass over the data finds them, and after that no Newton step touches the data again.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from mklfeat import _certificate
from mklfeat._blocks import Features
from mklfeat._certificate import Candidate, Model
from mklfeat._criterion import Additive
from mklfeat._fit import DataFit
from mklfeat._linalg import Matrix, Vector, add_to_diagonal, dot, lower_gram, pivoted_factor
from mklfeat._solvers.projected import ProjectedNewton
from mklfeat._solvers.protocol import Budget
from mklfeat.losses import SquaredError

_CHUNK = 2048  # rows centred and weighted at a time, so that no copy of the data is made


class CompressedNewton:
    """Projected Newton, on compressed rows whenever the working set is tall."""

    name = "newton"
    resumes = True

    def __init__(self, target: Vector, diagonal: Vector) -> None:
        self._target, self._diagonal = target, diagonal
        self._direct = ProjectedNewton(target, diagonal)
        self._small: tuple[list[Hashable], Features, DataFit, ProjectedNewton] | None = None

    def solve(
        self, model: Model, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Candidate:
        blocks, criterion = model.blocks, model.criterion
        if not (
            isinstance(blocks, Features) and blocks.n_samples > max(10 * len(blocks.rows), _CHUNK)
        ):
            return self._direct.solve(model, keys, accuracy, budget)
        assert isinstance(criterion, Additive)
        weights = 1 / (2 * self._diagonal)  # L(u) is a constant plus sum weights (target - u)^2
        if self._small is None or self._small[0] != list(keys):
            root = _compressed(blocks.rows, self._target, weights, centred=criterion.fit_intercept)
            fit = DataFit(SquaredError(), root[-1], np.ones(root.shape[1]), fit_intercept=False)
            solver = ProjectedNewton(
                fit.y, np.full(len(fit.y), 0.5), self._small[3] if self._small else None
            )
            self._small = list(keys), Features(root[:-1], blocks.sizes), fit, solver
        _, features, fit, solver = self._small

        reduced = Model(features, replace(criterion, fit=fit), 1.0)
        small = solver.solve(reduced, keys, accuracy / 10, budget)
        # c is a multiple of the dual point, the same in both problems.
        multiple = float(np.linalg.norm(small.answer.coef) / (np.linalg.norm(small.dual) or 1.0))
        dual, intercept = self._ridge_dual(model, features, fit.y, multiple * small.answer.weights)
        answer = _certificate.evaluate(model, small.answer.weights, multiple * dual, intercept)
        return Candidate(answer, dual, small.gap)

    def _ridge_dual(
        self, model: Model, features: Features, y: Vector, eta: Vector
    ) -> tuple[Vector, float]:
        """Return ``a`` and ``b`` at these weights: solved on the few rows, refined on the many."""
        assert isinstance(model.blocks, Features)
        roots, weights = features.spread(np.sqrt(eta)), 1 / self._diagonal
        rows = features.rows * roots[:, None]
        factor = cho_factor(add_to_diagonal(2 * lower_gram(rows), 1.0), lower=True)
        coef, gradient = np.zeros(len(rows)), 2 * dot(rows, y)
        for _ in range(2):
            coef += cho_solve(factor, gradient)
            residual = self._target - dot(model.blocks.rows.T, roots * coef)
            intercept = float(np.average(residual, weights=weights)) * model.criterion.fit_intercept
            dual = weights * (residual - intercept)
            gradient = roots * dot(model.blocks.rows, dual) - coef
        return dual, intercept


def _compressed(rows: Matrix, target: Vector, weights: Vector, *, centred: bool) -> Matrix:
    """Return ``R'``: a row for each feature, and one for the target."""
    shares = weights / weights.sum() * centred
    means = np.append(dot(rows, shares), np.sum(target * shares))[:, None]
    products = np.zeros((len(means), len(means)))
    for start in range(0, len(target), _CHUNK):
        part = slice(start, start + _CHUNK)
        chunk = np.vstack([rows[:, part], target[part]])
        chunk -= means
        chunk *= np.sqrt(weights[part])
        products += lower_gram(chunk)
    products += np.tril(products, -1).T
    # On a unit diagonal, a small feature is not mistaken for a large one's rounding.
    lengths = np.sqrt(products.diagonal())
    lengths = np.where(lengths > 0, lengths, 1.0)[:, None]
    return pivoted_factor(products / lengths / lengths.T) * lengths
