"""Sample weights against repeated and absent rows, and offsets against ``Problem``."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import mean_poisson_deviance, r2_score
from sklearn.model_selection import KFold

import mklfeat as mf
from mklfeat.estimators import MKLClassifier, MKLClassifierCV, MKLRegressor, MKLRegressorCV
from mklfeat.kernels import Gaussian, Linear

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.uniform(-1, 1, (2, 30, 2))
Y = np.sin(3 * X[:, 0]) + X[:, 1] + RANDOM.normal(size=30) / 5
COUNTS, OFFSET = RANDOM.integers(0, 4, 30), RANDOM.normal(size=30) / 2
GRADES = np.digitize(Y, [-0.5, 0.5])
KERNELS = [Gaussian(0.5, columns=0), Linear()]
OWN_SQUARE = mf.losses.from_cvxpy(lambda y, u: cp.square(y - u))

pytestmark = pytest.mark.filterwarnings("ignore:The best mu")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MKLRegressor(), Y),
        (MKLRegressor(penalty="norm"), np.column_stack([Y, Y**2])),
        (MKLRegressor(loss=OWN_SQUARE), Y),
        (MKLRegressor(KERNELS, loss="absolute_error"), Y),
        (MKLRegressor(normalize="trace"), Y),
        (MKLRegressor(KERNELS, normalize="trace"), Y),
        (MKLRegressor(KERNELS, normalize="trace", mu=0.01), Y),
        (MKLRegressor(mf.kernels.GaussianFamily((0.3, 3)), normalize="trace", mu=0.01), Y),
        (MKLClassifier(class_weight="balanced"), GRADES),
        (MKLClassifier(KERNELS), Y > 0.5),
    ],
)
def test_whole_weights_are_repeated_rows(model, y):
    model = clone(model).set_params(tol=1e-9)
    weighted = clone(model).fit(X, y, COUNTS)
    repeated = model.fit(X.repeat(COUNTS, axis=0), y.repeat(COUNTS, axis=0))
    assert weighted.mu_ == pytest.approx(repeated.mu_, rel=1e-6)
    assert weighted.component_spreads_ == pytest.approx(repeated.component_spreads_, abs=1e-3)
    method = "decision_function" if hasattr(model, "classes_") else "predict"
    assert getattr(weighted, method)(NEW) == pytest.approx(getattr(repeated, method)(NEW), abs=1e-3)


@pytest.mark.parametrize("kernels", [None, KERNELS])
def test_whole_weights_are_repeated_rows_in_the_folds_of_normalised_kernels(kernels):
    def fitted(rows, weights):
        folds = [(np.flatnonzero(rows % 3 != k), np.flatnonzero(rows % 3 == k)) for k in range(3)]
        model = MKLRegressorCV(cv=folds, kernels=kernels, normalize="trace", tol=1e-8)
        return model.fit(X[rows], Y[rows], weights)

    weighted, repeated = fitted(np.arange(30), COUNTS), fitted(np.arange(30).repeat(COUNTS), None)
    assert weighted.cv_result_.mus == pytest.approx(repeated.cv_result_.mus)
    assert weighted.cv_result_.scores == pytest.approx(repeated.cv_result_.scores, rel=1e-3)
    assert weighted.predict(NEW) == pytest.approx(repeated.predict(NEW), abs=1e-3)


def test_whole_weights_are_repeated_rows_of_gram_matrices():
    stack, rows = np.stack([k(X) for k in KERNELS], axis=-1), np.arange(30).repeat(COUNTS)
    rounded = stack[rows][:, rows] * (1 + 1e-15 * np.eye(len(rows)))[:, :, None]
    expected = MKLRegressor(KERNELS).fit(X, Y, COUNTS).mu_
    assert MKLRegressor("precomputed").fit(stack, Y, COUNTS).mu_ == pytest.approx(expected)
    assert MKLRegressor("precomputed").fit(rounded, Y[rows]).mu_ == pytest.approx(expected)


def test_equal_rows_are_found_beside_columns_that_no_kernel_could_read():
    frame = pd.DataFrame({"size": X[:, 0], "gap": np.nan, "tags": [[k] for k in range(30)]})
    model, rows = MKLRegressor(Linear(columns="size"), normalize="trace"), np.arange(30).repeat(3)
    # Ridge's default is the kernel's variance, here for each unit of weight.
    expected = 3 * X[:, 0].var() / np.sum(X[:, 0] ** 2)
    assert model.fit(frame.iloc[rows], Y[rows]).mu_ == pytest.approx(expected)


@pytest.mark.parametrize("weights", [np.ones(30), COUNTS, np.exp(3 * OFFSET)])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MKLRegressor(tol=1e-9), Y),
        (MKLRegressor(KERNELS, penalty="norm", normalize="trace", tol=1e-9), Y),
        (MKLClassifier(loss="logistic", class_weight="balanced", tol=1e-9), Y > 0.5),
    ],
)
def test_the_unit_of_the_weights_does_not_change_a_default_fit(model, y, weights):
    fits = [
        clone(model).fit(X, y, unit * weights).solution_.predict(NEW) for unit in (1, 1e-3, 1e3)
    ]
    assert fits[1:] == [pytest.approx(fits[0], abs=1e-3)] * 2


def test_a_few_repeated_rows_leave_the_default_mu_at_the_kernels_variance():
    rows = np.append(np.arange(30), [0, 0, 0, 7])
    model = MKLRegressor(Linear(columns=0)).fit(X[rows], Y[rows])
    assert model.mu_ == pytest.approx(X[rows, 0].var())


@pytest.mark.parametrize("far", [1e6, 1e200])
@pytest.mark.parametrize(
    "model",
    [
        MKLRegressor(),
        MKLRegressor(loss=OWN_SQUARE),
        MKLRegressor(normalize="trace"),
        MKLRegressor(KERNELS, normalize="trace"),
        MKLRegressor(mf.kernels.anova(2)),
        MKLRegressorCV([3, 0.1, 0.003], 3),
        MKLRegressorCV([3, 0.1, 0.003], 3, kernels=KERNELS, normalize="trace"),
    ],
)
def test_a_row_of_weight_zero_is_absent(model, far):
    without = clone(model).fit(X, Y)
    found = clone(model).fit(np.vstack([[far, -far], X]), np.append(far, Y), np.arange(31) > 0)
    assert found.predict(NEW) == pytest.approx(without.predict(NEW), abs=1e-4)
    assert found.component_spreads_ == pytest.approx(without.component_spreads_, abs=1e-4)


@pytest.mark.parametrize("weights", [None, np.tile(COUNTS, 2) * np.arange(60) / 7])
def test_the_solution_has_an_entry_for_each_row_though_equal_ones_are_pooled(weights, tmp_path):
    frame = pd.DataFrame({"size": np.tile(X[:, 0], 2), "town": list("abc") * 20})
    y, offset = np.tile(Y, 2), np.append(OFFSET, OFFSET * (COUNTS > 1))
    model = MKLRegressor(tol=1e-10).fit(frame, y, weights, offset=offset)
    solution = model.solution_
    assert solution.fitted_values == pytest.approx(model.predict(frame, offset))
    # The optimality conditions of weighted ridge regression, row by row.
    slopes = (y - solution.fitted_values) * (1 if weights is None else weights)
    assert solution.dual_point == pytest.approx(2 * slopes, abs=1e-4)
    assert model.mu_ * solution.dual_coef == pytest.approx(slopes, abs=1e-4)
    parts = solution.components(frame)
    variances = np.diag(np.cov(parts.T, aweights=weights, bias=True))
    assert model.component_spreads_[solution.support] == pytest.approx(np.sqrt(variances))

    mf.save(model, tmp_path / "model.npz")
    assert np.array_equal(
        mf.load(tmp_path / "model.npz").predict(frame, 0), model.predict(frame, 0)
    )


def test_rows_of_weight_zero_change_no_score_of_normalised_kernels():
    model, kept = MKLRegressorCV([0.1], 3, kernels=KERNELS, normalize="trace"), COUNTS > 1
    expected = clone(model).fit(X[kept], Y[kept]).cv_result_.scores
    assert model.fit(X, Y, kept).cv_result_.scores == pytest.approx(expected, rel=1e-4)


def test_an_exposure_gives_the_problems_counts_and_scores():
    counts = RANDOM.poisson(np.exp(Y + OFFSET + 1))
    options = {"loss": mf.losses.Poisson(), "fit_intercept": True}
    problem = mf.Problem(X, counts, KERNELS, offset=OFFSET, **options)
    expected = problem.cross_validate(
        [10, 1], KFold(2), lambda y, u: mean_poisson_deviance(y, np.exp(u))
    )
    model = MKLRegressorCV(
        [10, 1], KFold(2), kernels=KERNELS, scoring="neg_mean_poisson_deviance", **options
    ).fit(X, counts, offset=OFFSET)
    assert model.cv_result_.scores == pytest.approx(expected.scores)
    means = np.exp(problem.replace(mu=model.mu_).solve().predict(NEW, offset=OFFSET))
    assert model.predict(NEW, OFFSET) == pytest.approx(means)
    assert model.score(NEW, counts, offset=OFFSET) == pytest.approx(r2_score(counts, means))


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("labels", [Y > 0, GRADES], ids=["two", "three"])
def test_a_constant_offset_is_taken_over_by_the_intercept(loss, labels):
    offset = 2.0 if labels.dtype == bool else np.tile([1.0, -2.0, 0.5], (30, 1))
    model = MKLClassifierCV([0.3], 2, loss=loss, tol=1e-9)
    expected = clone(model).fit(X, labels)
    model.fit(X, labels, offset=offset)
    assert model.cv_result_.scores == pytest.approx(expected.cv_result_.scores, abs=1e-4)
    assert model.predict_proba(NEW, offset) == pytest.approx(expected.predict_proba(NEW), abs=1e-4)
    moved = model.decision_function(NEW, offset) - model.decision_function(NEW, 0)
    assert moved == pytest.approx(offset)


def test_an_offset_is_matched_to_the_targets_by_name(tmp_path):
    offset = pd.DataFrame({"rise": 10 * OFFSET, "fall": -OFFSET})
    y, swapped = offset.add(Y, axis=0), offset[["fall", "rise"]]
    expected = MKLRegressor(KERNELS).fit(X, np.column_stack([Y, Y])).predict(X) + offset.to_numpy()
    mf.save(MKLRegressor(KERNELS).fit(X, y, offset=swapped), tmp_path / "model.npz")
    model = mf.load(tmp_path / "model.npz")
    for given in (offset, swapped, offset.to_numpy()):
        assert model.predict(X, given) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_an_offset_is_matched_to_the_classes_by_name(loss):
    offset = pd.DataFrame(np.outer(OFFSET, [1, -2, 3]))
    model, swapped = MKLClassifier(KERNELS, loss=loss), offset[[2, 0, 1]]
    expected = model.fit(X, GRADES, offset=offset.to_numpy()).predict_proba(X, offset.to_numpy())
    assert model.fit(X, GRADES, offset=swapped).predict_proba(X, swapped) == pytest.approx(expected)


def test_an_offset_is_given_both_times_or_never():
    with pytest.raises(mf.InputError, match="pass offset= too"):
        MKLRegressor().fit(X, Y, offset=OFFSET).predict(NEW)
    with pytest.raises(mf.InputError, match="offset was given"):
        MKLRegressor().fit(X, Y).predict(NEW, OFFSET)
    with pytest.raises(mf.InputError, match=r"offset must have shape \(30,\)"):
        MKLRegressor().fit(X, Y, offset=OFFSET[1:])


def test_a_structured_target_is_explained():
    y = np.rec.fromarrays([Y > 0, np.exp(Y)], names="event,time")
    with pytest.raises(mf.InputError, match=r"fields \['event', 'time'\].*data="):
        MKLRegressor().fit(X, y)
