"""Solutions along a grid of ``mu``."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mklfeat._criterion import Additive
from mklfeat._display import Displayed, Table
from mklfeat._errors import InputError
from mklfeat._linalg import Matrix, Vector, frozen
from mklfeat._solution import Solution
from mklfeat._solve import Request, Run, dual_at_zero
from mklfeat._working_set import Outcome, Task


@dataclass(frozen=True, eq=False, repr=False)
class Path(Displayed):
    """One certified solution for each ``mu``."""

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

    def __repr__(self) -> str:
        worst = max(solution.relative_gap for solution in self.solutions)
        ends = f"from {self.mus[0]:.4g} to {self.mus[-1]:.4g}"
        return f"Path({len(self.mus)} values of mu {ends}, worst relative gap {worst:.1e})"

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
        return repr(self), [Table(["mu", "objective", "norm", "active", "relative gap"], rows)], []


def default_grid(task: Task, criterion: Additive, mu_max: float, size: int) -> Vector:
    """Fall three decades from ``mu_max``; without one, five from where the fit has barely begun."""
    if 0 < mu_max < math.inf:
        return np.geomspace(mu_max, 1e-3 * mu_max, size)
    top, loss = 1e2 * criterion.mu, criterion.fit.removable
    descent = task.pool.scan(dual_at_zero(criterion), task.q, slack=0.1).dual_norm
    if descent > 0 and 0 < loss < math.inf:
        # Price the norm that would remove the loss, at its first slope, at ten times that loss.
        price = criterion.penalty.value(loss / descent) - criterion.penalty.value(0.0)
        top = 10 * loss / price if 0 < price < math.inf else top
    return np.geomspace(top, 1e-5 * top, size)


def trace_path(
    task: Task,
    criterion: Additive,
    mus: Vector,
    request: Request,
    present: Callable[[Task, Outcome, float, int], Solution],
    progress: bool,
) -> Path:
    """Solve from the largest ``mu`` down, each from the last; return them in the order given."""
    if mus.min() <= 0:
        raise InputError(f"mus must all be above 0; entry {mus.argmin()} is {mus.min():g}.")
    order: Iterable[int] = np.argsort(-mus, kind="stable").tolist()
    if progress:
        from tqdm.auto import tqdm

        order = tqdm(order, desc="path", unit="mu")
    run, solutions = Run(task, request), {}
    for index in order:
        here = replace(task, criterion=replace(criterion, mu=float(mus[index])))
        solutions[index] = present(here, run.solve(here), request.tol, run.iterations)
    return Path(frozen(mus), tuple(solutions[index] for index in range(len(mus))))
