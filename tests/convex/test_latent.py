"""Functions with variables of their own, empty masks and complex numbers, against closed forms."""

import json
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import isotonic_regression

import mklfeat as mf
from mklfeat._base.rounding import Enclosure
from mklfeat._convex.tracing import calling, nondecreasing
from mklfeat._convex.tracing.evaluation import Evaluator
from mklfeat._convex.vector_functions import VectorFunction

Y = np.array([3.0, -0.2, 5.0, 0.0])
N = len(Y)
FOURIER = np.fft.fft(np.eye(N)) / np.sqrt(N)


def denoising(y=Y, **options):
    """With the identity for features, the answer is a proximal point."""
    return mf.Problem.from_features(list(np.eye(N)), y, **options)


def assert_brackets(solution, value):
    assert (solution.status, solution.certified) == ("optimal", True)
    assert solution.lower_bound <= value <= solution.objective * (1 + 1e-8)


# Penalties that are a minimum over weights (Micchelli, Morales and Pontil)


def variational(t, rules=lambda weights: [], **attributes):
    weights = cp.Variable(N, **(attributes or {"nonneg": True}))
    return sum(cp.quad_over_lin(t[r], weights[r]) for r in range(N)) + cp.sum(weights), rules(
        weights
    )


def by_a_matrix(t):
    weights = cp.Variable((N, N), diag=True)
    return cp.matrix_frac(t, weights) + cp.trace(weights), [cp.diff(cp.diag(weights)) <= 0]


def wedge(y):
    return np.maximum(np.sqrt(isotonic_regression(y**2, increasing=False).x) - 1, 0)


#: Each penalty, and its best weights. Given those, the value is sum y^2 / (1 + weight) + weight.
PENALTIES = {
    "free": (variational, lambda y: np.maximum(abs(y) - 1, 0)),
    "box": (
        partial(variational, rules=lambda weights: [weights >= 0.2, weights <= 2.5]),
        lambda y: np.clip(abs(y) - 1, 0.2, 2.5),
    ),
    "bounds": (partial(variational, bounds=[0, 2.5]), lambda y: np.clip(abs(y) - 1, 0, 2.5)),
    "wedge": (partial(variational, rules=lambda weights: [cp.diff(weights) <= 0]), wedge),
    "wedge, by a diagonal matrix": (by_a_matrix, wedge),
}


@pytest.mark.parametrize("name", PENALTIES)
def test_a_minimum_over_weights_is_solved(name):
    penalty, best = PENALTIES[name]
    weights = best(Y)
    solution = denoising(penalty=mf.penalties.of_blocks(penalty)).solve()
    assert_brackets(solution, np.sum(Y**2 / (1 + weights) + weights))


def test_the_inverse_of_a_latent_matrix_is_not_taken_outside_its_cone():
    def twice_the_norm(t):
        weights = cp.Variable((N, N), PSD=True)
        return cp.matrix_frac(t, weights) + cp.trace(weights)

    solution = denoising(penalty=mf.penalties.of_blocks(twice_the_norm)).solve()
    assert_brackets(solution, 2 * np.linalg.norm(Y) - 1)


def test_latent_groups_in_a_sparse_variable():
    def groups(t):
        parts = cp.Variable((N, 2), sparsity=([0, 1, 2, 3], [0, 0, 1, 1]))
        return 2 * cp.sum(cp.norm(parts, axis=0)), [cp.sum(parts, axis=1) == t]

    solution = denoising(penalty=mf.penalties.of_blocks(groups)).solve()
    assert_brackets(solution, np.sum(2 * np.linalg.norm(Y.reshape(2, 2), axis=1) - 1))


def test_a_block_that_a_penalty_with_latent_variables_never_reads_is_free():
    function = VectorFunction.of_blocks(lambda t: variational(t[[0, 1, 3, 3]]), N)
    assert function.free.tolist() == [False, False, True, False]


# Falls


@pytest.mark.parametrize(
    ("function", "is_proven"),
    [
        (lambda t: cp.norm(t) + cp.max(t) ** 3, True),
        (lambda t: (-cp.sum(cp.log(1 - t)), [cp.sum(t) <= 1]), True),
        (variational, True),
        (lambda t: cp.sum(t) + cp.square(t[1] - 3), False),
        (lambda t: cp.norm1(cp.diff(t)), False),
        (lambda t: (cp.sum(t), [t[0] <= t[1]]), False),
        (lambda t: cp.sum(t) - cp.log(1 + t[0] - t[1]), False),
        (lambda t: cp.real(1j * (1j * cp.sum(t))), False),
    ],
)
def test_what_the_rules_prove_nondecreasing(function, is_proven):
    t = cp.Variable(N, nonneg=True)
    assert nondecreasing.is_proven(calling.trace("It", function, t), t) == is_proven


def falls_with_a_latent(t):
    shift = cp.Variable()
    return cp.sum(t) + cp.square(t[2] - 3 - shift) + cp.abs(shift) * 4


@pytest.mark.parametrize("size", [1e-12, 1, 1e9])
@pytest.mark.parametrize(
    "function", [lambda t: cp.sum(t) + cp.square(t[2] - 3), falls_with_a_latent]
)
def test_a_fall_is_refused_at_any_scale_and_its_block_is_named(function, size):
    with pytest.raises(mf.InputError, match=r"as t\[2\] grows from 0 to 1, starting at t = 0\."):
        denoising(penalty=mf.penalties.of_blocks(lambda t: size * function(t)))


@pytest.mark.parametrize(("size", "least_at"), [(1e-20, 3), (1e20, 1e-12), (1e-20, 1e15)])
def test_a_fall_in_the_norm_is_refused_at_any_scale(size, least_at):
    with pytest.raises(mf.InputError, match="decreases in the norm"):
        mf.penalties.from_cvxpy(lambda s: size * cp.square(s - least_at))
    with pytest.raises(mf.InputError, match="decreases in the norm"):
        denoising(objective=lambda y, u, s: (size * cp.square(s - least_at), [u == y]))


@pytest.mark.filterwarnings("ignore::mklfeat.ConvergenceWarning")
def test_a_fall_that_is_missed_gives_no_false_bound(monkeypatch):
    monkeypatch.setattr(nondecreasing, "require_in_each_block", lambda *arguments: None)
    penalty = mf.penalties.of_blocks(lambda t: 10 * cp.sum_squares(t - np.abs(Y)))  # 0 at w = y
    assert denoising(penalty=penalty).solve("feature", solver="CLARABEL").lower_bound <= 0


# Losses


def coupled(function):
    return denoising(loss=mf.losses.from_cvxpy(function, separable=False))


@pytest.mark.parametrize(
    "nothing",
    [
        lambda u, none: (cp.sum_squares(cp.pos(Y[none] - u[none])), []),
        lambda u, none: (cp.norm(u[none]) + Y[none] @ u[none], []),
        lambda u, none: (cp.sum(cp.hstack([u[none], 0 * u])), []),
        lambda u, none: (cp.sum(cp.abs(cp.Variable(0))), [u[none] >= 100]),
    ],
)
def test_a_mask_that_selects_no_row_adds_nothing(nothing):
    def loss(y, u):
        cost, rules = nothing(u, y > 100)
        return cp.sum_squares(y - u) + cost, rules

    assert_brackets(coupled(loss).solve(), denoising().solve(tol=1e-11).objective)
    assert "||y - u||^2" in str(coupled(loss).explain())


def outliers(entries, shape, **attributes):
    """Return Huber's loss, as a minimum over the ``entries`` of a variable named shifts."""

    def loss(y, u):
        shifts = cp.Variable(shape, name="shifts", **attributes)
        return cp.sum_squares(y - u - entries(shifts)) + cp.sum(cp.abs(shifts))

    return coupled(loss)


@pytest.mark.parametrize(
    ("problem", "laid_out"),
    [
        (outliers(cp.diag, (N, N), diag=True), np.diag),
        (
            outliers(lambda v: v[1], (2, N), sparsity=([1] * N, range(N))),
            lambda v: np.array([0 * v, v]),
        ),
        (outliers(cp.imag, N, complex=True), lambda v: 1j * v),
    ],
    ids=["diagonal", "sparse", "complex"],
)
def test_a_named_variable_keeps_its_shape_and_its_parts(problem, laid_out):
    solution = problem.solve()
    assert_brackets(solution, denoising(loss=mf.losses.Huber(0.5)).solve(tol=1e-11).objective)
    residuals = Y - solution.fitted_values
    expected = laid_out(residuals - np.clip(residuals, -0.5, 0.5))
    assert solution.latent["shifts"] == pytest.approx(expected, abs=1e-4)


def test_a_complex_variable_is_stored_whole(tmp_path):
    problem = outliers(cp.imag, N, complex=True)
    solution = problem.solve()
    shifts = solution.latent["shifts"]
    stored = json.loads(json.dumps(solution.to_dict()))["latent"]["shifts"]
    assert stored == {"real": shifts.real.tolist(), "imag": shifts.imag.tolist()}
    mf.save(solution, tmp_path / "fit.npz")
    assert (mf.load(tmp_path / "fit.npz").latent["shifts"] == shifts).all()


def test_the_squares_of_a_fourier_transform_are_the_square_loss():
    solution = coupled(lambda y, u: cp.sum_squares(FOURIER @ (y - u))).solve()
    assert_brackets(solution, denoising().solve(tol=1e-11).objective)


@pytest.mark.parametrize(
    "function",
    [
        lambda u: cp.norm1(1j * u),
        lambda u: cp.sum(cp.abs(FOURIER @ u)),
        lambda u: cp.sum(cp.imag(cp.conj((2 + 1j) * u))),
        lambda u: cp.normNuc(cp.reshape(FOURIER @ u, (2, 2), order="F")),
        lambda u: cp.quad_form(FOURIER @ u, np.diag([1.0, 2, 3, 4])),
    ],
)
def test_an_enclosure_follows_imaginary_parts(function):
    u, radius = cp.Variable(N), 1e-3
    at = Evaluator(calling.trace("It", function, u), [u], 1.0)
    found = at.enclosed(Enclosure(Y, np.full(N, radius)))
    corners = Y + radius * np.sign(np.random.default_rng(0).normal(size=(40, N)))
    assert max(abs(at(corner) - found.values) for corner in corners) <= found.errors < 1
