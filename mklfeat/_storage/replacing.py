"""Writing a file in one step, so that a failure or an interruption leaves an older one whole."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from mklfeat._base.errors import InputError

#: A saved file shows what it holds within this many bytes.
OPENING_BYTES = 1024


def opening(path: str, n_bytes: int = OPENING_BYTES) -> bytes:
    """Return the first bytes of what a new file would replace; none if nothing would be lost."""
    target = Path(path)
    if not target.exists():
        return b""
    if not target.is_file():
        raise InputError(f"{path!r} is not a regular file, so it is not replaced.")
    with target.open("rb") as file:
        return file.read(n_bytes)


def write(path: str, fill: Callable[[IO[bytes]], object]) -> None:
    """Let ``fill`` write a draft beside the target, which takes its place when it is whole."""
    target = Path(path).resolve()  # so that a link stays a link
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    draft = target.with_name(f".mklfeat-{secrets.token_hex(8)}.part")
    try:
        with draft.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), path) from error
    finally:
        with suppress(OSError):  # it is in place, or could not be made
            draft.unlink()
