"""The estimators against ``Problem`` and scikit-learn's own, and inside scikit-learn's tools."""

import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from datasets import KERNELS, prostate
from logs import Log
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, QuantileRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import mklfeat as mf
from mklfeat.estimators import MKLClassifier, MKLRegressor
from mklfeat.kernels import Gaussian, GaussianFamily, Linear

X, y = prostate(step=2)
NEW = prostate()[0].iloc[1::14]
LABELS = np.where(y > 3, "high", "low")
GRADES = np.digitize(y, [2, 3])
STACK = np.stack([kernel(X) for kernel in KERNELS], axis=-1)


@parametrize_with_checks(
    [MKLRegressor(), MKLClassifier()],
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [MKLRegressor(), MKLClassifier(loss="logistic")])
def test_column_names_are_checked(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize(
    "options",
    [{}, {"p": 1.5, "normalize": "trace"}, {"loss": mf.losses.Huber(0.3), "fit_intercept": False}],
)
def test_explicit_options_give_exactly_the_problems_solution(options):
    weights = np.linspace(0.1, 2, len(y))  # a row of weight 0 would be left out
    options = {"mu": 0.3, "fit_intercept": True} | options
    model = MKLRegressor(KERNELS, **options).fit(X, y, sample_weight=weights)
    solution = mf.Problem(X, y, KERNELS, sample_weight=weights, **options).solve()
    assert np.array_equal(model.kernel_weights_, solution.kernel_weights)
    assert np.array_equal(model.predict(NEW), solution.predict(NEW))


@pytest.mark.parametrize("class_weight", [None, "balanced", {"high": 4}])
def test_one_kernel_is_svc_with_both_kinds_of_weight(class_weight):
    weights = np.linspace(0.5, 2, len(y))
    model = MKLClassifier(Gaussian(2), mu=0.1, class_weight=class_weight, tol=1e-9)
    if class_weight == "balanced":  # SVC's own counts rows, whatever their weights
        class_weight = {c: weights.sum() / (2 * weights[c == LABELS].sum()) for c in set(LABELS)}
    peer = SVC(C=5, gamma=1 / 8, class_weight=class_weight, tol=1e-9)
    ours, theirs = (each.fit(X, LABELS, weights) for each in (model, peer))
    assert ours.decision_function(NEW) == pytest.approx(theirs.decision_function(NEW), abs=1e-4)
    assert np.array_equal(ours.predict(NEW), theirs.predict(NEW))


EACH_COLUMN = {"kernels": [Linear(columns=name) for name in X], "penalty": "norm"}


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        (
            {"kernels": Gaussian(2), "fit_intercept": False},
            KernelRidge(2, kernel="rbf", gamma=1 / 8),
        ),
        (
            {"kernels": Gaussian(2), "loss": "epsilon_insensitive"},
            SVR(C=1 / 4, gamma=1 / 8, tol=1e-9),
        ),
        (EACH_COLUMN, Lasso(alpha=2 / (2 * len(y)), tol=1e-12)),
        (EACH_COLUMN | {"loss": "pinball"}, QuantileRegressor(alpha=2 / len(y))),
    ],
)
def test_mu_converts_to_other_libraries_as_documented(options, peer):
    model = MKLRegressor(mu=2, tol=1e-9, **options).fit(X, y)
    assert model.predict(NEW) == pytest.approx(peer.fit(X, y).predict(NEW), abs=1e-4)


def test_a_whole_sample_weight_repeats_the_row():
    counts = np.arange(len(y)) % 3
    model = MKLRegressor(KERNELS, mu=1.0, tol=1e-10)
    repeated = clone(model).fit(X.iloc[np.repeat(range(len(y)), counts)], y.repeat(counts))
    assert model.fit(X, y, counts).predict(NEW) == pytest.approx(repeated.predict(NEW), rel=1e-4)


@pytest.mark.parametrize("labels", [LABELS, GRADES], ids=["two", "three"])
def test_probabilities_are_logistic_regressions(labels):
    model = MKLClassifier(Linear(), loss="logistic", mu=0.5, tol=1e-10).fit(X, labels)
    peer = OneVsRestClassifier(LogisticRegression(tol=1e-10)).fit(X, labels)  # C = 1
    assert model.predict_proba(NEW) == pytest.approx(peer.predict_proba(NEW), abs=1e-4)


def test_only_the_logistic_loss_has_probabilities():
    assert hasattr(MKLClassifier(loss=mf.losses.Logistic()), "predict_proba")
    assert not hasattr(MKLClassifier(), "predict_proba")


def test_the_poisson_loss_predicts_counts():
    counts = np.round(y**2)
    model = MKLRegressor(Linear(), loss="poisson", mu=3.0, tol=1e-10).fit(X, counts)
    peer = PoissonRegressor(alpha=6 / len(y), tol=1e-10).fit(X, counts)
    assert model.predict(NEW) == pytest.approx(peer.predict(NEW), rel=1e-4)


def test_a_users_loss_gives_the_built_in_answer():
    written = mf.losses.from_cvxpy(lambda y, u: cp.square(cp.pos(1 - cp.multiply(y, u))))
    ours, theirs = (
        MKLClassifier(KERNELS, loss=loss).fit(X, LABELS) for loss in (written, "squared_hinge")
    )
    assert ours.mu_ == pytest.approx(theirs.mu_, rel=1e-4)
    assert ours.decision_function(NEW) == pytest.approx(theirs.decision_function(NEW), abs=1e-3)


def test_each_class_finds_its_own_view_and_a_second_fit_changes_nothing():
    labels = np.repeat(["a", "b", "c"], 15)
    inputs = np.random.default_rng(0).normal(size=(45, 6))
    inputs += 8 * np.kron(np.eye(3), np.ones((15, 2)))
    views = [Linear(columns=[2 * r, 2 * r + 1]) for r in range(3)]
    first = MKLClassifier(views, mu=1.0).fit(inputs, labels)
    scores = first.decision_function(inputs)

    second = MKLClassifier(views, mu=1.0).fit(inputs, labels[::-1])

    assert first.kernel_weights_.argmax(axis=1).tolist() == [0, 1, 2]
    assert second.kernel_weights_.argmax(axis=1).tolist() == [2, 1, 0]
    assert np.array_equal(first.decision_function(inputs), scores)
    for label, solution in zip("abc", first.solution_, strict=True):
        signs = np.where(labels == label, 1, -1)
        alone = mf.Problem(inputs, signs, views, loss=mf.losses.Hinge(), fit_intercept=True)
        assert solution.status == "optimal"
        assert solution.lower_bound == pytest.approx(alone.solve("feature").objective, rel=1e-5)


def test_classes_share_one_stack_of_gram_matrices():
    calls = Log()
    MKLClassifier(lambda x, z: calls.append(len(x)) or x @ z.T).fit(X, GRADES)
    assert [size for size in calls if size > 3] == [len(X)]  # three rows are watched for changes


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_class_of_weight_zero_is_never_predicted(loss):
    model = MKLClassifier(loss=loss, class_weight={1: 0}).fit(X, GRADES)
    assert set(model.predict(X)) == {0, 2}


def test_views_of_unequal_width_predict_with_the_training_normalisation():
    old, new = X.to_numpy(), NEW.to_numpy()
    views = [[0, 1, 2], [3, 4, 5, 6, 7]]
    kernels = [Linear(columns=view) for view in views]
    model = MKLRegressor(kernels, mu=0.01, normalize="trace").fit(old, y)
    gram = sum(
        weight * new[:, view] @ old[:, view].T / np.sum(old[:, view] ** 2)
        for weight, view in zip(model.kernel_weights_, views, strict=True)
    )
    expected = gram @ model.solution_.dual_coef + model.solution_.intercept
    assert expected.shape == (7,)
    assert model.predict(new) == pytest.approx(expected)


def test_a_family_gives_each_class_its_own_atoms_in_one_table():
    model = MKLClassifier(GaussianFamily((0.5, 10))).fit(X, GRADES)
    assert model.kernel_weights_.shape == (3, len(model.kernel_names_))
    for row, solution in zip(model.kernel_weights_, model.solution_, strict=True):
        names = [model.kernel_names_[at] for at in np.flatnonzero(row)]
        assert sorted(names) == sorted(solution.kernel_names[r] for r in solution.support)
        assert row.sum() == pytest.approx(1)
        assert solution.certified


def test_a_pipeline_is_tuned_like_svcs():
    def search(model, grid):
        pipeline = make_pipeline(StandardScaler(), model)
        return GridSearchCV(pipeline, grid, cv=3).fit(100 * X + 7, LABELS).cv_results_

    ours = search(MKLClassifier(Gaussian(2)), {"mklclassifier__mu": [0.5, 0.05]})
    theirs = search(SVC(gamma=1 / 8, tol=1e-8), {"svc__C": [1, 10]})
    assert ours["mean_test_score"] == pytest.approx(theirs["mean_test_score"])


@pytest.mark.parametrize(("kind", "targets"), [(MKLRegressor, y), (MKLClassifier, GRADES)])
def test_nested_cross_validation_slices_a_stack_on_both_axes(kind, targets):
    def nested(kernels, inputs):
        search = GridSearchCV(kind(kernels, normalize="trace"), {"mu": [0.003, 0.1]}, cv=2)
        return cross_val_score(search, inputs, targets, cv=2, error_score="raise")

    assert nested("precomputed", STACK) == pytest.approx(nested(KERNELS, X), rel=1e-4)


def test_one_matrix_is_a_stack_of_one():
    model = MKLRegressor("precomputed").fit(Gaussian(2)(X), y)
    expected = MKLRegressor(Gaussian(2)).fit(X, y).predict(NEW)
    assert model.predict(Gaussian(2)(NEW, X)) == pytest.approx(expected)


def test_a_stack_in_another_shape_is_explained():
    model = MKLRegressor("precomputed")
    for kernels_first in (STACK.T, list(STACK.T)):
        with pytest.raises(mf.InputError, match=r"\(49, 49, n\).*\(6, 49, 49\).*np.stack"):
            model.fit(kernels_first, y)
    with pytest.raises(mf.InputError, match=r"\(k, 49, 6\).*\(5, 49, 2\)"):
        model.fit(STACK, y).predict(STACK[:5, :, :2])


@pytest.mark.parametrize("kernels", [None, "precomputed", GaussianFamily((1, 3))])
def test_a_fitted_model_is_smaller_than_one_gram_matrix(kernels):
    inputs, labels = load_iris(return_X_y=True)
    if kernels == "precomputed":
        inputs = np.stack([Gaussian(scale)(inputs) for scale in (1, 2)], axis=-1)
    assert len(pickle.dumps(MKLClassifier(kernels).fit(inputs, labels))) < 8 * 150**2 / 4


@pytest.mark.parametrize(
    ("model", "targets", "message"),
    [
        (MKLRegressor("rbf"), y, "kernels must be None, 'precomputed' or.*'rbf'"),
        (MKLRegressor(loss="l2"), y, "loss must be an object or one of.*'huber'.*'l2'"),
        (MKLRegressor(penalty="l1"), y, "penalty must be.*'norm'"),
        (MKLRegressor(mu=0), y, "mu must be a finite number above 0"),
        (MKLRegressor(p=-0.5), y, "-0.5"),
        (MKLRegressor(), y[1:], r"y must have shape \(49,\)"),
        (MKLRegressor(), LABELS, "y must be.*real numbers"),
        (MKLClassifier(), ["a"] * 49, "at least two classes"),
        (MKLClassifier(class_weight={"high": -1}), LABELS, "class_weight must not be negative"),
    ],
)
def test_bad_input_is_explained_and_fits_nothing(model, targets, message):
    with pytest.raises(mf.InputError, match=message):
        model.fit(X, targets)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_refused_refit_leaves_the_model_as_it_was():
    model = MKLRegressor().fit(X, y)
    before = model.predict(NEW)
    with pytest.raises(mf.InputError, match="nan in row 0, column 'age'"):
        model.fit(X[["age"]] * np.nan, y)
    assert np.array_equal(model.predict(NEW), before)


def test_a_missing_extra_gives_its_install_command():
    code = "import sys; sys.modules['sklearn'] = None; import mklfeat; mklfeat.estimators"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.strip().endswith('pip install ".[sklearn]"')


@pytest.mark.parametrize("row", [5, 20])
def test_a_bad_entry_keeps_its_number_though_rows_are_left_out(row):
    inputs = pd.DataFrame({"size": np.arange(30.0)})
    inputs.loc[row] = np.nan
    with pytest.raises(mf.InputError, match=f"nan in row {row},"):
        MKLRegressor(mf.kernels.Gaussian()).fit(inputs, np.arange(30.0), np.arange(30) % 10)
