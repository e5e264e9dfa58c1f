"""Checks on a file that the command is to write, made before any work."""

import os
from pathlib import Path

from mklfeat._base.errors import InputError


def require_writable(flag: str, name: str, source: str | None) -> None:
    """Raise ``InputError`` if the file could not be written, or is the input."""
    path = Path(name)
    if source and os.path.exists(name) and os.path.exists(source) and path.samefile(source):
        raise InputError(f"{flag} {name} would overwrite the input. Choose another name.")
    if not os.path.isdir(path.parent):
        raise InputError(f"{flag} {name} cannot be written: there is no folder {path.parent}.")
    if os.path.isdir(path) or not os.access(name if os.path.exists(name) else path.parent, os.W_OK):
        raise InputError(f"{flag} {name} cannot be written: it is a folder, or read-only.")
