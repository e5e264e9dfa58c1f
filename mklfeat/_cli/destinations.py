"""Checks on a file that the command is to write, made before any work and again before writing."""

import os
from collections.abc import Callable
from pathlib import Path

from mklfeat._base.errors import InputError
from mklfeat._storage import replacing


def require_writable(flag: str, name: str, source: str | None) -> None:
    """Raise ``InputError`` if the file could not be written, or is the input."""
    path = Path(name)
    if source and os.path.exists(name) and os.path.exists(source) and path.samefile(source):
        raise InputError(f"{flag} {name} would overwrite the input. Choose another name.")
    if not os.path.isdir(path.parent):
        raise InputError(f"{flag} {name} cannot be written: there is no folder {path.parent}.")
    # The draft is written beside the file, so its folder must be writable too.
    needed = [os.path.dirname(os.path.realpath(name)), *filter(os.path.exists, [name])]
    if os.path.isdir(path) or not all(os.access(each, os.W_OK) for each in needed):
        raise InputError(f"{flag} {name} cannot be written: it is a folder, or read-only.")


def require_same_kind(
    flag: str,
    name: str,
    kind: str,
    is_one: Callable[[bytes], object],
    n_bytes: int = replacing.OPENING_BYTES,
) -> None:
    """Raise ``InputError`` if a file has this name, and its first bytes show another kind."""
    try:
        opening = replacing.opening(name, n_bytes)
    except OSError as error:
        raise InputError(f"{flag} {name} cannot be written: {error.strerror}.") from None
    if opening and not is_one(opening):
        raise InputError(
            f"{flag} {name} would replace a file that is not {kind}. The name after {flag} is the "
            "file to write: choose another, or delete that file first."
        )
