"""Subclasses get no formula that was not written for them, and users' objects stay their own."""

import copy
import ctypes
import pickle
import threading

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed

import mklfeat as mf
from mklfeat import kernels, losses, penalties

X = np.random.default_rng(5).uniform(-1, 1, (14, 2))
Y = np.cos(2 * X[:, 0]) - X[:, 1]
BELL = kernels.Gaussian(0.7)


def ridge(gram, mu=1.0):
    """The least value of ``||y - f||^2 + mu ||f||^2``."""
    return mu * Y @ np.linalg.solve(gram + mu * np.eye(len(Y)), Y)


def solved(kernel=BELL, **options):
    return mf.Problem(X, Y, [kernel], **options).solve()


def assert_value(solution, value):
    assert solution.lower_bound <= value * (1 + 1e-12)
    assert solution.objective == pytest.approx(value, rel=2e-6)


class Squared(kernels.Linear):
    def __call__(self, X, Z=None):
        return super().__call__(X, Z) ** 2


@pytest.mark.parametrize(
    ("build", "factor"), [(lambda k: k, 1), (lambda k: 3 * k, 3), (lambda k: k + k, 2)]
)
def test_a_kernels_subclass_is_what_its_call_returns(build, factor, tmp_path):
    frame, kernel = pd.DataFrame(X, columns=["a", "b"]), Squared(columns="b")
    solution = mf.Problem(frame, Y, [build(kernel)]).solve()
    assert_value(solution, ridge(factor * np.outer(X[:, 1], X[:, 1]) ** 2))
    mf.save(solution, tmp_path / "model.npz")
    for model in (solution, mf.load(tmp_path / "model.npz", {"Squared": kernel})):
        assert model.predict(frame[["b", "a"]]) == pytest.approx(solution.fitted_values)


def test_a_problem_shows_a_subclass_as_it_was_given():
    problem = mf.Problem(X, Y, {"mine": Squared()})
    assert problem.kernels == problem.solve().kernels == (Squared(name="mine"),)
    assert problem.solve().kernel_names == ("mine",)


def test_a_subclass_is_not_trusted_to_be_positive_semidefinite():
    class Negated(kernels.Gaussian):
        def __call__(self, X, Z=None):
            return -super().__call__(X, Z)

    with pytest.raises(mf.InputError, match="semidefinite"):
        solved(Negated())


def test_a_familys_subclass_gets_no_gaussian_bound():
    class Rough(kernels.GaussianFamily):
        def __init__(self):
            kernels.Family.__init__(self, kernels.Matern, (1.0, 1.000001), resolution=2)

    solution = solved(Rough())
    assert solution.objective == pytest.approx(ridge(kernels.Matern()(X)), rel=1e-5)
    assert not solution.certified


def test_a_penaltys_subclass_is_what_its_value_returns(tmp_path):
    class Tenth(penalties.SquaredNorm):
        def value(self, norm):
            return 0.1 * norm**2

    problem = mf.Problem(X, Y, [BELL], penalty=Tenth())
    assert type(problem.penalty) is Tenth
    mf.save(problem, tmp_path / "problem.npz")
    for each in (problem, mf.load(tmp_path / "problem.npz", {"Tenth": Tenth()})):
        assert_value(each.solve(), ridge(BELL(X), 0.1))
    assert "psi" in str(problem.explain())


@pytest.mark.parametrize("parent", [losses.SquaredError, losses.Huber, losses.AbsoluteError])
def test_a_loss_with_a_new_expression_leaves_its_parents_formulas_behind(parent):
    class Fifth(parent):
        __module__ = parent.__module__

        def expression(self, y, u):
            return 0.2 * cp.square(y - u)

    assert_value(solved(loss=Fifth()), 0.2 * ridge(BELL(X), 5.0))
    assert mf.Problem(X, Y, [BELL], loss=Fifth()).verify().status == "verified"


def test_a_solution_keeps_the_arrays_that_its_kernels_captured():
    weights = np.ones(2)

    def stretched(size):
        return lambda A, B: kernels.Gaussian(size)(A * weights, B * weights)

    family = kernels.Family(stretched, (0.5, 1), resolution=4)
    solutions = [solved(each) for each in (stretched(1), BELL + stretched(1), family)]
    weights *= 5
    for solution in solutions:
        assert solution.predict(X) == pytest.approx(solution.fitted_values)


def test_a_functional_problem_keeps_its_phi_and_its_density(monkeypatch):
    slope = np.ones(1)
    problem = mf.FunctionalProblem(
        lambda t: Shared.factor * slope * t, [1.0], p=2, density=lambda t: 3 * slope + 0 * t
    )
    earlier = problem.solve(tol=1e-11)
    slope *= 7
    # The Gram matrix is the integral of 3 t^2, which is 1, so c = 1 / (1 + mu).
    for solution in (earlier, problem.solve(tol=1e-11)):
        assert solution.omega([0.5]) == pytest.approx([0.25], rel=1e-5)
    monkeypatch.setattr(Shared, "factor", 2.0)
    for call in (problem.solve, lambda: earlier.omega([0.5])):
        with pytest.raises(mf.InputError, match="phi has changed since"):
            call()


class Shared:
    factor = 1.0


def test_what_no_copy_can_hold_is_watched(monkeypatch):
    solution = solved(lambda A, B: Shared.factor * A @ B.T)
    problems = [
        mf.Problem(X, Y, [BELL], **options)
        for options in [
            {"penalty": penalties.from_cvxpy(lambda s: Shared.factor * s)},
            {"penalty": penalties.from_function(lambda s: Shared.factor * s)},
            {"objective": lambda y, u, s: cp.sum_squares(y - u) + Shared.factor * s},
        ]
    ]
    monkeypatch.setattr(Shared, "factor", 2.0)
    for call in (lambda: solution.predict(X), *(problem.solve for problem in problems)):
        with pytest.raises(mf.InputError, match="has changed since"):
            call()


@pytest.mark.parametrize(
    "use",
    [
        lambda loss: mf.Problem(X, Y, [BELL], loss=loss),
        copy.deepcopy,
        lambda loss: pickle.loads(pickle.dumps(loss)),
    ],
)
def test_a_users_class_is_left_alone(use):
    factor = [1.0]

    class Cost:
        def __call__(self, y, u):
            return factor[0] * cp.square(y - u)

    use(losses.from_cvxpy(Cost()))
    factor[0] = 4.0
    assert_value(solved(loss=losses.from_cvxpy(Cost())), 4 * ridge(BELL(X), 0.25))


def test_a_part_that_cannot_be_copied_does_not_expose_the_rest():
    lock, pointer, factor = threading.Lock(), ctypes.pointer(ctypes.c_double(2)), np.ones(1)

    def cost(y, u):
        with lock:
            return pointer[0] * factor[0] * cp.square(y - u)

    problem = mf.Problem(X, Y, [BELL], loss=losses.from_cvxpy(cost))
    factor[0] = 9
    assert_value(problem.solve(), 2 * ridge(BELL(X), 0.5))


def test_a_captured_variable_is_renumbered_and_its_original_is_left_alone():
    shift = cp.Variable()
    loss = losses.from_cvxpy(lambda y, u: cp.square(y - u - shift))
    twin = pickle.loads(pickle.dumps(loss))
    assert twin.expression(0.0, 0.0).variables()[0].id > shift.id
    assert_value(solved(loss=loss), solved(fit_intercept=True, mu=1).objective * (1 + 1e-9))
    assert shift.value is None


class Owner:
    def __init__(self):
        self.model = mf.estimators.MKLRegressor([self.kernel], mu=0.1)

    def kernel(self, A, B):
        return BELL(A, B)


def test_a_model_whose_kernel_leads_back_to_it_pickles_and_does_not_grow(tmp_path):
    owner = Owner()
    sizes = [len(pickle.dumps(owner.model.fit(X, Y))) for _ in range(5)]
    assert sizes[-1] < 1.05 * sizes[1]
    mf.save(owner.model, tmp_path / "model.npz")
    loaded = mf.load(tmp_path / "model.npz", {"kernel": owner.kernel})
    for twin in (pickle.loads(pickle.dumps(owner.model)), copy.deepcopy(owner.model), loaded):
        assert twin.predict(X).tolist() == owner.model.predict(X).tolist()


def test_the_kernels_in_a_pickle_share_their_rows():
    wide = np.tile(X, 100)
    own = [lambda A, B, j=j: np.outer(A[:, j], B[:, j]) for j in range(20)]
    one, many = (len(pickle.dumps(mf.Problem(wide, Y, own[:n]).solve())) for n in (1, 20))
    assert many < 3 * one


def test_a_worker_that_is_used_again_sees_a_new_setting():
    factor = [1.0]

    class Cost:
        def __call__(self, y, u):
            return factor[0] * (y - u) ** 2

    def values():
        loss = losses.from_cvxpy(Cost())
        jobs = (delayed(loss.value)(np.ones(1), np.zeros(1)) for _ in range(4))
        return np.ravel(Parallel(n_jobs=2)(jobs)).tolist()

    assert values() == [1.0] * 4
    factor[0] = 3.0
    assert values() == [3.0] * 4
