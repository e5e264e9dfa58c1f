"""Dropping what one thread prints, while all others are heard.

SCS writes some complaints to ``sys.stdout`` however quiet it is told to be. That stream belongs to
every thread, so ``redirect_stdout`` would swallow their output too.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LOCK = threading.Lock()
#: The threads that are muffled now.
_MUFFLED: set[int] = set()
#: The last filter is kept alive, as Python 3.11 crashes if a stream is freed in mid-``print``.
_LAST: list["_Filter"] = []


class _Filter:
    """Stands in for a stream, and passes on all but what a muffled thread writes."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> Any:
        return len(text) if threading.get_ident() in _MUFFLED else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def muffled() -> Iterator[None]:
    """Drop what this thread writes to ``sys.stdout``. The last thread out restores the stream."""
    with _LOCK:
        _MUFFLED.add(threading.get_ident())
        if sys.stdout is not None and not isinstance(sys.stdout, _Filter):
            if not _LAST or _LAST[0].stream is not sys.stdout:
                _LAST[:] = [_Filter(sys.stdout)]
            sys.stdout = _LAST[0]
    try:
        yield
    finally:
        with _LOCK:
            _MUFFLED.discard(threading.get_ident())
            if not _MUFFLED and isinstance(sys.stdout, _Filter):
                sys.stdout = sys.stdout.stream
