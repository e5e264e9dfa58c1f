"""The paper's regularisation error function ``q``, of the fitted values and the norm.

Everything about a problem but its kernels is here. Both sides minimise ``q(u, s)``, and for
every ``a`` and every ``d >= ||(sqrt(a' G_r a))_r||_q`` weak duality gives ``-q*(-a, d)`` below.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Mask, Vector
from mklfeat._convex.terms import Cost, Term
from mklfeat._objective.total_loss import Baseline

GAP_FLOOR = 1e-6  # near a value of 0, a relative gap would measure only rounding


@dataclass(frozen=True)
class Power:
    """The penalty ``mu s^exponent``."""

    mu: float
    exponent: float


@dataclass(frozen=True)
class DualValue:
    """``-q*(-t a, t d)``, where the factor ``t``, ``shrink``, makes the point feasible."""

    value: float
    shrink: float


class Objective(ABC):
    """A convex function ``q(u, s)`` that does not decrease in ``s``."""

    @property
    def function(self) -> Callable[..., Cost] | None:
        """The user's ``objective=``, if one stands in place of a loss and a penalty."""
        return None

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its solutions should know, though the bounds hold."""
        return ()

    @property
    @abstractmethod
    def y(self) -> Vector:
        """The targets."""

    @property
    @abstractmethod
    def fit_intercept(self) -> bool:
        """Whether the fitted values have a free constant ``b``."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The objective, as a problem's one-line description has it."""

    @property
    @abstractmethod
    def caveat(self) -> str | None:
        """Why the lower bound is not a proof, if it is not."""

    @property
    @abstractmethod
    def baseline(self) -> Baseline:
        """The best intercept at ``w = 0``, and the objective there."""

    @abstractmethod
    def value(self, u: Vector, norm: float) -> float:
        """Return ``q(u, norm)``."""

    @abstractmethod
    def lower_bound(self, dual: Vector, dual_norm: float, u: Vector, norm: float) -> DualValue:
        """Return the dual value of a repaired point ``a`` with the dual norm ``d``.

        ``(u, norm)`` is the best answer so far, for a solver that needs a place to look.
        """

    @abstractmethod
    def term(self, u: cp.Expression, norm: cp.Expression) -> Term:
        """Return ``q(u, norm)`` in CVXPY."""

    @abstractmethod
    def conjugate_term(self, dual: cp.Expression, dual_norm: cp.Expression) -> Term:
        """Return ``q*(-a, d)`` in CVXPY."""

    @abstractmethod
    def rescaled(self, norm_unit: float, value_unit: float) -> "Objective":
        """Return ``q(u, norm_unit * s) / value_unit``."""

    @property
    def radius(self) -> float:
        """The largest norm allowed."""
        return math.inf

    @property
    def power(self) -> Power | None:
        """The penalty, if ``q`` is a loss plus a power of the norm."""
        return None

    @property
    def only_constrains(self) -> bool:
        """Whether ``q`` is constant where it is finite, so that any feasible function will do."""
        return False

    @property
    def counted(self) -> Mask:
        """The samples whose fitted values matter."""
        return np.ones(len(self.y), dtype=bool)

    def is_flat_at(self, u: Vector, norm: float) -> bool:
        """Tell whether this norm costs no more than a norm of 0."""
        return self.value(u, norm) == self.value(u, 0.0)

    def infeasibility(self, u: Vector, norm: float) -> float:
        """Return the largest relative violation of a constraint."""
        return max(norm / self.radius - 1, 0.0)

    def repair(self, dual: Vector) -> Vector | None:
        """Return a nearby point that meets the dual's constraints on ``a`` alone."""
        return dual - dual.mean() if self.fit_intercept else dual

    def starting_dual(self) -> Vector:
        """Return a guess at the dual point of ``w = 0``: by default, the targets."""
        repaired = self.repair(self.y - self.y.mean() * self.fit_intercept)
        return np.zeros(len(self.y)) if repaired is None else repaired

    def gap_unit(self, value: float) -> float:
        """Return the size that gaps are relative to.

        It is ``max(|value|, GAP_FLOOR |q at w = 0|)``, or 1 if that is 0. An infinite objective
        at ``w = 0`` sets no floor.
        """
        return max(abs(value), self.gap_floor) or 1.0

    @property
    def gap_floor(self) -> float:
        """The least size that gaps are relative to."""
        at_zero = abs(self.baseline.value)
        return GAP_FLOOR * at_zero if math.isfinite(at_zero) else 0.0

    def relative_gap(self, upper: float, lower: float) -> float:
        """Return the relative distance between two bounds. Crossed bounds are no closer for it."""
        if not (math.isfinite(upper) and math.isfinite(lower)):
            return math.inf
        return abs(upper - lower) / self.gap_unit(upper)
