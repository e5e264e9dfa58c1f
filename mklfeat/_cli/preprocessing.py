"""From columns of text to inputs and targets, with every step put into words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._cli import columns, numerals
from mklfeat._cli.table import Sheet, lines, listing, tidy
from mklfeat.losses import Hinge, Loss, SquaredError

#: More levels than this are free text, unless the user says that they are categories.
_MOST_LEVELS = 50


@dataclass(frozen=True)
class Inputs:
    """A table's inputs, in the two forms that kernels read."""

    #: A column for each input: floats, or text for a category.
    table: pd.DataFrame
    #: Numbers alone: a category has an indicator column for each level.
    X: pd.DataFrame
    #: For each input, its positions in ``X``.
    blocks: dict[str, list[int]]


@dataclass(frozen=True)
class Prepared:
    inputs: Inputs
    target: str
    y: Vector
    loss: Loss
    decimal: str
    steps: tuple[str, ...]


def prepare(
    sheet: Sheet,
    target: str | None,
    *,
    loss: Loss | None = None,
    only: Sequence[str] = (),
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    positive: str | None = None,
    decimal: str | None = None,
    standardize: bool = True,
    skip_missing: bool = False,
    sample: int | None = None,
) -> Prepared:
    """Return the problem's data. Without a ``loss``, choose one that suits the target."""
    if target is None:
        known = listing(list(sheet.cells.columns), 30)
        raise InputError(f"Name the column to predict with --target. The columns are {known}.")
    target, steps = sheet.column("--target", target), list(sheet.steps)
    declared = sheet.columns("--categorical", list(categorical))
    names = _input_names(sheet, target, list(only), list(drop), declared, steps)
    cells = sheet.cells[[*names, target]]
    numeric = [name for name in cells if name not in declared and columns.is_numeric(cells[name])]

    mark = decimal or columns.decimal_mark(cells[numeric], sheet.delimiter)
    if any("," in cell for name in numeric for cell in cells[name]):
        steps.append(f"read commas as {'decimal' if mark == ',' else 'thousands'} marks")
    columns.require_no_caption(cells[numeric])
    columns.require_no_summary(sheet.cells, mark, declared)
    cells = _complete(cells, declared, skip_missing, steps)
    table = cells.copy()
    for name in cells:
        if name in numeric:
            table[name] = columns.numbers(cells[name], mark)
        elif name not in declared:
            columns.require_one_spelling(cells[name])
            _require_few_levels(cells[name])

    if sample is not None and sample < len(table):
        steps.append(f"sampled {sample:,} of {len(table):,} rows")
        table = table.sample(sample, random_state=0).sort_index()
    if len(table) < 2:
        raise InputError(f"At least 2 complete rows are needed; got {len(table)}.")
    inputs = _encoded(table[names], standardize, steps)
    y, loss = _targets(table[target], cells[target], loss, positive, steps)
    return Prepared(inputs, target, y, loss, mark, tuple(steps))


def _input_names(
    sheet: Sheet,
    target: str,
    only: list[str],
    drop: list[str],
    declared: list[str],
    steps: list[str],
) -> list[str]:
    """Return the inputs. A column that the user names is never dropped unasked."""
    chosen, dropped = sheet.columns("--columns", only), sheet.columns("--drop", drop)
    if target in dropped:
        raise InputError(f"--drop names the target, {target!r}.")
    if dropped:
        steps.append(f"dropped {listing(dropped)}, as asked")
    names = []
    for name in chosen or sheet.cells.columns:
        cells, asked = sheet.cells[name], name in chosen or name in declared
        if name == target or name in dropped:
            continue
        if not asked and all(map(numerals.is_missing, cells)):
            steps.append(f"dropped {name!r}, which has no values")
        elif not asked and columns.is_identifier(cells):
            steps.append(f"dropped {name!r}, which names each row")
        else:
            names.append(name)
    if not names:
        raise InputError(
            f"No input is left beside the target {target!r}: "
            f"{'; '.join(steps) or 'it is the only column'}."
        )
    return names


def _complete(
    cells: pd.DataFrame, declared: list[str], skip: bool, steps: list[str]
) -> pd.DataFrame:
    """Return the rows that have every value. In a declared category, NA is a label."""
    missing = cells.map(numerals.is_missing)
    for name in cells.columns.intersection(declared):
        missing[name] = cells[name] == ""
    incomplete = list(cells.index[missing.any(axis="columns")])
    if incomplete and not skip:
        raise columns.cell_error(
            cells[missing.loc[incomplete[0]].idxmax()],
            incomplete[0],
            "is a missing value. Fill it in, leave out the column with --drop, or leave out the "
            f"incomplete rows ({len(incomplete):,} of {len(cells):,}) with --skip-missing.",
        )
    if incomplete:
        steps.append(f"skipped {lines(incomplete)}, for missing values")
    return cells.drop(incomplete)


def _require_few_levels(cells: pd.Series) -> None:
    levels = cells.nunique()
    if levels > min(_MOST_LEVELS, max(len(cells) / 2, 5)):
        raise InputError(
            f"Column {cells.name!r} has {levels:,} different texts in {len(cells):,} rows, such as "
            f"{cells.iloc[0]!r} on line {cells.index[0]}. Leave it out with --drop, or name it in "
            "--categorical if they are categories."
        )


def _encoded(table: pd.DataFrame, standardize: bool, steps: list[str]) -> Inputs:
    constant = [name for name in table if table[name].nunique() == 1]
    if len(constant) == table.shape[1]:
        raise InputError(f"Every input is the same in all rows: {listing(constant)}.")
    if constant:
        steps.append(f"dropped {listing(constant)}, the same in all rows")
    table = table.drop(columns=constant)
    numeric = list(table.select_dtypes(float))
    if standardize and numeric:
        scaled = table[numeric] / table[numeric].abs().max()  # so that no square overflows
        table[numeric] = (scaled - scaled.mean()) / scaled.std()
        steps.append("standardised each numeric input to mean 0 and standard deviation 1")

    parts, blocks, width = [], {}, 0
    for name, values in table.items():
        if name in numeric:
            parts.append(values.to_frame())
        else:
            steps.append(f"read {name!r} as categories: {listing(sorted(set(values)))}")
            parts.append(pd.get_dummies(values, prefix=name, prefix_sep="=", dtype=float))
        blocks[name] = list(range(width, width := width + parts[-1].shape[1]))
    return Inputs(table, pd.concat(parts, axis="columns"), blocks)


def _accepts(loss: Loss, y: Sequence[float] | Vector) -> bool:
    try:
        loss.check_targets(np.array(y, dtype=float))
    except InputError:
        return False
    return True


def _targets(
    values: pd.Series, cells: pd.Series, loss: Loss | None, positive: str | None, steps: list[str]
) -> tuple[Vector, Loss]:
    """Return the targets, as -1 and +1 if they are labels, and the loss."""
    cells, name = cells[values.index], values.name
    labels = list(cells[values.drop_duplicates().sort_values().index])
    if values.dtype == float and positive is None:
        loss, y = loss or SquaredError(), values.to_numpy()
        if _accepts(loss, y):
            if len(labels) == 2 and set(y) != {-1, 1}:
                steps.append(f"kept the targets {listing(labels)} as numbers; see --positive")
            return y, loss
        if not _accepts(loss, [-1, 1]):  # so it is no loss for labels, and some value is at fault
            for line, value in values.items():
                if not _accepts(loss, [value]):
                    raise columns.cell_error(cells, line, f"is not a target that {loss!r} takes.")
            return y, loss

    if len(labels) < 2 or (positive is None and len(labels) > 2):
        rarest = values.value_counts().index[-1]
        raise InputError(
            f"The target {name!r} must have two labels; it has {listing(labels)}, the rarest "
            f"first on line {(values == rarest).idxmax()}."
            + " Use --positive LABEL to set one against the rest."
            * (len(labels) > 2)
        )
    label = labels[-1] if positive is None else _label(tidy(positive), labels, name)
    others = [other for other in labels if other != label]
    steps.append(f"read the target {label!r} as +1, and {listing(others)} as -1")
    return np.where(values == values[cells == label].iloc[0], 1.0, -1.0), loss or Hinge()


def _label(wanted: str, labels: list[str], name: str) -> str:
    alike = [label for label in labels if label.casefold() == wanted.casefold()]
    if wanted not in labels and len(alike) != 1:
        raise InputError(f"--positive is {wanted!r}, but {name!r} has {listing(labels)}.")
    return wanted if wanted in labels else alike[0]
