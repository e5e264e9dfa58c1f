"""``cp.log_normcdf`` and ``cp.loggamma`` are the true functions, or are refused."""

import cvxpy as cp
import numpy as np
import pytest
from flint import arb, ctx
from scipy.optimize import minimize
from scipy.special import gammaln, log_ndtr

import mklfeat as mf
from mklfeat._convex.tracing import special_functions
from mklfeat._convex.tracing.enclosures import error_bound

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(1, 2, (25, 2)) * [1, -1]
REALS = X @ [2, 0.5] + 0.3 * RANDOM.normal(size=25)
LABELS = np.where(np.median(REALS) + 0.3 * RANDOM.normal(size=25) < REALS, 1.0, -1.0)
COUNTS = RANDOM.poisson(REALS).astype(float)
CAP = np.quantile(REALS, 0.7)


def probit(y, u):
    return -cp.log_normcdf(cp.multiply(y, u))


def tobit(y, u):
    return cp.multiply(y < CAP, cp.square(y - u) / 2) - cp.multiply(y >= CAP, cp.log_normcdf(u - y))


#: Targets, a loss in CVXPY, and the same in SciPy.
CASES = {
    "probit": (LABELS, probit, lambda y, u: -log_ndtr(y * u)),
    "tobit": (
        np.minimum(REALS, CAP),
        tobit,
        lambda y, u: np.where(y < CAP, (y - u) ** 2 / 2, -log_ndtr(u - y)),
    ),
    "the shape of a gamma law": (
        REALS,
        lambda y, u: cp.loggamma(u) - cp.multiply(u - 1, np.log(y)) + y,
        lambda y, u: np.where(u > 0, gammaln(u), np.inf) - (u - 1) * np.log(y) + y,
    ),
    "a constant of the data": (
        COUNTS,
        lambda y, u: cp.exp(u) - cp.multiply(y, u) + cp.loggamma(y + 1),
        lambda y, u: np.exp(u) - y * u + gammaln(y + 1),
    ),
    "the sixth power": (REALS, lambda y, u: (y - u) ** 6, lambda y, u: (y - u) ** 6),
}


@pytest.mark.parametrize("name", CASES)
def test_the_bounds_are_those_of_the_function_that_was_written(name):
    y, written, true = CASES[name]
    options = {"xatol": 1e-10, "fatol": 1e-13}
    right = minimize(
        lambda w: true(y, X @ w).sum() + 0.1 * np.abs(w).sum() ** 2,
        [1.0, 0.3],
        method="Nelder-Mead",
        options=options,
    ).fun
    loss = mf.losses.from_cvxpy(written)
    found = mf.Problem.from_features(list(X.T), y, loss=loss, mu=0.1).solve()
    assert (found.status, found.certified) == ("optimal", True)
    assert found.lower_bound <= right <= found.objective + 1e-10


def test_a_probit_problem_is_verified_and_explained_but_has_no_formulation():
    kernels = [mf.kernels.Gaussian(0.5, columns=j) for j in range(2)]
    problem = mf.Problem(X, LABELS, kernels, loss=mf.losses.from_cvxpy(probit), fit_intercept=True)
    report = problem.verify()
    assert (report.status, report.certified) == ("verified", True)
    assert "log_normcdf(y_j u_j)" in str(problem.explain())
    with pytest.raises(mf.InputError, match="only approximates"):
        problem.formulate("feature")


@pytest.mark.parametrize(
    "options",
    [
        {"loss": mf.losses.from_cvxpy(lambda y, u: cp.sum(probit(y, u)), separable=False)},
        {"loss": mf.losses.from_cvxpy(lambda y, u: probit(y, u + cp.Variable()))},
        {"objective": lambda y, u, norm: cp.sum(probit(y, u)) + norm},
        {"penalty": mf.penalties.of_blocks(lambda t: cp.sum(cp.loggamma(t + 2)))},
        {"weight_set": lambda weights: [cp.loggamma(weights + 2) <= 1]},
    ],
    ids=["coupled", "latent", "objective", "of_blocks", "weight_set"],
)
def test_where_only_the_stand_in_could_be_solved_it_is_refused(options):
    with pytest.raises(mf.InputError, match="which CVXPY only approximates"):
        mf.Problem.from_features(list(X.T), LABELS, **options)


def test_a_penalty_with_a_stand_in_is_refused():
    with pytest.raises(mf.InputError, match=r"penalties\.from_function"):
        mf.penalties.from_cvxpy(lambda s: cp.loggamma(s + 2))


@pytest.mark.parametrize("function", [cp.log_normcdf, cp.loggamma])
@pytest.mark.parametrize(
    "argument",
    [2.5, np.arange(1, 4), cp.Variable(), -cp.Variable(3), 1 - cp.Variable((2, 3))],
    ids=["number", "array", "scalar", "vector", "matrix"],
)
def test_a_stand_in_is_recognised_whatever_its_argument(function, argument):
    assert type(special_functions.behind(function(argument))).__name__ == function.__name__


def test_a_tree_that_only_resembles_a_stand_in_is_left_alone():
    x = cp.Variable(3)
    assert special_functions.behind(cp.maximum(x, *cp.loggamma(x).args[1:])) is None


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (
            special_functions.loggamma,
            arb.lgamma,
            np.r_[np.linspace(0.01, 14, 400), np.geomspace(1e-12, 1e9, 100), 1, 2],
        ),
        (
            special_functions.log_normcdf,
            lambda x: (-(x / arb(2).sqrt()).erfc() / 2).log1p(),
            np.linspace(-30, 36, 500),
        ),
    ],
    ids=["loggamma", "log_normcdf"],
)
def test_scipy_errs_by_no_more_than_is_charged(function, exact, points):
    x = cp.Variable(len(points), value=points)
    atom = function(x)
    with ctx.workprec(1000):
        errors = [float(abs(exact(arb(at)) - v)) for at, v in zip(points, atom.value, strict=True)]
    assert (errors <= error_bound(atom, {})).all()
