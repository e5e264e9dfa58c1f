"""Laws that hold for every problem, on seeded random ones."""

import numpy as np
import pytest
from datasets import EXPONENTS, LOSSES, targets_for
from hypothesis import given
from hypothesis import strategies as st

import mklfeat as mf
from mklfeat._base.linalg import project
from mklfeat._duality.answers import zero_answer
from mklfeat._duality.dual import instance_bound
from mklfeat.penalties import Norm, NormPower, SquaredNorm


@st.composite
def problems(draw):
    """Return blocks, targets, options and a generator for further random choices."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    m, loss = draw(st.integers(3, 12)), draw(st.sampled_from(LOSSES[:-1]))
    blocks = [
        random.normal(size=(m, k))
        for k in draw(st.lists(st.integers(1, 4), min_size=1, max_size=6))
    ]
    options = {
        "loss": loss,
        "penalty": draw(st.sampled_from([SquaredNorm(), Norm(), NormPower(1.5)])),
        "p": draw(st.sampled_from(EXPONENTS)),
        "mu": 10.0 ** draw(st.integers(-2, 1)),
        "fit_intercept": draw(st.booleans()),
    }
    return blocks, targets_for(loss, 2 + random.normal(size=m)), options, random


@given(problems())
def test_weak_duality_at_arbitrary_points(drawn):
    blocks, y, options, random = drawn
    problem = mf.Problem.from_features(blocks, y, **options)
    guess = problem.certify(
        kernel_weights=random.random(len(blocks)), dual_coef=random.normal(size=len(y)) / 10
    )
    best = problem.solve("feature")
    assert guess.objective >= best.lower_bound
    instance = problem._instance
    wild = instance_bound(
        instance,
        random.normal(size=len(y)),
        zero_answer(instance.objective, guess.kernel_weights),
        (),
    )
    assert wild.value <= best.objective


@given(problems())
def test_the_order_of_samples_and_kernels_does_not_matter(drawn):
    blocks, y, options, random = drawn
    rows, order = random.permutation(len(y)), random.permutation(len(blocks))
    plain = mf.Problem.from_features(blocks, y, **options).solve()
    shuffled = mf.Problem.from_grams(
        [blocks[r][rows] @ blocks[r][rows].T for r in order], y[rows], **options
    ).solve()
    assert shuffled.objective == pytest.approx(plain.objective, rel=2e-6)


@given(problems(), st.integers(-6, 6))
def test_scaling_the_features_is_scaling_mu(drawn, power):
    blocks, y, options, _ = drawn
    plain = mf.Problem.from_features(blocks, y, **options).solve()
    options["mu"] *= 10.0 ** (power * options["penalty"].exponent)
    scaled = mf.Problem.from_features([10.0**power * block for block in blocks], y, **options)
    assert scaled.solve(solver="newton").objective == pytest.approx(plain.objective, rel=2e-6)
    assert scaled.solve("kernel").objective == pytest.approx(plain.objective, rel=2e-6)


@given(st.lists(st.floats(-1e200, 1e200), min_size=1, max_size=5), st.floats(1e-3, 1e3))
def test_a_repaired_point_is_feasible_however_far_off_it_was(entries, limit):
    point, high = np.array(entries), np.full(len(entries), limit)
    repaired = project(point, np.full(len(point), -np.inf), high, centred=True)
    assert repaired is not None
    assert (repaired <= high).all()
    assert abs(repaired.sum()) <= 1e-14 * np.abs(repaired).sum()
