"""The inputs that kernels read: an array or a DataFrame, with numbers and categories."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, dot, frozen

Columns: TypeAlias = Sequence[int | str] | int | str | None
Positions: TypeAlias = tuple[int, ...]
Measure: TypeAlias = Callable[["Pairs", Positions], Matrix]


@dataclass(frozen=True, eq=False)
class Rows:
    """A private copy of ``X``, column by column: floats, or objects for categories."""

    columns: tuple[NDArray[Any], ...]
    names: tuple[Hashable, ...] | None
    #: Where a chunk starts in the user's ``X``, so that messages name the right row.
    first_row: int = 0

    @classmethod
    def read(cls, X: Any) -> "Rows":
        """Copy an array or a DataFrame. A vector is one column."""
        if isinstance(X, Rows):
            return X
        if hasattr(X, "to_frame"):
            X = X.to_frame()
        if hasattr(X, "columns"):
            names = tuple(X.columns)
            if len(set(names)) < len(names):
                raise InputError(f"X has repeated column names: {list(names)}. Rename them.")
            series, shape = [X[name] for name in names], X.shape
        else:
            if sparse.issparse(X) or np.ma.isMaskedArray(X):
                X = validation.real_array("X", X)
            array = np.asarray(X, dtype=None if isinstance(X, np.ndarray) else object)
            names, shape = None, array.shape
            series = list(np.atleast_2d(array.T))
        if len(shape) not in (1, 2) or 0 in shape:
            raise InputError(
                f"X must have shape (m, d), with a row per sample; got shape {shape}. "
                "For Gram matrices, use Problem.from_grams."
            )
        return cls(tuple(frozen(_column(values)) for values in series), names)

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, rows: slice) -> "Rows":
        columns = tuple(column[rows] for column in self.columns)
        return Rows(columns, self.names, self.first_row + (rows.start or 0))

    def like(self, training: "Rows") -> "Rows":
        """Return these rows with the columns of ``training``, by name if both have names."""
        if self.names is not None and training.names is not None:
            if missing := [name for name in training.names if name not in self.names]:
                raise InputError(
                    f"The new rows lack the columns {missing}; got {list(self.names)}."
                )
            order = [self.names.index(name) for name in training.names]
            return Rows(tuple(self.columns[at] for at in order), training.names)
        if len(self.columns) != len(training.columns):
            raise InputError(
                f"The new rows must have shape (k, {len(training.columns)}), like the training "
                f"rows; got shape ({len(self)}, {len(self.columns)})."
                + " A vector is read as one column; for one row, write [row]."
                * (len(self.columns) == 1)
            )
        return Rows(self.columns, training.names)

    def positions(self, columns: Columns) -> Positions:
        """Resolve a kernel's ``columns``: integers are positions, and strings are names."""
        width = len(self.columns)
        if columns is None:
            return tuple(range(width))
        found = []
        for column in [columns] if isinstance(columns, int | str) else columns:
            if isinstance(column, int) and -width <= column < width:
                found.append(column % width)
            elif isinstance(column, str) and self.names is not None and column in self.names:
                found.append(self.names.index(column))
            else:
                named = f"named {list(self.names)}" if self.names else "without names"
                raise InputError(
                    f"columns asks for {column!r}, but X has {width} columns, {named}."
                )
        return tuple(found)

    def label(self, position: int) -> str:
        """Return a column's name, or ``x`` and its position."""
        return f"x{position}" if self.names is None else str(self.names[position])

    def is_categorical(self, position: int) -> bool:
        return bool(self.columns[position].dtype == object)

    def _entry(self, row: int, position: int) -> str:
        value, label = self.columns[position].item(row), self.label(position)
        return f"X holds {value!r} in row {self.first_row + row}, column {label!r}"

    def values(self, position: int) -> NDArray[Any]:
        """Return one column, which must have no missing values."""
        column = self.columns[position]
        if column.dtype == object:
            for row, value in enumerate(column):
                if not isinstance(value, Hashable) or isinstance(value, complex):
                    raise InputError(
                        f"{self._entry(row, position)}; every entry must be one real number or "
                        "one category, and every row must have as many as the others."
                    )
            missing = np.array([_is_missing(value) for value in column])
        else:
            missing = ~np.isfinite(column)
        if missing.any():
            raise InputError(
                f"{self._entry(int(missing.argmax()), position)}; every entry must be finite, "
                "not NaN or inf. Remove or fill in the missing values."
            )
        return column

    def numbers(self, positions: Positions) -> Matrix:
        """Return columns as a float matrix."""
        for position in positions:
            for row, value in enumerate(
                self.values(position) if self.is_categorical(position) else ()
            ):
                if not isinstance(value, Real):
                    raise InputError(
                        f"{self._entry(row, position)}, where a kernel needs a real number. Use "
                        "kernels.Categorical for that column, and columns= to keep it from the "
                        "other kernels."
                    )
        return np.column_stack([self.values(position) for position in positions]).astype(float)


def _is_missing(value: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA compares to neither True nor False.
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def _column(values: Any) -> NDArray[Any]:
    """Return floats, with dates as days since 1970 and durations as days; or else objects."""
    if (kind := getattr(values.dtype, "kind", None)) in ("M", "m"):
        times = np.asarray(values, dtype=f"{kind}8[us]")
        return np.asarray((times - np.zeros_like(times)) / np.timedelta64(1, "D"))
    array = np.asarray(values)
    declared = str(values.dtype).lower().startswith("categor")
    numeric = array.dtype.kind in "biuf" or all(isinstance(x, Real | Decimal) for x in array)
    return array.astype(float if numeric and not declared else object)


def checked_columns(columns: Any) -> tuple[int | str, ...] | None:
    """Return ``columns=`` as an immutable tuple of positions and names."""
    if columns is None:
        return None
    listed = list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
    if not listed or any(isinstance(c, bool) or not isinstance(c, Integral | str) for c in listed):
        raise InputError(f"columns must list at least one position or name; got {columns!r}.")
    return tuple(str(column) if isinstance(column, str) else int(column) for column in listed)


class Pairs:
    """All pairs of a row of ``left`` and a row of ``right``.

    The latest distances and inner products are kept, so kernels on the same columns share them.
    """

    def __init__(self, left: Rows, right: Rows) -> None:
        self.left, self.right = left, right
        self._latest: dict[Measure, tuple[Positions, Matrix]] = {}

    def squared_distances(self, positions: Positions) -> Matrix:
        return self.shared(_squared_distances, positions)

    def inner_products(self, positions: Positions) -> Matrix:
        return self.shared(_inner_products, positions)

    def shared(self, measure: Measure, positions: Positions) -> Matrix:
        """Return ``measure(self, positions)``, read-only."""
        if measure not in self._latest or self._latest[measure][0] != positions:
            self._latest[measure] = positions, frozen(measure(self, positions))
        return self._latest[measure][1]


def _squared_distances(pairs: Pairs, positions: Positions) -> Matrix:
    left, right = pairs.left.numbers(positions), pairs.right.numbers(positions)
    return np.asarray(cdist(left, right, "sqeuclidean"))


def _inner_products(pairs: Pairs, positions: Positions) -> Matrix:
    return dot(pairs.right.numbers(positions), pairs.left.numbers(positions).T).T
