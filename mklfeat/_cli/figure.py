"""``--plot``: check the destination before solving, and write it afterwards."""

import io
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from mklfeat._base.errors import InputError
from mklfeat._problems.results.report import Report

_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps")


def check(name: str, source: str | None) -> None:
    """Raise ``InputError`` if the figure could not be drawn, or not be saved under this name."""
    path = Path(name)
    if source and os.path.exists(name) and os.path.exists(source) and path.samefile(source):
        raise InputError(f"--plot {name} would overwrite the input. Choose another name.")
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot needs a name ending in {', '.join(_FORMATS)}; got {name!r}.")
    if not os.path.isdir(path.parent):
        raise InputError(f"--plot {name} cannot be written: there is no folder {path.parent}.")
    if os.path.isdir(name) or not os.access(name if os.path.exists(name) else path.parent, os.W_OK):
        raise InputError(f"--plot {name} cannot be written: it is a folder, or read-only.")
    try:
        import_module("mklfeat.plot")
    except ImportError as error:
        raise InputError(f"--plot cannot be used: {error}") from None


def save(report: Report[Any], name: str) -> None:
    """Draw the summary in memory first, so that a failure leaves an earlier file whole."""
    path, picture = Path(name), io.BytesIO()
    import_module("mklfeat.plot").summary(report).savefig(picture, format=path.suffix[1:].lower())
    path.write_bytes(picture.getvalue())
