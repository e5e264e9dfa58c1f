"""From a file's text to rows of cells: find the delimiter, and split at it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from mklfeat._base.errors import InputError
from mklfeat._cli import numerals

#: As a delimiter, a space stands for any run of spaces and tabs.
BLANKS = " "
#: In order of preference: commas come last, as they also occur within numbers.
_DELIMITERS = "\t;|,"
#: The delimiter is found from the lines within this many characters.
_SAMPLE = 1_000_000


def tidy(text: str) -> str:
    """Remove the differences that nobody sees: in spaces, and in how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def find_delimiter(text: str) -> str:
    """Return the delimiter that splits the most lines alike; blanks, if none splits half."""
    unquoted = re.sub(r'"[^"]*"', "x", text[: text.find("\n", _SAMPLE) + 1 or None])
    lines = [line for line in unquoted.split("\n") if line.strip()]
    best = max(_DELIMITERS, key=lambda delimiter: _agreement(lines, delimiter))
    if not lines or 2 * sum(best in line for line in lines) < len(lines):
        return BLANKS
    return BLANKS if best == "\t" and _tabs_only_align(lines) else best


def _agreement(lines: Iterable[str], delimiter: str) -> int:
    """Return how many lines have the commonest number of delimiters."""
    counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
    return max(counts.values(), default=0)


def _tabs_only_align(lines: list[str]) -> bool:
    """Tell a table laid out with spaces and tabs from one with a tab after every cell."""
    start = next(at for at, line in enumerate(lines) if "\t" in line)
    if start and any(map(numerals.is_number, lines[start].split())):
        start -= 1  # that line is data, so the one above it is the header and no title
    lines = lines[start:]
    alike = sum(len(line.split()) == len(lines[0].split()) for line in lines)
    alike_by_tabs = max(_agreement(lines, "\t"), _agreement(map(str.rstrip, lines), "\t"))
    crowded = sum(any(map(_holds_several, line.split("\t"))) for line in lines)
    return alike == len(lines) > alike_by_tabs or 2 * min(alike, crowded) > len(lines)


def _holds_several(cell: str) -> bool:
    """Whether the text between two tabs has a wide gap, or is several numbers and not 1 250."""
    cell = cell.strip()
    if " " not in cell or numerals.is_number(cell):
        return False
    return "  " in cell or sum(map(numerals.is_number, cell.split())) > 1


def records(text: str, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of each row that has any, by the line on which it starts."""
    if delimiter == BLANKS:
        text = "\n".join(line.strip(" ") for line in text.replace("\t", " ").split("\n"))
    else:  # a strict reader allows no padding after a closing quote
        text = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    # Unless it is strict, the reader lets an unclosed quote swallow the lines below.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    found, line = {}, 1
    try:
        for row in reader:
            if any(cells := [tidy(cell) for cell in row]):
                found[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} cannot be split into cells ({error}). Check its quotation marks."
        ) from None
    return found
