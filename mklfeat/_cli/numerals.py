"""Numbers as people write them, with a decimal point or a decimal comma."""

import re

import pandas as pd

MARKS = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_MINUS = "\N{MINUS SIGN}\N{EN DASH}"
_SPACERS = " '\N{RIGHT SINGLE QUOTATION MARK}"
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-", "--", "."}


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACERS}]\d{{3}})+"
    plain = rf"(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return rf"[-+{_MINUS}]?(?:{grouped}(?:[{mark}]\d*)?|{plain})"


def is_number(text: str) -> bool:
    """Whether it is a number under either decimal mark."""
    return any(re.fullmatch(_pattern(mark), text) for mark in MARKS)


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def parse(cells: pd.Series, mark: str) -> pd.Series:
    """Return the cells as floats, with NaN for each that is no number under this decimal mark."""
    pattern = re.compile(_pattern(mark))
    plain = str.maketrans(mark + _MINUS, ".--", _OTHER[mark] + _SPACERS)
    return cells.map(
        lambda text: float(text.translate(plain) if pattern.fullmatch(text) else "nan")
    ).astype(float)
