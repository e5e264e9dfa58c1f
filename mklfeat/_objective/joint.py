"""The paper's general ``q``, which need not be a loss plus a penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.assumptions import Assumption, Ground
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector, frozen, magnitude
from mklfeat._base.ownership import snapshot
from mklfeat._base.portable import Portable, function_name
from mklfeat._base.rounding import Enclosure
from mklfeat._bounds.loss import upper_end
from mklfeat._bounds.records import ZERO, DualValue, Guess, Lengths, PrimalValue, RepairedPoint
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._convex.conic.minorants import NEAR
from mklfeat._convex.terms import Cost, Term
from mklfeat._convex.tolerances import feasibility_unit
from mklfeat._convex.tracing import calling, mistakes, nondecreasing
from mklfeat._convex.tracing.evaluation import Evaluator
from mklfeat._convex.tracing.latent import named_variables, value_of
from mklfeat._objective.base import Objective
from mklfeat._objective.baseline import Baseline, by_solver
from mklfeat._objective.conic import ConicDual, Support
from mklfeat._objective.forms import JointForm, LengthTerms

#: An objective is taken to ignore the norm if it does so this far out.
_FAR = 1e6
#: Its lower bound then covers norms up to this many times the answer's.
_FLAT_REACH = 4
_FLAT = (
    "The objective does not grow with the norm, so no dual point can be checked: the lower bound "
    "holds only among functions of norm at most {:.3g}."
)


@dataclass(frozen=True, eq=False)
class JointObjective(Portable, Objective):
    """A user's ``q``, written as one CVXPY function of ``(y, u, norm)``."""

    given: Callable[[Vector, cp.Expression, cp.Expression], Cost]
    targets: Vector
    free_part: UnpenalizedPart
    norm_unit: float = 1.0
    value_unit: float = 1.0

    def validate(self) -> None:
        """Refuse a function that is not a convex scalar, or that decreases in the norm."""
        if not callable(self.function):
            raise InputError(
                f"objective must be a function of (y, u, norm); got {self.function!r}."
            )
        object.__setattr__(self, "given", snapshot(self).given)
        u, norm = self.form.arguments()
        term = calling.trace("The objective", self.function, self.y, u, norm)
        if term.cost.size != 1:
            raise InputError(
                f"The objective must be a scalar; got shape {term.cost.shape}. Sum it."
            )
        if u.id not in term.variables():
            raise InputError("The objective does not depend on u, the fitted values.")
        mistakes.require_conic("The objective", term)
        if not nondecreasing.is_proven(term, norm):
            for point in (self.y, np.zeros(len(self.y)), -self.y):
                nondecreasing.require_in_the_norm("The objective", self._evaluator(), point)

    @property
    def function(self) -> Callable[..., Cost]:
        return self.given

    @cached_property
    def notes(self) -> tuple[str, ...]:
        u, norm = self.form.arguments()
        return calling.notes("The objective", self.function, self.y, u, norm)

    @property
    def y(self) -> Vector:
        return self.targets

    @property
    def unpenalized(self) -> UnpenalizedPart:
        return self.free_part

    def with_unpenalized(self, part: UnpenalizedPart) -> "JointObjective":
        return replace(self, free_part=part)

    def latent(self, u: Vector, norm: float) -> dict[str, Any]:
        fitted, size = arguments = self.form.arguments()
        term = self.form.term(fitted, LengthTerms(size))
        if named := named_variables(term, arguments):
            Evaluator(term, arguments, self._unit, magnitude(self.y))(u, norm)
        return {name: value_of(variable) for name, variable in named.items()}

    @property
    def _unit(self) -> float:
        return feasibility_unit(self.y, self.unpenalized.has_intercept)

    @property
    def form(self) -> JointForm:
        return JointForm(self.given, self.y, self.norm_unit, self.value_unit)

    def _evaluator(self) -> Evaluator:
        u, norm = self.form.arguments()
        return Evaluator(
            self.form.term(u, LengthTerms(norm)),
            [u, norm],
            self._unit,
            magnitude(self.y),
            lengths=norm,
        )

    def value(self, u: Vector, lengths: Lengths) -> float:
        return float(self._evaluator()(u, lengths.norm))

    def infeasibility(self, u: Vector, lengths: Lengths) -> float:
        return float(self._evaluator().violation(u, lengths.norm))

    def proven_value(self, function: Enclosure, free_coef: Vector, lengths: Lengths) -> PrimalValue:
        u = function.plus(self.unpenalized.enclosed(Enclosure.exact(free_coef)))
        return upper_end(self._evaluator().enclosed(u, Enclosure.exact(lengths.norm)))

    @cached_property
    def _conic(self) -> ConicDual:
        u, norm = self.form.arguments()
        return ConicDual(
            self.form.term(u, LengthTerms(norm)), cp.hstack([u, norm]), self.unpenalized
        )

    def __getstate__(self) -> Any:
        return Portable.__getstate__(replace(self))  # without the conic form, which is large

    def repair(self, dual: Vector, guess: Guess | None = None) -> RepairedPoint[Support] | None:
        """Find a minorant with the slope ``(-a, d)``. Only a ``guess`` knows ``d``."""
        dual = self.unpenalized.residual(dual)
        if guess is None:
            return RepairedPoint(dual)
        slope = np.append(-dual, guess.dual_norm_of(dual))
        centre = np.append(guess.fitted, guess.norm)
        return self._conic.repair(slope, centre, may_shrink=True, earlier=guess.earlier)

    def proven_bound(
        self, point: RepairedPoint[Support], lengths: Lengths, near: Lengths = ZERO
    ) -> DualValue:
        found, dual_norm = point.evidence, lengths.norm
        shrink, height = self._conic.joint_height(found, dual_norm)
        proven = DualValue(height.value, shrink, height.assumptions)
        return (self._if_flat(found, dual_norm, proven) if found else None) or proven

    def _if_flat(self, found: Support, dual_norm: float, proven: DualValue) -> DualValue | None:
        """Where the norm costs nothing, ``d`` must be exactly 0, which floats cannot show.

        If it is all but 0, bound the functions whose norm is not far above the answer's.
        """
        u, norm, height = found.centre[:-1], float(found.centre[-1]), found.minorant.height
        charge = _FLAT_REACH * norm * dual_norm
        if not 0 < charge < NEAR * abs(height) < height - proven.value:
            return None
        if not self.is_flat_at(u, Lengths(_FAR * max(norm, 1.0))):
            return None
        flat = Assumption(Ground.RANK, _FLAT.format(_FLAT_REACH * norm))
        return DualValue(height - charge, 1.0, (flat,))

    def floor(self) -> DualValue:
        return DualValue(self._conic.floor.value, 0.0, self._conic.floor.assumptions)

    @property
    def description(self) -> str:
        return f"objective={function_name(self.function)}"

    @cached_property
    def baseline(self) -> Baseline:
        def at_zero(u: cp.Expression) -> Term:
            norm = cp.Variable(nonneg=True)
            cost, constraints = self.form.term(u, LengthTerms(norm))
            return Term(cost, [*constraints, norm == 0])

        part = self.unpenalized
        free_coef = by_solver(part, at_zero, np.zeros(part.size))
        fitted = frozen(part.values(free_coef))
        return Baseline(free_coef, fitted, self.value(fitted, ZERO))

    def rescaled(self, norm_unit: float, value_unit: float) -> "JointObjective":
        return replace(
            self, norm_unit=self.norm_unit * norm_unit, value_unit=self.value_unit * value_unit
        )
