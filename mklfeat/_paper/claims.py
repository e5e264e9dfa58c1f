"""What a claim is, and how it is judged."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import ConvergenceWarning, InfeasibleError, SolverError
from mklfeat._base.linalg import Vector

#: The error allowed in an optimal value: the default ``tol``, once for each route.
VALUE = 2e-6
#: The error allowed in a minimiser, about the square root of that in its value.
POINT = 1e-3


@dataclass(frozen=True, eq=False)
class ClaimedRelation:
    """``computed`` must stand in ``relation`` to ``expected``, or, for a misprint, must not."""

    what: str
    expected: Vector
    computed: Vector
    relation: str
    #: Relative to the largest expected entry; absolute if they are all zero.
    tolerance: float
    #: For a misprint, the form that holds; ``what`` and ``expected`` are then as printed.
    correction: str | None = None

    @property
    def passed(self) -> bool:
        if not self.computed.size or self.expected.size not in (1, self.computed.size):
            return False
        if not (np.isfinite(self.expected).all() and np.isfinite(self.computed).all()):
            return False
        excess = self.computed - self.expected
        error = {"=": np.abs(excess), "<=": excess, ">=": -excess}[self.relation].max()
        holds = bool(error <= self.tolerance * (np.abs(self.expected).max() or 1.0))
        return holds if self.correction is None else not holds


Relations: TypeAlias = Iterator[ClaimedRelation]


def _flat(value: Any) -> Vector:
    return np.array(value, dtype=float).ravel()


def equal(what: str, expected: Any, computed: Any, tolerance: float = VALUE) -> ClaimedRelation:
    return ClaimedRelation(what, _flat(expected), _flat(computed), "=", tolerance)


def at_most(what: str, bound: Any, computed: Any) -> ClaimedRelation:
    return ClaimedRelation(what, _flat(bound), _flat(computed), "<=", VALUE)


def at_least(what: str, bound: Any, computed: Any) -> ClaimedRelation:
    return ClaimedRelation(what, _flat(bound), _flat(computed), ">=", VALUE)


def refuted(
    printed: str, gives: Any, found: Any, *, correct: str, relation: str = "="
) -> ClaimedRelation:
    """The ``printed`` form ``gives`` a number that is off by far more than any solver's error."""
    return ClaimedRelation(printed, _flat(gives), _flat(found), relation, 10 * POINT, correct)


@dataclass(frozen=True)
class JudgedClaim:
    """A claim with its evidence. The first comparison is the one that its line shows."""

    claim: "Claim"
    status: str
    comparisons: tuple[ClaimedRelation, ...] = ()
    #: Why the check did not finish.
    reason: str | None = None


@dataclass(frozen=True)
class Claim:
    """A statement in its correct form. Without a check, ``standing`` is "argued" or "open"."""

    name: str
    statement: str
    explanation: str
    check: Callable[[], Relations] | None = None
    standing: str = "argued"
    #: The numbers of the paper's equations that it covers, by which it can be picked too.
    equations: str = ""

    def judge(self) -> JudgedClaim:
        if self.check is None:
            return JudgedClaim(self, self.standing)
        try:
            with warnings.catch_warnings(action="error", category=ConvergenceWarning):
                comparisons = tuple(self.check())
        except ModuleNotFoundError as error:
            return JudgedClaim(self, "skipped", reason=str(error))
        except (
            ConvergenceWarning,
            InfeasibleError,
            SolverError,
            cp.SolverError,
            np.linalg.LinAlgError,
        ) as error:
            return JudgedClaim(self, "failed", reason=f"{type(error).__name__}: {error}")
        if not (comparisons and all(comparison.passed for comparison in comparisons)):
            return JudgedClaim(self, "failed", comparisons)
        misprinted = any(comparison.correction for comparison in comparisons)
        return JudgedClaim(self, "erratum" if misprinted else "holds", comparisons)


def claim(
    name: str, statement: str, *, equations: str = ""
) -> Callable[[Callable[[], Relations]], Claim]:
    """Make a claim of a function that yields comparisons; its docstring explains them."""

    def declare(check: Callable[[], Relations]) -> Claim:
        explanation = " ".join((inspect.getdoc(check) or "").split())
        return Claim(name, statement, explanation, check, equations=equations)

    return declare
