"""The same problems in scikit-learn, and published figures."""

import numpy as np
import pytest
from datasets import prostate
from sklearn.datasets import load_diabetes
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, QuantileRegressor
from sklearn.svm import SVC, SVR

import mklfeat as mf
from mklfeat import kernels, losses
from mklfeat.penalties import Norm, NormBall

X, y = prostate()
X = X.to_numpy()
TRAIN, NEW = X[::2], X[1::2]
TARGET = y[::2]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(TARGET))
SINGLES = [kernels.Linear(columns=column) for column in range(8)]
GAUSSIAN, GAMMA = [kernels.Gaussian(2.0)], 1 / 8
routes = pytest.mark.parametrize("route", [None, "feature", "kernel"])


@routes
def test_kernel_ridge(route):
    peer = KernelRidge(alpha=0.3, kernel="rbf", gamma=GAMMA).fit(TRAIN, TARGET, WEIGHTS)
    ours = mf.Problem(TRAIN, TARGET, GAUSSIAN, mu=0.3, sample_weight=WEIGHTS).solve(route)
    assert ours.dual_coef == pytest.approx(peer.dual_coef_, abs=1e-3)
    assert ours.predict(NEW) == pytest.approx(peer.predict(NEW), abs=1e-4)


@routes
def test_support_vector_classifier(route):
    labels = np.where(TARGET > 2.5, 1, -1)
    peer = SVC(C=1 / (2 * 0.1), gamma=GAMMA, tol=1e-9).fit(TRAIN, labels, WEIGHTS)
    problem = mf.Problem(
        TRAIN,
        labels,
        GAUSSIAN,
        loss=losses.Hinge(),
        mu=0.1,
        fit_intercept=True,
        sample_weight=WEIGHTS,
    )
    assert problem.solve(route).predict(NEW) == pytest.approx(peer.decision_function(NEW), abs=1e-3)


@routes
def test_support_vector_regression(route):
    peer = SVR(C=1 / (2 * 0.1), epsilon=0.2, gamma=GAMMA, tol=1e-9).fit(TRAIN, TARGET)
    loss = losses.EpsilonInsensitive(0.2)
    problem = mf.Problem(TRAIN, TARGET, GAUSSIAN, loss=loss, mu=0.1, fit_intercept=True)
    assert problem.solve(route).predict(NEW) == pytest.approx(peer.predict(NEW), abs=1e-3)


@routes
def test_lasso(route):
    peer = Lasso(alpha=10 / (2 * len(y)), tol=1e-12).fit(X, y)
    ours = mf.Problem(X, y, SINGLES, penalty=Norm(), mu=10, fit_intercept=True).solve(route)
    assert np.concatenate(ours.feature_coef) == pytest.approx(peer.coef_, abs=1e-4)
    assert list(ours.support) == list(np.flatnonzero(peer.coef_))


@routes
def test_quantile_regression(route):
    peer = QuantileRegressor(quantile=0.3, alpha=3 / len(y)).fit(X, y)
    problem = mf.Problem(
        X, y, SINGLES, loss=losses.Pinball(0.3), penalty=Norm(), mu=3, fit_intercept=True
    )
    residuals = y - peer.predict(X)
    value = np.maximum(0.3 * residuals, -0.7 * residuals).sum() + 3 * np.abs(peer.coef_).sum()
    ours = problem.solve(route)
    assert ours.objective == pytest.approx(value, rel=1e-6)
    assert np.concatenate(ours.feature_coef) == pytest.approx(peer.coef_, abs=1e-4)


@routes
@pytest.mark.parametrize(
    "options", [{"penalty": NormBall(0.811355)}, {"penalty": Norm(), "mu": 35.783922}]
)
def test_the_prostate_lasso_figures_of_lasso2(options, route):
    solution = mf.Problem(X, y, SINGLES, fit_intercept=True, **options).solve(route)
    assert solution.intercept == pytest.approx(2.4784, abs=1e-4)
    assert list(solution.support) == [0, 1, 4]
    coef = np.concatenate(solution.feature_coef)
    assert coef[solution.support] == pytest.approx([0.5588, 0.0970, 0.1556], abs=1e-4)


def test_the_diabetes_path_has_the_order_of_entry_of_efron_et_al():
    inputs, target = load_diabetes(return_X_y=True)
    problem = mf.Problem.from_features(list(inputs.T), target - target.mean(), penalty=Norm())
    assert problem.mu_max == pytest.approx(1898.8705, abs=1e-4)

    path = problem.path()
    active = path.block_norms > 0
    points, variables = np.nonzero(active[1:] != active[:-1])
    assert list(variables + 1) == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1, 7, 7]
    knots = [
        1898.871,
        1778.628,
        905.791,
        632.147,
        260.259,
        177.569,
        137.930,
        39.962,
        10.955,
        10.176,
        4.365,
        2.621,
    ]
    assert (path.mus[points] + 1e-3 >= knots).all()
    assert (path.mus[points + 1] <= knots).all()
