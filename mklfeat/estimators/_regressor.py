"""Regression."""

from typing import Any

from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from mklfeat._base.linalg import Vector
from mklfeat._problems.samples import read_targets
from mklfeat.estimators._base import MKLEstimator
from mklfeat.estimators._links import linked
from mklfeat.losses import Logistic
from mklfeat.losses._multinomial import Multinomial


class MKLRegressor(RegressorMixin, MKLEstimator):  # type: ignore[misc]
    """Learn a kernel and a function: minimise ``sum_j A(y_j, f(x_j)) + mu B(||f||^2)``.

    Several targets share one set of kernel weights. :class:`MKLRegressorCV` also chooses ``mu``.

    Parameters
    ----------
    kernels : list or dict of kernels, "precomputed" or None, default None
        Kernels, functions ``k(X, Z)`` and families, as for ``Problem``. With ``"precomputed"``,
        ``X`` has shape (m, m, n). None is a small bank that standardises its inputs.
    loss : Loss or str, optional
        ``A``, or its name, such as ``"huber"``. By default ``"squared_error"``.
    penalty : Penalty, "squared_norm" or "norm", optional
        ``B``. By default the squared norm.
    mu : float, optional
        The penalty's factor. By default it is scaled to the targets and the kernels.
    p : float, default 1
        The exponent of the mixed norm. At 1 the weights are sparse; at 2 they are equal.
    normalize : "trace", optional
        Scale each Gram matrix to trace 1. By default they are left as they are.
    fit_intercept : bool, default True
        Whether to add an unpenalised constant.
    tol : float, default 1e-6
        The relative gap to reach.
    weight_set : callable, optional
        The set that the kernel weights lie in, as for ``Problem``. It takes the place of ``p``.

    Attributes
    ----------
    kernel_weights_ : ndarray of shape (n,)
        The learned weights, lambda.
    component_spreads_ : ndarray of shape (n,)
        The standard deviation of each kernel's component over the training rows.
    kernel_names_ : tuple of str
        The n kernels' names.
    mu_ : float
        The ``mu`` used.
    solution_ : Solution
        The solution, with its certificate.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> model = mf.estimators.MKLRegressor().fit(X, np.sin(2 * X[:, 1]))
    >>> model.kernel_names_[model.kernel_weights_.argmax()]
    'x1'
    """

    _default_loss = "squared_error"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: NDArray[Any], sample_weight: Any) -> tuple[list[Vector], Any]:
        return [read_targets(y)], sample_weight

    def predict(self, X: Any, offset: Any = None) -> Vector:
        """Return the loss's inverse link of ``f``: mostly ``f``, and ``exp(f)`` for Poisson.

        Parameters
        ----------
        X : array or data frame of shape (k, d)
            New inputs; with ``kernels="precomputed"``, kernel values of shape (k, m, n).
        offset : float or array with k rows, optional
            Their offset, if ``fit`` was given one.

        Returns
        -------
        ndarray of shape (k,), or (k, T) for T targets
            The predictions.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or ``X`` is unlike the training inputs.
        """
        scores, loss = self._scores(X, offset), self._chosen_loss()
        if isinstance(loss, Multinomial):  # the targets were proportions
            return loss.inverse_link(scores)
        # Logistic's link gives a probability, which is not on the scale of the targets -1 and +1.
        return scores if isinstance(loss, Logistic) else linked(loss, scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return R^2, the share of the targets' variance that is predicted.

        Parameters
        ----------
        X, offset
            As for :meth:`predict`.
        y : array with k rows
            The true targets.
        sample_weight : array of shape (k,), optional
            How much each row counts.

        Returns
        -------
        float
            The score; 1 is the best.
        """
        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))
