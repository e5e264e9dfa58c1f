"""Pickling for objects that hold a user's function, or arrays that must not change."""

import pickle
from typing import Any

import cloudpickle
import numpy as np

from mklfeat._base.linalg import frozen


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
