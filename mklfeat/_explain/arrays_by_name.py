"""Names for the arrays in a user's expression.

CVXPY sees ``y`` and the side data only as numbers, so they are recognised by their values, and so
are the simple functions of them that NumPy has worked out beforehand, such as ``1 - y``.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from mklfeat._base.writing.formulas import Formula, built, number
from mklfeat._base.writing.symbols import Index, constant, listing, log, x_log_x

_ENTRIES_SHOWN = 4  # of an array: in the glossary, or in place if it has no more
_SAME = 1e-12  # two ways to round one formula differ by less

_SIMPLE: tuple[Callable[[Formula], Formula], ...] = (
    lambda x: x,
    lambda x: 1 - x,
    lambda x: 1 + x,
    lambda x: x**2,
    lambda x: x ** (1 / 2),
    lambda x: 1 / x,
    abs,
    log,
    x_log_x,
)


class ArrayNames:
    """Writes arrays: by a ``known`` letter if it can, and otherwise by a new one, once."""

    def __init__(self, known: Mapping[Formula, Any]) -> None:
        self._known = {
            replace(letter, compute=lambda values, array=array: array): array  # type: ignore[misc]
            for letter, array in known.items()
        }
        self._letters = {_fingerprint(array): name for name, array in reversed(self._known.items())}
        self._n_new = 0

    def write(self, value: Any, entry: Index | None, what: str = "an array") -> Formula:
        """Write a constant; given an ``entry``, that entry of it."""
        if not np.ndim(value):
            return number(float(value)) if np.isrealobj(value) else self._new(value, "a number")
        if (key := _fingerprint(value)) not in self._letters:
            if found := self.recognised(value, entry):
                return found
            if not entry and np.shape(value) <= (_ENTRIES_SHOWN,) and _is_real_vector(value):
                return _spelled_out(value)
            self._letters[key] = self._new(value, what)
        return entry.of(self._letters[key]) if entry else self._letters[key]

    def recognised(self, value: Any, entry: Index | None) -> Formula | None:
        """Write an array as a multiple of a simple function of a known one, if it is that."""
        if not _is_real(value) or not np.isfinite(value).all() or not np.ptp(1.0 * value):
            return None
        for letter, array in self._known.items():
            if not _is_real(array) or array.shape != value.shape:
                continue
            as_floats = replace(letter, compute=lambda values, array=array: 1.0 * array)  # type: ignore[misc]
            for function in _SIMPLE:
                with np.errstate(all="ignore"):
                    factor = _factor(1.0 * value, function(as_floats).compute({}))
                if factor:
                    return factor * function(entry.of(as_floats) if entry else as_floats)
        return None

    def _new(self, value: Any, what: str) -> Formula:
        self._n_new += 1
        meaning = f"{what} of shape {np.shape(value)}"
        if np.ndim(value) < 2 and not sparse.issparse(value):
            meaning += f", holding {first_entries(value)}"
        return constant(f"C_{self._n_new}", value, meaning)


def first_entries(array: Any) -> str:
    """Return enough of an array to recognise it by."""
    entries = [f"{entry:.4g}" for entry in np.ravel(array)[:_ENTRIES_SHOWN]]
    return ", ".join(entries + ["..."] * (np.size(array) > len(entries)))


def _factor(value: Any, candidate: Any) -> float | None:
    """Return the number that takes one array to the other, if one does."""
    largest = np.abs(value).argmax()
    factor = float(value.flat[largest] / candidate.flat[largest])
    return factor if np.allclose(factor * candidate, value, rtol=_SAME, atol=0) else None


def _is_real(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 0


def _is_real_vector(value: Any) -> bool:
    return _is_real(value) and value.ndim == 1 and value.dtype != bool


def _spelled_out(vector: Any) -> Formula:
    return built("[{}]", r"\left[{}\right]", np.array, listing([*map(number, vector.tolist())]))


def _fingerprint(value: Any) -> Any:
    if sparse.issparse(value):
        rows = sparse.csr_array(value, dtype=complex)
        return rows.shape, rows.data.tobytes(), rows.indices.tobytes(), rows.indptr.tobytes()
    array = np.asarray(value)
    return (array.shape, (array + 0j).tobytes()) if array.dtype.kind in "biufc" else id(value)
