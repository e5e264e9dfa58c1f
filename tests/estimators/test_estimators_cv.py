"""The CV estimators against ``GridSearchCV``; several targets; the multinomial classifier."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, MultiTaskLasso
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import mklfeat as mf
from mklfeat.estimators import MKLClassifier, MKLClassifierCV, MKLRegressor, MKLRegressorCV
from mklfeat.kernels import Gaussian, Linear

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 2)) * [1, 30]
Y = np.column_stack([np.sin(2 * X[:, 0]), X[:, 0]]) + RANDOM.normal(size=(30, 2)) / 2
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y[:, 1], [-0.7, 0.2])]
#: The last column is constant on the training rows of one fold.
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(rare=np.arange(30) == 0)
STACK = np.stack([Gaussian(1, columns=0)(X), Gaussian(30)(X)], axis=-1)
MUS = [0.02, 3.0, 0.3]

pytestmark = pytest.mark.filterwarnings("ignore:The best mu")


@parametrize_with_checks(
    [
        MKLRegressorCV([1.0], 2),
        MKLClassifierCV([1.0], 2),
        MKLClassifierCV([1.0], 2, loss="multinomial", tol=1e-3),
    ],
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("options", "inputs", "y", "scoring"),
    [
        ({}, FRAME, Y[:, 0], "r2"),
        ({"weight_set": lambda lam: [cp.sum(lam) == 1, lam <= 0.4]}, FRAME, Y[:, 0], "r2"),
        ({"kernels": "precomputed", "normalize": "trace"}, STACK, Y, "neg_mean_absolute_error"),
        ({"loss": "logistic", "class_weight": "balanced"}, X, LABELS, "neg_log_loss"),
        ({"loss": "multinomial"}, X, LABELS, "neg_log_loss"),
        ({}, X, LABELS == "low", lambda model, X, y: model.decision_function(X[:3]).sum()),
    ],
    ids=["frame", "weight_set", "precomputed", "one against the rest", "multinomial", "own scorer"],
)
def test_the_scores_are_those_of_a_grid_search(options, inputs, y, scoring):
    is_real = y.dtype == float
    searching, plain = (
        (MKLRegressorCV, MKLRegressor) if is_real else (MKLClassifierCV, MKLClassifier)
    )
    cv = KFold(2) if is_real else StratifiedKFold(2)
    options = options if is_real else {"loss": "hinge"} | options
    model = searching(MUS, cv, scoring=scoring, **options).fit(inputs, y)
    peer = GridSearchCV(plain(**options), {"mu": MUS}, cv=cv, scoring=scoring).fit(inputs, y)
    expected = [peer.cv_results_[f"split{fold}_test_score"] for fold in range(2)]
    np.testing.assert_allclose(-model.cv_result_.scores, expected, atol=1e-3)
    assert model.mu_ == peer.best_params_["mu"]
    assert np.array_equal(model.predict(inputs), peer.predict(inputs))


def test_by_default_the_weighted_loss_decides_over_a_grid_that_holds_the_best():
    weights, kernels = 1 + np.arange(30) % 3, [Gaussian(columns=0)]
    model = MKLRegressorCV(kernels=kernels, cv=3).fit(X, Y[:, 0], weights)
    problem = mf.Problem(X, Y[:, 0], kernels, fit_intercept=True, sample_weight=weights)
    expected = problem.cross_validate(cv=3)
    np.testing.assert_allclose(model.cv_result_.scores, expected.scores)
    assert expected.mus.min() < model.mu_ == expected.best_mu < expected.mus.max()


@pytest.mark.parametrize("penalty", [mf.penalties.SquaredNorm(), mf.penalties.Norm()])
def test_the_default_grid_reaches_a_column_in_small_units(penalty):
    raw, y = X * [1, 1e4], X @ [1, 1 / 30] + (Y[:, 1] - X[:, 0]) / 5
    kernels = [Linear(columns=0), Linear(columns=1)]
    model = MKLRegressorCV(cv=3, kernels=kernels, penalty=penalty).fit(raw, y)
    assert model.score(raw, y) > LinearRegression().fit(X, y).score(X, y) - 0.01
    problem = mf.Problem(raw, y, kernels, penalty=penalty, fit_intercept=True)
    assert problem.cross_validate(cv=3).best_mu == pytest.approx(model.mu_)


def test_the_default_grid_crosses_level_scores():
    """The large column is noise, so the scores get slightly worse before the small one enters."""
    raw, y = X * [1, 1e3], Y[:, 1]
    model = MKLRegressorCV(cv=3, kernels=[Linear()]).fit(raw, y)
    assert model.score(raw, y) > LinearRegression().fit(X, y).score(X, y) - 0.02


def test_the_end_of_the_grid_is_warned_of_at_the_call():
    with pytest.warns(UserWarning, match="smallest of the grid") as caught:
        MKLRegressorCV([1e2, 1e3], 2).fit(X, Y[:, 1])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "model", [MKLRegressor(), MKLClassifier(), MKLRegressorCV([1], 2), MKLClassifierCV([1], 2)]
)
def test_a_weight_set_holds_the_weights(model):
    kernels = [Gaussian(columns=0), Gaussian(30, columns=1)]
    model.set_params(kernels=kernels, weight_set=lambda lam: [lam[0] <= 0.3, sum(lam) == 1])
    np.testing.assert_allclose(model.fit(X, Y[:, 1] > 0).kernel_weights_, [0.3, 0.7], atol=1e-3)


def test_several_targets_are_the_multi_task_lasso():
    model = MKLRegressor([Linear(columns=j) for j in range(2)], penalty="norm", mu=30, tol=1e-10)
    expected = MultiTaskLasso(alpha=0.5, tol=1e-12).fit(X, Y).predict(X)
    np.testing.assert_allclose(model.fit(X, Y).predict(X), expected, atol=1e-4)
    assert model.kernel_weights_.shape == (2,)


def test_the_default_mu_of_several_targets_ignores_their_units():
    first, second = (MKLRegressor(penalty="norm").fit(X, unit * Y) for unit in (1, 1e3))
    np.testing.assert_allclose(1e3 * first.predict(X), second.predict(X), rtol=1e-3)


@pytest.mark.parametrize(("y", "C"), [(LABELS, 1), (LABELS == "low", 2)], ids=["three", "two"])
def test_the_multinomial_classifier_is_logistic_regression(y, C):
    model = MKLClassifier([Linear()], loss="multinomial", mu=0.5, tol=1e-10).fit(X, y)
    peer = LogisticRegression(C=C, tol=1e-12, solver="newton-cg").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-4)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)
    assert np.array_equal(model.predict(X), peer.predict(X))


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_class_that_a_fold_never_saw_does_not_decide_mu(loss):
    labels, train, test = np.append(LABELS[:-1], "odd"), np.arange(20), np.arange(20, 30)
    found = MKLClassifierCV(MUS, [(train, test)], loss=loss).fit(X, labels)
    without = MKLClassifierCV(MUS, [(train, test[:-1])], loss=loss).fit(X[:-1], labels[:-1])
    np.testing.assert_allclose(found.cv_result_.scores, without.cv_result_.scores, rtol=1e-3)
    with pytest.raises(mf.InputError, match="only classes that its training rows lack"):
        MKLClassifierCV(MUS, [(train, test[-1:])], loss=loss).fit(X, labels)
