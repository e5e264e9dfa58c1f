"""``p < 1``, against enumeration of supports and dense scans."""

import itertools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.optimize import minimize

import mklfeat as mf
from mklfeat import losses
from mklfeat._base.assumptions import Assumption, Ground
from mklfeat._duality.answers import zero_answer
from mklfeat._solvers.nonconvex import boxes, norm_search
from mklfeat._solvers.nonconvex.boxes import Gains, NormBox
from mklfeat._solvers.stand_in import additive_of, stand_in
from mklfeat.penalties import Norm, NormBall, NormPower, from_cvxpy, from_function


def drawn(seed, m=8, n=3, width=2):
    random = np.random.default_rng(seed)
    blocks = random.normal(size=(n, m, width)) + random.normal(size=(m, width))
    return list(blocks), blocks[:, :, 0].T @ random.normal(size=n) + random.normal(size=m)


def over_supports(blocks, y, h, mu):
    """Return the least ridge value E(K) on each face of the weights' sphere."""
    grams, least = np.array([block @ block.T for block in blocks]), []
    for size in range(1, len(blocks) + 1):
        for support in itertools.combinations(range(len(blocks)), size):

            def ridge(roots, support=support):
                weights = (roots**2 / (roots @ roots)) ** (1 / h)
                kernel = np.tensordot(weights, grams[list(support)], 1)
                return mu * y @ np.linalg.solve(kernel + mu * np.eye(len(y)), y)

            starts = itertools.product([1.0, 1.5, 3.0], repeat=size)
            least.append(minimize(ridge, min(map(np.array, starts), key=ridge)).fun)
    return np.array(least)


def assert_brackets(solution, expected):
    assert solution.status == "optimal"
    assert solution.certified
    assert solution.lower_bound <= expected * (1 + 1e-12)
    assert solution.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("seed", "p"), [(0, 2 / 3), (1, 2 / 3), (2, 1 / 2), (3, 1 / 2)])
def test_the_minimum_is_the_least_over_all_supports(seed, p):
    blocks, y = drawn(seed)
    problem = mf.Problem.from_features(blocks, y, p=p, mu=0.3)
    minima = over_supports(blocks, y, problem.h, 0.3)
    assert np.ptp(minima) > 0.1  # every vertex is a local minimum
    solution = problem.solve()
    assert_brackets(solution, minima.min())
    assert np.sum(solution.kernel_weights**problem.h) == pytest.approx(1)
    assert solution.predict(blocks) == pytest.approx(solution.fitted_values)


@pytest.mark.parametrize("p", [0.7, 0.2])
def test_the_bridge_penalty_on_orthogonal_features_thresholds_each_alone(p):
    y, w = np.array([3.0, -1.6, 1.1, 0.5]), np.linspace(0, 3, 300_001)
    expected = sum(np.min((abs(target) - w) ** 2 + 1.5 * w**p) for target in y)
    grams = [np.diag(unit) for unit in np.eye(4)]
    solution = mf.Problem.from_grams(grams, y, p=p, penalty=NormPower(p), mu=1.5).solve()
    assert_brackets(solution, expected)


@pytest.mark.parametrize(
    ("seed", "formulation"), [(0, None), (1, None), (2, "feature"), (3, "kernel")]
)
def test_a_kinked_loss_has_its_minimum_at_a_vertex(seed, formulation):
    blocks, y = drawn(seed, m=6, width=1)
    features = np.column_stack([*blocks, np.ones(6)])
    planes, levels = np.vstack([features, np.eye(3, 4)]), np.r_[y, 0, 0, 0]
    expected = np.inf
    for four in map(list, itertools.combinations(range(9), 4)):
        w = np.linalg.solve(planes[four], levels[four]).round(13)
        expected = min(expected, np.abs(y - features @ w).sum() + np.sqrt(np.abs(w[:3])).sum() / 2)
    options = {"loss": losses.AbsoluteError(), "penalty": NormPower(0.5), "fit_intercept": True}
    problem = mf.Problem.from_features(blocks, y, p=0.5, mu=0.5, **options)
    assert_brackets(problem.solve(formulation), expected)


@pytest.mark.parametrize(
    ("penalty", "phi"),
    [
        (Norm(), lambda s: s),
        (NormPower(0.75), lambda s: s**0.75),
        (from_cvxpy(lambda s: s + cp.square(s)), lambda s: s + s**2),
    ],
)
def test_other_penalties_against_a_scan_of_the_plane(penalty, phi):
    y = np.array([3.0, 2.5])

    def objective(w):
        return (
            (y[0] - w[0]) ** 2 + (y[1] - w[1]) ** 2 + phi(np.sqrt(np.abs(w)).sum(axis=0) ** 2) / 2
        )

    grid = np.mgrid[0:3:301j, 0:3:301j].reshape(2, -1)
    start = grid[:, objective(grid).argmin()]
    expected = minimize(objective, start, method="Nelder-Mead", tol=1e-11).fun
    problem = mf.Problem.from_features(list(np.eye(2)), y, p=0.5, penalty=penalty, mu=0.5)
    assert_brackets(problem.solve(), expected)


def test_a_ball_against_a_scan_of_its_edge():
    y, share = np.array([3.0, 2.5]), np.linspace(0, 1, 100_001)
    expected = np.min((y[0] - 7 * share**2) ** 2 + (y[1] - 7 * (1 - share) ** 2) ** 2)
    problem = mf.Problem.from_features(list(np.eye(2)), y, p=0.5, penalty=NormBall(7))
    assert_brackets(problem.solve(), expected)


@pytest.mark.parametrize("seed", range(5))
def test_any_dual_point_bounds_a_box_and_trims_nothing_better(seed):
    random, (blocks, y), p = np.random.default_rng(seed), drawn(seed, width=1), 0.6
    instance = mf.Problem.from_features(blocks, y, p=p, mu=0.5)._instance
    in_sum = additive_of(instance).in_sum_of_powers(p)
    convex = stand_in(instance, exponent=1.0).subproblem(range(3))
    low = random.uniform(size=3) * (random.uniform(size=3) < 0.5)
    box, features = NormBox(low, low + random.uniform(0.1, 2, 3), p), np.hstack(blocks)
    norms = box.low + (box.high - box.low) * random.uniform(size=(20_000, 3)) ** 2
    w = norms * random.choice([-1, 1], norms.shape)
    values = np.sum((y - w @ features.T) ** 2, axis=1) + np.sum(norms**p, axis=1) ** (2 / p) / 2

    dual = 2 * (y - features @ w[values.argmin()])
    minorant = Gains.of(convex, dual, zero_answer(in_sum, np.ones(3))).minorant(box, in_sum)
    assert -np.inf < minorant.bound(box).value <= values.min()
    cutoff = np.quantile(values, 0.002)
    trimmed, better = minorant.trimmed(box, cutoff), norms[values < cutoff]
    assert ((trimmed.low <= better) & (better <= trimmed.high)).all()


@pytest.mark.parametrize("max_iter", [1, 5, 20])
def test_a_spent_budget_leaves_a_true_bracket_no_lower_than_at_p_one(max_iter):
    blocks, y = drawn(1)
    problem = mf.Problem.from_features(blocks, y, p=0.5, mu=0.03)
    with pytest.warns(mf.ConvergenceWarning):
        solution = problem.solve(max_iter=max_iter)
    assert (solution.status, solution.iterations) == ("inaccurate", max_iter)
    least = over_supports(blocks, y, problem.h, 0.03).min()
    assert problem.replace(p=1).solve().lower_bound <= solution.lower_bound <= least
    assert least <= solution.objective * (1 + 1e-9)


def test_many_kernels_get_a_bracket_that_is_shown_as_it_closes(capsys):
    problem = mf.Problem.from_features(*drawn(0, m=20, n=1000, width=1), p=0.5)
    with pytest.warns(mf.ConvergenceWarning):
        solution = problem.solve(max_iter=30, progress=True)
    assert "<= value <=" in capsys.readouterr().err
    assert 0 < solution.lower_bound < solution.objective < problem.y @ problem.y
    assert (np.diff(solution.history.upper) <= 0).all()
    assert (np.diff(solution.history.lower) >= 0).all()


def test_verify_searches_each_side_without_the_built_in_solver():
    blocks, y = drawn(2, n=2)
    report = mf.Problem.from_features(blocks, y, p=2 / 3, mu=0.3).verify()
    assert report.status == "verified"
    assert over_supports(blocks, y, 0.5, 0.3).min() == pytest.approx(report.E_G, rel=1e-6)
    for side in (report.feature, report.kernel):
        assert (side.solver, side.status) == ("CLARABEL", "optimal")
    assert any("(3.8)" in check.name for check in report.checks)


def test_certify_tells_a_local_minimum_from_the_global_one():
    """With G_r = e_r e_r' and y = (2, 1), each vertex is a local minimum: 3, and 4.5."""
    problem = mf.Problem.from_features(list(np.eye(2)), [2.0, 1.0], p=0.5)
    best = problem.certify(kernel_weights=[1, 0], dual_coef=[1, 1])
    local = problem.certify(kernel_weights=[0, 1], dual_coef=[2, 0.5])
    assert (best.status, local.status) == ("optimal", "inaccurate")
    assert (local.objective, local.lower_bound) == pytest.approx((4.5, 3))


def test_the_path_jumps_between_supports():
    problem = mf.Problem.from_features(list(np.eye(2)), [3.0, 2.0], p=0.5, penalty=NormPower(0.5))
    thresholds = 2 * (2 * np.array([3.0, 2.0]) / 3) ** 1.5
    assert problem.mu_max == pytest.approx(thresholds[0], rel=1e-6)
    path = problem.path(np.outer(thresholds, [1.01, 0.99]).ravel(), tol=1e-3)
    assert np.count_nonzero(path.block_norms, axis=1).tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize(
    "options", [{"p": 0.5}, {"penalty": from_function(np.tanh, nondecreasing=True)}]
)
def test_an_unpenalised_part_is_the_same_as_projecting_it_out(options):
    blocks, y = drawn(3, m=12, n=2)
    covariate, offset, other = np.random.default_rng(0).normal(size=(3, 12))
    targets = np.column_stack([y, other])
    rest = null_space([np.ones(12), covariate]).T
    plain = mf.Problem.from_features([rest @ block for block in blocks], rest @ targets, **options)
    given = {
        "fit_intercept": True,
        "unpenalized": covariate[:, None],
        "offset": np.c_[offset, offset],
    }
    full = mf.Problem.from_features(blocks, targets + given["offset"], **given, **options)
    assert_brackets(full.solve(), plain.solve().objective)


@pytest.mark.parametrize("options", [{"p": 0.5}, {"penalty": NormPower(0.5)}])
def test_a_large_constant_in_the_targets_changes_nothing(options):
    blocks, y = drawn(0, n=2)
    problem = mf.Problem.from_features(blocks, y.round(), fit_intercept=True, **options)
    assert_brackets(problem.replace(y=problem.y + 1e9).solve(), problem.solve().objective)


@pytest.mark.parametrize("options", [{"p": 0.5}, {"penalty": NormPower(0.5)}])
def test_one_unproved_dual_point_leaves_the_whole_bound_uncertified(options, monkeypatch):
    def doubting_the_first(bound):
        doubts = iter([(Assumption(Ground.ESTIMATED, "A solver's word."),)])
        return lambda *given: replace(bound(*given), assumptions=next(doubts, ()))

    monkeypatch.setattr(boxes, "subproblem_bound", doubting_the_first(boxes.subproblem_bound))
    monkeypatch.setattr(
        norm_search, "instance_bound", doubting_the_first(norm_search.instance_bound)
    )
    solution = mf.Problem.from_features(*drawn(2, n=2), mu=0.3, **options).solve()
    assert (solution.status, solution.caveat) == ("optimal", "A solver's word.")


def test_the_estimators_take_the_new_values():
    X = np.random.default_rng(0).normal(size=(30, 3))
    kernels = [mf.kernels.Gaussian(1.0, columns=j) for j in range(3)]
    regressor = mf.estimators.MKLRegressor(kernels, p=0.5).fit(X, np.sin(X[:, 1]))
    classifier = mf.estimators.MKLClassifier(kernels, penalty=from_function(np.log1p))
    assert np.flatnonzero(regressor.kernel_weights_).tolist() == [1]
    assert classifier.fit(X, X[:, 2] > 0).score(X, X[:, 2] > 0) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p": 0}, "above 0"),
        ({"p": -1}, "above 0"),
        ({"p": 0.01}, "at least 0.05"),
        ({"penalty": NormPower(0.4)}, "not offered"),
        ({"penalty": from_function(np.log1p)}, "not offered"),
        ({"objective": lambda y, u, norm: cp.norm(y - u) + norm}, "not offered"),
        ({"kernels": mf.kernels.GaussianFamily((0.1, 1))}, "family needs p = 1"),
    ],
)
def test_combinations_that_are_not_offered(options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.Problem(np.eye(2), [1, 2], **{"kernels": mf.kernels.Linear(), "p": 0.5, **options})


def test_there_is_no_single_formulation():
    problem = mf.Problem.from_features(*drawn(0), p=0.5)
    with pytest.raises(mf.InputError, match="no single convex problem"):
        problem.formulate("feature")
    with pytest.raises(mf.InputError, match="sdp"):
        problem.solve("sdp")
