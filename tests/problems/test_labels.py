"""Labels that contradict positions are matched where that is safe, and otherwise refused."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import mklfeat as mf
from mklfeat.kernels import Gaussian, GaussianFamily, Linear

DRAWN = np.random.default_rng(8).uniform(0.5, 2, (8, 3))
NAMED = pd.DataFrame(DRAWN, index=list("hbcdefga"), columns=["u", "v", "y"])
NUMBERED = NAMED.reset_index(drop=True)
WEIGHTED = mf.losses.from_cvxpy(lambda y, u, cost: cp.multiply(cost, cp.square(y - u)))


def on(table, **options):
    return mf.Problem(table, table["y"], Linear(columns="u"), **options)


@pytest.mark.parametrize("table", [NAMED, NUMBERED], ids=["named", "numbered"])
@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: mf.Problem(a, b["y"], Linear()),
        lambda a, b: on(a, sample_weight=b["v"]),
        lambda a, b: on(a, offset=b["v"]),
        lambda a, b: on(a).cross_validate([1.0], cv=2, groups=b["v"]),
        lambda a, b: on(a, unpenalized=b[["v"]]),
        lambda a, b: on(a, loss=WEIGHTED, data={"cost": b["v"]}),
        lambda a, b: on(a).replace(mu=2).replace(y=b["y"]),
        lambda a, b: mf.Problem.from_features({"a": a, "b": b}, DRAWN[:, 0]),
        lambda a, b: mf.Problem.from_features(iter([a["u"], b["v"]]), DRAWN[:, 0]),
        lambda a, b: mf.Problem.from_grams([a @ a.T, b @ b.T], DRAWN[:, 0]),
        lambda a, b: mf.Problem.from_features([a, a], a["y"]).solve().predict([a, b]),
        lambda a, b: on(a, offset=0).solve().predict(a, offset=b["v"]),
    ],
)
def test_rows_in_another_order_are_refused(call, table):
    call(table, table)
    with pytest.raises(mf.InputError, match="another order"):
        call(table, table[::-1])


def test_views_that_share_only_some_samples_are_compared_on_those():
    with pytest.raises(mf.InputError, match="another order"):
        mf.Problem.from_features([NAMED[1:], NAMED[::-1][1:]], DRAWN[1:, 0])


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (NAMED[:-1], NAMED["y"][1:]),  # a lag
        (NUMBERED.iloc[[7, 2, 0, 5]], NUMBERED["y"][:4]),  # a sample, and fresh row numbers
        (NAMED, NUMBERED["y"][::-1]),
    ],
)
def test_labels_that_contradict_nothing_leave_rows_in_place(X, y):
    assert mf.Problem(X, y, Linear()).y.tolist() == y.tolist()


def test_tables_with_the_names_of_the_outputs_are_matched():
    Y, shift = NAMED[["v", "y"]], NAMED[["v", "y"]] * [0.5, 3.0]
    x, swapped = NAMED["u"], ["y", "v"]
    fit = np.outer(x, x) @ (Y - shift).to_numpy() / (1 + x @ x) + shift.to_numpy()
    problem = mf.Problem(x, Y, Linear(), offset=shift[swapped])
    for each in (problem, problem.replace(offset=shift[swapped])):
        assert each.solve().fitted_values == pytest.approx(fit, rel=1e-5)
    assert problem.solve().predict(x, offset=shift[swapped]) == pytest.approx(fit, rel=1e-5)
    turned = problem.replace(y=Y[swapped]).solve()
    assert turned.fitted_values == pytest.approx(fit[:, ::-1], rel=1e-5)
    values = [
        mf.Problem(x, Y, Linear(), loss=WEIGHTED, data={"cost": cost}).solve().objective
        for cost in (shift[swapped], shift.to_numpy())
    ]
    assert values[0] == values[1]


@pytest.mark.parametrize(
    "kernels",
    [Linear(columns=1), 2 * Gaussian(columns=[1, 2]), GaussianFamily((1, 2), columns=1)],
)
def test_an_integer_that_labels_another_column_is_refused(kernels):
    with pytest.raises(mf.InputError, match="ambiguous"):
        mf.Problem(pd.DataFrame(DRAWN, columns=[1, 2, 3]), DRAWN[:, 0], kernels)
    mf.Problem(pd.DataFrame(DRAWN), DRAWN[:, 0], kernels)


@pytest.mark.parametrize("labels", [[1, 2, 3], [2, 0, 1]])
@pytest.mark.parametrize("bank", [None, mf.kernels.anova(3), mf.kernels.standard_bank(3)])
def test_banks_count_positions_whatever_the_labels(labels, bank):
    model, frame = mf.estimators.MKLRegressor(bank, mu=1), pd.DataFrame(DRAWN, columns=labels)
    expected = model.fit(DRAWN, DRAWN[:, 0] ** 2).predict(DRAWN)
    assert model.fit(frame, DRAWN[:, 0] ** 2).predict(frame) == pytest.approx(expected)
