"""Regression."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from mklfeat._base.linalg import Vector
from mklfeat.estimators._base import MKLEstimator
from mklfeat.losses import Poisson


class MKLRegressor(RegressorMixin, MKLEstimator):  # type: ignore[misc]
    """Learn a kernel and a function: minimise ``sum_j A(y_j, f(x_j)) + mu B(||f||^2)``.

    Parameters
    ----------
    kernels : kernels, functions ``k(X, Z)`` and families, as for ``Problem``; ``"precomputed"``
        for ``X`` of shape (m, m, n); or None for a small bank that standardises its inputs
    loss : ``A``: a ``Loss``, or a name such as ``"huber"``. By default ``"squared_error"``.
    penalty : ``B``: a ``Penalty``, ``"squared_norm"`` (the default) or ``"norm"``
    mu : the penalty's factor, or None for one scaled to the targets and the kernels
    p : the exponent of the mixed norm. At 1 the weights are sparse; at 2 they are equal.
    normalize : ``"trace"`` scales each Gram matrix to trace 1; None leaves them
    fit_intercept : whether to add an unpenalised constant
    tol : the relative gap to reach

    Attributes
    ----------
    kernel_weights_ : lambda, of shape (n,)
    kernel_names_ : the n kernels' names
    mu_ : the ``mu`` used
    solution_ : the ``Solution``, with its certificate
    """

    _default_loss = "squared_error"

    def _targets(self, y: NDArray[Any], sample_weight: Any) -> tuple[list[Vector], Any]:
        return [y], sample_weight

    def predict(self, X: Any) -> Vector:
        """Return ``f`` at new points; for the Poisson loss, the expected count ``exp(f)``."""
        scores = self._scores(X)
        return np.exp(scores) if isinstance(self._chosen_loss(), Poisson) else scores
