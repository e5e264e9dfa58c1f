"""``--plot``: check the destination before solving, and write it afterwards."""

import io
from importlib import import_module
from pathlib import Path
from typing import Any

from mklfeat._base.errors import InputError
from mklfeat._cli.destinations import require_writable
from mklfeat._problems.results.report import Report

_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps")


def check(name: str, source: str | None) -> None:
    """Raise ``InputError`` if the figure could not be drawn, or not be saved under this name."""
    require_writable("--plot", name, source)
    if Path(name).suffix.lower() not in _FORMATS:
        raise InputError(f"--plot needs a name ending in {', '.join(_FORMATS)}; got {name!r}.")
    try:
        import_module("mklfeat.plot")
    except ImportError as error:
        raise InputError(f"--plot cannot be used: {error}") from None


def save(report: Report[Any], name: str) -> None:
    """Draw the summary in memory first, so that a failure leaves an earlier file whole."""
    path, picture = Path(name), io.BytesIO()
    import_module("mklfeat.plot").summary(report).savefig(picture, format=path.suffix[1:].lower())
    path.write_bytes(picture.getvalue())
