"""Nondecreasing penalties that are not convex, against dense scans and enumeration."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import mklfeat as mf
from mklfeat import losses
from mklfeat.penalties import Norm, NormBall, NormPower, from_function

SHAPES = {
    "root": np.sqrt,
    "log": np.log1p,
    "capped": lambda s: np.minimum(s, 1.0),
    "bounded": lambda s: s / (1 + s),
    "wavy": lambda s: s + np.sin(9 * s) / 9,
    "stairs": lambda s: np.ceil(3 * s) / 3,
}


def drawn(seed, m=12, n=3, width=2):
    random = np.random.default_rng(seed)
    blocks = list(random.normal(size=(n, m, width)))
    return blocks, 2 * blocks[0][:, 0] - blocks[-1][:, -1] + random.normal(size=m)


def scanned(features, y, phi, mu):
    """With one block the best w of each norm is a ridge solution, so scan the ridge."""
    values, vectors = np.linalg.eigh(features.T @ features)
    moments = vectors.T @ features.T @ y

    def objective(log_ridges):
        w = moments / (values + np.exp(log_ridges)[:, None])
        return y @ y - 2 * w @ moments + w**2 @ values + mu * phi(np.linalg.norm(w, axis=1))

    grid = np.linspace(-25, 25, 20_001)
    for _ in range(4):
        best = objective(grid).argmin()
        grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 201)
    return min(objective(grid).min(), y @ y + mu * phi(np.zeros(1))[0])


def assert_brackets(solution, expected):
    assert solution.status == "optimal"
    assert solution.lower_bound <= expected * (1 + 1e-12)
    assert solution.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("mu", [0.3, 30.0])
def test_the_minimum_is_that_of_a_dense_scan(name, mu):
    (features,), y = drawn(0, n=1, width=4)
    options = {"penalty": from_function(SHAPES[name]), "mu": mu}
    expected = scanned(features, y, SHAPES[name], mu)
    assert_brackets(mf.Problem.from_features([features], y, **options).solve(), expected)
    assert_brackets(mf.Problem.from_grams([features @ features.T], y, **options).solve(), expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_kinked_loss_has_its_minimum_at_a_vertex(seed):
    blocks, y = drawn(seed, m=7, width=1)
    features = np.hstack(blocks)
    planes, levels = np.vstack([features, np.eye(3)]), np.r_[y, 0, 0, 0]
    vertices = [
        np.linalg.solve(planes[list(three)], levels[list(three)])
        for three in itertools.combinations(range(10), 3)
    ]
    for phi, penalty in [(np.sqrt, NormPower(0.5)), (np.log1p, from_function(np.log1p))]:
        expected = min(np.abs(y - features @ w).sum() + 3 * phi(np.abs(w).sum()) for w in vertices)
        options = {"loss": losses.AbsoluteError(), "penalty": penalty, "mu": 3}
        assert_brackets(mf.Problem.from_features(blocks, y, **options).solve(), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": losses.Hinge(), "fit_intercept": True},
        {"loss": losses.Logistic(), "p": 1.5},
        {"loss": losses.from_cvxpy(lambda y, u: cp.abs(y - u)), "p": 3},
        {"sample_weight": np.arange(12.0), "fit_intercept": True},
    ],
)
def test_a_convex_function_gives_what_the_convex_route_does(options):
    blocks, y = drawn(1)
    problem = mf.Problem.from_features(blocks, np.sign(y), **options)
    expected = problem.solve(tol=1e-8).objective
    assert_brackets(problem.replace(penalty=from_function(np.square)).solve(), expected)


def test_an_infinite_penalty_is_a_ball():
    problem = mf.Problem.from_features(*drawn(2), penalty=NormBall(1.0))
    wall = from_function(lambda s: np.where(s <= 1, 0.0, np.inf))
    assert_brackets(problem.replace(penalty=wall).solve(), problem.solve(tol=1e-8).objective)


def test_a_loss_that_couples_the_samples_with_kernels_that_interpolate():
    """With G = I, the loss ||y - u|| falls in a straight line, so one of its ends is best."""
    length = losses.from_cvxpy(lambda y, u: cp.norm(y - u), separable=False)
    for mu in (1.0, 4.0):
        options = {"loss": length, "penalty": from_function(np.log1p), "mu": mu}
        solution = mf.Problem.from_grams([np.eye(2)], [3.0, 4.0], **options).solve()
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(min(5, mu * np.log(6)), rel=1e-6)


def test_kernels_of_rank_zero_leave_the_loss_at_zero():
    problem = mf.Problem.from_grams([np.zeros((2, 2))], [3.0, 4.0], penalty=from_function(np.tanh))
    assert_brackets(problem.solve(), 25)


@pytest.mark.parametrize("fixed", [False, True])
def test_a_term_below_rounding_is_not_taken_to_be_absent(fixed):
    """The feature x^2 of (x z + 1)^2 fits y exactly, with the coefficient 3 / scale^2."""
    z, scale = np.random.default_rng(0).normal(size=30), 2e-4
    problem = mf.Problem(
        scale * z, 3 * z**2, [mf.kernels.Polynomial(2)], penalty=from_function(np.log1p)
    )
    with pytest.warns(mf.ConvergenceWarning):
        solution = (problem.fix_kernel([1.0]) if fixed else problem).solve(max_iter=6)
    assert solution.lower_bound <= np.log1p(3 / scale**2)


def test_a_column_is_not_lost_beside_one_in_a_huge_unit():
    """The second column alone fits y exactly, with the coefficient 3."""
    other, z = np.random.default_rng(0).normal(size=(2, 30))
    problem = mf.Problem.from_features(
        [np.c_[1e18 * other, z]], 3 * z, penalty=from_function(np.log1p)
    )
    with pytest.warns(mf.ConvergenceWarning):
        assert problem.solve(max_iter=6).lower_bound <= np.log1p(3)


def test_a_kernel_is_not_lost_in_the_sum_with_one_that_nearly_holds_it():
    """The times fit y exactly with a slope of 3, once the two groups cancel their offset."""
    z, offset = np.random.default_rng(0).normal(size=30), 1.7e9
    kernels = [mf.kernels.Linear(columns=0), mf.kernels.Categorical(columns=1)]
    X = np.c_[offset + z, np.arange(30) % 2]
    problem = mf.Problem(X, 3 * z, kernels, penalty=from_function(np.log1p))
    with pytest.warns(mf.ConvergenceWarning):
        assert problem.solve(max_iter=12).lower_bound <= np.log1p(3 + 3 * offset * 2**0.5)


def test_kernel_functions_that_show_their_whole_rank_are_bounded_at_all_norms():
    random = np.random.default_rng(0)
    x, group, y = random.normal(size=20), np.arange(20) % 3, random.normal(size=20)
    options = {"penalty": from_function(SHAPES["bounded"]), "mu": 0.3}
    kernels = [mf.kernels.Polynomial(2, columns=0), mf.kernels.Categorical(columns=1)]
    blocks = [np.c_[np.ones(20), 2**0.5 * x, x**2], np.eye(3)[group]]
    expected = mf.Problem.from_features(blocks, y, **options).solve(tol=1e-8).objective
    assert_brackets(mf.Problem(np.c_[x, group], y, kernels, **options).solve(), expected)


def test_a_rank_that_only_rounding_could_raise_is_not_certified():
    """The two features differ in the last digit, so a norm of 1e17 fits y exactly."""
    blocks, y = [[1.0, 1.0, 0.0], [1.0, 1.0 + 2.0**-52, 0.0]], [20.0, 0.0, 0.0]
    options = {"penalty": from_function(np.log1p, nondecreasing=True)}
    solution = mf.Problem.from_features(blocks, y, **options).solve()
    assert not solution.certified
    assert "numerical rank" in solution.caveat
    assert mf.Problem.from_features(blocks[:1], y, **options).solve().certified


def test_interpolation_takes_the_least_norm_whatever_the_penalty():
    problem = mf.Problem.from_features(*drawn(3, m=4), loss=losses.Interpolation(), penalty=Norm())
    solution = problem.replace(penalty=NormPower(0.3)).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(problem.solve().objective ** 0.3, rel=2e-6)


def test_a_family_is_no_worse_than_a_grid_in_it():
    X = np.linspace(0, 1, 15)[:, None]
    options = {"penalty": NormPower(0.5), "mu": 2.0}
    grid = [mf.kernels.Gaussian(scale) for scale in np.geomspace(0.1, 1, 100)]
    found, gridded = (
        mf.Problem(X, np.sin(6 * X[:, 0]), kernels, **options).solve()
        for kernels in (mf.kernels.GaussianFamily((0.1, 1)), grid)
    )
    assert found.status == "optimal"
    assert gridded.objective * (1 - 1e-4) <= found.lower_bound <= gridded.objective


def test_the_path_jumps_to_zero_at_mu_max():
    """(y - w)^2 + mu sqrt(w) jumps from w = 2y/3 to 0, at mu = 2 (2y/3)^(3/2)."""
    problem = mf.Problem.from_features([[1.0]], [3.0], penalty=NormPower(0.5))
    assert problem.mu_max == pytest.approx(2 * 2**1.5, rel=1e-6)
    path = problem.path(problem.mu_max * np.array([1.001, 0.999]))
    assert [solution.norm for solution in path.solutions] == pytest.approx([0, 2], abs=1e-2)
    assert problem.path(n_mus=3).mus[0] == problem.mu_max


def test_mu_max_is_the_greatest_ratio_of_loss_saved_to_penalty():
    for y in (0.5, 9.0):  # the ratio peaks as w goes to 0, and then away from it
        problem = mf.Problem.from_features([[1.0]], [y], penalty=from_function(np.log1p))
        peak = minimize_scalar(
            lambda w, y=y: -w * (2 * y - w) / np.log1p(w), bounds=(0, y), options={"xatol": 1e-9}
        )
        assert problem.mu_max == pytest.approx(-peak.fun, rel=1e-5)
    assert problem.replace(penalty=from_function(np.square)).mu_max == np.inf


def test_a_spent_budget_leaves_a_true_bracket():
    (features,), y = drawn(0, n=1, width=4)
    problem = mf.Problem.from_features([features], y, penalty=NormPower(0.5), mu=8)
    with pytest.warns(mf.ConvergenceWarning):
        solution = problem.solve(max_iter=2)
    assert (solution.status, solution.iterations) == ("inaccurate", 2)
    assert solution.lower_bound < scanned(features, y, np.sqrt, 8) < solution.objective


def test_sampled_monotonicity_is_certified_only_if_vouched_for():
    problem = mf.Problem.from_features(*drawn(0), penalty=from_function(lambda s: np.log1p(s)))
    solution = pickle.loads(pickle.dumps(problem)).solve()
    assert (solution.status, solution.certified) == ("optimal", False)
    assert "nondecreasing=True" in solution.caveat
    assert problem.replace(penalty=from_function(np.log1p, nondecreasing=True)).solve().certified
    with pytest.raises(mf.InputError, match="decreases"):
        from_function(np.cos, nondecreasing=True)
    assert "sampled" not in str(problem.replace(penalty=NormPower(0.5)).solve())


def test_verify_and_certify_search_too():
    problem = mf.Problem.from_features(*drawn(0), penalty=NormPower(0.5), mu=5, p=1.5)
    report = problem.verify()
    assert report.status == "verified"
    assert any("Gamma" in check.name for check in report.checks)
    best = report.kernel
    for factor, status in [(1.0, "optimal"), (0.0, "inaccurate")]:
        given = {"kernel_weights": best.kernel_weights, "dual_coef": factor * best.dual_coef}
        judged = problem.certify(**given)
        assert judged.status == status
        assert judged.lower_bound == pytest.approx(best.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("phi", "message"),
    [
        (lambda s: (s - 1) ** 2, "decreases"),
        (lambda s: s * np.exp(-s), "decreases"),
        (lambda s: np.sqrt(s - 1), "NaN at a norm of 0"),
        (np.log, "-inf at a norm of 0"),
        (lambda s: s + np.inf, "infinite at a norm of 0"),
        (lambda s: min(s, 1), "np.vectorize"),
        (np.sum, "one value for each norm"),
        (2.0, "must be a function"),
    ],
)
def test_bad_functions_are_refused(phi, message):
    with pytest.raises(mf.InputError, match=message):
        from_function(phi)


def test_a_dip_between_the_first_samples_is_refused_when_the_search_meets_it():
    dip = from_function(lambda s: s - 0.5 * (np.abs(s - 2.5) < 2e-4))
    with pytest.raises(mf.InputError, match="decreases"):
        mf.Problem.from_features([[1.0]], [3.0], penalty=dip).solve()


def test_what_needs_one_convex_problem_says_so():
    problem = mf.Problem.from_features(*drawn(0), penalty=NormPower(0.5))
    with pytest.raises(mf.InputError, match="no single convex problem"):
        problem.formulate("kernel")
    with pytest.raises(mf.InputError, match="convex"):
        mf.FunctionalProblem(lambda t: t[:, None], [1.0], (0, 1), penalty=NormPower(0.5))


def test_a_gaussian_on_three_values_spans_the_means_of_their_groups():
    """Under a bounded penalty of small mu, the best function fits each group's mean."""
    x = np.repeat([0.0, 1.0, 2.0], 4)
    y = 5 * np.sin(x) + np.resize([1.0, -1.0, 0.5, -0.5], 12)
    capped = from_function(lambda s: np.minimum(s, 1), nondecreasing=True)
    solution = mf.Problem(x, y, [mf.kernels.Gaussian(1.0)], penalty=capped).solve()
    assert_brackets(solution, 3 * 2.5 + 1)
    assert "numerical rank" in solution.caveat
