"""The paper's general ``q``, which need not be a loss plus a penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import cvxpy as cp
import numpy as np

from mklfeat import _conjugation, _terms
from mklfeat._criterion import Criterion
from mklfeat._errors import InputError
from mklfeat._evaluation import Evaluator
from mklfeat._linalg import Vector, magnitude
from mklfeat._portable import Portable
from mklfeat._terms import Cost, Term


@dataclass(frozen=True, eq=False)
class Joint(Portable, Criterion):
    """A user's ``q``, written as one CVXPY function of ``(y, u, norm)``."""

    function: Callable[[Vector, cp.Expression, cp.Expression], Cost]
    targets: Vector
    has_intercept: bool
    norm_unit: float = 1.0
    value_unit: float = 1.0

    def validate(self) -> None:
        """Refuse a function that is not a convex scalar, or that decreases in the norm."""
        if not callable(self.function):
            raise InputError(
                f"objective must be a function of (y, u, norm); got {self.function!r}."
            )
        object.__setattr__(self, "function", _terms.snapshot(self).function)
        u, norm = cp.Variable(len(self.y), name="u"), cp.Variable(nonneg=True, name="norm")
        term = _terms.trace("The objective", self.function, self.y, u, norm)
        if term.cost.size != 1:
            raise InputError(
                f"The objective must be a scalar; got shape {term.cost.shape}. Sum it."
            )
        if u.id not in term.variables():
            raise InputError("The objective does not depend on u, the fitted values.")
        _terms.require_convex("The objective", term)
        # A solver's value may use the slack in the constraints, at every sample.
        noise = 1e-13 if self._evaluator().explicit else 100 * _terms.FEASIBILITY
        for point in (self.y, np.zeros(len(self.y)), -self.y):
            _terms.require_nondecreasing("The objective", partial(self.value, point), noise)

    @property
    def y(self) -> Vector:
        return self.targets

    @property
    def fit_intercept(self) -> bool:
        return self.has_intercept

    def term(self, u: cp.Expression, norm: cp.Expression) -> Term:
        norm = norm if self.norm_unit == 1 else self.norm_unit * norm
        cost, constraints = _terms.trace("The objective", self.function, self.y, u, norm)
        return Term(
            cp.sum(cost) if self.value_unit == 1 else cp.sum(cost) / self.value_unit, constraints
        )

    def _evaluator(self) -> Evaluator:
        u, norm = cp.Variable(len(self.y)), cp.Variable(nonneg=True)
        unit = _terms.feasibility_unit(self.y, self.fit_intercept)
        return Evaluator(self.term(u, norm), [u, norm], unit, magnitude(self.y))

    def value(self, u: Vector, norm: float) -> float:
        return float(self._evaluator()(u, norm))

    def infeasibility(self, u: Vector, norm: float) -> float:
        return float(self._evaluator().violation(u, norm))

    def lower_bound(
        self, dual: Vector, dual_norm: float, u: Vector, norm: float
    ) -> tuple[float, float]:
        point, size, reach = cp.Variable(len(u)), cp.Variable(nonneg=True), self._reach(u)
        # The norm at which a function could move the fitted values that far.
        needed = float(reach @ np.abs(dual)) / dual_norm / 4 if dual_norm > 0 else 0.0
        needed = min(needed, 1e3 * max(norm, reach[0]))  # where q is flat in the norm, d is noise
        value = self._least_tilted(
            self.term(point, size),
            cp.hstack([point, size]),
            np.append(dual, -dual_norm),
            np.append(u, norm),
            np.append(reach, max(3 * norm, needed) or 1.0),
        )
        return value, 1.0

    def conjugate_term(self, dual: cp.Expression, dual_norm: cp.Expression) -> Term:
        u, norm = cp.Variable(len(self.y)), cp.Variable(nonneg=True)
        return _conjugation.conjugate(
            self.term(u, norm), cp.hstack([u, norm]), cp.hstack([-dual, dual_norm])
        )

    @cached_property
    def baseline(self) -> tuple[float, float]:
        ones, best = np.ones(len(self.y)), 0.0
        if self.fit_intercept:
            intercept, norm = cp.Variable(), cp.Variable(nonneg=True)
            cost, constraints = self.term(intercept * ones, norm)
            if np.isfinite(_terms.minimum(cost, [*constraints, norm == 0])):
                best = float(intercept.value)
        return best, self.value(best * ones, 0.0)

    def rescaled(self, norm_unit: float, value_unit: float) -> "Joint":
        return replace(
            self, norm_unit=self.norm_unit * norm_unit, value_unit=self.value_unit * value_unit
        )

    @property
    def caveat(self) -> str:
        return (
            "A general objective has no conjugate in NumPy: the lower bound rests on a solver's "
            "value of it."
        )
