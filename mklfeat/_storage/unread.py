"""The tables that a file holds only in part: those of solutions, estimators and proofs.

A problem alone is stored whole: it is the user's data, and ``replace`` may give it other kernels.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mklfeat._kernel_sets.lists import CombinedList, EvaluatedList
from mklfeat._kernel_sets.unread import TableUse
from mklfeat._problems.results.proof import Proof
from mklfeat._problems.results.solution import Solution
from mklfeat._storage import kinds


def uses_in(thing: Any) -> Iterator[TableUse]:
    """Yield each table of something that is saved, with what reads it."""
    if isinstance(thing, Solution):
        yield from thing._table_uses()
    elif isinstance(thing, Proof):
        yield from uses_in(thing.solution)
        kernel_set = thing.problem._kernel_set
        listed = kernel_set.as_list(kernel_set.keys_at(None))
        while isinstance(listed, CombinedList):
            listed = listed.parent
        if isinstance(listed, EvaluatedList):
            yield TableUse(listed.rows, listed.given)
    elif kinds.name_of(thing) in kinds.ESTIMATORS:
        for solution in np.ravel(thing.solution_):
            yield from uses_in(solution)
