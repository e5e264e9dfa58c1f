"""Pickling for objects that hold a user's function, or arrays that must not change."""

import pickle
from numbers import Integral, Real
from typing import Any

import cloudpickle
import numpy as np

from mklfeat._base.linalg import frozen


class Parameters:
    """Holds its numbers as Python's own: NumPy's narrow types overflow and round in formulas."""

    def _keep(self, **checked: Any) -> None:
        """Put what validation returned in place of what was given, even in a frozen class."""
        vars(self).update(checked)

    def __setstate__(self, state: Any) -> None:
        # Pickles of earlier releases hold parameters as they were given.
        self._keep(**{name: _plain(value) for name, value in state.items()})


def _plain(value: Any) -> Any:
    if not isinstance(value, Real) or isinstance(value, int | np.timedelta64):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


class Portable:
    """Pickles its attributes through cloudpickle, so that lambdas travel too."""

    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps(self.__dict__))

    def __setstate__(self, state: bytes) -> None:
        attributes: dict[str, Any] = pickle.loads(state)
        self.__dict__.update(attributes)


class ReadOnly:
    """Has read-only arrays again once it is unpickled or copied; NumPy's pickles forget that."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _freeze(list(state.values()))


def _freeze(value: object) -> None:
    if isinstance(value, np.ndarray):
        frozen(value)
    elif isinstance(value, list | tuple):
        for item in value:
            _freeze(item)


def function_name(function: object) -> str:
    """Return a function's name for a repr, without a memory address."""
    return str(getattr(function, "__name__", type(function).__name__))
