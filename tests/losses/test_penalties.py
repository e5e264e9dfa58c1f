"""Built-in and custom penalties, and the general objective."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from custom_cases import BLOCKS, TARGETS, X, by_hand, problem
from hypothesis import given
from hypothesis import strategies as st

import mklfeat as mf
from mklfeat.penalties import Norm, NormBall, NormPower, SquaredNorm, from_cvxpy

Y = TARGETS["real"]
TWINS = [
    (Norm(), lambda s: s),
    (SquaredNorm(), cp.square),
    (NormPower(1.5), lambda s: cp.power(s, 1.5)),
    (NormBall(2.0), lambda s: (cp.Constant(0.0), [s <= 2])),
]
# name: (function, its slope at zero)
CUSTOM = {
    "elastic": (lambda s: s / 1000 + 5 * cp.square(s), 1e-3),
    "flat at zero": (lambda s: cp.square(cp.pos(s - 0.5)), 0),
    "flat at the solution": (lambda s: cp.pos(s - 50), 0),
    "exponential": (lambda s: cp.exp(s) - 1, 1),
    "barrier": (lambda s: -cp.log(1 - s / 2), 0.5),
    "capped": (lambda s: (s, [s <= 0.5]), 1),
    "linear tail": (cp.huber, 0),
}
OBJECTIVES = {
    "norm of both": lambda y, u, norm: cp.norm(cp.hstack([y - u, norm])),
    "worse of both": lambda y, u, norm: cp.maximum(cp.sum_squares(y - u), 3 * norm),
    "discrepancy": lambda y, u, norm: (norm, [cp.norm(y - u) <= 2.5]),
    "latent": lambda y, u, norm: cp.norm(y - u - cp.Variable()) + norm,
}


def square(y, u):
    return cp.square(y - u)


@pytest.mark.parametrize(("penalty", "function"), TWINS, ids=lambda case: type(case).__name__)
@given(norm=st.floats(0, 50), slope=st.floats(0, 50))
def test_closed_forms_match_chords_and_obey_fenchel_young(penalty, function, norm, slope):
    twin = from_cvxpy(function)
    assert twin.value(norm) == pytest.approx(penalty.value(norm))
    assert twin.conjugate(slope) == pytest.approx(penalty.conjugate(slope), rel=1e-11, abs=1e-12)
    assert penalty.value(norm) + penalty.conjugate(slope) >= norm * slope * (1 - 1e-7)


@pytest.mark.parametrize(("p", "fit_intercept"), [(1, True), (3, False)])
@pytest.mark.parametrize("name", CUSTOM)
def test_a_custom_penalty_verifies(name, p, fit_intercept):
    function, options = CUSTOM[name][0], {"mu": 0.3, "p": p, "fit_intercept": fit_intercept}
    report = pickle.loads(pickle.dumps(problem(penalty=from_cvxpy(function), **options))).verify()
    assert report
    assert report.certified
    value = by_hand(square, Y, penalty=function, **options)
    assert report.lower_bound == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("name", CUSTOM)
def test_mu_max_follows_the_slope_at_zero(name):
    function, slope = CUSTOM[name]
    descent = max(np.linalg.norm(2 * block.T @ Y) for block in BLOCKS)
    expected = descent / slope if slope else np.inf
    assert problem(penalty=from_cvxpy(function)).mu_max == pytest.approx(expected, rel=1e-9)


def test_a_custom_penalty_on_the_other_routes():
    function = CUSTOM["exponential"][0]
    base = problem(penalty=from_cvxpy(function), mu=0.3)
    zero, last = base.path([1.01 * base.mu_max, 0.3]).solutions
    assert zero.norm == 0
    values = [last.objective, base.solve("sdp").objective]
    assert values == pytest.approx([by_hand(square, Y, penalty=function)] * 2, rel=1e-6)
    family = mf.kernels.GaussianFamily(length_scale=(0.3, 3))
    assert mf.Problem(X, Y, family, penalty=base.penalty).verify()


@pytest.mark.parametrize(("p", "fit_intercept"), [(1, False), (1.5, True)])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_general_objective_verifies(name, p, fit_intercept):
    objective = OBJECTIVES[name]
    general = problem(objective=objective, p=p, fit_intercept=fit_intercept)
    report = pickle.loads(pickle.dumps(general)).verify()
    assert report
    assert report.certified

    norm = cp.Variable(nonneg=True)
    value = by_hand(
        lambda y, u: objective(y, u, norm),
        Y,
        penalty=lambda s: (0, [s <= norm]),
        p=p,
        fit_intercept=fit_intercept,
    )
    poor = general.certify(kernel_weights=[1, 1, 1], dual_coef=np.full(len(Y), 1e-9))
    found = [report.E_G, report.lower_bound, general.solve("sdp").objective, poor.lower_bound]
    assert found == pytest.approx([value] * 4, rel=1e-6)


def test_an_objective_that_ignores_the_norm_is_least_squares():
    report = problem(objective=lambda y, u, norm: cp.norm(y - u)).verify()
    assert report
    assert report.lower_bound**2 == pytest.approx(np.linalg.lstsq(np.hstack(BLOCKS), Y)[1][0])


def test_a_general_objective_at_zero_and_over_a_family():
    report = problem(objective=lambda y, u, norm: cp.norm(y - u) + 100 * norm).verify()
    assert report
    assert (report.kernel.norm, report.E_G) == (0, pytest.approx(np.linalg.norm(Y)))

    family = mf.kernels.GaussianFamily(length_scale=(0.3, 3))
    expected = mf.Problem(X, Y, family).solve().objective
    general = mf.Problem(X, Y, family, objective=lambda y, u, s: cp.sum_squares(y - u) + s**2)
    assert general.verify().lower_bound == pytest.approx(expected)
    root = mf.Problem(X, Y, family, objective=OBJECTIVES["norm of both"]).verify()
    assert root
    assert root.lower_bound**2 == pytest.approx(expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: cp.square(s - 9), "decreases in the norm: it is 81 at 0"),
        (lambda s: cp.square(s - 1e-3) + 100, "decreases"),
        (lambda s: cp.exp(-s), "decreases"),
        (lambda s: (s, [s >= 1]), "decreases"),
        (cp.sqrt, "not convex"),
        (np.sqrt, "CVXPY's atoms"),
        (lambda s: cp.Parameter(nonneg=True) * s, "cp.Parameter"),
        (lambda s: cp.hstack([s, s]), "scalar"),
        (lambda s: cp.abs(s - cp.Variable()), "objective="),
        (2.0, "function of the norm"),
    ],
)
def test_a_bad_penalty_is_refused(function, message):
    with pytest.raises(mf.InputError, match=message):
        from_cvxpy(function)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda y, u, norm: cp.norm(y - u) - norm, "decreases"),
        (lambda y, u, norm: cp.quad_over_lin(y - u, norm) + norm, "decreases"),
        (lambda y, u, norm: cp.norm(y - u) * norm, "not convex"),
        (lambda y, u, norm: cp.abs(y - u) + norm, "Sum it"),
        (lambda y, u, norm: cp.norm(y - u) + cp.Parameter() * norm, "cp.Parameter"),
        ("square", "must be a function"),
    ],
)
def test_a_bad_objective_is_refused(objective, message):
    with pytest.raises(mf.InputError, match=message):
        problem(objective=objective)


@pytest.mark.parametrize(("kind", "argument"), [(NormPower, 0), (NormBall, 0)])
def test_bad_arguments(kind, argument):
    with pytest.raises(mf.InputError, match=r"exponent|radius"):
        kind(argument)
