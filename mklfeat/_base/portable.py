"""Pickling for objects that hold a user's function."""

import pickle
from typing import Any

import cloudpickle


class Portable:
    """Pickles its attributes through cloudpickle, so that lambdas travel too."""

    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps(self.__dict__))

    def __setstate__(self, state: bytes) -> None:
        attributes: dict[str, Any] = pickle.loads(state)
        self.__dict__.update(attributes)


def function_name(function: object) -> str:
    """Return a function's name for a repr, without a memory address."""
    return str(getattr(function, "__name__", type(function).__name__))
