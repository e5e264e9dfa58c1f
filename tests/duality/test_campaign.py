"""The first seeds of the campaign, and proof that its oracle would notice a falsehood."""

import subprocess
import sys
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from flint import arb

import mklfeat as mf
from benchmarks.campaign import judge, oracle, routes

Y = [3.0, -1.0]
BLOCKS = [[[2.0], [1.0]], [[1.0], [0.0]]]
EXACT = oracle.Problem(
    BLOCKS, True, Y, [1, 1], False, oracle.SQUARE, oracle.norm_power(2), oracle.p_norm(1)
)


def test_nothing_is_false_and_nearly_all_is_optimal():
    outcomes = [judge.judge(seed) for seed in range(80)]
    assert {outcome.seed: outcome.faults for outcome in outcomes if outcome.faults} == {}
    endings = [outcome.ending for outcome in outcomes if outcome.feasible]
    assert endings.count("optimal") >= 0.9 * len(endings) > 60


def test_rounding_beside_a_large_offset_does_not_pass_for_an_exact_fit():
    """The targets of this seed lie near 6e10, and a slack ball fits them to their last digit."""
    assert judge.judge(11877).faults == []


def test_a_stand_in_for_an_infinite_weight_refutes_nothing():
    assert judge.judge(7949).faults == []


def test_v_phi_bounds_the_very_answer_that_is_reported():
    """Here the weights span seven decades, so one more rounding of c moves the ninth digit."""
    case, _, random = judge.drawn(103197)
    problem = case.problem()
    assert list(judge.falsehoods(case, problem, routes.verifying(problem, random))) == []


def test_an_answer_whose_norm_underflows_becomes_the_zero_answer():
    """The covariates separate this seed's labels, and the solver takes c down to 1e-270."""
    assert judge.judge(200325).faults == []


@pytest.mark.parametrize("seed", [16188, 18418])
def test_v_phi_is_charged_for_best_weights_just_outside_their_set(seed):
    assert judge.judge(seed).faults == []


def test_the_oracle_knows_a_closed_form():
    """The optimum is 16/3, at w = (1/3, 1) with a = 2 (y - u) = (8/3, -8/3)."""
    assert abs(EXACT.lower_bound(1, [8 / 3, -8 / 3]) - arb(16) / 3) < 1e-14
    assert abs(EXACT.answer(1, [0.25, 0.75], [4 / 3, -4 / 3], 0.0).value - arb(16) / 3) < 1e-14


@pytest.mark.parametrize("seed", range(3))
def test_the_oracles_box_is_the_one_that_cvxpy_finds(seed):
    sizes, caps, prices = np.random.default_rng(seed).uniform(0.2, 2, (3, 5))
    floors, budget = caps * [0, 0, 0.3, 0, 0.5], 0.3 * (seed + 1) * float(prices @ caps)
    box, weights = oracle.budgeted_box(floors, caps, prices, budget), cp.Variable(5)
    rules = [weights >= floors, weights <= caps, prices @ weights <= budget]
    least = cp.Problem(cp.Minimize(sizes**2 @ cp.inv_pos(weights)), rules).solve(cp.CLARABEL)
    most = cp.Problem(cp.Maximize(sizes**2 @ weights), rules).solve(cp.CLARABEL)
    squares = [float(norm(oracle.exact(sizes))) ** 2 for norm in (box.value, box.dual)]
    assert squares == pytest.approx([least, most], rel=1e-6)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"objective": np.nextafter(16 / 3, 0)}, "objective"),
        ({"lower_bound": np.nextafter(16 / 3, 6)}, "lower bound"),
        ({"lower_bound": 5.333}, "optimal"),
    ],
)
def test_the_oracle_notices_the_last_digit(change, word):
    found = mf.Problem.from_features(BLOCKS, Y).solve()
    assert list(judge.false_bounds(EXACT, 1, found)) == []
    (fault,) = judge.false_bounds(EXACT, 1, replace(found, **change))
    assert fault.startswith(word)


def test_the_oracle_shares_no_code():
    script = (
        f"import runpy, sys; runpy.run_path({oracle.__file__!r}); exit('mklfeat' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
