"""Cross-validation: each fold follows the path of ``mu`` on its own rows, and scores the rest."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError, warn_if_inaccurate
from mklfeat._base.linalg import Indices, Matrix, Vector, frozen
from mklfeat._base.portable import Portable
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.instance import Instance
from mklfeat._kernel_sets.base import GivenSet
from mklfeat._kernel_sets.folds import Split
from mklfeat._problems.options import Options, total_loss_on
from mklfeat._problems.path import trace_path
from mklfeat._problems.results.cross_validation import CrossValidation
from mklfeat._problems.results.solution import Solution, solution_of
from mklfeat._problems.samples import Samples
from mklfeat._solvers.settings import Settings
from mklfeat.losses._adapted import named_by, require_taken
from mklfeat.losses._multinomial import Multinomial

#: The size of a default grid. Finer steps than these are lost in the noise between folds.
DEFAULT_MUS = 30


@dataclass(frozen=True, eq=False)
class Fit:
    """A fold's solution at one ``mu``, and its fitted values on the held-out rows."""

    solution: Solution
    held_out: Matrix


@dataclass(frozen=True, eq=False)
class FoldScores:
    """One fold's score and relative gap at each ``mu``."""

    scores: list[float]
    relative_gaps: list[float]


class Fold:
    """The kernels on one split's training rows, and between them and the rest."""

    def __init__(self, kernel_set: GivenSet, normalize: bool, split: Split) -> None:
        self._kernel_set, self._held_out = kernel_set.split(split, normalize)

    def path(self, training: Options, test: Samples, mus: Vector, tol: float) -> list[Fit]:
        """Solve on the training rows for each ``mu``, each from the one before."""
        # A fold's default bank may be shorter than the whole one.
        training = training.for_set(self._kernel_set)
        kernel_set, objective = self._kernel_set.for_outputs(training.n_outputs), training.additive
        assert objective
        instance = Instance(kernel_set, objective, training.norm)

        def present(here: Instance, found: Certificate, tol: float, iterations: int) -> Solution:
            return solution_of(here, found, kernel_set, tol, iterations)

        settings = Settings.read(instance, tol=tol)
        path = trace_path(instance, objective, mus, settings, present, progress=False)
        return [Fit(solution, self._predicted(solution, test)) for solution in path.solutions]

    def _predicted(self, solution: Solution, test: Samples) -> Matrix:
        function = self._held_out.function(
            solution.kernel_weights, solution.dual_coef, solution._predictor
        )
        return solution._plus_unpenalized(function, test.unpenalized, test.offset)


@dataclass(frozen=True, eq=False)
class Study(Portable):
    """What every fold of ``Problem.cross_validate`` needs. Calling it scores one split."""

    options: Options
    mus: Vector
    score: Callable[..., Any] | None
    tol: float

    def __post_init__(self) -> None:
        if self.score is None:
            return
        if not callable(self.score):
            raise InputError(f"score must be a function of (y, u), or None; got {self.score!r}.")
        if data := self.options.samples.data:
            require_taken("score", self.score, ("y", "u"), named_by(self.score, data))

    def splits(self, cv: Any) -> list[Split]:
        """Return the splits that ``cv`` stands for, on the rows that can be scored."""
        options = self.options
        if not isinstance(options.loss, Multinomial):
            return read_splits(cv, options.samples)
        splits = read_splits(cv, options.samples, labels=options.y.argmax(axis=1))
        if self.score is None and options.fit_intercept:
            return [without_unseen_classes(split, options.y) for split in splits]
        return splits

    def __call__(self, kernel_set: GivenSet, split: Split) -> FoldScores:
        options, test = self.options, self.options.samples.take(split.test)
        scorer, training = self._scorer(test), options.on(options.samples.take(split.train))
        fits = Fold(kernel_set, options.normalized, split).path(training, test, self.mus, self.tol)
        return FoldScores(
            [scorer(fit.held_out) for fit in fits], [fit.solution.relative_gap for fit in fits]
        )

    def _scorer(self, test: Samples) -> Callable[[Matrix], float]:
        if (score := self.score) is not None:
            return lambda u: one_number("score", score(test.y, u, **named_by(score, test.data)))
        return held_out_loss(self.options, test)


def held_out_loss(options: Options, test: Samples) -> Callable[[Matrix], float]:
    """Return the problem's own loss on other samples, per unit of their weight."""
    assert options.loss
    total_loss = total_loss_on(test, options.loss, options.fit_intercept)
    weight = len(test) if test.sample_weight is None else float(test.sample_weight.sum())
    return lambda u: total_loss.value(u.ravel()) / weight


def one_number(what: str, value: Any) -> float:
    """Return a score as a float."""
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
        got = f"shape {np.shape(value)}" if np.ndim(value) else repr(value)
        raise InputError(f"{what} must return one number, such as a mean; got {got}.")
    return float(value)


def read_splits(cv: Any, samples: Samples, labels: Indices | None = None) -> list[Split]:
    """Return the splits that ``cv`` stands for: a number of folds, a splitter, or the splits.

    A splitter is shown the ``labels`` of the rows' classes, if there are any, and otherwise ``y``.
    """
    m = len(samples)
    if isinstance(cv, Integral):
        if validation.count("cv", cv, least=2) > m:
            raise InputError(f"cv must be at most {m}, the number of samples; got {cv}.")
        rows = np.arange(m)
        cv = [(np.delete(rows, test), test) for test in np.array_split(rows, int(cv))]
    elif hasattr(cv, "split") and not isinstance(cv, str | bytes):
        cv = cv.split(np.zeros((m, 1)), samples.y if labels is None else labels)
    pairs = list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str | bytes) else []
    if not pairs or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise InputError(
            "cv must be a number of folds, an object with a method split, or an iterable of at "
            f"least one pair (train, test) of indices; got {type(cv).__name__}."
        )
    return [
        Split(
            _rows(f"The training rows of fold {number}", train, samples),
            _rows(f"The test rows of fold {number}", test, samples),
        )
        for number, (train, test) in enumerate(pairs)
    ]


def without_unseen_classes(split: Split, shares: Matrix) -> Split:
    """Hold out no class that training lacks, given each row's share in each class.

    Its intercept runs off to minus infinity, so its loss is arbitrary and would drown the others.
    """
    unseen = ~shares[split.train].any(axis=0)
    test = split.test[~shares[split.test][:, unseen].any(axis=1)]
    if not test.size:
        raise InputError(
            "A fold holds out only classes that its training rows lack. Shuffle the rows, or use "
            "stratified folds."
        )
    return Split(split.train, test)


def _rows(what: str, given: Any, samples: Samples) -> Indices:
    rows, m = np.asarray(given), len(samples)
    if rows.dtype == bool and rows.shape == (m,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu":
        raise InputError(
            f"{what} must be at least one index, or a mask of shape ({m},); got shape "
            f"{rows.shape}, of type {rows.dtype}."
        )
    if rows.min() < 0 or rows.max() >= m:
        raise InputError(
            f"{what} must lie between 0 and {m - 1}; they run from {rows.min()} to {rows.max()}."
        )
    if samples.sample_weight is not None and not samples.sample_weight[rows].any():
        raise InputError(f"{what} all have a sample_weight of zero. Choose other folds.")
    return rows.astype(np.intp)


def cross_validate(
    score_fold: Callable[[GivenSet, Split], FoldScores],
    kernel_set: GivenSet,
    splits: Sequence[Split],
    mus: Vector,
    n_jobs: Any,
    progress: bool,
) -> CrossValidation:
    """Score every fold, through joblib."""
    from joblib import Parallel, delayed

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None, or a whole number other than 0; got {n_jobs!r}.")
    jobs = (delayed(score_fold)(kernel_set, split) for split in splits)
    results = Parallel(n_jobs, return_as="generator" if progress else "list")(jobs)
    if progress:
        from tqdm.auto import tqdm

        results = tqdm(results, desc="cross-validation", unit="fold", total=len(splits))
    folds = list(results)
    scores = np.array([fold.scores for fold in folds])
    _require_comparable(scores, mus)
    gaps = np.array([fold.relative_gaps for fold in folds])
    return CrossValidation(frozen(mus), frozen(scores), frozen(gaps))


def _require_comparable(scores: Matrix, mus: Vector) -> None:
    for fold, index in np.argwhere(np.isnan(scores) | np.isneginf(scores)):
        raise InputError(
            f"The score of fold {fold} at mu = {mus[index]:g} is {scores[fold, index]}. Check that "
            "the score is defined on every fold."
        )
    if np.isinf(scores).any(axis=0).all():
        raise InputError(
            "At every mu some fold's score is infinite, as happens when a loss has constraints "
            "that held-out rows do not meet. Pass a score that is finite, such as a squared error."
        )


def warn_about(result: CrossValidation, tol: float, stacklevel: int = 3) -> None:
    """Warn the caller of a public method if a fit missed ``tol``, or the grid looks too short."""
    warn_if_inaccurate(float(result.relative_gaps.max()), tol, stacklevel + 1)
    low, high = result.mus.min(), result.mus.max()
    if low < high and result.best_mu in (low, high):
        end, beyond = ("smallest", "below") if result.best_mu == low else ("largest", "above")
        warnings.warn(
            f"The best mu, {result.best_mu:.4g}, is the {end} of the grid, and a better one may "
            f"lie beyond that end. Pass mus that reach {beyond} it.",
            stacklevel=stacklevel,
        )
