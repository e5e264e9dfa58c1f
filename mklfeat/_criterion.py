"""The paper's regularisation error function ``q``, of the fitted values and the norm.

Everything about a problem but its kernels is here. Both sides minimise ``q(u, s)``, and for
every ``a`` and every ``d >= ||(sqrt(a' G_r a))_r||_q`` weak duality gives ``-q*(-a, d)`` below.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from mklfeat import _conjugation
from mklfeat._errors import SolverError
from mklfeat._fit import DataFit
from mklfeat._linalg import Vector, magnitude, project
from mklfeat._terms import Term
from mklfeat.penalties import Penalty


class Criterion(ABC):
    """A convex function ``q(u, s)`` that does not decrease in ``s``."""

    @property
    @abstractmethod
    def y(self) -> Vector: ...

    @property
    @abstractmethod
    def fit_intercept(self) -> bool: ...

    @abstractmethod
    def value(self, u: Vector, norm: float) -> float:
        """Return ``q(u, norm)``."""

    @abstractmethod
    def term(self, u: cp.Expression, norm: cp.Expression) -> Term:
        """Return ``q(u, norm)`` in CVXPY."""

    @abstractmethod
    def conjugate_term(self, dual: cp.Expression, dual_norm: cp.Expression) -> Term:
        """Return ``q*(-a, d)`` in CVXPY."""

    @property
    @abstractmethod
    def baseline(self) -> tuple[float, float]:
        """The best intercept at ``w = 0``, and the objective there."""

    @abstractmethod
    def rescaled(self, norm_unit: float, value_unit: float) -> "Criterion":
        """Return ``q(u, norm_unit * s) / value_unit``."""

    @property
    @abstractmethod
    def caveat(self) -> str | None:
        """Why the lower bound is not a proof, if it is not."""

    @property
    def radius(self) -> float:
        """The largest norm allowed."""
        return math.inf

    @property
    def power(self) -> tuple[float, float] | None:
        """``(mu, k)`` if ``q`` is a loss plus ``mu s^k``."""
        return None

    def infeasibility(self, u: Vector, norm: float) -> float:
        """Return the largest relative violation of a constraint."""
        return max(norm / self.radius - 1, 0.0)

    def repair(self, dual: Vector) -> Vector | None:
        """Return a nearby point that meets the dual's constraints on ``a`` alone."""
        return dual - dual.mean() if self.fit_intercept else dual

    @abstractmethod
    def lower_bound(
        self, dual: Vector, dual_norm: float, u: Vector, norm: float
    ) -> tuple[float, float]:
        """Return ``-q*(-t a, t d)`` and ``t``, the factor that makes a repaired point feasible.

        ``(u, norm)`` is the best answer so far, for a solver that needs a place to look.
        """

    def _least_tilted(
        self, term: Term, point: cp.Expression, tilt: Vector, centre: Vector, reach: Vector
    ) -> float:
        """Return a solver's minimum of ``term + tilt'point``, which is minus a conjugate.

        It looks within ``reach`` of ``centre``. Without that box, the slightest infeasibility of
        the dual point would make the minimum infinite.
        """
        move = cp.Variable(len(centre))
        box = [move <= reach, move >= -reach]
        constraints = [*term.constraints, point == centre + move, *box]
        try:
            least = _conjugation.accurate_minimum(
                term.cost + tilt @ move, constraints, float(reach[0]) / 4, from_below=True
            )
        except SolverError:
            return -math.inf
        if not math.isfinite(least):
            return -math.inf
        value = least + float(tilt @ centre)
        # The multipliers say how far the minimum would fall in a box twice as wide.
        leaning = sum(float(reach @ side.dual_value) for side in box)
        at_zero = abs(self.baseline[1])
        size = max(abs(value), abs(least), 1e-6 * at_zero if at_zero < math.inf else 0.0)
        # If the box does real work, the point is infeasible and bounds nothing.
        return value - leaning if leaning <= 1e-5 * size else -math.inf

    def _reach(self, u: Vector) -> Vector:
        """Return how far from ``u`` the best fitted values might lie."""
        offset = float(np.median(self.y)) if self.fit_intercept and np.ptp(self.y) else 0.0
        return np.full(len(u), 4 * max(magnitude(self.y - offset), np.abs(u - offset).max()))


@dataclass(frozen=True, eq=False)
class Additive(Criterion):
    """``q(u, s) = L(u) + mu B(s^2)``, equation (2.2). We write ``phi(s)`` for the second term."""

    fit: DataFit
    penalty: Penalty
    mu: float

    @property
    def y(self) -> Vector:
        return self.fit.y

    @property
    def fit_intercept(self) -> bool:
        return self.fit.fit_intercept

    def value(self, u: Vector, norm: float) -> float:
        return self.fit.value(u) + self.mu * self.penalty.value(norm)

    def term(self, u: cp.Expression, norm: cp.Expression) -> Term:
        return self.fit.term(u).plus(self.penalty._term(norm, self.mu))

    def conjugate_term(self, dual: cp.Expression, dual_norm: cp.Expression) -> Term:
        return self.fit.conjugate_term(dual).plus(self.penalty._conjugate_term(dual_norm, self.mu))

    @property
    def baseline(self) -> tuple[float, float]:
        intercept, loss = self.fit.baseline
        return intercept, loss + self.mu * self.penalty.value(0.0)

    def rescaled(self, norm_unit: float, value_unit: float) -> "Additive":
        penalty, factor = self.penalty._rescaled(norm_unit)
        fit = replace(self.fit, weights=self.fit.weights / value_unit)
        return Additive(fit, penalty, self.mu * factor / value_unit)

    @property
    def caveat(self) -> str | None:
        if self.fit.provable:
            return None
        reason = "has latent variables" if not self.fit.explicit else "may couple the samples"
        return (
            f"The loss {reason if self.fit.loss.separable else 'couples the samples'}, so its "
            "conjugate has no bound in NumPy: the lower bound rests on a solver's value of it."
        )

    @property
    def radius(self) -> float:
        return self.penalty._radius

    @property
    def power(self) -> tuple[float, float] | None:
        return None if self.penalty._power is None else (self.mu, self.penalty._power)

    def infeasibility(self, u: Vector, norm: float) -> float:
        return max(self.fit.infeasibility(u), super().infeasibility(u, norm))

    def repair(self, dual: Vector) -> Vector | None:
        if not self.fit.provable:
            return super().repair(dual)
        return project(dual, *self.fit.dual_box, centred=self.fit_intercept)

    @cached_property
    def _steepest(self) -> float:
        return self.penalty._slopes()[1]

    def lower_bound(
        self, dual: Vector, dual_norm: float, u: Vector, norm: float
    ) -> tuple[float, float]:
        self.fit.require_unchanged()
        slope = min(dual_norm / self.mu, self._steepest)
        shrink = 1.0 if slope == dual_norm / self.mu else slope * self.mu / dual_norm
        dual = shrink * dual
        if self.fit.provable:
            low, high = self.fit.dual_box
            if (dual < low).any() or (dual > high).any():
                return -math.inf, shrink
            value = -self.fit.conjugate(dual)
        else:
            point = cp.Variable(len(u))
            value = self._least_tilted(self.fit.term(point), point, dual, u, self._reach(u))
        value -= self.mu * self.penalty.conjugate(slope)
        return (-math.inf if math.isnan(value) else value), shrink
