"""From a file's bytes to named columns of text, each row with its line in the file."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import charset_normalizer
import pandas as pd

from mklfeat._base.errors import InputError
from mklfeat._cli import numerals

MOST_BYTES = 20_000_000
#: In order of preference: commas come last, as they also occur within numbers.
_DELIMITERS = "\t;|,"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet (.xlsx, .ods) or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls)",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF document",
    b"\x93NUMPY": "a NumPy array",
}
#: What spreadsheets save in. Among all code pages, a mostly numeric file fits dozens by chance.
_ENCODINGS = (
    "ascii utf_8 utf_16 utf_16_le utf_16_be utf_32 cp1252 cp1251 cp932 cp949 gb18030".split()  # noqa: SIM905
)
_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)*")


@dataclass(frozen=True)
class Sheet:
    """A table as text. The index of ``cells`` holds each row's line in the file."""

    cells: pd.DataFrame
    encoding: str
    delimiter: str
    #: What was left out, in words.
    steps: tuple[str, ...]

    def column(self, flag: str, wanted: str) -> str:
        """Return the column called ``wanted``, in another letter case if none is called just so."""
        names, wanted = list(self.cells.columns), tidy(wanted)
        alike = [name for name in names if name.casefold() == wanted.casefold()]
        if wanted in names or len(alike) == 1:
            return wanted if wanted in names else str(alike[0])
        raise InputError(
            f"{flag} names {wanted!r}, but the columns are {listing(names, 30)}. If they were "
            f"misread (encoding {self.encoding}, delimiter {self.delimiter!r}), set --encoding, "
            "--delimiter or --header."
        )

    def columns(self, flag: str, lists: list[str]) -> list[str]:
        """Return the columns in lists such as ``a,b``. A name with a comma in it comes alone."""
        names = {name.casefold() for name in self.cells.columns}
        split = ([text] if tidy(text).casefold() in names else text.split(",") for text in lists)
        return list(dict.fromkeys(self.column(flag, name) for part in split for name in part))


def tidy(text: str) -> str:
    """Remove the differences that nobody sees: in spaces, and in how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def listing(items: list[str] | list[int], most: int = 8) -> str:
    """Return the first few items, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item) for item in items[:most]) + more


def lines(numbers: list[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {listing(numbers)}"


def read(
    data: bytes,
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
) -> Sheet:
    """Read a table. ``header`` is the line of the column names, or 0 if there are none."""
    if len(data) > MOST_BYTES:
        raise InputError(
            f"The file is over the limit of {MOST_BYTES // 10**6} MB. Save a part of its rows."
        )
    for signature, kind in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise InputError(f"The file is {kind}, not text. Save the table as CSV.")
    text, encoding = _decoded(data, encoding)
    text = re.sub(r"\r+\n|\r", "\n", text.removeprefix("\ufeff"))
    # Blank out, rather than cut, what is above a given header, to keep the line numbers.
    above = max((header or 0) - 1, 0)
    text = "\n".join("" if at < above else line for at, line in enumerate(text.split("\n")))
    delimiter = delimiter or _delimiter(text)
    records = _records(text, delimiter)
    if not records:
        raise InputError(f"The file is empty{f' from line {header} on' if above else ''}.")
    quoted = {at for at, line in enumerate(text.split("\n"), 1) if line.startswith('"')}
    cells, steps = _named(records, header, delimiter, quoted)
    return Sheet(cells, encoding, delimiter, tuple(steps))


def _decoded(data: bytes, encoding: str | None) -> tuple[str, str]:
    if encoding is not None:
        try:
            return data.decode(encoding), encoding
        except (LookupError, UnicodeError) as error:
            raise InputError(f"--encoding {encoding} cannot read the file: {error}.") from None
    match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError(
            "The file is not text in a usual encoding. Save it as CSV in UTF-8, or name its "
            "encoding with --encoding."
        )
    return str(match), match.encoding.replace("_", "-")


def _delimiter(text: str) -> str:
    """Return the delimiter that splits the most lines alike; spaces, if none splits half."""
    unquoted = re.sub(r'"[^"]*"', "x", text[:1_000_000])
    sample = [line for line in unquoted.split("\n") if line.strip()]

    def agreement(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in sample if delimiter in line)
        return max(counts.values(), default=0)

    best = max(_DELIMITERS, key=agreement)
    return best if 2 * sum(best in line for line in sample) >= len(sample) else " "


def _records(text: str, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of each row that has any, by the line on which it starts."""
    physical = text.split("\n")
    width = max(line.count(delimiter) for line in physical) + 1
    # A first row as wide as any makes pandas pad short rows with None, which no cell can be.
    stream = io.StringIO(delimiter.join("_" * (width + 1)) + "\n" + text)
    try:
        frame = pd.read_csv(
            stream, sep=delimiter, header=None, dtype=object, na_filter=False,
            skip_blank_lines=False, skipinitialspace=True, engine="python",
        )  # fmt: skip
    except (pd.errors.ParserError, csv.Error) as error:
        unclosed = (at for at, line in enumerate(physical, 1) if line.count('"') % 2)
        line = next(unclosed, stream.getvalue().count("\n", 0, stream.tell() - 1))
        raise InputError(
            f"Line {line} cannot be split into cells ({error}). Check its quotation marks."
        ) from None
    records, line = {}, 0
    for row in frame.to_numpy():
        raw = [cell for cell in row if isinstance(cell, str)]
        if line and any(cells := [tidy(cell) for cell in raw]):
            records[line] = cells
        line += 1 + sum(cell.count("\n") for cell in raw)
    return records


def _extent(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is filled."""
    return max(at for at, cell in enumerate(cells, 1) if cell)


def _header_line(records: dict[int, list[str]]) -> int:
    """Return the first line that is as wide as the table and mostly filled, unlike a title."""
    width = Counter(map(_extent, reversed(records.values()))).most_common(1)[0][0]
    filled = Counter(sum(map(bool, row)) for row in reversed(records.values())).most_common(1)[0][0]
    previous = None
    for line, cells in records.items():
        if _extent(cells) >= width and 2 * sum(map(bool, cells)) >= filled + (filled > 2):
            # If this is data already, the header is the line before, and lacks a name.
            is_data = any(map(numerals.is_number, cells))
            is_short = previous is not None and _extent(records[previous]) == width - 1 > 1
            return previous if previous is not None and is_data and is_short else line
        previous = line
    return next(iter(records))


def _named(
    records: dict[int, list[str]], header: int | None, delimiter: str, quoted: set[int]
) -> tuple[pd.DataFrame, list[str]]:
    """Find the header, and return the rows beneath it. The lines ``quoted`` open with a quote."""
    if header == 0:
        start, names = 0, [f"x{at + 1}" for at in range(max(map(_extent, records.values())))]
    else:
        start = _header_line(records) if header is None else next(iter(records))
        names = records[start]
    above = [line for line in records if line < start]
    steps = [f"skipped {lines(above)}, above the header"] if above else []
    body = {line: cells for line, cells in records.items() if line > start}
    if not body:
        raise InputError(f"There are no rows of data below the header on line {start}.")
    # R's write.table gives the row names no header cell. Commas and spaces also occur within
    # cells, so with those only R's quotes tell row names from a column that has come apart.
    if (
        all(_extent(row) == len(names) + 1 for row in body.values())
        and len({row[0] for row in body.values()}) == len(body)
        and (delimiter not in ", " or quoted.issuperset(body))
    ):
        names = ["", *names]

    width = _extent(names)
    for line, cells in body.items():
        if not len(cells) >= width >= _extent(cells):
            count = len(cells) if len(cells) < width else _extent(cells)
            raise InputError(
                f"Line {line} has {count} cell{'s' * (count > 1)}, "
                f"but the header{f' on line {start}' * bool(start)} has {width}, with delimiter "
                f"{delimiter!r}. Mend or delete the line, quote cells that hold the delimiter, "
                "name every column, or set --delimiter or --header."
            )
    frame = pd.DataFrame([row[:width] for row in body.values()], index=list(body), dtype=object)
    if header is None:
        _require_names(frame, names, start)

    kept: dict[str, int] = {}
    for at, name in enumerate(names[:width]):
        if (_ROW_NAMES.fullmatch(name) if name else at == 0) and _labels_rows(frame[at]):
            steps.append(f"dropped the unnamed column {at + 1}, as row labels")
        elif name in kept:
            raise InputError(
                f"Line {start} names both column {kept[name] + 1} and column {at + 1} {name!r}. "
                "Rename one."
            )
        elif name:
            kept[name] = at
        elif frame[at].any():
            raise InputError(f"Column {at + 1} has values, but no name on line {start}. Name it.")
    return frame[list(kept.values())].set_axis(list(kept), axis="columns"), steps


def _labels_rows(cells: pd.Series) -> bool:
    """Whether a column could be an index: whole numbers or text, not measurements."""
    return all(cell.isdecimal() or not numerals.is_number(cell) for cell in cells)


def _require_names(frame: pd.DataFrame, names: list[str], line: int) -> None:
    numeric = [at for at in frame if frame[at].head(50).map(numerals.is_number).mean() > 0.5]
    if numeric and all(numerals.is_number(names[at]) for at in numeric):
        raise InputError(
            f"Line {line} looks like data, not column names. Use --header none to call the columns "
            f"x1 to x{frame.shape[1]}, or --header LINE to say where the names are."
        )
