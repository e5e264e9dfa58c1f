"""Solutions along a grid of ``mu``."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mklfeat._base.display import Displayed, Table
from mklfeat._base.linalg import Matrix, Vector, frozen
from mklfeat._problems.results.solution import Solution


@dataclass(frozen=True, eq=False, repr=False)
class Path(Displayed):
    """One solution with its bounds for each ``mu``, as ``Problem.path`` returns them.

    Attributes
    ----------
    mus : ndarray
        The values of ``mu``, in the order given.
    solutions : tuple of Solution
        The solution at each.
    """

    mus: Vector
    solutions: tuple[Solution, ...]

    @cached_property
    def _columns(self) -> list[list[tuple[str, Any]]]:
        """Identify each solution's kernels: by position, or in a family by parameter."""
        return [
            [
                (name, r if s.atoms is None or s.atoms[r] is None else tuple(np.ravel(s.atoms[r])))
                for r, name in enumerate(s.kernel_names)
            ]
            for s in self.solutions
        ]

    @cached_property
    def _places(self) -> dict[tuple[str, Any], int]:
        distinct = dict.fromkeys(key for keys in self._columns for key in keys)
        return {key: place for place, key in enumerate(distinct)}

    def _table(self, attribute: str) -> Matrix:
        table = np.zeros((len(self.mus), len(self._places)))
        for row, solution, keys in zip(table, self.solutions, self._columns, strict=True):
            np.add.at(row, [self._places[key] for key in keys], getattr(solution, attribute))
        return frozen(table)

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The columns of the tables. A family has one for each atom met along the path."""
        return tuple(name for name, _ in self._places)

    @cached_property
    def kernel_weights(self) -> Matrix:
        """lambda, with a row for each ``mu``."""
        return self._table("kernel_weights")

    @cached_property
    def block_norms(self) -> Matrix:
        """Each ``||w_r||``, with a row for each ``mu``. Unlike the weights, they vanish with w."""
        return self._table("block_norms")

    @cached_property
    def component_spreads(self) -> Matrix | None:
        """The standard deviation of each ``f_r`` over the samples, with a row for each ``mu``."""
        if self.solutions[0].component_spreads is None:  # pickled by release 0.1.0
            return None
        return self._table("component_spreads")

    def __repr__(self) -> str:
        worst = max(solution.relative_gap for solution in self.solutions)
        ends = f"from {self.mus[0]:.4g} to {self.mus[-1]:.4g}"
        statuses = Counter(solution.status for solution in self.solutions)
        short = "".join(f", {n} {status}" for status, n in statuses.items() if status != "optimal")
        return f"Path({len(self.mus)} values of mu {ends}, worst relative gap {worst:.1e}{short})"

    def _layout(self) -> tuple[str, list[Table], list[str]]:
        shown = np.unique(np.linspace(0, len(self.mus) - 1, 11).round().astype(int))
        rows = [
            [
                f"{mu:.4g}",
                f"{s.objective:.8g}",
                f"{s.norm:.4g}",
                str(np.count_nonzero(s.block_norms)),
                f"{s.relative_gap:.1e}",
            ]
            for mu, s in ((self.mus[i], self.solutions[i]) for i in shown)
        ]
        table = Table(["mu", "objective", "norm", "active", "relative gap"], rows)
        caveats = dict.fromkeys(s.caveat for s in self.solutions if s.caveat)
        return repr(self), [table], list(caveats)
