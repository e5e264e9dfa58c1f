"""Users' tables and arrays, as NumPy columns. Data frames are read here alone, through narwhals.

A column is floats or objects, or else whole numbers that are too large for floats to tell apart.
Dates, times, periods and durations are floats, in days, and a masked entry is a missing one.
"""

import datetime
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from numpy.typing import NDArray

from mklfeat._base.errors import InputError

Names: TypeAlias = tuple[Hashable, ...]

#: From here on, neighbouring whole numbers round to the same float.
LARGE_WHOLE = 2**53
_MICROSECONDS_IN_A_DAY = 86_400e6


@dataclass(frozen=True, eq=False)
class Frame:
    """A copy of a data frame, or of a series, which is one column."""

    columns: tuple[NDArray[Any], ...]
    #: None for a series without a name.
    names: Names | None
    is_series: bool = False

    def array(self) -> NDArray[Any]:
        """Return a matrix; for a series, a vector."""
        if self.is_series:
            return self.columns[0]
        return np.column_stack(self.columns) if self.columns else np.empty((0, 0))


#: Stands for a data frame with repeated column names, which narwhals does not open.
_AMBIGUOUS = object()


def _opened(value: Any) -> Any:
    """Return narwhals' view of a frame or a series, and anything else as it is."""
    if isinstance(value, np.ndarray | list | tuple | None):  # there may be 100,000 such blocks
        return value
    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas and isinstance(value, pandas.MultiIndex):
        value = value.to_frame()
    elif pandas and isinstance(value, pandas.Index | pandas.Categorical):
        value = pandas.Series(value)
    elif arrow and isinstance(value, arrow.RecordBatch):
        value = arrow.table(value)
    try:
        return nw.from_native(value, allow_series=True, pass_through=True)
    except DuplicateError:
        return _AMBIGUOUS


def _is_records(value: Any) -> bool:
    """Tell whether this is a NumPy array with named fields, which is a table too."""
    return isinstance(value, np.ndarray | np.void) and value.dtype.names is not None


def is_table(value: Any) -> bool:
    """Tell whether this is a data frame, and not a series or an array."""
    opened = _opened(value)
    return opened is _AMBIGUOUS or isinstance(opened, nw.DataFrame) or _is_records(value)


def is_series(value: Any) -> bool:
    """Tell whether this is a series of pandas, polars or Arrow."""
    return bool(nw.dependencies.is_into_series(value))


def column_names(value: Any) -> Names | None:
    """Return the names of a data frame's columns, or a series' name, if they tell them apart."""
    if _is_records(value):
        return tuple(value.dtype.names)
    opened = _opened(value)
    if isinstance(opened, nw.DataFrame):
        return tuple(opened.columns)
    is_named = isinstance(opened, nw.Series) and opened.name not in (None, "")
    return (opened.name,) if is_named else None


def read(name: str, value: Any, *, by_name: bool = True) -> Frame | None:
    """Copy a frame or a series of pandas, polars or Arrow, or a record array. Else return None.

    Unless its columns are wanted ``by_name``, a frame with repeated names counts as an array.
    """
    if _is_records(value):
        return _from_records(name, np.atleast_1d(value))
    opened = _opened(value)
    if opened is _AMBIGUOUS and by_name:
        names = list(getattr(value, "column_names", value.columns))
        raise InputError(f"{name} has repeated column names: {names}. Rename them.")
    if isinstance(opened, nw.LazyFrame):
        raise InputError(f"{name} is a lazy frame. Collect or compute it first.")
    if isinstance(opened, nw.DataFrame):
        return Frame(tuple(map(_from_series, opened.iter_columns())), tuple(opened.columns))
    if isinstance(opened, nw.Series):
        return Frame((_from_series(opened),), column_names(value), is_series=True)
    return None


def order_by_name(what: str, found: Sequence[Hashable], wanted: Sequence[Hashable]) -> list[int]:
    """Return the position in ``found`` of each wanted column. ``what`` is a plural noun."""
    places = {name: at for at, name in enumerate(found)}
    if missing := [name for name in wanted if name not in places]:
        raise InputError(f"{what} lack the columns {missing}; got {list(found)}.")
    return [places[name] for name in wanted]


def selected(table: Any, positions: list[int]) -> NDArray[Any]:
    """Return some columns of a table as a matrix, which keeps their type."""
    if _is_records(table):
        return np.column_stack([table[table.dtype.names[at]] for at in positions])
    return np.asarray(_opened(table)[:, positions].to_numpy())


def _from_records(name: str, records: Any) -> Frame:
    names = records.dtype.names
    for field in names:
        if records[field].ndim != 1 or records[field].dtype.names:
            raise InputError(
                f"{name} is a record array, so each field must have one entry per row; "
                f"{field!r} has shape {records[field].shape} and type {records[field].dtype}."
            )
    return Frame(tuple(column(as_array(records[field])) for field in names), names)


def _from_series(series: Any) -> NDArray[Any]:
    dtype = series.dtype
    is_numeric = dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128)  # NumPy has neither
    if is_numeric or dtype.is_temporal() or dtype == nw.Boolean:
        return column(series.to_numpy())
    entries = np.fromiter(series.to_list(), dtype=object, count=len(series))
    return entries if dtype in (nw.Categorical, nw.Enum) else column(entries)


def as_array(value: Any) -> NDArray[Any]:
    """Return an array with NaN for masked entries. In a list, text does not spread to numbers."""
    dtype = None if isinstance(value, np.ndarray) else object
    # As objects, NumPy's nanoseconds would turn into plain whole numbers.
    if isinstance(value, list | tuple):
        value = list(map(_in_days, value))
    elif dtype is object:
        value = _in_days(value)
    try:
        return np.asarray(unmasked(np.ma.asarray(value, dtype=dtype)))
    except ValueError:  # arrays of different shapes, each of them one entry
        return np.fromiter(value, dtype=object)


def _in_days(value: Any) -> Any:
    """Return an array of NumPy's dates or durations as objects can hold it, and else ``value``."""
    if isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return value
    array = np.asanyarray(value)
    return _days(np.asarray(unmasked(array))) if array.dtype.kind in "Mm" else value


def unmasked(value: Any) -> Any:
    """Return a masked array with NaN for its masked entries, and anything else as it is."""
    if not np.ma.is_masked(value):
        return value
    kind = value.dtype.kind
    if kind in "Mm":
        return value.filled(np.array("NaT", dtype=value.dtype))
    return value.astype(float if kind in "biuf" else object).filled(math.nan)


def column(array: NDArray[Any]) -> NDArray[Any]:
    """Return a copy as :func:`floats` does, but keep large whole numbers, which may be codes."""
    values = floats(array)
    if array.dtype.kind not in "iuO" or values.dtype != float:
        return values
    if not (np.isfinite(values).all() and np.abs(values).max(initial=0) >= LARGE_WHOLE):
        return values
    if array.dtype != object:
        return array.astype(f"{array.dtype.kind}8")
    if not all(isinstance(x, Integral | Decimal) and x == int(x) for x in array.flat):
        return values
    whole = [int(entry) for entry in array.flat]
    ranges = np.iinfo(np.int64), np.iinfo(np.uint64)
    fitting = (each.dtype for each in ranges if each.min <= min(whole) and max(whole) <= each.max)
    return np.array(whole, dtype=next(fitting, object)).reshape(array.shape)


def floats(array: NDArray[Any]) -> NDArray[Any]:
    """Return a copy as floats if every entry is a number or is missing, and else as objects."""
    if array.dtype.kind in "Mm":
        return _days(array)
    if array.dtype.kind in "biuf" or set(map(type, array.flat)) <= {bool, int, float}:
        return array.astype(float)
    numbers = []
    for entry in map(as_number, array.flat):
        if is_number(entry):
            numbers.append(float(entry))
        elif is_missing(entry):
            numbers.append(math.nan)
        else:
            return array.astype(object)
    return np.reshape(numbers, array.shape)


def is_number(entry: Any) -> bool:
    return isinstance(entry, float | int | Real | Decimal | np.bool_)


def is_missing(entry: Any) -> bool:
    """Tell whether an entry is None, masked, NaN, NaT or pandas' NA."""
    if entry is None or entry is np.ma.masked:
        return True
    if not isinstance(entry, Hashable):  # a container, which may compare entry by entry
        return False
    # NaN and NaT differ from themselves, and NA compares to NA.
    same = entry == entry
    return not same if isinstance(same, bool | np.bool_) else same is entry


def as_number(entry: Any) -> Any:
    """Return a date, time, period or duration in days, and any other entry as it is."""
    if isinstance(entry, str | float | int):
        return entry
    entry = getattr(entry, "start_time", entry) if hasattr(entry, "freqstr") else entry  # a period
    if isinstance(entry, datetime.time):
        entry = datetime.datetime.combine(datetime.date(1970, 1, 1), entry)
    if isinstance(entry, datetime.date | datetime.timedelta) and is_missing(entry):
        return math.nan
    if isinstance(entry, datetime.datetime) and entry.tzinfo is not None:
        entry = entry.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(entry, datetime.date | datetime.timedelta):
        kind = np.datetime64 if isinstance(entry, datetime.date) else np.timedelta64
        # pandas' subclasses count nanoseconds, which NumPy's own conversion drops.
        entry = entry.to_numpy() if hasattr(entry, "to_numpy") else kind(entry)
    is_time = isinstance(entry, np.datetime64 | np.timedelta64)
    return float(_days(np.array(entry))) if is_time else entry


def _days(times: NDArray[Any]) -> NDArray[Any]:
    """Return durations in days, and dates in days since 1970."""
    kind, (unit, _) = times.dtype.kind, np.datetime_data(times.dtype)
    # Counted in microseconds, 300,000 years would overflow.
    step = "s" if unit in ("Y", "M", "W", "D", "h", "m", "s") else "us"
    whole = times.astype(f"{kind}8[{step}]")
    days = (whole - np.zeros_like(whole)) / np.timedelta64(1, "D")
    if unit in ("ns", "ps", "fs", "as"):
        days = days + (times - whole) / np.timedelta64(1, "us") / _MICROSECONDS_IN_A_DAY
    return np.asarray(days)
