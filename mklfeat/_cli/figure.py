"""``--plot``: check the destination before solving, and write it afterwards."""

import copy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from mklfeat._base.errors import InputError
from mklfeat._cli.destinations import require_same_kind, require_writable
from mklfeat._problems.results.report import Report
from mklfeat._storage import replacing

#: Each figure names its maker, so that a later run can tell it from a photograph or a paper.
_MAKER = "mklfeat verify --plot"
#: A PDF names its maker last, so a file is read whole, up to a size that no summary has.
_MOST_BYTES = 2**26


class _Format(NamedTuple):
    """How Matplotlib opens a file of some format, and the options that put ``_MAKER`` in it."""

    opening: bytes
    signing: dict[str, Any]

    def is_ours(self, contents: bytes) -> bool:
        # A paper that includes one of our figures names its maker too, but opens otherwise.
        return contents.startswith(self.opening) and _MAKER.encode() in contents


_CREATOR = {"metadata": {"Creator": _MAKER}}
_JPEG = _Format(b"\xff\xd8\xff", {"pil_kwargs": {"comment": _MAKER}})
_FORMATS = {
    ".png": _Format(b"\x89PNG", {"metadata": {"Software": _MAKER}}),
    ".pdf": _Format(b"%PDF-1.4\n%\xac\xdc \xab\xba", _CREATOR),
    ".svg": _Format(b'<?xml version="1.0" encoding="utf-8"', _CREATOR),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".eps": _Format(b"%!PS-Adobe-3.0 EPSF-3.0\n%%LanguageLevel", _CREATOR),
}


def check(name: str, source: str | None) -> None:
    """Raise ``InputError`` if the figure could not be drawn, or not be saved under this name."""
    require_writable("--plot", name, source)
    suffix = Path(name).suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"--plot needs a name ending in {', '.join(_FORMATS)}; got {name!r}.")
    kind = "a picture that --plot drew"
    require_same_kind("--plot", name, kind, _FORMATS[suffix].is_ours, _MOST_BYTES)
    try:
        import_module("mklfeat.plot")
    except ImportError as error:
        raise InputError(f"--plot cannot be used: {error}") from None


def save(report: Report[Any], name: str) -> None:
    """Draw the summary, in the format that the name's ending asks for."""
    check(name, None)  # another file may have taken the name during the solve
    summary = import_module("mklfeat.plot").summary(report)
    suffix = Path(name).suffix.lower()
    signing = copy.deepcopy(_FORMATS[suffix].signing)  # Matplotlib adds to the options
    replacing.write(name, partial(summary.savefig, format=suffix[1:], **signing))
