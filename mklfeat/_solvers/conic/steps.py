"""Newton steps through CVXPY, for any objective and any norm, on either side.

Each step is a small CVXPY problem in the user's own objective: see ``_formulations.expansion``.
Both bounds are recomputed after it, and they, not the solver, say when to stop.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import Vector, dot
from mklfeat._convex import terms
from mklfeat._duality.dual import better, subproblem_bound, trivial_bound
from mklfeat._duality.instance import Instance, Subproblem
from mklfeat._formulations import BUILDERS, STEPS
from mklfeat._formulations.expansion import Expansion, gamma_noise
from mklfeat._formulations.recovery import first_answer_below, rough_answer
from mklfeat._formulations.shared import RawSolution, factor_of_sum
from mklfeat._kernel_sets.matrices import Features
from mklfeat._norms.lp import LpNorm
from mklfeat._objective.base import Objective
from mklfeat._solvers.conic.calls import options_for, run_solver
from mklfeat._solvers.conic.units import Units, fitted_units, natural_units, standardised
from mklfeat._solvers.protocol import Budget, Proposal, carried

#: Below this many feature entries, one whole formulation is quicker than half a dozen steps.
_SMALL_ENTRIES = 5e4
_MOST_STEPS = 40
_PATIENCE = 6  # steps that fail to halve the gap, before the whole formulation is left to try
#: The first step only steers, so it is solved roughly. Each later one is solved at least ten times
#: more finely, and to a hundredth of the gap that it should reach, which is the square of the last.
_ROUGHEST, _FINEST = 1e-6, 1e-11
#: Clarabel's own long steps halve its iterations, but can stall. Past this many, take short ones.
_HASTY_ITERATIONS = 50
_FREEING = 0.1  # a block's price falls by at most this factor more than its Gamma_r, in a step
#: At ``w = 0`` a block has no length to set its curvature by, so it gets this share of a unit.
_LEAST_NORM = 1e-2


@dataclass(frozen=True, eq=False)
class _Iterate:
    """A function, the feature objective there, and each ``eta_r = ||w_r|| / ||Gamma_r||``."""

    keys: Sequence[Hashable]
    point: RawSolution
    value: float
    eta: Vector


class NewtonSteps:
    """One side by Newton's steps. It remembers its last iterate, and resumes from there."""

    resumes = True
    is_conic = True

    def __init__(
        self, side: str, solver: str | None, options: Mapping[str, Any], tol: float
    ) -> None:
        self._side, self._options, self._tol = side, options, tol
        self.name = solver or "CLARABEL"
        self._last: _Iterate | None = None
        self._hasty = self.name == "CLARABEL"

    def obstacle(self, instance: Instance) -> str | None:
        m, folded = len(instance.objective.y), instance.kernel_set.extra_features
        is_small = folded <= 2 * m or m * folded < _SMALL_ENTRIES
        # Weights that are read off Gamma need more digits of it than a whole formulation gives.
        if is_small and instance.norm.has_weights_in_blocks:
            return "the whole formulation is about as small as a step"
        return None

    def solve(
        self, subproblem: Subproblem, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Proposal:
        objective, accuracy = subproblem.objective, max(accuracy, self._tol / 10)
        best, dual, bound = None, None, trivial_bound(objective)
        gap, least, waited = 1.0, math.inf, 0
        iterates = self._iterates(subproblem, keys, budget, lambda: gap)
        for iterate in islice(iterates, _MOST_STEPS):
            best = iterate if best is None or iterate.value <= best.value else best
            found = subproblem_bound(
                subproblem, iterate.point.dual, rough_answer(subproblem, best.point)
            )
            bound = better(bound, found)
            # The trivial bound says nothing about which kernels to add, so keep a real point.
            dual = iterate.point.dual if dual is None or bound is found else dual
            budget.report(best.value, bound.value)

            gap = objective.relative_gap(min(best.value, objective.baseline.value), bound.value)
            own_gap = abs(iterate.value - found.value)
            least, waited = (own_gap, 0) if own_gap < least / 2 else (least, waited + 1)
            if gap <= accuracy or waited > _PATIENCE or budget.exhausted:
                break
        assert best is not None
        assert dual is not None
        enough = best.value + accuracy * objective.gap_unit(best.value) / 4
        point = best.point
        if not subproblem.norm.has_weights_in_blocks and point.block_norms is not None:
            # The weights are read off Gamma, which the best dual point knows best.
            point = RawSolution.of_blocks(
                subproblem, point.block_norms, point.fitted, point.free_coef, dual
            )
        answer = first_answer_below(subproblem, point, enough, accuracy)
        return Proposal(answer, dual, answer.gap_to(bound.value))

    def _iterates(
        self,
        subproblem: Subproblem,
        keys: Sequence[Hashable],
        budget: Budget,
        gap: Callable[[], float],
    ) -> Iterator[_Iterate]:
        """Yield iterates until a step fails; only a failure of the first is an error."""
        units = natural_units(subproblem, standardised(subproblem.objective))
        tolerance = _ROUGHEST
        if self._last is None:
            self._last = self._with_average_kernel(subproblem, keys, units, budget)
        else:
            self._last = self._step(subproblem, keys, self._last, units, tolerance, budget)
        while True:
            yield self._last
            tolerance = max(min(tolerance / 10, gap() ** 2 / 100), _FINEST)
            units = fitted_units(units, subproblem, self._last.point.norm, self._last.value)
            try:
                self._last = self._step(subproblem, keys, self._last, units, tolerance, budget)
            except SolverError:
                return

    def _with_average_kernel(
        self, subproblem: Subproblem, keys: Sequence[Hashable], units: Units, budget: Budget
    ) -> _Iterate:
        """Solve with equal weights, which sizes ``a`` and ``eta`` whatever the units."""
        objective = subproblem.objective
        weights = subproblem.norm.weights_from_blocks(np.ones(len(keys)))
        average = Features.of([factor_of_sum(subproblem.matrices, weights)])
        single = Subproblem(average, objective, LpNorm(1.0))
        program = BUILDERS[self._side](units.convert(single))
        self._run(program.problem, _ROUGHEST, budget)
        point = replace(units.restore(program.read()), weights=weights)
        dual_norm = float(average.gamma_norms(point.dual)[0]) or math.inf
        eta = weights * max(point.norm, _LEAST_NORM * units.norm) / dual_norm
        # For p > 2 the blocks have a larger norm than the function has under this kernel.
        block_norms = weights * subproblem.matrices.gamma_norms(point.dual) * point.norm / dual_norm
        point = replace(
            point, norm=max(point.norm, subproblem.norm.value(block_norms)), block_norms=block_norms
        )
        return _Iterate(keys, point, _value_at(objective, point), eta)

    def _step(
        self,
        subproblem: Subproblem,
        keys: Sequence[Hashable],
        last: _Iterate,
        units: Units,
        tolerance: float,
        budget: Budget,
    ) -> _Iterate:
        """Expand the block norms around the last iterate, and solve that model."""
        matrices, norm = subproblem.matrices, subproblem.norm
        eta = carried(last.eta, last.keys, keys, 0.0)
        expansion = Expansion.around(matrices, last.point.dual, eta)
        program = STEPS[self._side](units.objective, norm, units.convert_expansion(expansion))
        self._run(program.problem, tolerance, budget)
        step = units.restore_step(program.read())

        # Block r has the length t_r along its old direction, and eta_r Gamma_r across it.
        gamma_norms = matrices.gamma_norms(step.dual)
        along = dot(expansion.directions.T, step.dual)
        block_norms = np.hypot(
            step.lengths * expansion.directions.any(axis=0),
            eta * np.sqrt(np.maximum(gamma_norms**2 - along**2, 0)),
        )
        point = RawSolution.of_blocks(
            subproblem, block_norms, step.fitted, step.free_coef, step.dual
        )
        # The step priced each length at Gamma_r's part along it. Where that is far less than all of
        # Gamma_r, the block is becoming free, and its turning must get cheap quickly.
        is_long = step.lengths > block_norms / 2
        prices = np.where(is_long, np.maximum(along, _FREEING * gamma_norms), gamma_norms)
        prices = np.maximum(prices, gamma_noise(matrices, step.dual))
        next_eta = block_norms / np.where(prices > 0, prices, np.inf)
        return _Iterate(keys, point, _value_at(subproblem.objective, point), next_eta)

    def _run(self, problem: cp.Problem, tolerance: float, budget: Budget) -> None:
        options = options_for(self.name, tolerance)
        if self.name == "CLARABEL":  # a step has one dense block, too small to share out
            options |= {"direct_solve_method": "faer", "max_threads": 1}
        if self._hasty:
            hasty = {key: options[key] for key in options.keys() - terms.CLARABEL_STEPS.keys()}
            hasty |= {"max_iter": _HASTY_ITERATIONS, **self._options}
            with suppress(SolverError):
                status = run_solver(problem, self.name, hasty, budget)
                if status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
                    return
            self._hasty = False
        if budget.exhausted:
            raise SolverError(f"{self.name} had no answer within max_iter iterations.")
        status = run_solver(problem, self.name, {**options, **self._options}, budget)
        if status not in cp.settings.SOLUTION_PRESENT:
            raise SolverError(f"{self.name} left Newton's step with the status {status}.")


def _value_at(objective: Objective, point: RawSolution) -> float:
    """Return the feature objective at a point, shrunk into the ball if there is one."""
    if point.block_norms is not None:
        objective = objective.along(point.block_norms)
    if point.norm <= objective.radius:
        return objective.value(point.fitted, point.norm)
    free = objective.unpenalized.values(point.free_coef)
    function = (point.fitted - free) * (objective.radius / point.norm)
    return objective.value(function + free, objective.radius)
