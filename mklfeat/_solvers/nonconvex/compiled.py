"""One side's formulation with prices on the blocks, which CVXPY compiles once for all boxes."""

from collections.abc import Iterator
from dataclasses import replace

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import Vector
from mklfeat._duality.answers import evaluate
from mklfeat._duality.cleaning import CAUTIONS
from mklfeat._duality.dual import subproblem_bound
from mklfeat._duality.instance import Subproblem
from mklfeat._duality.points import PrimalPoint
from mklfeat._formulations import BUILDERS
from mklfeat._formulations.recovery import clean_answer
from mklfeat._formulations.shared import RawSolution
from mklfeat._kernel_sets import forming
from mklfeat._norms.weights import weights_of
from mklfeat._solvers.conic.calls import options_for, run_solver
from mklfeat._solvers.conic.units import natural_units, standardised
from mklfeat._solvers.nonconvex.priced import PricedExpression, scaled_set
from mklfeat._solvers.nonconvex.relaxation import PricedAnswer, PricedSolver
from mklfeat._solvers.protocol import Budget
from mklfeat._solvers.settings import Settings
from mklfeat._solvers.stand_in import additive_of

#: A price this many times the least keeps a block out, and still leaves a solver its digits.
_DEAREST = 1e5
_SOLVER_TOL = 1e-10  # a point is good to about the root of this


class CompiledSolver:
    """Where its one attempt falls short of the accuracy asked, ``careful`` solves afresh."""

    def __init__(self, convex: Subproblem, settings: Settings, careful: PricedSolver) -> None:
        self._convex = replace(convex, matrices=forming.factored(convex.matrices))
        self._careful = careful
        self._units = natural_units(convex, standardised(convex.objective))
        converted = self._units.convert(convex)
        # With the penalty's factor inside the prices, the norm is of the size of the loss.
        objective = additive_of(converted)
        assert objective.power
        self._price_unit = objective.mu ** (1 / objective.power.exponent)
        self._prices = cp.Parameter(len(convex.matrices), nonneg=True)
        norm = PricedExpression(1.0, self._prices)
        priced = replace(converted, objective=replace(objective, mu=1.0), norm=norm)
        self._program = BUILDERS[settings.formulation or "feature"](priced)
        self._solver = settings.solver or "CLARABEL"
        self._options = {**options_for(self._solver, _SOLVER_TOL), **settings.options}
        self._deadline = settings.deadline

    def solve(self, prices: Vector, accuracy: float) -> PricedAnswer:
        point = self._raw_solution(prices)
        if point is not None:
            kernel_set = scaled_set(self._convex.matrices, prices**-2.0)
            scaled = replace(self._convex, matrices=kernel_set.matrices(range(len(prices))))
            repaired = None
            for answer in _answers(scaled, point, accuracy):
                bound = subproblem_bound(scaled, point.dual, answer, repaired)
                repaired = bound.repaired
                if answer.gap_to(bound.value) <= accuracy:
                    return PricedAnswer(answer, point.dual, self._solver, repaired)
        return self._careful.solve(prices, accuracy)

    def _raw_solution(self, prices: Vector) -> RawSolution | None:
        """Return the solver's point, written for the kernels ``G_r / prices_r^2``."""
        capped = np.minimum(prices, _DEAREST * prices.min())
        self._prices.value = self._price_unit * capped
        budget = Budget(deadline=self._deadline)
        try:
            status = run_solver(self._program.problem, self._solver, self._options, budget)
        except SolverError:
            return None
        if status not in cp.settings.SOLUTION_PRESENT:
            return None
        point = self._units.restore(self._program.read())
        spent = np.where(np.isfinite(prices), capped * point.weights * point.norm, 0.0)
        if not (spent.any() and np.isfinite(spent).all() and np.isfinite(point.dual).all()):
            return None
        return replace(point, weights=spent / spent.sum(), norm=float(spent.sum()))


def _answers(scaled: Subproblem, point: RawSolution, accuracy: float) -> Iterator[PrimalPoint]:
    """Yield a quick answer, which is enough for most boxes, and then a clean one."""
    gamma_norms = scaled.matrices.gamma_norms(point.dual)
    if gamma_norms.any():
        weights = weights_of(scaled.norm).settled(point.weights, gamma_norms, CAUTIONS[0])
        coef = point.dual * (point.norm / scaled.norm.dual_value(gamma_norms))
        yield evaluate(scaled, weights, coef, point.free_coef)
    yield clean_answer(scaled, point, accuracy)
