"""Lines that open with ``#``: comments, a header behind the mark, or rows such as ``#17,3.5``.

With a space after the mark, a line is a comment. Without one, it is a comment unless it is as wide
as the table.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from mklfeat._base.errors import InputError
from mklfeat._cli import numerals, splitting
from mklfeat._cli.splitting import Records, extent

#: What a spreadsheet writes in a cell whose formula failed.
_FAILED_FORMULA = re.compile(r"#(N/A|[A-Z/0]+[!?])", re.IGNORECASE)


@dataclass(frozen=True)
class Uncommented:
    """A table's records, with the header among them even if it was in a comment."""

    records: Records
    #: The lines that were left out.
    comments: list[int]
    #: The header's line, if it was found in a comment.
    header: int | None


def unmarked(text: str) -> str:
    """Return what follows the comment mark."""
    return text.lstrip().lstrip("#").lstrip()


def remove(text: str, delimiter: str, header: int | None) -> Uncommented:
    """Split a text into records. ``header`` is the line of the names, or 0 if there are none."""
    records, comments = splitting.records(text, delimiter)
    lines = text.split("\n")
    marked = {at for at, cells in records.items() if _is_marked(lines[at - 1], cells)}
    if not (records and (comments or marked)):
        return Uncommented(records, comments, None)

    plain = {at: cells for at, cells in records.items() if at not in marked}
    width, top = splitting.usual_width(plain or records), min(plain, default=min(records) + 1)
    for at in _comments_among(marked, records, width, top):
        comments.append(at)
        del records[at]
    comments.sort()

    # The names are in the line asked for, or else in the last comment that fits, above the data.
    if header is None and _opens_with_data(records):
        candidates = [at for at in comments if at < min(records)]
    else:
        candidates = [at for at in comments if at == header]
    found = None
    for at in reversed(candidates):
        names = _names_in(lines[at - 1], delimiter, width)
        if names and (at == header or _could_be_names(names, width)):
            records, found = {at: names} | records, at
            comments.remove(at)
            break
    _require_all_or_none_marked(records, marked, width, has_header=header != 0)
    return Uncommented(records, comments, found)


def _is_marked(line: str, cells: list[str]) -> bool:
    """Whether a line opens with the mark, and not with a quoted one or a failed formula."""
    return line.lstrip(" ").startswith("#") and not _FAILED_FORMULA.fullmatch(cells[0])


def _comments_among(marked: set[int], records: Records, width: int, top: int) -> set[int]:
    """Return the marked lines that are no rows. Above the line ``top``, a row needs a number."""
    numeric = {at for at in marked if any(map(numerals.is_number, records[at][1:]))}
    fitting = {at for at in marked if len(records[at]) >= width >= extent(records[at])}
    rows = {at for at in fitting if at >= top or at in numeric}
    # Where rows do start with the mark, one of the wrong width is a mistake, and is refused later.
    return marked - rows - (numeric if rows else set())


def _opens_with_data(records: Records) -> bool:
    """Whether the first record has a number, or a label that comes again in its column."""
    first, *others = list(records.values()) or [[]]
    return any(map(numerals.is_number, first)) or any(
        cell and cell == below for row in others for cell, below in zip(first, row, strict=False)
    )


def _names_in(line: str, delimiter: str, width: int) -> list[str]:
    """Return the cells behind the mark, or with it if a column is called ``#``."""
    with suppress(InputError):  # prose may hold any quotation marks
        whole = splitting.cells_of(line, delimiter)
        if whole[0] == "#" and extent(whole) == width:
            return whole
        return splitting.cells_of(unmarked(line), delimiter)
    return []


def _could_be_names(cells: list[str], width: int) -> bool:
    """Tell a header from prose, from a rule of dashes, and from a row that was commented out."""
    has_words = any(letter.isalpha() for cell in cells for letter in cell)
    return extent(cells) == width and has_words and not any(map(numerals.is_number, cells))


def _require_all_or_none_marked(
    records: Records, marked: set[int], width: int, *, has_header: bool
) -> None:
    """A few rows with the mark may have been commented out, or may have such labels."""
    rows = [at for at, cells in records.items() if extent(cells) >= width][has_header:]
    doubtful = [at for at in rows if at in marked]
    if 0 < len(doubtful) < len(rows):
        raise InputError(
            f"Line {doubtful[0]} starts with {records[doubtful[0]][0]!r}, so it may be a comment "
            "or a row. Put a space after the # of a comment, or quote the first cell of a row."
        )
