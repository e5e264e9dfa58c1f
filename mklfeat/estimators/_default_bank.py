"""The kernels that an estimator uses when it is given none."""

import math
import re
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from mklfeat._base.linalg import EPSILON, Matrix, Vector, dot, magnitude
from mklfeat.kernels import Categorical, Gaussian, Kernel
from mklfeat.kernels._rows import Pairs, Positions, Rows

#: Length scales on all d columns together, in units of sqrt(d).
_WIDTHS = (0.25, 0.5, 1.0, 2.0)
#: On more columns than this, the narrowest is nearly the identity, and only memorises noise.
_FEW_COLUMNS = 3
#: Up to this many columns get a Gaussian each. Wider tables would wait too long for them.
_MOST_COLUMNS = 1000
#: Those get this many linear kernels instead: on several columns, a Gaussian has no low rank.
_RUNS = 100
#: A spread below this share of a column's size is the rounding of its mean: it is constant.
_CONSTANT = 16 * EPSILON
#: Text is taken for spoilt numbers if at most one level in this many is a word.
_LEVELS_PER_WORD = 10
#: Up to this many levels are plausible categories, however few the rows.
_FEW_LEVELS = 20


def _standardised(pairs: Pairs, positions: Positions) -> tuple[Matrix, Matrix]:
    """Return both sides' numeric columns, at the training rows' mean 0 and variance 1."""
    new, old = [np.zeros(len(pairs.left))], [np.zeros(len(pairs.right))]
    for at in positions:
        if not pairs.right.is_categorical(at):
            sides = pairs.left, pairs.right, pairs.training
            left, right, training = (rows.numbers((at,))[:, 0] for rows in sides)
            unit = magnitude(training)  # so that squares stay finite
            mean, spread = (training / unit).mean(), (training / unit).std()
            if spread > _CONSTANT:  # a constant column says nothing
                new.append((left / unit - mean) / spread)
                old.append((right / unit - mean) / spread)
    return np.column_stack(new), np.column_stack(old)


def _agreements(pairs: Pairs, positions: Positions) -> list[Kernel]:
    return [Categorical(columns=at) for at in positions if pairs.right.is_categorical(at)]


def _mean_product(pairs: Pairs, positions: Positions) -> Matrix:
    new, old = _standardised(pairs, positions)
    total = dot(old, new.T).T
    for same in _agreements(pairs, positions):
        total += same._evaluate(pairs)
    return total / len(positions)


def _squared_distances(pairs: Pairs, positions: Positions) -> Matrix:
    total: Matrix = cdist(*_standardised(pairs, positions), "sqeuclidean")
    for same in _agreements(pairs, positions):
        total += 2 * (1 - same._evaluate(pairs))
    return total


@dataclass(frozen=True, repr=False)
class _StandardisedGaussian(Gaussian):
    """A Gaussian on standardised numbers and one-hot categories, neither of which is stored."""

    @property
    def _learns_from_rows(self) -> bool:
        return True

    def _squared_distances(self, pairs: Pairs) -> Matrix:
        return pairs.shared(_squared_distances, pairs.right.positions(self.columns))


@dataclass(frozen=True, repr=False)
class _StandardisedLinear(Kernel):
    """The inner product of those same inputs, over the number of columns."""

    @property
    def _learns_from_rows(self) -> bool:
        return True

    def _evaluate(self, pairs: Pairs) -> Matrix:
        return _mean_product(pairs, pairs.right.positions(self.columns))

    def _diagonal(self, training: Rows) -> Vector:
        pairs, positions = Pairs(training, training), training.positions(self.columns)
        numbers, _ = _standardised(pairs, positions)
        squares = np.sum(numbers**2, axis=1) + len(_agreements(pairs, positions))
        return np.asarray(squares / len(positions))


def _warn_if_not_categories(rows: Rows, position: int) -> None:
    """A reader of CSV files turns a numeric column into text if a single cell is a word."""
    levels = [level for level in dict.fromkeys(rows.values(position)) if isinstance(level, str)]
    words = [level for level in levels if not re.fullmatch(r"[-+\s\d.,eE]*\d\s*", level)]
    if 0 < _LEVELS_PER_WORD * len(words) <= len(levels):
        doubt = f"is text because of {words[0]!r} among its numbers"
    elif len(levels) > max(len(rows) / 2, _FEW_LEVELS):
        doubt = f"has a different text, such as {levels[0]!r}, in most rows"
    else:
        return
    warnings.warn(
        f"Column {rows.label(position)!r} {doubt}, and is read as {len(levels)} categories. "
        "Convert it with pandas.to_numeric, drop it, or choose the kernels yourself.",
        stacklevel=2,
    )


def _varies(rows: Rows, position: int) -> bool:
    values = rows.values(position)
    if rows.is_categorical(position):
        return len(set(values)) > 1
    return bool((values / magnitude(values)).std() > _CONSTANT)


def default_bank(rows: Rows) -> list[Kernel]:
    """Return a linear kernel and a few Gaussians on all columns, then a Gaussian on each.

    The kernels standardise for themselves, so that a solution takes raw inputs. Constant columns
    are left out, and do not count towards the length scales. The number of rows plays no part, so
    the folds of a search and its refit use the same kernels.
    """
    everything = range(len(rows.columns))
    for position in filter(rows.is_categorical, everything):
        _warn_if_not_categories(rows, position)
    used = [at for at in everything if _varies(rows, at)] or list(everything)
    bank: list[Kernel] = [_StandardisedLinear(columns=used, name="linear")]
    for width in _WIDTHS if len(used) <= _FEW_COLUMNS else _WIDTHS[1:]:
        scale, name = width * math.sqrt(len(used)), f"Gaussian, width {width:g}"
        bank.append(_StandardisedGaussian(scale, columns=used, name=name))
    return bank + _on_parts(rows, used)


def _on_parts(rows: Rows, used: list[int]) -> list[Kernel]:
    """Return the kernels on parts of the columns. Each has a low rank, so it suits any m."""
    if len(used) > _MOST_COLUMNS:
        runs = [run.tolist() for run in np.array_split(used, _RUNS)]
        return [
            _StandardisedLinear(columns=run, name=f"{rows.label(run[0])} to {rows.label(run[-1])}")
            for run in runs
        ]
    singles = used if len(used) > 1 else []  # one column has its Gaussians already
    return [_StandardisedGaussian(1.0, columns=at, name=rows.label(at)) for at in singles]
