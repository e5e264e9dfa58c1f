"""The formulations as a student meets them: printed, extended and solved by hand."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from datasets import KERNELS, prostate

import mklfeat as mf
from mklfeat.penalties import Norm

X, Y = prostate(step=5)
PROBLEM = mf.Problem(X, 10 * Y, KERNELS, mu=0.7, fit_intercept=True)


@pytest.mark.parametrize("options", [{}, {"penalty": Norm(), "mu": 20}, {"p": 1.5}], ids=str)
@pytest.mark.parametrize("name", ["feature", "kernel", "sdp"])
def test_solving_by_hand_gives_the_value_and_the_way_back(name, options):
    problem = PROBLEM.replace(**options)
    expected = problem.solve(solver="newton", tol=1e-9)
    form = problem.formulate(name)
    assert form.cvxpy_problem.solve("CLARABEL") == pytest.approx(expected.objective, rel=1e-6)
    found = form.recover(tol=1e-5)
    assert found.status == "optimal"
    assert found.kernel_weights == pytest.approx(expected.kernel_weights, abs=1e-3)
    assert found.predict(X) == pytest.approx(expected.fitted_values, abs=1e-4 * problem.y.max())
    assert "subject to" in str(form)


def test_the_documented_variables():
    def keys(name, **options):
        return set(PROBLEM.replace(**options).formulate(name).variables)

    assert keys("feature") == {"w", "block_norms", "norm", "fitted", "intercept"}
    assert keys("kernel") == {"dual_point", "gamma_norms", "dual_norm"}
    assert keys("sdp") == {"kernel_weights", "squared_norm", "fitted", "intercept"}
    assert keys("sdp", penalty=Norm(), fit_intercept=False) == {"eta", "norm", "fitted"}


def test_a_constraint_on_the_weights_survives_recovery():
    form = PROBLEM.formulate("sdp")
    equal = [form.variables["kernel_weights"] == 1 / 6]
    value = cp.Problem(form.cvxpy_problem.objective, form.cvxpy_problem.constraints + equal).solve(
        "CLARABEL"
    )
    found = form.recover()
    assert value == pytest.approx(PROBLEM.fix_kernel(np.full(6, 1 / 6)).solve().objective, rel=1e-6)
    assert found.objective == pytest.approx(value, rel=1e-6)
    assert found.kernel_weights == pytest.approx(1 / 6, abs=1e-6)
    assert found.status == "inaccurate"


@pytest.mark.parametrize("name", ["feature", "kernel"])
def test_constraints_grow_with_the_block_sizes_not_the_blocks(name):
    random = np.random.default_rng(0)
    blocks = [random.normal(size=(len(Y), 1 + r % 3)) for r in range(1000)]
    form = mf.Problem.from_features(blocks, Y).formulate(name)
    assert len(form.cvxpy_problem.constraints) <= 5


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
def test_recovery_keeps_the_value_of_a_rough_solve_on_singular_kernels(solver):
    X = np.random.default_rng(0).uniform(-1, 1, (30, 3))
    kernels = [mf.kernels.Gaussian(0.5, columns=j) for j in range(3)]
    problem = mf.Problem(X, np.sin(4 * X[:, 0]) + X[:, 1] ** 2, kernels)
    form = problem.formulate("sdp")
    free, extra = form.cvxpy_problem, form.variables["kernel_weights"][0] == 0
    with warnings.catch_warnings(action="ignore"):  # Clarabel calls its answer inaccurate
        cp.Problem(free.objective, [*free.constraints, extra]).solve(solver)
    expected = problem.replace(kernels=kernels[1:]).solve().objective
    assert form.recover().objective == pytest.approx(expected, rel=1e-4)


BLOCKS = list(np.random.default_rng(0).normal(size=(3, 10, 8)))
WIDE = mf.Problem.from_features(BLOCKS, BLOCKS[0].sum(axis=1), penalty=Norm(), mu=0.5)


def solved_under(form, rule):
    free = form.cvxpy_problem
    return cp.Problem(free.objective, [*free.constraints, rule(form.variables)]).solve("CLARABEL")


@pytest.mark.parametrize("options", [{}, {"p": 1.5, "fit_intercept": True}, {"mu": 1e3}], ids=str)
@pytest.mark.parametrize(
    "rule",
    [
        lambda v: v["block_norms"] <= 1,
        lambda v: v["block_norms"][0] == 0,
        lambda v: v["norm"] <= 1,
        lambda v: v["fitted"][0] == 1,
        lambda v: v["norm"] <= 100,
    ],
)
def test_recovery_returns_the_function_that_was_solved(rule, options):
    form = WIDE.replace(**options).formulate("feature")
    value, found = solved_under(form, rule), form.recover()
    assert np.concatenate(found.feature_coef) == pytest.approx(form.variables["w"].value, abs=2e-3)
    assert found.objective == pytest.approx(value, rel=1e-3)
    assert found.lower_bound <= WIDE.replace(**options).solve().objective


def test_recovery_follows_the_latest_solve_and_refuses_what_it_cannot_express():
    form = WIDE.formulate("feature")
    form.cvxpy_problem.solve("CLARABEL")
    assert form.recover().status == "optimal"
    solved_under(form, lambda v: v["w"] <= 0.1)
    with pytest.raises(mf.InputError, match="not of the form"):
        form.recover()


def test_recovery_keeps_a_choice_between_equal_optima():
    form = mf.Problem.from_features([BLOCKS[0]] * 2, WIDE.y).formulate("sdp")
    solved_under(form, lambda v: v["kernel_weights"][0] == 0.2)
    assert form.recover().kernel_weights == pytest.approx([0.2, 0.8], abs=1e-4)


def test_weights_held_below_unit_length_are_not_rescaled():
    form = mf.Problem.from_features(BLOCKS, WIDE.y, p=4 / 3).formulate("sdp")
    value = solved_under(form, lambda v: v["kernel_weights"] <= 0.2)
    with pytest.raises(mf.InputError, match=r"length 0\.346.*fix_kernel"):
        form.recover()
    fixed = mf.Problem.from_features(BLOCKS, WIDE.y).fix_kernel([0.2] * 3)
    assert fixed.solve().objective == pytest.approx(value, rel=1e-5)
