"""Leaving out of a model's file the columns that it does not read, such as people's names.

Such a column keeps its name and its place, so that new rows are matched as before, and holds NaN.
A problem alone is stored whole: it is the user's data, and ``replace`` may give it other kernels.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mklfeat._kernel_sets.continuum.families import GammaNorm
from mklfeat._kernel_sets.lists import CombinedList, EvaluatedList
from mklfeat._kernel_sets.predictors import SumPredictor
from mklfeat._problems.results.proof import Proof
from mklfeat._problems.results.solution import Solution
from mklfeat._storage import kinds
from mklfeat.kernels._base import columns_read, plain_parts
from mklfeat.kernels._rows import Rows


class _Reading(NamedTuple):
    """A table, and some kernels or families that are evaluated on it."""

    table: Rows
    readers: Iterable[Any]


def trimmed_tables(thing: Any) -> dict[Rows, Rows]:
    """Return what to store in place of each table of a solution, an estimator or a proof."""
    read: dict[Rows, set[int]] = defaultdict(set)
    for table, readers in _readings(thing):
        read[table] |= columns_read(readers, table)
    return {table: _only(table, positions) for table, positions in read.items()}


def _only(table: Rows, positions: set[int]) -> Rows:
    blank = np.full(len(table), math.nan)  # one array, which the file holds once
    kept = (column if at in positions else blank for at, column in enumerate(table.columns))
    return replace(table, columns=tuple(kept))


def _readings(thing: Any) -> Iterator[_Reading]:
    if isinstance(thing, Solution):
        yield from _readings_of_solution(thing)
    elif isinstance(thing, Proof):
        yield from _readings_of_solution(thing.solution)
        kernel_set = thing.problem._kernel_set
        listed = kernel_set.as_list(kernel_set.keys_at(None))
        while isinstance(listed, CombinedList):
            listed = listed.parent
        if isinstance(listed, EvaluatedList):
            yield _Reading(listed.rows, listed.given)
    elif kinds.name_of(thing) in kinds.ESTIMATORS:
        for solution in np.ravel(thing.solution_):
            yield from _readings_of_solution(solution)


def _readings_of_solution(solution: Solution) -> Iterator[_Reading]:
    predictor: Any = solution._predictor
    while isinstance(predictor, SumPredictor):
        predictor = predictor.parts
    if (table := getattr(predictor, "training", None)) is None:
        return  # it came from matrices
    yield _Reading(table, predictor.kernels)
    # A user's kernel is known again by its values on the table, even if its weight is zero.
    yield _Reading(table, filter(_is_users, plain_parts(solution.kernels or ())))
    if isinstance(profile := solution._profile, GammaNorm):
        yield _Reading(table, profile.families)
        yield _Reading(profile.rows, profile.families)


def _is_users(reader: Any) -> bool:
    return kinds.name_of(reader) in (None, "kernel", "family")
