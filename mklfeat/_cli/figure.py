"""``--plot``: check the destination before solving, and write it afterwards."""

import re
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from mklfeat._base.errors import InputError
from mklfeat._cli.destinations import require_same_kind, require_writable
from mklfeat._problems.results.report import Report
from mklfeat._storage import replacing

#: How a file of each format opens.
_OPENINGS = {
    ".png": rb"\x89PNG",
    ".pdf": rb"%PDF-",
    ".svg": rb"(?s)(<\?xml.*)?<svg",
    ".jpg": rb"\xff\xd8\xff",
    ".jpeg": rb"\xff\xd8\xff",
    ".eps": rb"%!PS",
}


def check(name: str, source: str | None) -> None:
    """Raise ``InputError`` if the figure could not be drawn, or not be saved under this name."""
    require_writable("--plot", name, source)
    suffix = Path(name).suffix.lower()
    if suffix not in _OPENINGS:
        raise InputError(f"--plot needs a name ending in {', '.join(_OPENINGS)}; got {name!r}.")
    kind = f"a picture in {suffix[1:].upper()} format"
    require_same_kind("--plot", name, kind, partial(re.match, _OPENINGS[suffix]))
    try:
        import_module("mklfeat.plot")
    except ImportError as error:
        raise InputError(f"--plot cannot be used: {error}") from None


def save(report: Report[Any], name: str) -> None:
    """Draw the summary, in the format that the name's ending asks for."""
    check(name, None)  # another file may have taken the name during the solve
    summary = import_module("mklfeat.plot").summary(report)
    replacing.write(name, partial(summary.savefig, format=Path(name).suffix[1:].lower()))
