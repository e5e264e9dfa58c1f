"""Answers that our solvers did not produce: a user's own, or a formulation solved by hand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic

import cvxpy as cp

from mklfeat import _certificate, _formulations
from mklfeat._errors import InputError, SolverError
from mklfeat._formulations.shared import Program
from mklfeat._linalg import Vector, p_norm
from mklfeat._pools import Keys
from mklfeat._recovery import clean_answer, faithful_answer
from mklfeat._report import Side
from mklfeat._solve import Request, Run
from mklfeat._working_set import Outcome, Task


def judge(
    task: Task, keys: Keys, weights: Vector, coef: Vector, intercept: float, tol: float
) -> Outcome:
    """Bracket ``(lambda, c, b)`` exactly as given."""
    criterion, model = task.criterion, task.model(keys)
    answer = _certificate.evaluate(model, weights, coef, intercept, shrink=False)
    bound = _certificate.trivial_bound(criterion)
    norm = p_norm(answer.block_norms, task.p)
    if criterion.power and norm > 0:
        mu, k = criterion.power
        # At the optimum the dual point is c, scaled from ||Gamma||_q = s to phi'(s).
        bound = task.bound(answer.coef * (k * mu * norm ** (k - 2)), answer, keys)
    outcome = Outcome(keys, answer, bound, "given")
    if outcome.gap(criterion) <= tol:
        return outcome
    # A good answer can make a poor dual point. Any dual point will do, so find the best.
    try:
        best = Run(task, Request(tol=tol / 10)).solve(task).bound
    except SolverError:
        return outcome
    return Outcome(keys, answer, _certificate.better(bound, best), "given")


@dataclass(frozen=True, eq=False, repr=False)
class Formulation(Generic[Side]):
    """One side as a ``cvxpy.Problem`` in the user's units, to print, extend and solve by hand."""

    name: str
    cvxpy_problem: cp.Problem
    #: The variables by name. The keys of each formulation are listed in docs/formulations.md.
    variables: dict[str, cp.Variable]
    _recover: Callable[[float], Side] = field(repr=False)

    def recover(self, *, tol: float = 1e-6) -> Side:
        """Return the solved variables as a solution, with ``(lambda, c, b)`` and ``w``.

        Solve ``cvxpy_problem`` first, or a problem with its objective, its constraints and more.
        The lower bound is the original problem's, so the gap shows what your constraints cost.
        """
        if any(variable.value is None for variable in self.variables.values()):
            raise InputError(
                "The variables have no values. Call cvxpy_problem.solve() first, and see that its "
                "status is neither infeasible nor unbounded."
            )
        return self._recover(Request.checked_tol(tol))

    def __repr__(self) -> str:
        return f"Formulation({self.name!r}, variables={list(self.variables)})"

    def __str__(self) -> str:
        return str(self.cvxpy_problem)


def formulate(
    task: Task, keys: Keys, name: Any, present: Callable[[Outcome, float, int], Side]
) -> Formulation[Side]:
    """Write a formulation on the kernels ``keys``."""
    _formulations.require_applicable(name, task.p, len(task.criterion.y))
    model = task.model(keys)
    program: Program = _formulations.BUILDERS[name](model)

    def recover(tol: float) -> Side:
        point = program.read()
        answer = clean_answer(model, point, tol / 10)
        own = _certificate.bound_from(model, point.dual, answer).value
        if _certificate.relative_gap(task.criterion, answer.objective, own) > tol:
            # Cleaning seeks this problem's optimum, and could undo a constraint that was added.
            answer = faithful_answer(model, point)
        outcome = Outcome(keys, answer, task.bound(point.dual, answer, keys), "by hand")
        return present(outcome, tol, 0)

    return Formulation(name, program.problem, program.variables, recover)
