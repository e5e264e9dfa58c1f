"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requiring(extra: str) -> Iterator[None]:
    """Turn a missing import into an error that says how to install the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of mklfeat needs {error.name}, which comes with the {extra!r} extra. "
            f'In a clone of mklfeat, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
