"""Problems whose value is known in closed form, by every route."""

import cvxpy as cp
import numpy as np
import pytest

import mklfeat as mf
from mklfeat.losses import AbsoluteError, Hinge, Interpolation
from mklfeat.penalties import Norm, NormBall, NormPower

ROUTES = [None, "feature", "kernel", "sdp"]
PATH_BLOCKS, PATH_Y = [[2.0, 1.0], [1.0, 0.0]], [3.0, -1.0]
G = np.array([[2.0, 1.0], [1.0, 2.0]])
PROJECTIONS = [np.diag(row) for row in np.eye(3)]


def path_problem(**options):
    return mf.Problem.from_features(PATH_BLOCKS, PATH_Y, **options)


CASES = {
    "path data": (path_problem(), 16 / 3, [1 / 3, 1]),
    "lasso": (path_problem(penalty=Norm()), 15 / 4, [0, 5 / 2]),
    "above mu_max": (path_problem(penalty=Norm(), mu=11), 10, [0, 0]),
    "one kernel": (mf.Problem.from_grams([G], [1, 0]), 3 / 8, None),
    "four copies": (mf.Problem.from_grams([G] * 4, [1, 0]), 3 / 8, None),
    "four copies, p = 4/3": (mf.Problem.from_grams([G] * 4, [1, 0], p=4 / 3), 5 / 21, None),
    "four copies, p = 2": (mf.Problem.from_grams([G] * 4, [1, 0], p=2), 9 / 65, None),
    "one sample": (mf.Problem.from_grams([[[9]], [[16]]], [1]), 1 / 17, None),
    "one sample, p = 2": (mf.Problem.from_grams([[[9]], [[16]]], [1], p=2), 1 / 26, None),
    "m atoms": (mf.Problem.from_grams(PROJECTIONS, [1, 1, 1]), 9 / 4, [1 / 4] * 3),
    "projections": (mf.Problem.from_grams(PROJECTIONS, [4, 3, 1]), 52 / 3, [5 / 3, 2 / 3, 0]),
    "projections, root": (
        mf.Problem.from_grams(PROJECTIONS, [4, 3, 1], penalty=Norm(), mu=4),
        21,
        [2, 1, 0],
    ),
    "hinge": (mf.Problem.from_features([[1, -1]], [1, -1], loss=Hinge(), mu=2), 3 / 2, [1 / 2]),
    "ball": (mf.Problem.from_grams(PROJECTIONS, [4, 3, 1], penalty=NormBall(3)), 9, [2, 1, 0]),
    "cube": (mf.Problem.from_grams([[[1]]], [2.5], penalty=NormPower(3)), 13 / 4, [1]),
    "interpolation": (
        mf.Problem.from_grams(PROJECTIONS, [4, 3, 1], loss=Interpolation()),
        64,
        [4, 3, 1],
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", CASES)
def test_value_and_block_norms(name, route):
    problem, value, block_norms = CASES[name]
    solution = problem.solve(route)
    assert solution.objective == pytest.approx(value, rel=1e-6)
    assert solution.lower_bound == pytest.approx(value, rel=1e-6)
    assert solution.lower_bound <= value * (1 + 1e-13)
    if block_norms is not None:
        assert solution.block_norms == pytest.approx(block_norms, abs=1e-3)
        assert list(solution.block_norms == 0) == [norm == 0 for norm in block_norms]


@pytest.mark.parametrize("name", CASES)
def test_verify_finds_the_same_value(name):
    problem, value, _ = CASES[name]
    report = problem.verify()
    assert report
    assert [report.E_G, report.V_Phi] == pytest.approx([value, value], rel=1e-6)


@pytest.mark.parametrize("route", ROUTES[:3])
@pytest.mark.parametrize("p", [1.0001, 2**0.5, 2, 3, 5])
def test_one_sample_uses_exactly_the_requested_p(p, route):
    q = p / (p - 1)
    dual_norm = 4 * (1 + 0.75**q) ** (1 / q)
    solution = mf.Problem.from_grams([[[9]], [[16]]], [1], p=p).solve(route, tol=1e-8)
    assert solution.objective == pytest.approx(1 / (1 + dual_norm**2), rel=1e-8)


@pytest.mark.parametrize("route", ROUTES)
def test_structure_on_the_path_data(route):
    solution = path_problem().solve(route)
    assert np.concatenate(solution.feature_coef) == pytest.approx([1 / 3, 1], abs=1e-4)
    assert solution.kernel_weights == pytest.approx([1 / 4, 3 / 4], abs=1e-4)
    assert np.array(PATH_BLOCKS) @ solution.dual_coef == pytest.approx([4 / 3, 4 / 3], abs=1e-4)


@pytest.mark.parametrize("route", ROUTES)
def test_a_singular_kernel_keeps_the_maximum_property(route):
    solution = mf.Problem.from_features([[1, 0], [2, -2]], [2, 1]).solve(route)
    assert solution.dual_coef == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("penalty", "mus", "counts"),
    [
        (mf.penalties.SquaredNorm(), [0.1, 0.3, 1, 3], [2, 1, 2, 1]),
        (Norm(), [0.5, 1, 3, 5, 11], [2, 1, 2, 1, 0]),
    ],
)
def test_the_active_count_is_not_monotone(penalty, mus, counts):
    path = path_problem(penalty=penalty).path(mus)
    assert list(np.count_nonzero(path.block_norms, axis=1)) == counts


def test_fix_kernel_gives_e_of_k_which_is_not_convex_for_the_root():
    problem = mf.Problem.from_grams([[[1]]], [1], penalty=Norm(), mu=2)
    values = [problem.fix_kernel([k]).solve().objective for k in (1 / 4, 1, 7 / 4)]
    assert values == pytest.approx([1, 1, 0.940429], abs=1e-6)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3])
def test_ridge_at_the_optimal_weights_has_the_optimal_value(p):
    problem = path_problem(p=p)
    solution = problem.solve()
    fixed = problem.fix_kernel(solution.kernel_weights).solve()
    assert fixed.objective == pytest.approx(solution.objective, rel=1e-6)
    assert fixed.predict([[1.0], [5.0]]) == pytest.approx(
        solution.predict([[1.0], [5.0]]), abs=1e-3
    )


def test_mu_max():
    assert path_problem(penalty=Norm()).mu_max == pytest.approx(10, rel=1e-12)
    assert path_problem(penalty=Norm(), p=2).mu_max == pytest.approx(136**0.5, rel=1e-12)
    assert path_problem().mu_max == np.inf
    assert path_problem(penalty=Norm(), loss=Interpolation()).mu_max == np.inf
    assert mf.Problem.from_features([[1, 3]], PATH_Y).mu_max == 0


def test_mu_max_takes_the_best_subgradient_at_a_kink():
    # The slope of |1 - w| + |0 - w/2| at 0 is -1 + 1/2.
    problem = mf.Problem.from_features([[1, 0.5]], [1, 0], loss=AbsoluteError(), penalty=Norm())
    assert problem.mu_max == pytest.approx(0.5, rel=1e-7)


def test_mixed_norm_and_exponents():
    blocks = [np.array([3.0, 4.0]), np.array([12.0]), np.zeros(3)]
    assert [mf.mixed_norm(blocks, p) for p in (1, 2, np.inf, 1e4)] == pytest.approx(
        [17, 13, 12, 12]
    )
    expression = mf.mixed_norm([cp.Constant(b) for b in blocks], 2**0.5)
    assert expression.value == pytest.approx((5**2**0.5 + 12**2**0.5) ** 0.5**0.5, rel=1e-12)
    assert [mf.p_from_h(h) for h in (1, 2, np.inf, -3)] == pytest.approx([1, 4 / 3, 2, 3])
    assert [path_problem(p=p).h for p in (1, 4 / 3, 2, 3)] == pytest.approx([1, 2, np.inf, -3])


def test_interpolation_within_a_ball_on_a_column_of_revenues():
    """The line through the origin fits exactly, with a norm of 2^-30, so the value is 0."""
    revenues = 2.0**30 * np.array([1.0, 3.0])
    features = np.c_[revenues, [1.0, 0.0]]
    options = {"loss": mf.losses.Interpolation(), "penalty": mf.penalties.NormBall(1.0)}
    solution = mf.Problem.from_features([features], [1.0, 3.0], **options).solve()
    assert (solution.status, solution.objective) == ("optimal", 0)
