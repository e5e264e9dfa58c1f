"""``1 < p < inf``: solve on a quadrature rule, refine it for the answer, and solve again.

With weights ``nu_i``, the features ``nu_i^(1/q) phi(theta_i)`` and the coefficients
``w_i = nu_i^(1/p) omega(theta_i)`` turn (4.2) into a finite problem with the norm ``||w||_p``.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mklfeat import _certificate
from mklfeat._blocks import Features
from mklfeat._criterion import Additive
from mklfeat._errors import InputError
from mklfeat._functional.functionals import Functionals
from mklfeat._functional.quadrature import Integrand, Rule
from mklfeat._functional.representer import represented, signed_power
from mklfeat._linalg import Matrix, Vector, dot, inner, magnitude, p_norm
from mklfeat._norms import dual_exponent
from mklfeat._pools import FinitePool
from mklfeat._solve import Request, Run
from mklfeat._sources import FeatureSource
from mklfeat._working_set import Outcome, Task

_MOST_SOLVES = 12
_MOST_CONIC_NODES = 2**14  # each is a cone, and this many take CVXPY a minute


def most_nodes(count: int) -> int:
    """Return the size at which a rule for ``count`` functionals is refined no further."""
    return min(2**17, 2**23 // count)


@dataclass(frozen=True, eq=False)
class Estimate:
    """An outcome of the form (5.1) on a rule, and that rule's relative effect on the value."""

    rule: Rule
    task: Task
    outcome: Outcome
    error: float
    iterations: int

    @property
    def widened(self) -> Outcome:
        """The outcome, with each bound moved outwards by the error."""
        answer, bound = self.outcome.answer, self.outcome.bound
        if not math.isfinite(answer.objective):
            return self.outcome
        margin = self.error * _certificate.gap_unit(self.task.criterion, answer.objective)
        # Constraints alone cost exactly 0, and have an absolute gap only while that stays 0.
        up = margin if answer.objective or math.isfinite(self.task.criterion.baseline[1]) else 0.0
        return replace(
            self.outcome,
            answer=replace(answer, objective=answer.objective + up),
            bound=replace(bound, value=bound.value - (2 * margin - up)),
        )


@dataclass(frozen=True, eq=False)
class LpTask:
    """The problem (4.2) over ``L^p(nu)``; ``coarse`` is a first rule for ``nu``."""

    functionals: Functionals
    coarse: Rule
    criterion: Additive
    p: float

    @property
    def q(self) -> float:
        return dual_exponent(self.p)

    @cached_property
    def first_rule(self) -> Rule:
        """A rule that resolves every ``phi_j`` roughly, whatever the answer will be."""

        def sizes(theta: Matrix) -> Matrix:
            return np.abs(self.functionals(theta))

        totals, count = self.coarse.integrate(sizes), self.functionals.count
        totals[totals == 0] = magnitude(totals)
        return self.coarse.refined(
            lambda theta: self.functionals(theta) / totals, 1e-3 * count, most_nodes(count) // 16
        )[0]

    @property
    def first_task(self) -> Task:
        return self.on(*self.first_rule.nodes)

    def on(self, theta: Matrix, weights: Vector) -> Task:
        """Return the finite problem on these nodes."""
        if not weights.any():
            raise InputError("density is zero at every node. Narrow the bounds to where it is not.")
        rows = self.functionals(theta) * weights[:, None] ** (1 / self.q)
        blocks = Features(rows, np.ones(len(rows), dtype=np.intp))
        source = FeatureSource(blocks, np.ones(len(rows)), ("node",) * len(rows))
        return Task(FinitePool(source), self.criterion, self.p)

    def solve(self, requests: Sequence[Request]) -> tuple[list[Outcome], list[Estimate]]:
        """Meet each request on one common rule; return the solvers' outcomes, and as (5.1)."""
        used = [0] * len(requests)

        def outcomes_on(task: Task) -> list[Outcome] | None:
            outcomes = []
            for side, request in enumerate(requests):
                left = None if request.max_iter is None else request.max_iter - used[side]
                if left is not None and left <= 0:
                    return None
                run = Run(task, replace(request, max_iter=left))
                outcomes.append(run.solve(task))
                used[side] += run.iterations
            return outcomes

        most = most_nodes(self.functionals.count)
        if requests[0].solvers(self.first_task)[0].name != "newton":
            most = min(most, _MOST_CONIC_NODES)
        outcomes, estimates = self._settled(outcomes_on, requests[0].tol, most)
        return outcomes, [replace(e, iterations=n) for e, n in zip(estimates, used, strict=True)]

    def judge(self, outcome: Outcome, tol: float) -> Estimate:
        """Bracket an outcome from some other nodes, keeping its fitted values and dual point."""

        def carried(task: Task) -> list[Outcome]:
            return [replace(outcome, bound=task.bound(outcome.bound.point, outcome.answer))]

        return self._settled(carried, tol, most_nodes(self.functionals.count))[1][0]

    def _settled(
        self, outcomes_on: Callable[[Task], list[Outcome] | None], tol: float, most: int
    ) -> tuple[list[Outcome], list[Estimate]]:
        # On an interval, accuracy to spare costs few nodes.
        rule, aim = self.first_rule, tol / (100 if self.coarse.box.dimension == 1 else 10)
        result: tuple[list[Outcome], list[Estimate]] = [], []
        for _ in range(_MOST_SOLVES):
            task = self.on(*rule.nodes)
            if (outcomes := outcomes_on(task)) is None:
                break
            keys, finer, estimates = range(rule.size), rule, []
            for outcome in outcomes:
                answer = represented(task.model(keys), outcome.answer)
                formed = replace(outcome, keys=keys, answer=answer)
                integrand = self._sensitivities(task, formed)
                error = float(rule.errors(integrand).sum())
                estimates.append(Estimate(rule, task, formed, error, 0))
                if error > tol / 6:
                    # A rule that is far off gave a rough answer, not worth following closely.
                    goal = max(aim, error * min(error, 1e-3) / 100, 1e-15)
                    finer = finer.refined(integrand, goal, min(most, 16 * rule.size))[0]
            result = outcomes, estimates
            if finer is rule:
                break
            rule = finer
        return result

    def _sensitivities(self, task: Task, outcome: Outcome) -> Integrand:
        """Return what the two bounds integrate, each scaled by its effect on the relative gap.

        The upper bound integrates ``phi_j omega`` and ``|omega|^p``, the lower ``|a' phi|^q``.
        """
        answer, dual, p, q = outcome.answer, outcome.bound.point, self.p, self.q
        norm = p_norm(answer.block_norms, p)
        function = answer.fitted - answer.intercept
        value = answer.objective if math.isfinite(answer.objective) else outcome.bound.value
        unit = _certificate.gap_unit(self.criterion, value)
        # A constraint has no slope, so every fitted value also counts in its own right.
        slopes = np.maximum(self._slopes(answer.fitted), np.abs(dual)) / unit
        slopes = np.maximum(slopes, 1 / (len(dual) * magnitude(answer.fitted)))
        elasticity = max(abs(inner(dual, function)) / unit, 1.0)
        dual_norm = p_norm(task.pool.blocks(outcome.keys).gamma_norms(dual), q)
        directions = np.column_stack([answer.coef / (norm or 1.0), dual / (dual_norm or 1.0)])

        def integrand(theta: Matrix) -> Matrix:
            values = self.functionals(theta)
            gammas = dot(values, directions)
            omega = norm * signed_power(gammas[:, :1], q - 1)
            powers = np.abs(signed_power(gammas, q)) * (elasticity / np.array([p, q]))
            return np.hstack([values * omega * slopes, powers])

        return integrand

    def _slopes(self, fitted: Vector) -> Vector:
        """Return the steeper of the loss's two slopes at each fitted value; 0 where unknown."""
        fit, step = self.criterion.fit, 1e-6 * magnitude(fitted)
        if not fit.provable:
            return np.zeros(len(fitted))
        with np.errstate(invalid="ignore"):
            values = [fit.loss.value(fit.y, fitted + side * step) for side in (-1, 0, 1)]
            changes = np.nan_to_num(np.abs(np.diff(values, axis=0)), posinf=0.0)
        return np.asarray(fit.weights * changes.max(axis=0) / step)
