"""Default folds, and what must not decide ``mu``: rare values, one label, broken constraints."""

import cvxpy as cp
import joblib
import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold

import mklfeat as mf
from mklfeat._problems.splitting import read_splits
from mklfeat.kernels import Gaussian, Linear
from mklfeat.losses import Logistic, Poisson, from_cvxpy

M = 40
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, M)
Y = np.sin(3 * X) + RANDOM.normal(size=M) / 3
LABELS, ROWS, MUS = np.where(Y > 0, 1.0, -1.0), np.arange(M), [100, 0.3, 1e-4]
FOLDS = list(KFold(4).split(X))

pytestmark = pytest.mark.filterwarnings("ignore:The best mu")


def without(rows):
    return [(train, np.setdiff1d(test, rows)) for train, test in FOLDS]


@pytest.mark.parametrize("seed", range(20))
def test_a_number_of_folds_shares_out_every_class_and_splits_no_group(seed):
    random = np.random.default_rng(seed)
    m, n_folds = random.integers(30, 60), int(random.integers(2, 6))
    labels, counted = random.choice(3, m, p=[0.7, 0.2, 0.1]), random.random(m) < 0.8
    groups = random.integers(0, 15, m).astype(str)

    def folds(**options):
        splits = read_splits(n_folds, None, labels, counted=counted, stratify=True, **options)
        assert sorted(np.concatenate([s.test for s in splits])) == np.flatnonzero(counted).tolist()
        assert all(sorted([*s.train, *s.test]) == list(range(m)) for s in splits)
        return [split.test for split in splits]

    assert np.ptp([np.bincount(labels[test], minlength=3) for test in folds()], axis=0).max() <= 1
    held = [set(groups[test]) for test in folds(groups=groups)]
    assert sum(map(len, held)) == len(set(groups[counted]))


def test_sorted_rows_are_shuffled_the_same_way_each_time():
    x = np.linspace(-1, 1, 60)
    problem = mf.Problem(x, np.sin(12 * x), Gaussian(0.1))
    first, second = (problem.cross_validate([10, 1e-3]).scores for _ in range(2))
    assert np.array_equal(first, second)
    assert first[:, 1].mean() < 0.05 * np.var(np.sin(12 * x))


def test_a_splitter_sees_the_inputs_and_the_groups():
    class Sides:
        def split(self, X, y):
            yield X[:, 0] < 0, X[:, 0] >= 0

    problem = mf.Problem(X, Y, Gaussian(0.5))
    for cv, groups, listed in [
        (Sides(), None, [(X < 0, X >= 0)]),
        (GroupKFold(2), ROWS % 4, GroupKFold(2).split(X, Y, ROWS % 4)),
    ]:
        found = problem.cross_validate(MUS, cv, groups=groups)
        assert np.array_equal(found.scores, problem.cross_validate(MUS, listed).scores)


@pytest.mark.parametrize(
    ("groups", "message"),
    [(ROWS[1:], r"shape \(40,\)"), (ROWS % 2, "at most 2"), (ROWS * np.nan, "missing")],
)
def test_bad_groups_are_explained(groups, message):
    with pytest.raises(mf.InputError, match=message):
        mf.Problem(X, Y, Gaussian()).cross_validate(MUS, groups=groups)


def test_a_score_may_ask_for_the_weights():
    problem = mf.Problem(X, Y, Gaussian(0.5), sample_weight=ROWS % 3)
    given = problem.cross_validate(
        MUS, score=lambda y, u, sample_weight: np.average((y - u) ** 2, weights=sample_weight)
    )
    np.testing.assert_allclose(given.scores, problem.cross_validate(MUS).scores)


def rare(values):
    column = np.zeros(M)
    column[list(values)] = list(values.values())
    return column


ONE_OF_EACH = {int(LABELS[:10].argmin()): 1, 20 + int(LABELS[20:30].argmax()): 1}
COUNTS = np.where(ROWS == 3, 0, np.round(np.exp(Y)) + 1)


@pytest.mark.parametrize(
    ("inputs", "y", "options", "unfair"),
    [
        (np.column_stack([X, rare({3: 1e-3, 25: 1})]), Y, {"normalize": "trace"}, [25]),
        (X, Y + rare({25: 1e3}), {"unpenalized": rare({25: 1})}, [25]),
        (X, LABELS, {"unpenalized": rare(ONE_OF_EACH), "loss": Logistic()}, list(ONE_OF_EACH)),
        (X, COUNTS, {"unpenalized": rare({3: 1, 25: 1}), "loss": Poisson()}, [25]),
    ],
    ids=["column", "covariate", "separating covariate", "level of zero counts"],
)
def test_a_rare_value_does_not_decide_mu(inputs, y, options, unfair):
    kernels = [Gaussian(0.5, columns=0), Linear(columns=-1)]
    problem = mf.Problem(inputs, y, kernels, fit_intercept=True, **options)
    found, expected = (problem.cross_validate(MUS[:2], cv) for cv in (FOLDS, without(unfair)))
    assert np.array_equal(found.scores, expected.scores)
    assert found.notes[0].startswith(f"Rows left out of a fold's score: {str(unfair)[1:-1]}.")
    assert expected.notes == ()


def test_folds_that_test_extrapolation_keep_their_rows():
    x = np.append(X[:30], 100 + X[30:])
    result = mf.Problem(x, Y, Linear()).cross_validate([1], FOLDS[-1:])
    slope = x[:30] @ Y[:30] / (x[:30] @ x[:30] + 1)
    assert result.scores[0, 0] == pytest.approx(np.mean((Y - slope * x)[30:] ** 2))


@pytest.mark.parametrize(
    "loss", [Logistic(), from_cvxpy(lambda y, u: cp.pos(1 - cp.multiply(y, u)))]
)
def test_a_fold_that_trains_on_one_label_is_skipped(loss):
    labels = np.where(ROWS < 6, 1.0, -1.0)
    problem = mf.Problem(X, labels, Gaussian(0.5), loss=loss, fit_intercept=True)
    with pytest.warns(UserWarning, match="Skipped folds: 0\\."):
        found = problem.cross_validate([1], FOLDS)
    assert np.array_equal(found.scores, problem.cross_validate([1], FOLDS[1:]).scores)
    with pytest.raises(mf.InputError, match="No fold can be scored"):
        problem.cross_validate([1], FOLDS[:1])


def test_held_out_rows_that_break_a_constraint_need_a_score():
    capped = from_cvxpy(lambda y, u: (cp.square(y - u), [u <= 0.6]))
    with pytest.raises(mf.InputError, match=r"In fold \d: Held-out rows break a constraint"):
        mf.Problem(X, Y, Gaussian(0.5), loss=capped).cross_validate(MUS[:2], 2)


def test_scores_that_ignore_mu_are_warned_of():
    with pytest.warns(UserWarning, match="same at every mu"):
        mf.Problem(X, Y, Gaussian()).cross_validate(MUS, 2, lambda y, u: y.mean())


def cox(time, u, event):
    return sum(cp.log_sum_exp(u[time >= time[j]]) - u[j] for j in np.flatnonzero(event))


@pytest.mark.parametrize("held_out", [[5], [0, 1]], ids=["one row", "no event"])
def test_cox_scores_what_the_held_out_rows_add(held_out):
    x, time, event = X[:8], np.exp(-Y[:8]), np.arange(8) > 1
    train, loss = np.setdiff1d(np.arange(8), held_out), from_cvxpy(cox, separable=False)

    def on(rows):
        return mf.Problem(x[rows], time[rows], Linear(), loss=loss, data={"event": event[rows]})

    u = on(train).solve().predict(x)
    added = cox(time, u, event).value - cox(time[train], u[train], event[train]).value
    found = on(np.arange(8)).cross_validate([1], [(train, held_out)]).scores[0, 0]
    assert found == pytest.approx(added / len(held_out), rel=1e-3)


def test_a_poor_fit_does_not_hide_the_held_out_rows_under_a_norm():
    loss = from_cvxpy(lambda y, u: cp.norm(y - u), separable=False)
    problem, arguments = mf.Problem(X, Y, Gaussian(0.5), loss=loss), (MUS[:2], FOLDS[:1])
    expected = problem.cross_validate(*arguments, lambda y, u: np.linalg.norm(y - u) / len(y))
    np.testing.assert_allclose(problem.cross_validate(*arguments).scores, expected.scores)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_progress_is_shown_under_a_backend_without_generators(capsys):
    with joblib.parallel_config("multiprocessing"):
        mf.Problem(X, Y, Gaussian()).cross_validate([1], 2, n_jobs=2, progress=True)
    assert "2/2" in capsys.readouterr().err
