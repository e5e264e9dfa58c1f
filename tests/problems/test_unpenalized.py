"""Covariates and offsets, against closed forms, scikit-learn, and CVXPY written by hand."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, PoissonRegressor

import mklfeat as mf
from mklfeat._bounds.unpenalized import Covariates, UnpenalizedPart
from mklfeat.kernels import Gaussian, GaussianFamily
from mklfeat.losses import (
    AbsoluteError,
    EpsilonInsensitive,
    Hinge,
    Huber,
    Interpolation,
    Logistic,
    Poisson,
    SquaredError,
    from_cvxpy,
)
from mklfeat.penalties import Norm, NormBall

M = 24
RANDOM = np.random.default_rng(0)
X, Z, OFFSET = RANDOM.normal(size=(M, 3)), RANDOM.normal(size=(M, 2)), RANDOM.normal(size=M) / 2
Y = np.sin(2 * X[:, 0]) + Z @ [0.5, -0.3] + OFFSET + RANDOM.normal(size=M) / 2
KERNELS = [Gaussian(0.7, columns=j) for j in range(3)]
BLOCKS = [X[:, :2], X[:, 2:], np.sin(2 * X[:, :1])]
MODEL = {"unpenalized": Z, "offset": OFFSET, "fit_intercept": True}


def targets_for(loss):
    if isinstance(loss, Hinge | Logistic):
        return np.sign(Y)
    return np.round(np.exp(Y)) if isinstance(loss, Poisson) else Y


def test_one_kernel_is_generalised_least_squares():
    gram, design, mu = Gaussian()(X), np.column_stack([np.ones(M), Z]), 0.3
    inverse = np.linalg.inv(gram + mu * np.eye(M))
    beta = np.linalg.solve(design.T @ inverse @ design, design.T @ inverse @ (Y - OFFSET))
    coef = inverse @ (Y - OFFSET - design @ beta)
    solution = mf.Problem(X, Y, [Gaussian()], mu=mu, **MODEL).solve()
    np.testing.assert_allclose([solution.intercept, *solution.unpenalized_coef], beta, atol=1e-9)
    np.testing.assert_allclose(solution.dual_coef, coef, atol=1e-9)
    predicted = solution.predict(X[:5], unpenalized=Z[:5], offset=OFFSET[:5])
    np.testing.assert_allclose(predicted, (gram @ coef + design @ beta + OFFSET)[:5], atol=1e-9)
    np.testing.assert_allclose(solution.fitted_values[:5], predicted, atol=1e-9)


@pytest.mark.parametrize("p", [1, 1.5])
@pytest.mark.parametrize(
    "loss",
    [
        SquaredError(),
        Huber(0.3),
        AbsoluteError(),
        EpsilonInsensitive(),
        Hinge(),
        Logistic(),
        Poisson(),
    ],
    ids=repr,
)
def test_the_bounds_hold_the_value_of_cvxpy_by_hand(loss, p):
    y, weights = targets_for(loss), np.arange(M) % 4 / 2
    ws, beta = [cp.Variable(block.shape[1]) for block in BLOCKS], cp.Variable(3)
    u = (
        sum(block @ w for block, w in zip(BLOCKS, ws, strict=True))
        + Z @ beta[1:]
        + beta[0]
        + OFFSET
    )
    norms = cp.Variable(3)
    cost = weights @ loss.expression(y, u) + 0.8 * cp.pnorm(norms, p)
    cones = [cp.norm(w) <= norm for w, norm in zip(ws, norms, strict=True)]
    expected = cp.Problem(cp.Minimize(cost), cones).solve(cp.CLARABEL)

    options = {"loss": loss, "penalty": Norm(), "mu": 0.8, "p": p, "sample_weight": weights}
    solution = mf.Problem.from_features(BLOCKS, y, **options, **MODEL).solve(solver="newton")
    assert solution.certified
    assert solution.lower_bound == pytest.approx(expected, rel=2e-6)
    assert solution.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": Hinge()},
        {"loss": Poisson(), "p": 3},
        {"loss": Interpolation(), "penalty": Norm()},
        {"penalty": NormBall(0.5)},
        {"loss": from_cvxpy(lambda y, u: cp.power(cp.abs(y - u), 1.5))},
        {"loss": from_cvxpy(lambda y, u: cp.norm(y - u), separable=False), "mu": 0.1},
        {"objective": lambda y, u, norm: cp.norm(cp.hstack([y - u, norm]))},
    ],
    ids=["hinge", "poisson", "interpolation", "ball", "own", "coupled", "objective"],
)
def test_both_sides_agree(options):
    problem = mf.Problem(X, targets_for(options.get("loss")), KERNELS, **options, **MODEL)
    report = problem.verify()
    assert report.status == "verified"
    assert problem.solve().objective == pytest.approx(report.E_G, rel=2e-6)


@pytest.mark.parametrize("name", ["feature", "kernel", "sdp"])
def test_a_formulation_solved_by_hand_has_the_same_coefficients(name):
    problem = mf.Problem(
        X[:12], Y[:12], KERNELS, unpenalized=9 + Z[:12], offset=1, fit_intercept=True
    )
    expected, form = problem.solve(tol=1e-10), problem.formulate(name)
    assert form.cvxpy_problem.solve(cp.CLARABEL) == pytest.approx(expected.objective, rel=1e-6)
    found = form.recover()
    np.testing.assert_allclose(found.unpenalized_coef, expected.unpenalized_coef, atol=1e-3)
    if name != "kernel":
        coef = form.variables["unpenalized_coef"].value
        np.testing.assert_allclose(coef, expected.unpenalized_coef, atol=1e-3)


def test_exposures_match_scikit_learns_poisson_regression():
    exposure, counts, alpha = np.exp(OFFSET), targets_for(Poisson()), 0.2
    peer = PoissonRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-12)
    peer.fit(X, counts / exposure, sample_weight=exposure)
    options = {"loss": Poisson(), "mu": alpha * exposure.sum() / 2, "fit_intercept": True}
    solution = mf.Problem.from_features([X], counts, offset=OFFSET, **options).solve(tol=1e-10)
    np.testing.assert_allclose(solution.feature_coef[0], peer.coef_, atol=1e-5)
    predicted = np.exp(solution.predict([X], offset=OFFSET))
    np.testing.assert_allclose(predicted, exposure * peer.predict(X), rtol=1e-4)


def test_a_tall_lasso_is_that_of_the_residuals_on_the_covariates():
    random = np.random.default_rng(1)
    features, covariates, offset = (random.normal(size=(3000, k)) for k in (4, 2, 1))
    features[:, 0] += covariates[:, 0]
    y = features[:, 0] + covariates @ [1, 2] + random.normal(size=3000)
    both = np.column_stack([features, y - offset[:, 0]])
    left = both - covariates @ np.linalg.lstsq(covariates, both)[0]
    peer = Lasso(alpha=0.1, fit_intercept=False, tol=1e-12).fit(left[:, :4], left[:, 4])
    options = {"penalty": Norm(), "mu": 600, "unpenalized": covariates, "offset": offset}
    solution = mf.Problem.from_features(list(features.T), y, **options).solve()
    assert solution.solver == "newton"
    np.testing.assert_allclose(np.concatenate(solution.feature_coef), peer.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", [SquaredError(), Logistic(), AbsoluteError(), Hinge()], ids=repr)
def test_mu_max_is_where_the_first_kernel_enters(loss):
    problem = mf.Problem(X, targets_for(loss), KERNELS, loss=loss, penalty=Norm(), **MODEL)
    above, below = problem.path(problem.mu_max * np.array([1.001, 0.99]), tol=1e-8).solutions
    assert above.norm == 0 < below.norm


def test_a_family_takes_covariates():
    problem = mf.Problem(X[:, 0], Y, GaussianFamily((0.1, 5)), **MODEL)
    grid = problem.replace(kernels=[Gaussian(scale) for scale in np.geomspace(0.1, 5, 200)])
    solution = problem.solve()
    assert solution.certified
    assert solution.objective == pytest.approx(grid.solve().objective, rel=1e-4)


@pytest.mark.parametrize("loss", [SquaredError(), Hinge()], ids=repr)
def test_collinear_columns_get_zero_and_a_note(loss):
    groups = np.eye(2)[np.arange(M) % 2]
    redundant = np.column_stack([Z, 0.1 * Z[:, 0] + 0.7 * Z[:, 1], groups, np.zeros(M)])
    problem = mf.Problem(X, targets_for(loss), KERNELS, loss=loss, **MODEL)
    found = problem.replace(unpenalized=redundant).solve()
    expected = problem.replace(unpenalized=redundant[:, [0, 1, 3]]).solve()
    assert found.objective == pytest.approx(expected.objective, rel=1e-6)
    assert not found.unpenalized_coef[[2, 4, 5]].any()
    assert "[2, 4, 5]" in str(found)


@pytest.mark.parametrize("formulation", [None, "feature", "kernel"])
def test_the_units_of_the_covariates_do_not_matter(formulation):
    problem = mf.Problem(X, Y, KERNELS, loss=Huber(0.3), **MODEL)
    expected = problem.solve()
    found = problem.replace(unpenalized=Z * [1e-9, 1e3] + [0, 1e7]).solve(formulation)
    assert found.lower_bound <= expected.objective
    assert expected.lower_bound <= found.objective
    np.testing.assert_allclose(
        found.unpenalized_coef * [1e-9, 1e3], expected.unpenalized_coef, 1e-2
    )


def test_a_group_of_one_label_is_solved_to_the_value_without_it():
    labels = np.sign(Y)
    group = (labels > 0) & (np.arange(M) < 10)
    problem = mf.Problem(X, labels, KERNELS, loss=Logistic(), fit_intercept=True)
    found = problem.replace(unpenalized=group).solve(solver="newton")
    assert found.objective == pytest.approx(problem.replace(sample_weight=~group).solve().objective)


def test_fitted_values_that_run_off_do_not_fail_the_verification():
    labels = np.sign(Y)
    group = (labels > 0) & (np.arange(M) < 10)
    assert mf.Problem(X, labels, KERNELS, loss=Logistic(), unpenalized=group).verify()


def test_a_covariate_that_separates_all_the_labels_leaves_no_loss():
    solution = mf.Problem(X, np.sign(Y), KERNELS, loss=Logistic(), unpenalized=Y).solve()
    assert (solution.status, solution.norm) == ("optimal", 0)
    assert solution.objective < 1e-300


def test_certify_takes_the_coefficients_back_and_values_wrong_ones():
    problem = mf.Problem(X, Y, KERNELS, **MODEL)
    solution = pickle.loads(pickle.dumps(problem.solve()))
    names = ("kernel_weights", "dual_coef", "intercept", "unpenalized_coef")
    answer = {name: solution.to_dict()[name] for name in names}
    assert problem.certify(**answer).status == "optimal"
    wrong = problem.certify(
        **answer | {"unpenalized_coef": solution.unpenalized_coef + np.eye(2)[0]}
    )
    assert wrong.objective == pytest.approx(solution.objective + Z[:, 0] @ Z[:, 0], rel=1e-6)
    assert wrong.lower_bound <= solution.objective


def test_new_covariates_are_matched_by_name():
    frame = pd.DataFrame(Z, columns=["age", "dose"])
    solution = mf.Problem(X, Y, KERNELS, unpenalized=frame).solve()
    predicted = solution.predict(X, unpenalized=frame[["dose", "age"]])
    np.testing.assert_allclose(predicted, solution.fitted_values, atol=1e-9)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3))
def test_a_point_near_a_feasible_one_is_balanced_within_its_box(seed, k, n_outputs):
    random = np.random.default_rng(seed)
    part = UnpenalizedPart.of(
        15, True, covariates=Covariates(random.normal(size=(15, k))), n_outputs=n_outputs
    )
    feasible = part.residual(random.normal(size=15 * n_outputs))
    low, high = (
        feasible + side * random.choice([0, 0.5, np.inf], len(feasible)) for side in (-1, 1)
    )
    found = part.balanced(feasible + random.normal(size=len(feasible)) / 10, low, high)
    assert ((low <= found) & (found <= high)).all()
    np.testing.assert_allclose(part.columns.T @ found.reshape(15, -1), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, s: p.replace(unpenalized=Z[:5]), r"shape \(24, k\).*got shape \(5, 2\)"),
        (lambda p, s: p.replace(unpenalized=Z * np.nan), "unpenalized holds nan"),
        (lambda p, s: p.replace(offset=Z), r"shape \(24,\).*got shape \(24, 2\)"),
        (lambda p, s: s.predict(X, offset=0), "pass unpenalized="),
        (lambda p, s: s.predict(X, unpenalized=Z), "pass offset="),
        (lambda p, s: s.predict(X, unpenalized=X, offset=0), r"\(24, 2\).*got shape \(24, 3\)"),
        (
            lambda p, s: p.replace(offset=None).solve().predict(X, unpenalized=Z, offset=1),
            "no offset",
        ),
        (lambda p, s: p.certify(kernel_weights=[1, 1, 1], dual_coef=Y), "pass unpenalized_coef="),
    ],
)
def test_mistakes_are_named(call, message):
    problem = mf.Problem(X, Y, KERNELS, **MODEL)
    with pytest.raises(mf.InputError, match=message):
        call(problem, problem.solve())


def test_coded_categories_are_not_taken_for_a_trend():
    sites = pd.Series([1, 5, 7], dtype="category")
    with pytest.raises(mf.InputError, match="an indicator for each level"):
        mf.Problem.from_features([[1.0, 2, 4]], [1, 0, 2], unpenalized=sites)


def test_an_exposure_given_without_its_logarithm_is_refused():
    with pytest.raises(mf.InputError, match="logarithm of an exposure"):
        mf.Problem.from_features([[1.0, 2]], [1, 3], loss=mf.losses.Poisson(), offset=[400, 900])
    with pytest.raises(mf.InputError, match="Rescale y"):
        mf.Problem.from_features([[1.0, 2]], [1e200, 3])
