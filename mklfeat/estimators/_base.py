"""What both estimators do: read ``X``, build one ``Problem``, and solve it for each target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mklfeat import losses, penalties
from mklfeat._base import frames, validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._base.portable import Portable
from mklfeat._problems.problem import Problem
from mklfeat._problems.results.path import Path
from mklfeat._problems.results.solution import Solution
from mklfeat.estimators._default_bank import default_bank
from mklfeat.estimators._default_mu import default_mu
from mklfeat.kernels._rows import Rows

_LOSSES = {
    "squared_error": losses.SquaredError(),
    "absolute_error": losses.AbsoluteError(),
    "huber": losses.Huber(),
    "epsilon_insensitive": losses.EpsilonInsensitive(),
    "pinball": losses.Pinball(),
    "poisson": losses.Poisson(),
    "interpolation": losses.Interpolation(),
    "hinge": losses.Hinge(),
    "squared_hinge": losses.SquaredHinge(),
    "logistic": losses.Logistic(),
    "multinomial": losses.Multinomial(),
}
_PENALTIES = {"squared_norm": penalties.SquaredNorm(), "norm": penalties.Norm()}


def _named(argument: str, value: Any, known: Mapping[str, Any]) -> Any:
    """Look a name up; anything else is for ``Problem`` to judge."""
    if not isinstance(value, str):
        return value
    if value not in known:
        raise InputError(f"{argument} must be an object or one of {list(known)}; got {value!r}.")
    return known[value]


def _holds_non_numbers(array: NDArray[Any]) -> bool:
    """Tell text, dates and other objects from numbers, which one stray container does not undo."""
    if array.dtype.kind != "O":
        return array.dtype.kind in "MmSTU"
    for column in np.atleast_2d(array.T):
        others = [entry for entry in column if not isinstance(entry, Number)]
        if len(others) == len(column) or any(isinstance(entry, Hashable) for entry in others):
            return True
    return False


@dataclass(frozen=True, eq=False)
class Training:
    """The arguments of ``fit``, of which only ``y`` has been checked."""

    X: Any
    y: NDArray[Any]
    sample_weight: Any


class MKLEstimator(Portable, BaseEstimator, ABC):  # type: ignore[misc]
    """The parameters, and the fitted attributes, that the regressor and the classifier share."""

    _default_loss: str
    weight_set: Callable[..., Any] | None = None  # for pickles that are older than it

    def __init__(
        self,
        kernels: Any = None,
        *,
        loss: losses.Loss | str | None = None,
        penalty: penalties.Penalty | str | None = None,
        mu: float | None = None,
        p: float = 1.0,
        normalize: str | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        weight_set: Callable[..., Any] | None = None,
    ) -> None:
        self.kernels = kernels
        self.loss = loss
        self.penalty = penalty
        self.mu = mu
        self.p = p
        self.normalize = normalize
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.weight_set = weight_set

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the kernel and the function.

        Parameters
        ----------
        X : array or data frame of shape (m, d)
            The inputs; with ``kernels="precomputed"``, Gram matrices of shape (m, m, n).
        y : array of shape (m,)
            The targets, or the labels. A regressor also takes T targets, in shape (m, T).
        sample_weight : array of shape (m,), optional
            A nonnegative factor on each sample's loss.

        Returns
        -------
        self
            The fitted estimator. If fitting fails, it stays as it was.

        Raises
        ------
        ValueError
            If the data or a parameter cannot be used.
        InfeasibleError
            If no function meets the constraints of the loss and the penalty.
        """
        before = dict(vars(self))
        try:
            self._solve(Training(X, self._checked(y), sample_weight))
        except BaseException:  # half a new model beside half an old one would mislead
            self.__dict__ = before
            raise
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One such as ``loss__delta`` replaces the loss, which is immutable.

        Parameters
        ----------
        **params
            New values, by the names of the parameters.

        Returns
        -------
        self
            The estimator.

        Raises
        ------
        ValueError
            If there is no such parameter, or no such field of one.
        """
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for key in filter(lambda key: "__" in key, params):
            name, field = key.split("__", 1)
            whole: Any = self._chosen_loss() if name == "loss" else getattr(self, name, None)
            try:
                super().set_params(**{name: replace(whole, **{field: params[key]})})
            except TypeError:
                raise InputError(
                    f"{key} cannot be set, as {name} is {whole!r}. Search over whole values of "
                    f"{name} instead."
                ) from None
        return self

    def _checked(self, y: Any) -> NDArray[Any]:
        # scikit-learn would drop a mask and fit what lies under it, and cannot sort None.
        entries = frames.as_array(y)
        if entries.ndim and (np.ma.is_masked(y) or entries.dtype == object):
            missing = np.vectorize(frames.is_missing, otypes=[bool])(entries)
            validation.require_finite("y", np.where(missing, np.nan, 0.0))
        several = get_tags(self).target_tags.multi_output and np.asarray(y).shape[1:2] > (1,)
        return np.asarray(validate_data(self, y=y, multi_output=several))

    @abstractmethod
    def _targets(self, y: NDArray[Any], sample_weight: Any) -> tuple[list[Matrix], Any]:
        """Return the targets of each problem to solve, and the weights that they share."""

    def _sample_factors(self, y: NDArray[Any], sample_weight: Any) -> Any:
        """Return the factor on each sample's loss, or None, for all the samples or a fold's."""
        return sample_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.sparse = not self._precomputed
        return tags

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernels, str) and self.kernels == "precomputed"

    @property
    def _given_mu(self) -> float | None:
        return self.mu

    def _chosen_loss(self) -> Any:
        return _named("loss", self._default_loss if self.loss is None else self.loss, _LOSSES)

    def _rows(self, X: Any, *, reset: bool) -> Rows:
        """Read ``X``. scikit-learn checks its width and names, and converts only plain numbers."""
        if frames.is_table(X):
            rows = Rows.read(X)
            validate_data(self, X, reset=reset, skip_check_array=True)
            return rows
        series = frames.read("X", X)
        array = series.array() if series else frames.as_array(X)
        if array.ndim in (1, 2) and array.size and _holds_non_numbers(array):
            validate_data(self, array.reshape(len(array), -1), reset=reset, skip_check_array=True)
            return Rows.read(X)
        numbers = array if array.ndim else X  # a sparse matrix, or what is no array at all
        return Rows.read(validate_data(self, numbers, reset=reset, accept_sparse="csr"))

    def _grams(self, X: Any, n_training: int, *, reset: bool) -> Matrix:
        """Return a view of a precomputed stack with the kernels first, as ``Problem`` has them."""
        stack = check_array(frames.unmasked(X), allow_nd=True, input_name="X", estimator=self)
        if stack.ndim == 2:  # one kernel, as SVC takes it and in the words that SVC refuses it
            validate_data(self, stack, reset=reset, skip_check_array=True)
        shape = np.atleast_3d(stack).shape
        rows, n = (n_training, "n") if reset else ("k", len(self.kernel_names_))
        if shape != ((rows, n_training, shape[-1]) if reset else (len(stack), n_training, n)):
            raise InputError(
                f"With kernels='precomputed', X must have shape ({rows}, {n_training}, {n}): "
                f"samples, training samples, then kernels; got shape {stack.shape}. The kernels "
                "come last so that cross-validation can slice the first two axes. Given n "
                "matrices, pass np.stack(matrices, axis=-1)."
            )
        if reset:
            self.n_features_in_ = n_training
        return np.asarray(np.moveaxis(np.atleast_3d(stack), -1, 0))

    def _problem(self, X: Any, y: Vector, sample_weight: Any) -> Problem:
        options = {
            "loss": self._chosen_loss(),
            "penalty": _named("penalty", self.penalty, _PENALTIES),
            "mu": self._given_mu,
            "p": self.p,
            "normalize": self.normalize,
            "fit_intercept": self.fit_intercept,
            "sample_weight": sample_weight,
            "weight_set": self.weight_set,
        }
        if self._precomputed:
            return Problem.from_grams(self._grams(X, len(y), reset=True), y, **options)
        if isinstance(self.kernels, str):
            raise InputError(
                "kernels must be None, 'precomputed' or kernels such as "
                f"[mklfeat.kernels.Gaussian(1.0)]; got {self.kernels!r}."
            )
        rows = self._rows(X, reset=True)
        kernels = default_bank(rows) if self.kernels is None else self.kernels
        return Problem(rows, y, kernels, **options)

    def _solve(self, training: Training) -> None:
        """Solve for each array of targets on one stack of Gram matrices, which is then let go."""
        targets, weights = self._targets(training.y, training.sample_weight)
        shared = self._problem(training.X, targets[0], weights)
        problems = [shared, *(shared.replace(y=y) for y in targets[1:])]
        mus = self._chosen_mus(problems, training)
        pairs = zip(problems, mus, strict=True)
        self._keep(mus, [problem.replace(mu=mu).solve(tol=self.tol) for problem, mu in pairs])

    def _chosen_mus(self, problems: Sequence[Problem], training: Training) -> list[float]:
        return [default_mu(problem) if self.mu is None else float(self.mu) for problem in problems]

    def _keep(self, mus: list[float], solutions: list[Solution]) -> None:
        """Set the fitted attributes."""
        # As along a path, each solution may pick its own atoms from a family.
        table = Path(np.array(mus), tuple(solutions))
        several = len(solutions) > 1
        self.kernel_names_ = table.kernel_names
        self.kernel_weights_ = table.kernel_weights if several else table.kernel_weights[0]
        spreads = np.asarray(table.component_spreads)
        self.component_spreads_ = spreads if several else spreads[0]
        self.mu_ = table.mus if several else mus[0]
        self.solution_: Any = table.solutions if several else solutions[0]

    def _scores(self, X: Any) -> Matrix:
        """Return ``f`` at new points: a vector, or a column for each of several solutions."""
        check_is_fitted(self)
        new = (
            self._grams(X, self.n_features_in_, reset=False)
            if self._precomputed
            else self._rows(X, reset=False)
        )
        if isinstance(self.solution_, Solution):
            return self.solution_.predict(new)
        return np.column_stack([solution.predict(new) for solution in self.solution_])
