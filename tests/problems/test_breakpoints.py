"""Steps and narrow functionals, against the finite problems that they reduce to."""

import pickle
import warnings

import cvxpy as cp
import numpy as np
import pytest

import mklfeat as mf
from mklfeat import FunctionalProblem, losses

Y = np.array([1.0, -2.1, 1.6, 0.4])
STARTS = np.array([0.1234, 0.3501, 0.618, 0.87])


def windows(starts, width):
    return lambda t: (t[:, None] >= starts) & (t[:, None] < starts + width)


def ridge(gram, y, mu):
    return mu * y @ np.linalg.solve(gram + mu * np.eye(len(y)), y)


def lasso(rows, y, mu):
    w = cp.Variable(len(rows))
    cost = cp.sum_squares(w @ rows.astype(float) - y) + mu * cp.norm1(w)
    return cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL)


def assert_brackets(solution, value, status="optimal"):
    assert solution.status == status
    assert solution.lower_bound <= value * (1 + 1e-8)
    assert solution.objective >= value * (1 - 1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_random_windows_have_the_kernel_of_their_overlaps(seed):
    rng = np.random.default_rng(seed)
    low, length = rng.choice([0, -40.3, 1950]), 10 ** rng.uniform(0, 4)
    starts = low + length * rng.uniform(0, 0.7, 8)
    ends = starts + length * 10 ** rng.uniform(-5, -0.6, 8)
    heights, y = (ends - starts) ** -0.5, rng.normal(size=8)
    overlaps = np.maximum(np.minimum.outer(ends, ends) - np.maximum.outer(starts, starts), 0)

    def phi(t):
        return heights * ((t[:, None] >= starts) & (t[:, None] <= ends))

    solution = FunctionalProblem(phi, y, (low, low + length), p=2, mu=0.1).solve()
    assert_brackets(solution, ridge(overlaps * np.outer(heights, heights), y, 0.1))


def test_single_days_are_verified_at_their_value():
    report = FunctionalProblem(windows(np.round(3650 * STARTS), 1), Y, (0, 3650), p=2).verify()
    assert report
    assert report.V_Phi == pytest.approx(Y @ Y / 2)


@pytest.mark.parametrize("width", [5e-5, 2e-6])
def test_smooth_needles_are_found_by_the_dense_check(width):
    def phi(t):
        return np.exp(-(((t[:, None] - STARTS) / width) ** 2) / 2) / (np.pi * width**2) ** 0.25

    assert_brackets(FunctionalProblem(phi, Y, p=2).solve(), Y @ Y / 2)


@pytest.mark.parametrize("width", [5e-5, 2e-6])
def test_a_search_visits_the_peak_of_each_narrow_functional(width):
    problem = FunctionalProblem(lambda t: (1 - np.abs(t[:, None] - STARTS) / width).clip(0), Y)
    assert problem.solve().objective == pytest.approx(lasso(np.eye(4), Y, 1.0))


@pytest.mark.parametrize("p", [1, 2])
def test_too_many_functionals_are_refused_before_they_are_sampled(p):
    def phi(t):
        assert len(t) < 10
        return np.ones((len(t), 10**6))

    with pytest.raises(mf.InputError, match=r"1,000,000 functionals .*GiB"):
        FunctionalProblem(phi, np.ones(10**6), p=p)


def test_a_faint_needle_on_a_broad_functional_is_counted():
    """It is a ten-thousandth of the integral of phi, so only the last check looks for it."""
    width, mass = 2e-5, 1e-4 * np.sqrt(np.pi)

    def phi(t):
        return 1 + 5 * np.exp(-(((t - 0.4321) / width) ** 2))

    square = 1 + 2 * mass + 25 * width * np.sqrt(np.pi / 2)
    assert_brackets(FunctionalProblem(phi, [1.0], p=2).solve(), 1 / (1 + square))


def test_a_density_may_live_on_a_narrow_window():
    problem = FunctionalProblem(
        np.ones_like, [1.0], p=2, density=lambda t: 1 + 3e4 * (np.abs(t - 0.777) < 5e-5)
    )
    assert_brackets(problem.solve(), 1 / 5)


def test_a_jump_may_have_no_value_of_its_own():
    solution = FunctionalProblem(lambda t: (t - 0.3) / np.abs(t - 0.3), [1.0], p=2).solve()
    assert_brackets(solution, 1 / 2)


def test_small_rectangles_are_located():
    corners, sides = np.c_[STARTS, STARTS[::-1]], np.array([0.007, 0.013])

    def phi(t):
        return ((t[:, None] >= corners) & (t[:, None] < corners + sides)).all(axis=2)

    problem = FunctionalProblem(phi, Y, [(0, 1)] * 2, p=2, mu=1e-4, resolution=256)
    assert_brackets(problem.solve(), ridge(sides.prod() * np.eye(4), Y, 1e-4))
    value = lasso(np.eye(4), Y, 1.0)
    assert_brackets(problem.replace(p=1, mu=1).solve(), value, "unproved")
    edges = np.vstack([corners, corners + sides]).T
    assert_brackets(problem.replace(p=1, mu=1, breakpoints=edges, curvature=0).solve(), value)


@pytest.mark.parametrize("seed", range(3))
def test_total_variation_is_a_lasso(seed):
    rng = np.random.default_rng(seed)
    ends = rng.uniform(size=10)
    ends, y = np.sort(np.r_[ends, ends + 10 ** rng.uniform(-9, -4, 10)]), rng.normal(size=20)
    problem = FunctionalProblem(lambda t: t[:, None] < ends, y, mu=0.1)
    value = lasso(np.triu(np.ones((20, 20))), y, 0.1)
    assert_brackets(problem.solve(), value, "unproved")
    vouched = problem.replace(breakpoints=ends, curvature=0)
    solution = vouched.solve()
    assert solution.certified
    assert_brackets(solution, value)
    assert solution.predict(problem.phi) == pytest.approx(solution.fitted_values)
    assert vouched.kkt(solution)


def test_broken_lines_are_certified():
    def hinges(t):
        return np.c_[np.abs(t[:, None] - STARTS[:3]), np.ones(len(t))]

    problem = FunctionalProblem(hinges, Y, mu=0.05, breakpoints=STARTS[:3], curvature=0)
    report = problem.verify()
    assert report.certified
    assert report.V_Phi == pytest.approx(lasso(hinges(np.r_[0, STARTS[:3], 1]), Y, 0.05))


@pytest.mark.parametrize(
    ("phi", "top"),
    [
        (lambda t: t * (t < 0.3), 0.3),  # a limit from the left, which is never reached
        (lambda t: (1 - t) * (t > 0.3), 0.7),
        (lambda t: 1.0 * (t <= 0.3) + (t >= 0.3), 2),  # the breakpoint itself
        (lambda t: t * (t < 1), 1),  # a jump on the face
    ],
)
def test_each_side_of_a_breakpoint_counts(phi, top):
    exactly = losses.Interpolation()
    solution = FunctionalProblem(phi, [1.0], loss=exactly, breakpoints=[0.3], curvature=0).solve()
    assert solution.certified
    assert_brackets(solution, 1 / top)


def test_curvature_finds_a_needle_between_breakpoints():
    def phi(t):
        return (t > 2.5) * (1 + np.exp(-(((t - 3.14159) / 1e-4) ** 2) / 2))

    problem = FunctionalProblem(phi, [1.0], (2, 4), resolution=8, curvature=1e8, breakpoints=[2.5])
    assert_brackets(problem.solve(), 7 / 16)


@pytest.mark.parametrize(
    ("phi", "curvature"),
    [
        (lambda t: t < 0.3, 0),
        (lambda t: t < 0.3, 1e6),
        (lambda t: np.abs(t - 0.3), 10),
        (lambda t: t * (1 - t), 1.9),
        (lambda t: np.cos(200 * t), 0.9 * 200**2),
        (lambda t: 1 + np.exp(-(((t - 0.3) / 3e-5) ** 2)), 1e6),
    ],
)
def test_a_false_curvature_is_refused(phi, curvature):
    with pytest.raises(mf.InputError, match="second difference"):
        FunctionalProblem(phi, [10.0], curvature=curvature).solve()


@pytest.mark.parametrize("low", [0, 1e6])
def test_an_exact_curvature_is_accepted(low):
    problem = FunctionalProblem(lambda t: np.cos(70 * t), [2.0], (low, low + 1), curvature=70**2)
    assert_brackets(problem.solve(), 7 / 4)


def test_a_functional_that_no_sample_shows_is_not_resolved():
    problem = FunctionalProblem(windows(STARTS, np.array([0.1, 0.1, 1e-9, 0.1])), Y, p=2, mu=1e-9)
    solution = problem.solve()
    assert solution.status == "unproved"
    assert "Column 2 of phi vanishes" in solution.caveat
    edges = np.r_[STARTS, STARTS + 0.1, STARTS + 1e-9]
    value = ridge(np.diag([0.1, 0.1, 1e-9, 0.1]), Y, 1e-9)
    assert problem.replace(breakpoints=edges).solve().objective == pytest.approx(value)


def test_a_functional_that_no_sample_shows_gives_no_verdict():
    problem = FunctionalProblem(windows(STARTS[:1], 1e-9), [1.0], p=2)
    assert problem.verify().status == "unproved"
    with pytest.raises(mf.SolverError, match="vanishes"):
        problem.replace(loss=losses.Interpolation()).solve()


def test_narrow_new_functionals_are_predicted_or_warned_of():
    solution = FunctionalProblem(lambda t: t, [1.0], p=2).solve()
    (slope,) = solution.dual_coef  # omega is this times theta
    means = slope * (STARTS + 5e-5)
    assert solution.predict(windows(STARTS, 1e-4)) / 1e-4 == pytest.approx(means)
    with pytest.warns(mf.ConvergenceWarning, match="Column 0 of phi_new, like 3 more, vanishes"):
        solution.predict(windows(STARTS, 1e-9))
    with warnings.catch_warnings(action="error"):
        found = solution.predict(windows(STARTS, 1e-9), breakpoints=[STARTS, STARTS + 1e-9])
        assert solution.predict(np.zeros_like, breakpoints=[]) == [0]
    assert found / 1e-9 == pytest.approx(slope * STARTS)


@pytest.mark.parametrize("p", [1, 2])
def test_breakpoints_are_kept_by_files_pickles_and_replace(p, tmp_path):
    phi, edges = windows(STARTS, 1e-9), np.sort(np.r_[STARTS, STARTS + 1e-9])
    problem = FunctionalProblem(phi, Y, p=p, mu=1e-9, breakpoints=[*edges[::-1], 7])
    mf.save(problem, tmp_path / "problem.npz")
    loaded = mf.load(tmp_path / "problem.npz", functions={"<lambda>": phi})
    for twin in (loaded, pickle.loads(pickle.dumps(problem)), problem.replace(y=Y)):
        assert twin.breakpoints.tolist() == edges.tolist()
        assert twin.solve().objective == problem.solve().objective
    assert "9 pieces" in str(problem.explain())


def test_replace_keeps_the_other_arguments():
    given = {"mu": 0.3, "density": lambda t: 1 + t, "sample_weight": Y**2, "fit_intercept": True}
    phi = windows(STARTS, 0.1)
    problem = FunctionalProblem(phi, Y, **given)
    expected = FunctionalProblem(phi, Y, p=1.5, **given).solve().objective
    assert problem.replace(p=1.5).solve().objective == expected
    with pytest.raises(mf.InputError, match="no option 'kernels'"):
        problem.replace(kernels=[])


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"breakpoints": [0.5]}, r"phi jumps at theta = 0.3, which is not among"),
        ({"breakpoints": [0.3, np.nan]}, "breakpoints holds nan"),
        ({"breakpoints": "middle"}, "breakpoints must be"),
        ({"breakpoints": np.linspace(0, 1, 10**5)}, "at most 32,768"),
        ({"breakpoints": [0.3, 0.5], "bounds": [(0, 1)] * 2}, "a list for each of the 2 axes"),
        ({"breakpoints": [[], [0.3]], "bounds": [(0, 1)] * 2}, r"jumps at theta\[0\] = 0.3"),
    ],
)
def test_bad_breakpoints_are_named(arguments, message, p):
    with pytest.raises(mf.InputError, match=message):
        FunctionalProblem(lambda t: t.reshape(len(t), -1)[:, 0] < 0.3, [1.0], p=p, **arguments)
