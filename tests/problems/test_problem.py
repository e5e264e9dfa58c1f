"""A problem as a value: its three forms, its copies, and its predictions."""

import dataclasses
import pickle

import numpy as np
import pytest
from datasets import KERNELS, prostate

import mklfeat as mf
from mklfeat import kernels
from mklfeat.penalties import Norm

X, Y = prostate(step=3)
NEW = prostate()[0].iloc[1:20:3]
VIEWS = [list(X.columns[:3]), list(X.columns[3:])]


@pytest.mark.parametrize("normalize", [None, "trace"])
def test_the_three_forms_predict_alike(normalize):
    options = {"p": 1.5, "mu": 0.1, "fit_intercept": True, "normalize": normalize}
    blocks, new = ([table[view].to_numpy() for view in VIEWS] for table in (X, NEW))
    grams, tests = [F @ F.T for F in blocks], [N @ F.T for N, F in zip(new, blocks, strict=True)]
    from_rows = mf.Problem(
        X, Y, [kernels.Polynomial(1, 0, columns=view) for view in VIEWS], **options
    ).solve()

    scales = [1 / np.trace(gram) if normalize else 1 for gram in grams]
    by_hand = (
        np.tensordot(from_rows.kernel_weights * scales, tests, 1) @ from_rows.dual_coef
        + from_rows.intercept
    )
    assert by_hand.shape == (7,)
    assert from_rows.predict(NEW[NEW.columns[::-1]]) == pytest.approx(by_hand)
    by_blocks = zip(new, from_rows.feature_coef, np.sqrt(scales), strict=True)
    assert sum(N @ w * root for N, w, root in by_blocks) + from_rows.intercept == pytest.approx(
        by_hand
    )
    assert mf.Problem.from_grams(grams, Y, **options).solve().predict(tests) == pytest.approx(
        by_hand, abs=1e-5
    )
    explicit = mf.Problem.from_features(blocks, Y, **options).solve()
    assert explicit.predict(new) == pytest.approx(by_hand, abs=1e-5)
    assert mf.mixed_norm(explicit.feature_coef, 1.5) == pytest.approx(explicit.norm)


@pytest.mark.parametrize("route", [None, "feature", "kernel"])
@pytest.mark.parametrize(
    "loss", [mf.losses.SquaredError(), mf.losses.Pinball(), mf.losses.Interpolation()], ids=str
)
def test_whole_sample_weights_repeat_rows(loss, route):
    counts = np.arange(len(Y)) % 3
    rows = np.repeat(np.arange(len(Y)), counts)
    options = {"loss": loss, "fit_intercept": True}
    weighted = mf.Problem(X, Y, KERNELS, sample_weight=counts, **options).solve(route)
    repeated = mf.Problem(X.iloc[rows], Y[rows], KERNELS, **options).solve()
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-6)


def test_later_changes_to_the_callers_arrays_do_not_reach_a_problem():
    rows, grams, y, weights = (
        X.to_numpy().copy(),
        np.array([np.eye(len(Y))]),
        Y.copy(),
        np.ones(len(Y)),
    )
    problems = [
        mf.Problem(rows, y, KERNELS, sample_weight=weights),
        mf.Problem.from_grams(grams, y),
        mf.Problem.from_features([rows], y),
    ]
    before = [problem.solve().objective for problem in problems]
    for array in (rows, grams, y, weights):
        array *= 3
    assert [problem.solve().objective for problem in problems] == before
    assert problems[0].solve().predict(X) == pytest.approx(problems[0].solve().fitted_values)


def test_problems_and_results_are_immutable():
    problem = mf.Problem(X, Y, KERNELS)
    solution = problem.solve()
    for target, name in [(problem, "mu"), (solution, "objective"), (KERNELS[0], "length_scale")]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(target, name, 2)
    for array in (problem.y, solution.kernel_weights, solution.dual_coef):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_replace_shares_the_kernels_and_equals_a_fresh_problem():
    problem = mf.Problem(X, Y, KERNELS)
    changed = problem.replace(mu=0.1, p=1.5)
    assert changed._kernel_set is problem._kernel_set
    assert (problem.mu, problem.p) == (1, 1)
    assert changed.solve().objective == mf.Problem(X, Y, KERNELS, mu=0.1, p=1.5).solve().objective


@pytest.mark.parametrize(
    "build",
    [
        lambda **options: mf.Problem(X, Y, KERNELS, **options),
        lambda **options: mf.Problem.from_grams([kernel(X) for kernel in KERNELS], Y, **options),
        lambda **options: mf.Problem.from_features([X[view] for view in VIEWS], Y, **options),
    ],
)
@pytest.mark.parametrize(("before", "after"), [(None, "trace"), ("trace", None)])
def test_replace_can_switch_normalisation(build, before, after):
    switched = build(normalize=before).replace(normalize=after)
    assert switched.solve().objective == pytest.approx(build(normalize=after).solve().objective)


def test_everything_pickles_and_nothing_prints(capfd):
    problem = mf.Problem(X, Y, [lambda A, B: A @ B.T, KERNELS[0]], penalty=Norm())
    report, path = problem.verify(), problem.path(n_mus=3)
    problem2, report2, path2 = pickle.loads(pickle.dumps((problem, report, path)))
    assert problem2.solve().objective == problem.solve().objective
    assert str(report2) == str(report)
    assert list(path2.solutions[-1].predict(NEW)) == list(path.solutions[-1].predict(NEW))
    assert capfd.readouterr() == ("", "")


def test_repr():
    assert repr(mf.Problem(X, Y, KERNELS, fit_intercept=True)) == (
        "Problem(33 samples, 6 kernels, SquaredError(), SquaredNorm(), mu=1, p=1, intercept)"
    )
