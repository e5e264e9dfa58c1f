"""Solve on a few kernels, ask which kernel has the largest ``a' G a``, add it, and repeat.

Over a list of kernels this is a working set; over a compact set it is the exchange method.
"""

import math
from dataclasses import dataclass

import numpy as np

from mklfeat import _certificate, _cleaning
from mklfeat._certificate import Answer, Bound, Candidate, Model
from mklfeat._criterion import Criterion
from mklfeat._errors import InfeasibleError, SolverError
from mklfeat._linalg import Vector
from mklfeat._norms import dual_exponent, weights_from_dual
from mklfeat._pools import Keys, Pool, Scan
from mklfeat._solvers.protocol import Budget, Solver

_MOST_ROUNDS = 100
_ROUGH = 0.3  # while kernels are missing, solve to this fraction of the whole gap


@dataclass(frozen=True, eq=False)
class Task:
    """A whole problem: every kernel of the pool, a criterion and an exponent."""

    pool: Pool
    criterion: Criterion
    p: float

    @property
    def q(self) -> float:
        return dual_exponent(self.p)

    @property
    def caveat(self) -> str | None:
        return " ".join(filter(None, [self.criterion.caveat, self.pool.caveat])) or None

    def model(self, keys: Keys) -> Model:
        return Model(self.pool.blocks(keys), self.criterion, self.p)

    def bound(self, dual: Vector, near: Answer, keys: Keys = ()) -> Bound:
        """Repair any vector into a dual point, and return its bound over the whole pool."""
        trivial, repaired = _certificate.trivial_bound(self.criterion), self.criterion.repair(dual)
        if repaired is None:
            return trivial
        dual_norm = self.pool.scan(repaired, self.q, near=keys).dual_norm
        return _certificate.better(
            trivial, _certificate.lower_bound(self.criterion, repaired, dual_norm, near)
        )


@dataclass(frozen=True, eq=False)
class Outcome:
    """An answer on the kernels ``keys``, and a lower bound that holds over the whole pool."""

    keys: Keys
    answer: Answer
    bound: Bound
    solver: str

    def gap(self, criterion: Criterion) -> float:
        return _certificate.relative_gap(criterion, self.answer.objective, self.bound.value)


def grow(
    task: Task, solver: Solver, keys: Keys, opening: Scan, tol: float, budget: Budget, *, warm: bool
) -> tuple[Outcome, Keys]:
    """Run the loop from the working set ``keys``; ``opening`` ranks the kernels at ``w = 0``.

    ``warm`` says that the set is nearly right. Also return the set to start from at a nearby mu.
    """
    pool, criterion = task.pool, task.criterion
    # Weights are good to about the root of the gap, so aim well below tol where that is cheap.
    goal = min(tol / 2, max(tol / 100, 1e-8))
    finest = goal / 2
    accuracy, scan = finest if warm else _ROUGH, opening
    best: tuple[Keys, Answer] | None = None
    bound, unchecked = _certificate.trivial_bound(criterion), None

    for _ in range(_MOST_ROUNDS):
        if pool.is_whole(keys) or not solver.resumes or accuracy < 1e-4:
            accuracy = finest
        model = task.model(keys)
        try:
            candidate = solver.solve(model, keys, accuracy, budget)
        except (InfeasibleError, SolverError):
            if budget.exhausted and not best and math.isfinite(criterion.baseline[1]):
                best = keys, _certificate.zero_answer(criterion, np.ones(len(keys)))
            if best:
                break
            if budget.exhausted or (wider := pool.widened(keys, opening)) is None:
                raise
            keys = wider
            continue

        answer = candidate.answer
        progressed = best is None or answer.objective < best[1].objective
        # A finished solve is clean, so it may replace a rough one that happens to be lower.
        if best is None or progressed or (accuracy == finest and candidate.gap <= tol / 2):
            best = keys, answer
        dual = criterion.repair(candidate.dual)
        if dual is None:
            break
        gamma_norms, scan = pool.survey(model, keys, dual, accuracy / 2, goal)
        found = _certificate.lower_bound(criterion, dual, scan.dual_norm, best[1])
        unchecked = None if scan.complete else dual
        bound = _certificate.better(bound, found) if scan.complete else bound

        upper = min(best[1].objective, criterion.baseline[1])
        gap = _certificate.relative_gap(criterion, upper, bound.value)
        violated = scan.gamma_norms[0] > gamma_norms.max() * (1 + finest / 8)
        finished = gap <= goal or gap <= min(tol, 2 * candidate.gap) or not violated
        if budget.exhausted or (finished and accuracy == finest):
            break
        if violated:
            keys = _next_keys(task, keys, candidate, gamma_norms, scan, prune=progressed)
        estimate = _certificate.relative_gap(criterion, upper, max(bound.value, found.value))
        accuracy = min(accuracy, _ROUGH * estimate) if violated else finest

    if best is None:
        raise SolverError("No working set gave an answer.")
    keys, answer = best
    if unchecked is not None:
        bound = _certificate.better(bound, task.bound(unchecked, answer, keys))
    model = task.model(keys)
    if criterion.baseline[1] <= answer.objective and math.isfinite(criterion.baseline[1]):
        weights = weights_from_dual(model.blocks.gamma_norms(bound.point), task.p)
        answer = _certificate.zero_answer(criterion, weights)
    spare = max(tol - _certificate.relative_gap(criterion, answer.objective, bound.value), 0)
    keys, answer = pool.simplified(model, keys, answer, spare, bound)
    resumed = pool.resumed_keys(keys, answer.weights, scan) if task.p == 1 else keys
    return Outcome(keys, answer, bound, solver.name), resumed


def _next_keys(
    task: Task, keys: Keys, candidate: Candidate, gamma_norms: Vector, scan: Scan, *, prune: bool
) -> Keys:
    """Add violators. Idle kernels go only after progress, so that the loop cannot cycle."""
    weights = _cleaning.settled_weights(candidate.answer.weights, gamma_norms, task.p, 1e2)
    kept = (
        np.flatnonzero(weights)
        if prune and candidate.answer.block_norms.any()
        else np.arange(len(keys))
    )
    return task.pool.next_keys(
        [keys[index] for index in kept.tolist()], weights[kept], scan, float(gamma_norms.max())
    )
