"""Feature maps, and the stated errors of kernels' values, against ball arithmetic."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

from mklfeat._base.twofold import Twofold, total_error
from mklfeat._proofs.kernels import entries, features
from mklfeat.kernels import Categorical, Gaussian, Linear, Matern, Polynomial, Sobolev, anova
from mklfeat.kernels._accuracy import FINER, entry_error, finer_values, has_finer_values
from mklfeat.kernels._feature_maps import feature_map
from mklfeat.kernels._rows import Pairs, Rows

TWO = ["a", "b"]
MAPPED = [
    Linear(columns=TWO),
    Polynomial(4, 0.3, columns=TWO),
    Polynomial(3, 0, columns=TWO),
    Categorical(columns=["site", "kind"]),
    anova(4)[2],
    0.3 * Polynomial(2, columns="a") + Linear(columns="b"),
    Polynomial(2, 7.1, columns="a") * anova(4)[2] * (Linear(columns="b") + anova(4)[3]),
]
OTHERS = [
    Gaussian(0.7, columns=TWO),
    *(Matern(0.9, nu, columns=TWO) for nu in (0.5, 1.5, 2.5, 0.2, 7.3, 30)),
    Sobolev(columns=TWO),
    1.7 * Sobolev(columns="a") * Gaussian(columns="b") + Linear(columns="a"),
]


def table(seed, m=7):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(2, m)) * 10.0 ** random.integers(-4, 3, (2, 1))
    numbers += random.choice([0, 2000], (2, 1))
    levels = {"site": random.choice(list("xyz"), m), "kind": random.choice(list("uv"), m)}
    return Rows.read(pd.DataFrame(dict(zip(TWO, numbers, strict=True)) | levels))


def balls(values):
    heads = values.astype(float)
    each = np.frompyfunc(arb, 1, 1)
    return each(heads) + each((values - heads).astype(float))


def assert_within(found, exact, allowed):
    assert (
        np.abs((found - exact).astype(float))
        <= allowed + 1e-50 * np.abs(found.astype(float)) + 1e-55
    ).all()


@pytest.mark.parametrize("kernel", MAPPED + OTHERS, ids=repr)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_each_value_is_within_its_stated_error(kernel, seed):
    rows = table(seed)
    kernel, pairs = kernel._fitted(rows), Pairs(rows, rows)
    with ctx.workprec(300):
        exact = entries(kernel, rows)(slice(None), slice(None))
        roots = np.sqrt(np.abs(exact.diagonal().astype(float)))
        allowed = entry_error(kernel, rows) * np.outer(roots, roots)
        assert_within(balls(kernel._evaluate(pairs)), exact, allowed)
        if has_finer_values(kernel):
            assert_within(balls(finer_values(kernel, pairs)), exact, FINER * allowed)


@pytest.mark.parametrize("kernel", MAPPED, ids=repr)
@pytest.mark.parametrize("seed", range(4))
def test_features_give_the_kernel_and_are_within_their_stated_error(kernel, seed):
    rows = table(seed)
    found = feature_map(kernel._fitted(rows), rows, rows, np.inf)
    with ctx.workprec(300):
        exact = features(kernel._fitted(rows), rows)
        gram = entries(kernel._fitted(rows), rows)(slice(None), slice(None))
        assert all(entry.contains(0) for entry in (exact @ exact.T - gram).flat)
        assert_within(balls(found.values()), exact, found.error * np.abs(found.values()))
        # To twice the precision, each feature is a multiple of the exact one.
        fine, top = found.twofold(), np.abs(found.values()).argmax(axis=0)
        whole, at = balls(fine.head) + balls(fine.tail), (top, np.arange(len(found)))
        assert_within(
            whole * exact[at], exact * whole[at], 1e-30 * np.abs(fine.head * fine.head[at])
        )


def test_a_level_that_training_lacks_has_no_features():
    rows = table(0)
    new = Rows.read(pd.DataFrame({"a": [0.0], "b": [0.0], "site": ["new"], "kind": ["u"]}))
    for kernel in MAPPED[3:5]:
        assert not feature_map(kernel._fitted(rows), new, rows, np.inf).values().any()


@pytest.mark.parametrize("n", [1, 2, 7, 100])
def test_a_twofold_inner_product_against_fractions(n):
    random = np.random.default_rng(n)
    left, right = (Twofold.sum_of(*random.normal(size=(2, n)) * [[1e9], [1]]) for _ in range(2))
    total = left.times(right).total()
    terms = [
        (Fraction(a) + Fraction(b)) * (Fraction(c) + Fraction(d))
        for a, b, c, d in zip(left.head, left.tail, right.head, right.tail, strict=True)
    ]
    miss = Fraction(float(total.head)) + Fraction(float(total.tail)) - sum(terms)
    assert abs(miss) <= total_error(n) * sum(map(abs, terms))
