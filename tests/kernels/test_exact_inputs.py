"""Large codes, nanoseconds, records and complex numbers are read for what they are."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mklfeat as mf
from mklfeat.kernels import Categorical, Gaussian, Linear
from mklfeat.kernels._rows import Rows

STEPS = [0, 1, 2, 1]
SAME = np.equal.outer(STEPS, STEPS)


def as_inputs(X):
    return Rows.read(X).numbers((0,))[:, 0]


@pytest.mark.parametrize(
    ("container", "first"),
    [
        (list, 2**53),
        (list, -(2**62)),
        (list, 10**30),
        (np.array, 2**60),
        (lambda codes: np.array(codes, dtype=np.uint64), 2**63),
        (lambda codes: [[code, 0.5] for code in codes], 2**60),
        (lambda codes: pd.DataFrame({"code": codes, "size": 0.5}), 2**60),
        (lambda codes: pd.Series(codes, dtype="Int64"), 2**60),
        (lambda codes: list(map(Decimal, codes)), 2**60),
        (lambda codes: pl.Series(codes, dtype=pl.Int128), 2**100),
        (lambda codes: pa.table({"code": codes}), 2**60),
        (lambda codes: np.rec.fromarrays([codes, np.ones(len(codes))]), 2**60),
    ],
)
def test_large_codes_stay_apart_and_are_still_numbers(container, first, tmp_path):
    X = container([first + step for step in STEPS])
    np.testing.assert_array_equal(Categorical(columns=0)(X), SAME)
    assert as_inputs(X).tolist() == [float(first + step) for step in STEPS]
    mf.save(mf.Problem(X, STEPS, Categorical(columns=0)).solve(), tmp_path / "model.npz")
    new = container([first + 2, first + 3])  # seen once with y = 2, and never seen
    assert mf.load(tmp_path / "model.npz").predict(new) == pytest.approx([1, 0])


def test_large_codes_and_floats():
    codes = 2**60 + np.array(STEPS)
    assert not Rows.read(codes).is_categorical(0)
    assert Categorical()(codes, [2.0**60]).all()  # as a model of an earlier release holds them
    with pytest.raises(mf.InputError, match="floats cannot tell apart"):
        Categorical()(codes.astype(float), codes)
    with pytest.raises(mf.InputError, match="equal as floats"):
        mf.Problem(codes, STEPS, lambda X, Z: X == Z.T)
    assert Linear()(codes)[0, 0] == 2.0**120


@pytest.mark.parametrize("unit", ["D", "us", "ns"])
def test_rows_of_dates_in_a_list_are_days(unit):
    dates = np.array([["1970-01-03"], ["1970-01-11"]], dtype=f"M8[{unit}]")
    for rows in (
        list(dates),
        [pl.Series(row) for row in dates],
        list(dates - np.datetime64(0, "D")),
    ):
        assert as_inputs(rows).tolist() == [2, 10]


@pytest.mark.parametrize(
    "container", [np.array, list, pd.Series, pl.Series, lambda x: list(pd.Series(x))]
)
def test_nanoseconds_count(container):
    counts = np.array([1, 250, 1500])
    days = as_inputs(container(counts.astype("m8[ns]")))
    np.testing.assert_allclose(days * 86_400e9, counts, rtol=1e-14)


def test_long_durations_do_not_overflow():
    assert as_inputs(np.array([10**9, -(10**9)], dtype="m8[D]")).tolist() == [1e9, -1e9]


def test_a_masked_duration_is_missing():
    with pytest.raises(mf.InputError, match="nan in row 1"):
        as_inputs(np.ma.masked_array(np.array([1, 2], dtype="m8[ns]"), [False, True]))


def test_a_record_array_is_a_table():
    frame = pd.DataFrame({"size": [0.0, 1, 3, 4], "town": list("abab"), "y": [1.0, 0, 2, 5]})
    records, kernels = frame.to_records(index=False), [Gaussian(columns="size")]
    kernels.append(Categorical(columns="town"))
    expected = mf.Problem(frame, frame["y"], kernels).solve().fitted_values
    solution = mf.Problem(records, records[["y"]], kernels).solve()
    assert solution.predict(records[["y", "town", "size"]]) == pytest.approx(expected)
    assert solution.predict(records[2]) == pytest.approx(expected[2:3])
    model = mf.estimators.MKLRegressor(kernels, mu=1, fit_intercept=False)
    assert model.fit(records, frame["y"]).predict(records) == pytest.approx(expected)
    with pytest.raises(mf.InputError, match="one entry per row"):
        Linear()(np.zeros(3, dtype=[("pair", float, 2)]))


WITH_COMPLEX = np.array([np.complex64(1 + 2j), 1.0, 2.0], dtype=object)
PLAIN = np.arange(3.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: mf.Problem(PLAIN, WITH_COMPLEX, Linear()),
        lambda: mf.Problem(WITH_COMPLEX, PLAIN, Linear()),
        lambda: mf.Problem(WITH_COMPLEX, PLAIN, Categorical()),
        lambda: mf.Problem(PLAIN, pd.Series(PLAIN + 1j), Linear()),
        lambda: mf.Problem.from_features([WITH_COMPLEX], PLAIN),
        lambda: mf.Problem(PLAIN, PLAIN, lambda X, Z: X @ Z.T + 1j),
        lambda: mf.penalties.from_function(lambda s: s + 1j * s),
        lambda: mf.Problem(
            PLAIN, PLAIN, Linear(), loss=mf.losses.from_function(lambda y, u: (y - u + 1j) ** 2)
        ),
    ],
)
def test_an_imaginary_part_is_never_dropped(call):
    with pytest.raises(mf.InputError, match=r"complex|real"):
        call()
