"""What each column of text holds: numbers, categories or row labels. A doubt stops the run."""

import re
import unicodedata

import numpy as np
import pandas as pd

from mklfeat._base.errors import InputError
from mklfeat._cli import numerals

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row|no\.?|nr\.?|#)|.*[a-z]I[dD]")
_TOTAL = re.compile(r"(grand |sub[ -]?)?totals?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(sum|mean|average|median|std):?", re.IGNORECASE)
#: "$12", "(3.5)", "5 kg" and "2024-01-31" are quantities, if not in a form that can be read.
_QUANTITY = re.compile(r"\W*\d")


def cell_error(cells: pd.Series, line: int, complaint: str) -> InputError:
    return InputError(f"Line {line}, column {cells.name!r}: {cells[line]!r} {complaint}")


def is_numeric(cells: pd.Series) -> bool:
    """Whether a column is meant as numbers, even if some or all of them cannot be read."""
    if any(map(numerals.is_number, cells)):
        return True
    present = [cell for cell in cells if not numerals.is_missing(cell)]
    return 2 * sum(bool(_QUANTITY.match(cell)) for cell in present) > len(present)


def is_identifier(cells: pd.Series) -> bool:
    """Whether every row has a value of its own: text, or a whole number under a name like id."""
    if not cells.is_unique:
        return False
    if is_numeric(cells):
        return bool(_ID_NAME.fullmatch(cells.name)) and all(map(str.isdecimal, cells))
    return True


def decimal_mark(table: pd.DataFrame, delimiter: str) -> str:
    """Return the mark under which more cells are numbers. It must settle every 1.234 and 1,234."""
    point, comma = (table.apply(numerals.parse, mark=mark) for mark in ".,")
    lead = int(point.count().sum() - comma.count().sum())
    if lead:
        return "." if lead > 0 else ","
    for name, cells in table.items():
        unsure = (point[name] - comma[name]).abs() > 0
        if delimiter == ",":  # where commas part the cells, 1.234 has its usual meaning
            unsure &= cells.str.contains(",")
        if unsure.any():
            line = unsure.idxmax()
            raise cell_error(
                cells,
                line,
                f"may be {point[name][line]:g} or {comma[name][line]:g}. Use --decimal point for "
                "the first, or --decimal comma for the second.",
            )
    return "."


def numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Return a column as floats, or name its first cell that is not one."""
    values = numerals.parse(cells, mark)
    unread = ~np.isfinite(values)
    if unread.any():
        raise cell_error(
            cells,
            unread.idxmax(),
            f"is not a finite number with a decimal {numerals.MARKS[mark]}. Mend the cell, delete "
            "the line if it is not data, or name the column in --categorical or --drop.",
        )
    return values


def require_one_spelling(cells: pd.Series) -> None:
    """Refuse labels such as yes, Yes and "yes.": they may be one category, or not (AA and Aa)."""
    seen: dict[str, str] = {}
    for label in cells.value_counts().index:
        visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label)))
        usual = seen.setdefault(visible.casefold().rstrip("."), label)
        if usual != label:
            raise cell_error(
                cells,
                (cells == label).idxmax(),
                f"is nearly {usual!r}. Spell them alike, or name the column in --categorical to "
                "keep them apart.",
            )


def require_no_caption(numeric: pd.DataFrame) -> None:
    """Refuse a first row without a number, where the columns are numeric."""
    line = numeric.index[0]
    row = numeric.loc[line]
    words = [cell for cell in row if not numerals.is_missing(cell)]
    if len(row) > 1 and words and not any(map(_QUANTITY.match, words)):
        raise cell_error(
            numeric[(row == words[0]).idxmax()],
            line,
            "is in a row without numbers. If it holds units or more column names, delete the line.",
        )


def require_no_summary(table: pd.DataFrame, mark: str, declared: list[str]) -> None:
    """Refuse a row that is called a total, or that adds up the others.

    In the ``declared`` columns, such words are categories.
    """
    for name, cells in table.drop(columns=declared).items():
        for label, count in cells.value_counts(sort=False).items():
            # "Average" may well be a rating, unless it stands alone.
            if _TOTAL.fullmatch(label) or (count == 1 and _STATISTIC.fullmatch(label)):
                raise cell_error(
                    cells,
                    (cells == label).idxmax(),
                    "looks like the label of a row of totals. Delete the line or, if it is a "
                    f"category, pass --categorical {name!r}.",
                )
    values = table.apply(numerals.parse, mark=mark)
    values = values.loc[:, values.count() > len(values) / 2].fillna(0)
    # With few terms, or in a single column, a row may equal the sum by chance.
    telling = (values != 0) & ((values != 0).sum() > 4)
    adds_up = telling & ((values.sum() - 2 * values).abs() <= 1e-3 * values.abs())
    matches = adds_up.sum(axis="columns")
    summed = (matches > 1) & (2 * matches >= telling.sum(axis="columns"))
    if summed.any():
        line = summed.idxmax()
        raise cell_error(
            table[adds_up.loc[line].idxmax()],
            line,
            "looks like part of a row of totals. Delete the line.",
        )
