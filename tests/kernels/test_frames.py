"""Data in any container gives the numbers that a plain array of them gives."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mklfeat as mf
from mklfeat.kernels import Categorical, Gaussian, GaussianFamily, Linear
from mklfeat.kernels._base import as_kernel
from mklfeat.kernels._rows import Rows

LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas on Arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "Arrow": pa.table,
    "Arrow batch": pa.record_batch,
}
each_library = pytest.mark.parametrize("table", LIBRARIES.values(), ids=LIBRARIES)

TOKYO = datetime.timezone(datetime.timedelta(hours=9))
#: Python objects, and their values in days. 1 January 2000 is day 10957.
TIMES = {
    "date": ([datetime.date(2000, 1, day) for day in (1, 3)], [10957, 10959]),
    "naive": ([datetime.datetime(2000, 1, 1, hour) for hour in (0, 6)], [10957, 10957.25]),
    "aware": (
        [datetime.datetime(2000, 1, 1, hour, tzinfo=TOKYO) for hour in (9, 21)],
        [10957, 10957.5],
    ),
    "time": ([datetime.time(6), datetime.time(18)], [0.25, 0.75]),
    "duration": ([datetime.timedelta(hours=hours) for hours in (-12, 48)], [-0.5, 2]),
}


def as_inputs(X):
    return Rows.read(X).numbers((0,))[:, 0].tolist()


def as_targets(y):
    return mf.Problem.from_grams([np.eye(2)], y).y.tolist()


@pytest.mark.parametrize(("entries", "days"), TIMES.values(), ids=TIMES)
def test_times_are_days_in_every_container(entries, days):
    containers = [list, np.array, pd.Series, pd.Index, pl.Series, pa.array]
    containers += [lambda x: pd.Series(x, dtype=object), lambda x: pa.chunked_array([x])]
    containers += [lambda x, table=table: table({"t": x}) for table in LIBRARIES.values()]
    for container in containers:
        assert as_inputs(container(entries)) == as_targets(container(entries)) == days
        assert not Rows.read(container(entries)).is_categorical(0)
        with pytest.raises(mf.InputError, match="nan in row 1"):
            as_inputs(container([entries[0], None]))


@pytest.mark.parametrize("container", [list, pd.Series, pd.DataFrame, lambda index: index])
def test_a_period_is_its_first_day(container):
    months = pd.period_range("2000-01", periods=2, freq="M")
    assert as_inputs(container(months)) == [10957, 10988]


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_the_unit_of_an_array_of_times_does_not_matter(unit):
    dates = np.array(["2000-01-01", "2000-01-03"], dtype=f"M8[{unit}]")
    assert as_inputs(list(dates)) == as_targets(dates) == [10957, 10959]
    assert as_inputs(list(dates - dates[0])) == as_targets(dates - dates[0]) == [0, 2]


def test_dates_that_were_categories_in_training_still_match():
    dates = TIMES["date"][0]
    assert Categorical()(dates, pd.Series(dates, dtype="category")).tolist() == [[1, 0], [0, 1]]


@each_library
def test_frames_of_any_library_are_matched_by_name(table):
    old = {"x": [0, 1, 3], "flag": [True, False, True], "town": ["a", "b", "a"]}
    new = {"town": ["b", "a"], "extra": [None, 1.0], "flag": [True, True], "x": [2.0, 1.0]}
    kernel = Linear(columns=["x", "flag"]) * Categorical(columns="town")
    for training in LIBRARIES.values():
        assert kernel(table(new), training(old)).tolist() == [[0, 2, 0], [1, 0, 4]]


@each_library
@pytest.mark.parametrize("entry", [1, 1.5, True, "a"])
def test_a_null_is_a_missing_value(table, entry):
    with pytest.raises(mf.InputError, match=r"row 1, column 'x'.*missing"):
        Categorical()(table({"x": [entry, None]}))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, 2], dtype="category"),
        pd.Categorical([1, 2]),
        pd.CategoricalIndex([1, 2]),
        pl.Series(["1", "2"], dtype=pl.Enum(["1", "2"])),
        pa.table({"x": pa.array([1, 2]).dictionary_encode()}),
    ],
)
def test_a_categorical_dtype_holds_categories(column):
    assert mf.kernels.anova(1)[0](column).tolist() == [[0.5, -0.5], [-0.5, 0.5]]


def test_a_lazy_frame_is_refused():
    with pytest.raises(mf.InputError, match="lazy"):
        Linear()(pl.LazyFrame({"x": [1.0]}))


@each_library
def test_a_block_is_matched_by_its_column_names(table):
    a, b = [1.0, 2, 3], [0.0, 5, -1]
    problem = mf.Problem.from_features([table({"name": a, "b": b})], a, mu=1e-9)
    shuffled = table({"b": b, "note": list("xyz"), "name": a})
    for variant in (problem, problem.replace(normalize="trace"), problem.fix_kernel([1])):
        solution = pickle.loads(pickle.dumps(variant.solve()))
        assert solution.predict([shuffled]) == pytest.approx(a, abs=1e-6)
        assert solution.predict([np.c_[a, b]]) == pytest.approx(a, abs=1e-6)
        with pytest.raises(mf.InputError, match=r"new\[0\] lack the columns \['name'\]"):
            solution.predict([table({"b": b, "c": a})])
    assert problem.solve().kernel_names == ("block 0",)


def test_repeated_names_matter_only_where_columns_are_matched():
    frame = pd.DataFrame(np.eye(2), columns=["twin", "twin"])
    for build in (mf.Problem.from_grams, mf.Problem.from_features):
        assert build([frame], [2, 4]).solve().predict([frame]) == pytest.approx([1, 2])
    with pytest.raises(mf.InputError, match=r"repeated column names: \['twin', 'twin'\]"):
        Linear()(pa.table([[1], [2]], names=["twin", "twin"]))


def test_series_in_another_order_are_refused():
    a, b = pd.Series([1.0, 2, 3], name="a"), pd.Series([0.0, 5, -1], name="b")
    with pytest.raises(mf.InputError, match="lack the columns"):
        mf.Problem.from_features([a, b], a + b).solve().predict([b, a])


HIDDEN = np.ma.masked_equal([1, -9999, 3], -9999)
PLAIN = np.array([1.0, 2, 3])


@pytest.mark.parametrize(
    "call",
    [
        lambda: Linear()(HIDDEN),
        lambda: Linear()(list(HIDDEN)),
        lambda: Linear()([HIDDEN, HIDDEN]),
        lambda: Linear()(HIDDEN.astype("M8[D]")),
        lambda: Categorical()(np.ma.masked_equal(["a", "?"], "?")),
        lambda: mf.Problem(PLAIN, HIDDEN, Linear()),
        lambda: mf.Problem(PLAIN, PLAIN, Linear(), sample_weight=HIDDEN),
        lambda: mf.Problem(PLAIN, PLAIN, Linear()).solve().predict(HIDDEN),
        lambda: mf.Problem(PLAIN, PLAIN, lambda x, z: np.ma.masked_equal(x @ z.T, 4)),
        lambda: mf.Problem.from_features([HIDDEN], PLAIN),
        lambda: mf.Problem.from_grams([np.ma.masked_equal(np.diag(PLAIN), 2)], PLAIN),
    ],
)
def test_a_masked_entry_is_a_missing_value(call):
    with pytest.raises(mf.InputError, match="missing values"):
        call()


@pytest.mark.parametrize("kind", [str, set, list, lambda word: np.array(list(word))])
def test_any_objects_reach_a_kernel_function(kind):
    def common_letters(X, Z):
        return [[len(set(x) & set(z)) for z in Z[:, 0]] for x in X[:, 0]]

    words, y = [kind(word) for word in ("ab", "bcd", "a")], np.array([1.0, -1, 2])
    gram = np.array([[2, 1, 1], [1, 3, 0], [1, 0, 1]])
    expected = gram @ np.linalg.solve(gram + np.eye(3), y)
    assert mf.Problem(words, y, common_letters).solve().predict(words) == pytest.approx(expected)


def test_arrays_of_different_shapes_are_one_entry_each():
    def product_of_sums(X, Z):
        return np.outer([x.sum() for x in X[:, 0]], [z.sum() for z in Z[:, 0]])

    signals = [np.ones((2, 1)), np.ones((2, 3))]
    assert as_kernel(product_of_sums)(signals).tolist() == [[4, 12], [12, 36]]


def test_a_dict_names_kernels_and_families():
    linear = Linear(name="mine")
    kernels = {"line": linear, "own": lambda x, z: x @ z.T, 3: Gaussian() + Linear()}
    assert mf.Problem(PLAIN, PLAIN, kernels).solve().kernel_names == ("line", "own", "3")
    assert linear.name == "mine"
    names = mf.Problem(PLAIN, PLAIN, {"bumps": GaussianFamily((1, 2))}).solve().kernel_names
    assert names[0].startswith("bumps")
    with pytest.raises(mf.InputError, match=r"kernels\['gram'\].*from_grams"):
        mf.Problem(PLAIN, PLAIN, {"gram": np.eye(3)})
