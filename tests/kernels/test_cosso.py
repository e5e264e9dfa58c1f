"""Smoothing-spline ANOVA: the Sobolev kernel, ``anova``, and component functions."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_smoothing_spline

import mklfeat as mf
from mklfeat.kernels import Sobolev, anova

GRID = np.linspace(0, 1, 21)


def cosso(X, y, kernels, mu):
    return mf.Problem(X, y, kernels, penalty=mf.penalties.Norm(), mu=mu, fit_intercept=True).solve()


def test_sobolev_is_its_fourier_series():
    # Bernoulli polynomials of even degree are cosine series (Wahba 1990, chapter 2).
    frequencies = 2 * np.pi * np.arange(1, 2000)

    def series(x, degree):
        return 2 * np.cos(np.multiply.outer(x, frequencies)) @ frequencies**-degree

    k1, k2 = GRID - 0.5, (GRID**2 - GRID + 1 / 6) / 2
    expected = np.outer(k1, k1) + np.outer(k2, k2) + series(np.subtract.outer(GRID, GRID), 4)
    assert Sobolev()(GRID) == pytest.approx(expected, abs=1e-12)


def test_sobolev_with_a_free_line_is_scipys_smoothing_spline():
    y, mu = np.sin(7 * GRID) + np.random.default_rng(0).normal(0, 0.3, 21), 1e-3
    nearly_free_slope = Sobolev() + 1e4 * mf.kernels.Linear()
    solution = mf.Problem(GRID, y, nearly_free_slope, mu=mu, fit_intercept=True).solve()
    new = np.linspace(0, 1, 50)
    expected = make_smoothing_spline(GRID, y, lam=mu)(new)
    assert solution.predict(new) == pytest.approx(expected, abs=1e-5)


def test_sobolev_maps_its_range_to_the_unit_interval():
    unit = Sobolev()(GRID)
    assert Sobolev()(40 * GRID - 7) == pytest.approx(unit)
    assert Sobolev((0, 2))(2 * GRID[3:9]) == pytest.approx(unit[3:9, 3:9])
    assert Sobolev()(GRID[3:9]) == pytest.approx(unit[3:9, 3:9])
    assert Sobolev()([-5, 9], GRID) == pytest.approx(unit[[0, -1]])
    assert Sobolev()(np.column_stack([GRID, 3 * GRID])) == pytest.approx(unit**2)


@pytest.mark.parametrize("seed", range(3))
def test_the_true_components_of_the_cosso_example_rank_first(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.random(200) < 0.7, random.random((200, 9))])
    y = random.normal(X[:, 0] + np.sin(2 * np.pi * X[:, 1]) + 5 * (X[:, 3] - 0.4) ** 2)
    solution = cosso(X, y, anova(10, categorical=[0]), mu=1.0)
    sizes = solution.components(X).std(axis=0)
    assert set(solution.support[np.argsort(-sizes)[:3]]) == {0, 1, 3}


@pytest.fixture(scope="module")
def trial():
    """Return a frame, its true components, and a fit with all pairwise interactions."""
    random = np.random.default_rng(0)
    s, t = random.random((2, 150))
    site = random.choice(["east", "north", "west"], 150)
    X = pd.DataFrame({"dose": 500 * s, "age": 20 + 60 * t, "site": site, "batch": 7.0})
    parts = {
        "dose": np.cos(np.pi * s),
        "site": X["site"].map({"east": -1.0, "north": 0.25, "west": 0.75}).to_numpy(),
        "dose * age": 6 * (s - 0.5) * (t - 0.5),
    }
    return X, parts, cosso(X, 10 + sum(parts.values()), anova(4, order=2), mu=0.02)


def by_name(solution, X):
    names = [solution.kernel_names[r] for r in solution.support]
    return pd.DataFrame(solution.components(X), columns=names)


def test_main_effects_and_interactions_are_recovered_in_any_units(trial):
    X, parts, solution = trial
    components = by_name(solution, X)
    assert solution.kernel_names[:5] == ("dose", "age", "site", "batch", "dose * age")
    assert len(solution.kernel_names) == 4 + 6
    for name in {*components, *parts}:
        assert components[name].to_numpy() == pytest.approx(parts.get(name, 0), abs=0.05)
    total = components.sum(axis=1) + solution.intercept
    assert total.to_numpy() == pytest.approx(solution.fitted_values)


def test_components_have_mean_zero_over_each_of_their_columns(trial):
    X, _, solution = trial
    nodes, weights = np.polynomial.legendre.leggauss(200)
    doses = np.interp(nodes, [-1, 1], [X["dose"].min(), X["dose"].max()])
    along_dose = by_name(solution, X.iloc[[0] * 200].assign(dose=doses))
    along_site = by_name(solution, X.iloc[:3].assign(site=["east", "north", "west"]))
    assert weights @ along_dose[["dose", "dose * age"]].to_numpy() == pytest.approx(0, abs=1e-8)
    assert along_site["site"].sum() == pytest.approx(0, abs=1e-10)


def test_new_rows_outside_the_training_data(trial):
    X, _, solution = trial
    new = by_name(solution, X.iloc[:2].assign(dose=[X["dose"].max(), 1e6], site="south"))
    assert new["dose"][1] == pytest.approx(new["dose"][0])
    assert new["site"].tolist() == [0, 0]


def test_codes_are_categories_when_declared_or_listed():
    codes = np.array([3, 10, 3, 99, 10])
    expected = np.equal.outer(codes, codes) - 1 / 3
    assert anova(1, categorical=[0])[0](codes) == pytest.approx(expected)
    assert anova(1)[0](pd.Series(codes, dtype="category")) == pytest.approx(expected)
    assert anova(1)[0](codes) == pytest.approx(Sobolev((3, 99))(codes))
