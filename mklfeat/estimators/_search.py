"""What both CV estimators do: score a grid of ``mu`` on folds, then fit at the best."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Indices, Matrix, Vector
from mklfeat._base.portable import Portable
from mklfeat._kernel_sets.base import GivenSet
from mklfeat._kernel_sets.folds import Split
from mklfeat._kernel_sets.reading import kernel_set_on
from mklfeat._problems import cross_validation
from mklfeat._problems.cross_validation import Fit, Fold, FoldScores
from mklfeat._problems.options import Options
from mklfeat._problems.problem import Problem
from mklfeat._problems.results.solution import Solution
from mklfeat._solvers.settings import checked_tol
from mklfeat.estimators._base import MKLEstimator, Training
from mklfeat.estimators._default_bank import default_bank


class _Known(NamedTuple):
    """Held-out inputs, and the fitted values that a fold has already found on them."""

    inputs: Any
    scores: Matrix


class SearchingEstimator(MKLEstimator):
    """An estimator whose ``mu`` is not a parameter, but is chosen when it is fitted."""

    mus: Any
    cv: Any
    scoring: Any
    n_jobs: int | None
    #: Set only in the copy that a fold shows to a scorer.
    _known: _Known | None = None

    @property
    def _given_mu(self) -> None:
        return None

    def _chosen_mus(self, problems: Sequence[Problem], training: Training) -> list[float]:
        first, tol, scorer = problems[0], checked_tol(self.tol), self._scorer()
        splits = self._splits(first, training.y)
        objective = first._additive("Cross-validation")
        mus = first._grid(objective, self.mus, cross_validation.DEFAULT_MUS)

        study = _Study(self, [problem._options for problem in problems], training, mus, scorer)
        self.cv_result_ = cross_validation.cross_validate(
            study, first._kernel_set, splits, mus, self.n_jobs, progress=False
        )
        cross_validation.warn_about(self.cv_result_, tol, stacklevel=5)
        return [self.cv_result_.best_mu] * len(problems)

    def _scorer(self) -> Callable[..., Any] | None:
        if self.scoring is None:
            return None
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise InputError(f"scoring must be one name or one scorer; got {self.scoring!r}.")
        return check_scoring(self, self.scoring)  # type: ignore[no-any-return]

    def _splits(self, problem: Problem, y: NDArray[Any]) -> list[Split]:
        """Return scikit-learn's folds, on the rows that can be scored."""
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        pairs = splitter.split(np.zeros((len(y), 1)), y)
        splits = cross_validation.read_splits(pairs, problem._options.samples)
        if self.scoring is None and is_classifier(self) and problem.fit_intercept:
            shares = np.equal.outer(y, np.unique(y))
            return [cross_validation.without_unseen_classes(split, shares) for split in splits]
        return splits

    def _keep(self, mus: list[float], solutions: list[Solution]) -> None:
        super()._keep(mus, solutions)
        self.mu_ = mus[0]

    def _scores(self, X: Any) -> Matrix:
        if self._known is not None and X is self._known.inputs:
            return self._known.scores
        return super()._scores(X)


@dataclass(frozen=True, eq=False)
class _Study(Portable):
    """What every fold needs. Calling it scores one split, with lower for better."""

    estimator: SearchingEstimator
    #: Of each problem: there is one for each class that is set against the rest.
    options: list[Options]
    training: Training
    mus: Vector
    scorer: Callable[..., Any] | None

    def __call__(self, kernel_set: GivenSet, split: Split) -> FoldScores:
        fold = Fold(self._kernels_for(kernel_set, split), self.options[0].normalized, split)
        weights = self.estimator._sample_factors(
            self.training.y[split.train], self._given(split.train)
        )
        paths = []
        for options in self.options:
            samples = replace(options.samples.take(split.train), sample_weight=weights)
            test = options.samples.take(split.test)
            paths.append(fold.path(options.on(samples), test, self.mus, self.estimator.tol))
        fits = list(zip(*paths, strict=True))
        return FoldScores(
            self._own_losses(split, fits) if self.scorer is None else self._scored(split, fits),
            [max(fit.solution.relative_gap for fit in each) for each in fits],
        )

    def _given(self, rows: Indices) -> Vector | None:
        """Return some of the user's own sample weights."""
        if (given := self.training.sample_weight) is None:
            return None
        return validation.vector("sample_weight", given)[rows]

    def _kernels_for(self, kernel_set: GivenSet, split: Split) -> GivenSet:
        """Return the kernels that a plain estimator would choose, given the training rows."""
        if self.estimator.kernels is not None or (rows := kernel_set.rows) is None:
            return kernel_set
        bank = default_bank(rows.take(split.train))
        if tuple(bank) == kernel_set.members:
            return kernel_set
        return kernel_set_on(rows, bank, (len(rows),), normalize=False)

    def _own_losses(self, split: Split, fits: list[tuple[Fit, ...]]) -> list[float]:
        losses = [
            cross_validation.held_out_loss(options, options.samples.take(split.test))
            for options in self.options
        ]
        return [
            sum(loss(fit.held_out) for loss, fit in zip(losses, each, strict=True)) for each in fits
        ]

    def _scored(self, split: Split, fits: list[tuple[Fit, ...]]) -> list[float]:
        """Show the scorer a fitted copy of the estimator at each ``mu``."""
        assert self.scorer
        model, X = copy.copy(self.estimator), self._held_out_inputs(split)
        if model._precomputed:
            model.n_features_in_ = len(split.train)
        weights = self._given(split.test)
        extra = {} if weights is None else {"sample_weight": weights}
        scores = []
        for mu, each in zip(self.mus.tolist(), fits, strict=True):
            model._keep([mu] * len(each), [fit.solution for fit in each])
            columns = [fit.held_out for fit in each]
            model._known = _Known(X, columns[0] if len(each) == 1 else np.column_stack(columns))
            score = self.scorer(model, X, self.training.y[split.test], **extra)
            scores.append(-cross_validation.one_number("scoring", score))
        return scores

    def _held_out_inputs(self, split: Split) -> NDArray[Any]:
        X = self.training.X
        if self.estimator._precomputed:
            return np.asarray(X)[np.ix_(split.test, split.train)]
        return _safe_indexing(*indexable(X), split.test)  # type: ignore[no-any-return]
