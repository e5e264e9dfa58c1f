"""The estimators on data as users bring it, and what they report of a fit."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.linear_model import GammaRegressor, LogisticRegression
from sklearn.model_selection import cross_val_score

import mklfeat as mf
from mklfeat.estimators import MKLClassifier, MKLRegressor
from mklfeat.kernels import Gaussian, GaussianFamily, Linear

X = np.random.default_rng(0).normal(size=(24, 2))
y = np.sin(2 * X[:, 0]) + X[:, 1]
LABELS = np.digitize(y, [-0.5, 1])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_of_dates_and_text_is_fitted_like_its_numbers(table):
    days = np.arange(24) * 3
    dates, towns = (np.datetime64("2024-01-01") + days).tolist(), list("abc") * 8
    plain = [[day, town] for day, town in zip(days.tolist(), towns, strict=True)]
    expected = MKLRegressor().fit(plain, y).predict(plain)
    frame = table({"day": dates, "town": towns})
    model = MKLRegressor().fit(frame, pl.Series(y))
    assert model.predict(frame) == pytest.approx(expected, abs=1e-6)
    assert model.kernel_names_[-2:] == ("day", "town")


HIDDEN = np.ma.masked_equal([0, 1, -9999, 1], -9999)
COLUMN = np.arange(4.0)[:, None]


@pytest.mark.parametrize(
    "call",
    [
        lambda: MKLRegressor().fit(COLUMN, HIDDEN),
        lambda: MKLClassifier().fit(COLUMN, HIDDEN.astype(str)),
        lambda: MKLClassifier().fit(COLUMN, pl.Series(["a", None, "b", "b"])),
        lambda: MKLRegressor().fit(HIDDEN[:, None], y[:4]),
        lambda: MKLRegressor().fit(COLUMN, y[:4]).predict(HIDDEN[:, None]),
        lambda: MKLClassifier().fit(COLUMN, [0, 0, 1, 1], sample_weight=HIDDEN),
        lambda: MKLRegressor("precomputed").fit(np.ma.masked_equal(np.eye(4), 0), y[:4]),
    ],
)
def test_a_masked_or_null_entry_is_refused(call):
    with pytest.raises(ValueError, match="NaN"):
        call()


def shared_letters(A, B):
    return [[len(set(a) & set(b)) for b in B[:, 0]] for a in A[:, 0]]


@pytest.mark.parametrize("container", [list, np.array, pd.Series, lambda w: list(map(set, w))])
def test_words_reach_a_kernel_function(container):
    words, labels = ["ab", "abc", "xy", "yz", "bc", "xz"], [1, 1, 0, 0, 1, 0]
    model = MKLClassifier({"letters": shared_letters}).fit(container(words), labels)
    assert model.predict(container(["cab", "zz"])).tolist() == [1, 0]
    assert model.kernel_names_ == ("letters",)
    assert cross_val_score(model, container(words), labels, cv=3).tolist() == [1, 1, 1]


def logistic(class_weight):
    return MKLClassifier(Linear(), loss="logistic", mu=0.5, tol=1e-10, class_weight=class_weight)


@pytest.mark.parametrize("class_weight", [{"1": 5}, {1: 5}, {"0": 1, "1": 5, "absent": 2}])
def test_class_weight_takes_labels_of_digits(class_weight):
    labels = (y > 0).astype(int)
    peer = LogisticRegression(tol=1e-10).fit(X, labels, sample_weight=1 + 4 * labels)
    model = logistic(class_weight).fit(X, labels.astype(str))
    assert model.predict_proba(X) == pytest.approx(peer.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("class_weight", [{"one": 5}, "even", [1, 2], {0: -1}])
def test_a_class_weight_that_fits_no_label_is_refused(class_weight):
    with pytest.raises(mf.InputError, match="class_weight"):
        logistic(class_weight).fit(X, LABELS)


def test_balanced_classes_count_a_weight_as_repeated_rows():
    counts = np.arange(24) % 4 * (1 + LABELS)
    weighted = logistic("balanced").fit(X, LABELS, sample_weight=counts)
    repeated = logistic("balanced").fit(X.repeat(counts, 0), LABELS.repeat(counts))
    assert weighted.predict_proba(X) == pytest.approx(repeated.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"p": 2, "fit_intercept": False}])
def test_constant_columns_change_nothing(options):
    frame = pd.DataFrame(X, columns=["a", "b"])
    padded = frame.assign(one=1, tenth=0.1, site="A")[["one", "a", "tenth", "b", "site"]]
    plain, model = (MKLRegressor(**options).fit(table, y) for table in (frame, padded))
    assert model.kernel_names_ == plain.kernel_names_
    assert model.predict(padded.assign(one=7)) == pytest.approx(plain.predict(frame), abs=1e-12)


def test_a_spread_does_not_depend_on_the_scale_of_its_kernel():
    """Both columns move the fit alike, but the smaller one needs nearly all of the weight."""
    a, b = np.array([[1.0, -1, 1, -1], [1, 1, -1, -1]])
    solution = mf.Problem.from_features({"a": a, "b": 100 * b}, 3 * a + 3 * b, mu=1e-9).solve()
    assert solution.kernel_weights == pytest.approx([100 / 101, 1 / 101], abs=1e-4)
    assert solution.component_spreads == pytest.approx([3, 3])
    assert solution.to_dict()["component_spreads"] == pytest.approx([3, 3])
    assert "spread" in str(solution)
    labels = mf.plot.weights(solution, ax=Figure().subplots()).texts
    assert [label.get_text() for label in labels] == ["0.99 (spread 3)", "0.0099 (spread 3)"]


@pytest.mark.parametrize("kernels", [None, [GaussianFamily((0.3, 3)), Linear(), Gaussian(50)]])
def test_spreads_are_those_of_the_components(kernels):
    model = MKLRegressor(kernels, normalize="trace").fit(X, y)
    expected = np.zeros(len(model.kernel_names_))
    expected[model.solution_.support] = model.solution_.components(X).std(axis=0)
    assert model.component_spreads_ == pytest.approx(expected)


def gamma_deviance(y, u):
    return u + cp.multiply(y, cp.exp(-u))


class Gamma(mf.losses.Loss):
    def expression(self, y, u):
        return gamma_deviance(y, u)

    def inverse_link(self, u):
        return np.exp(u)


@pytest.mark.parametrize(
    "loss", [Gamma(), mf.losses.from_cvxpy(gamma_deviance, inverse_link=lambda u: np.exp(u))]
)
def test_a_users_inverse_link_gives_the_predictions(loss):
    model = pickle.loads(pickle.dumps(MKLRegressor(Linear(), loss=loss, mu=1.2).fit(X, np.exp(y))))
    peer = GammaRegressor(alpha=0.1, tol=1e-10).fit(X, np.exp(y))
    assert model.predict(X) == pytest.approx(peer.predict(X), rel=1e-3)


def test_a_users_inverse_link_gives_probabilities():
    def own(**link):
        loss = mf.losses.from_cvxpy(lambda y, u: cp.logistic(-cp.multiply(y, u)), **link)
        return MKLClassifier(Linear(), loss=loss, mu=0.5)

    expected = LogisticRegression(tol=1e-10).fit(X, y > 0).predict_proba(X)
    model = own(inverse_link=expit).fit(X, y > 0)
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-3)
    assert not hasattr(own(), "predict_proba")
    for link, message in [(np.exp, "must give probabilities"), (np.sum, "must return shape")]:
        with pytest.raises(mf.InputError, match=message):
            model.set_params(loss=own(inverse_link=link).loss).predict_proba(X)
    with pytest.raises(mf.InputError, match="inverse_link must be a function"):
        own(inverse_link="log")


def test_a_regressor_with_the_logistic_loss_predicts_scores():
    model = MKLRegressor(Linear(), loss="logistic", mu=0.5).fit(X, np.sign(y))
    expected = LogisticRegression(tol=1e-10).fit(X, y > 0).decision_function(X)
    assert model.predict(X) == pytest.approx(expected, abs=1e-2)
