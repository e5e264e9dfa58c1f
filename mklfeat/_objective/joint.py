"""The paper's general ``q``, which need not be a loss plus a penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector, frozen, magnitude
from mklfeat._base.ownership import snapshot
from mklfeat._base.portable import Portable, function_name
from mklfeat._bounds.records import ZERO, Lengths
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._convex.terms import Cost, Term
from mklfeat._convex.tolerances import feasibility_unit
from mklfeat._convex.tracing import calling, mistakes, nondecreasing
from mklfeat._convex.tracing.evaluation import Evaluator
from mklfeat._convex.tracing.latent import named_variables, value_of
from mklfeat._objective.base import Objective
from mklfeat._objective.baseline import Baseline, by_solver
from mklfeat._objective.conic import ConicDual
from mklfeat._objective.forms import JointForm, LengthTerms
from mklfeat._objective.hints import Hints
from mklfeat._objective.joint_bounds import JointBounds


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
        if not callable(self.given):
            raise InputError(f"objective must be a function of (y, u, norm); got {self.given!r}.")
        object.__setattr__(self, "given", snapshot(self).given)
        u, norm = self.form.arguments()
        term = calling.trace("The objective", self.given, self.y, u, norm)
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

    # Its three roles

    @cached_property
    def bounds(self) -> JointBounds:
        return JointBounds(self.unpenalized, self._evaluator, self._conic)

    def _evaluator(self) -> Evaluator:
        u, norm, term = self.form.traced()
        return Evaluator(term, [u, norm], self._unit, magnitude(self.y), lengths=norm)

    def _conic(self) -> ConicDual:
        u, norm, term = self.form.traced()
        return ConicDual(term, cp.hstack([u, norm]), self.unpenalized)

    @property
    def _unit(self) -> float:
        return feasibility_unit(self.y, self.unpenalized.has_intercept)

    @property
    def form(self) -> JointForm:
        return JointForm(self.given, self.y, self.norm_unit, self.value_unit)

    @property
    def hints(self) -> Hints:
        return Hints(self.y, self.counted, self.bounds, self.value, lambda: self.baseline)

    def __getstate__(self) -> Any:
        return Portable.__getstate__(replace(self))  # without the conic form, which is large

    # What it is, and its values

    @property
    def y(self) -> Vector:
        return self.targets

    @property
    def unpenalized(self) -> UnpenalizedPart:
        return self.free_part

    def value(self, u: Vector, lengths: Lengths) -> float:
        return float(self._evaluator()(u, lengths.norm))

    def infeasibility(self, u: Vector, lengths: Lengths) -> float:
        return float(self._evaluator().violation(u, lengths.norm))

    def latent(self, u: Vector, norm: float) -> dict[str, Any]:
        fitted, size, term = self.form.traced()
        arguments = fitted, size
        if named := named_variables(term, arguments):
            Evaluator(term, arguments, self._unit, magnitude(self.y))(u, norm)
        return {name: value_of(variable) for name, variable in named.items()}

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

    # The same objective in other coordinates

    def with_unpenalized(self, part: UnpenalizedPart) -> "JointObjective":
        return replace(self, free_part=part)

    def rescaled(self, norm_unit: float, value_unit: float) -> "JointObjective":
        return replace(
            self, norm_unit=self.norm_unit * norm_unit, value_unit=self.value_unit * value_unit
        )

    # What a user is told

    @property
    def description(self) -> str:
        return f"objective={function_name(self.given)}"

    @cached_property
    def notes(self) -> tuple[str, ...]:
        u, norm = self.form.arguments()
        return calling.notes("The objective", self.given, self.y, u, norm)
