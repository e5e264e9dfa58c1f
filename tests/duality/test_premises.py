"""A verdict rests on the data as given, and not on what rounding has made of them."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest

import mklfeat as mf
from mklfeat import kernels, losses
from mklfeat._base.exact import equal_rows
from mklfeat._convex.conic.rays import farkas_ray
from mklfeat._duality.infeasibility import refuse_out_of_range
from mklfeat._solvers.conic import solver, verdicts

pytestmark = pytest.mark.filterwarnings("ignore::mklfeat.ConvergenceWarning")

EXACTLY = losses.Interpolation()
LINEAR = losses.from_cvxpy(lambda y, u: -cp.multiply(y, u))
#: Scaling to trace 1 rounds some of these and the next float to one number.
EDGES = np.linspace(1.5, 1.99, 8)


def assert_not_refused(problem):
    refuse_out_of_range(problem._instance)


def test_features_that_scaling_makes_equal_are_not_equal_rows():
    merged = 0
    for edge in EDGES:
        blocks = [np.array([edge, np.nextafter(edge, 2)]), np.ones(2)]
        problem = mf.Problem.from_features(blocks, [0, 1], loss=EXACTLY, normalize="trace")
        first, second = problem._instance.kernel_set.kernel_list.matrices.rows[0]
        merged += first == second
        assert_not_refused(problem)
        assert_not_refused(problem.replace(normalize=None))
    assert merged


def test_a_gram_matrix_that_scaling_makes_singular_is_not_singular():
    merged = 0
    for edge in np.linspace(1.01, 1.99, 40):
        gram = np.array([[edge, edge], [edge, np.nextafter(edge, 2)]])
        problem = mf.Problem.from_grams([gram], [0, 1], loss=EXACTLY, normalize="trace")
        if np.ptp(problem._instance.kernel_set.kernel_list.stack) == 0:
            merged += 1
            assert_not_refused(problem)
    assert merged


def test_rows_that_were_equal_before_scaling_are_still_a_proof():
    features = np.array([[0.1, 0.7], [0.3, 0.2], [0.1, 0.7]])
    gram = np.array([[5.0, 1, 5], [1, 3, 1], [5, 1, 5]])
    options = {"y": [1, 2, 3], "loss": EXACTLY, "normalize": "trace"}
    with pytest.raises(mf.InfeasibleError):
        mf.Problem.from_features([features], **options).solve()
    with pytest.raises(mf.InfeasibleError):
        mf.Problem.from_grams([gram], **options).solve()


@pytest.mark.parametrize("seed", range(10))
def test_equal_rows_agree_with_tuples(seed):
    random = np.random.default_rng(seed)
    blocks = [random.choice([-0.0, 0.0, 1.0], (30, width)) for width in (2, 1, 3)]
    rows, groups = list(map(tuple, np.hstack(blocks))), equal_rows(blocks)
    assert (groups[:, None] == groups).tolist() == [[a == b for b in rows] for a in rows]


@pytest.mark.parametrize(
    ("column", "kernel"),
    [
        (np.array([2**53, 2**53 + 1]), kernels.Polynomial(1)),
        (np.array([0, 1e-200, 2e-200]), kernels.Polynomial(2)),
    ],
    ids=["whole numbers beyond floats", "squares that underflow"],
)
def test_a_polynomial_interpolates_distinct_points_that_floats_cannot(column, kernel):
    y = np.arange(len(column)) % 2
    assert_not_refused(mf.Problem(column[:, None], y, [kernel], loss=EXACTLY))


def test_a_kernel_with_noise_on_its_diagonal_tells_equal_rows_apart():
    def noisy(A, B):
        return A @ B.T + np.eye(len(A), len(B))

    assert_not_refused(mf.Problem([[1.0], [1.0]], [0, 1], [noisy], loss=EXACTLY))


def test_a_rounded_column_may_differ_where_it_seems_constant():
    u, coef = cp.Variable(2), cp.Variable()
    rises, miss = [u[1] - u[0] >= 1], u - np.ones(2) * coef
    assert farkas_ray(rises, miss) is not None
    assert farkas_ray(rises, miss, is_rounded=True) is None


def test_factors_alone_do_not_show_that_a_problem_is_unbounded(monkeypatch):
    """The kernel's norm of y is 5, so the optimum is 0, whatever its factors should say."""
    monkeypatch.setattr(solver, "run_solver", lambda *given: cp.UNBOUNDED)
    monkeypatch.setattr(verdicts, "_has_no_dual_point", lambda subproblem: True)
    problem = mf.Problem.from_grams(
        [np.eye(2)], [3, 4], loss=LINEAR, penalty=mf.penalties.Norm(), mu=5.01
    )
    with pytest.raises(mf.SolverError, match="rounded factors"):
        problem.solve("feature")


def test_rounding_in_a_sum_is_no_fall_along_the_intercept():
    y = np.array([1.0, 2.0**-53, -1.0, -(2.0**-53)])  # exactly 0 in all, but not in floats
    problem = mf.Problem.from_grams([np.eye(4)], y, loss=LINEAR, fit_intercept=True)
    with suppress(mf.SolverError):
        assert problem.solve().objective == pytest.approx(-(y @ y) / 4, rel=1e-5)
    assert abs(problem._instance.objective.baseline.free_coef[0]) <= 1


@pytest.mark.parametrize(("m", "is_exact"), [(4, True), (7, False)])
def test_a_loss_ignores_the_intercept_only_if_it_does_so_exactly(m, is_exact):
    """The rows of ``I - 1 / m`` add up to exactly 0 only if ``1 / m`` is a float."""
    centring, y = np.eye(m) - 1 / m, np.arange(m) ** 2.0
    loss = losses.from_cvxpy(lambda y, u: cp.norm(centring @ (y - u), 1), separable=False)
    problem = mf.Problem.from_grams([np.eye(m)], y, loss=loss, fit_intercept=True)
    solution = problem.solve()
    assert solution.certified == is_exact
    assert is_exact or "intercept" in solution.caveat
    assert problem.replace(fit_intercept=False).solve().certified
