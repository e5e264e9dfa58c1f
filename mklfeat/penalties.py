"""Penalties, named for their function of the norm ``s``. The paper writes it ``B(s^2)``."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.portable import Portable, function_name
from mklfeat._convex import conjugation, scalar, terms
from mklfeat._convex.evaluation import Evaluator
from mklfeat._convex.powers import dual_exponent, power_expression
from mklfeat._convex.terms import Cost, Term

__all__ = ["Norm", "NormBall", "NormPower", "Penalty", "SquaredNorm", "from_cvxpy"]

#: A penalty does not see the data, so its chords reach past any norm that they could call for.
_LARGE = 1e12


class Penalty(ABC):
    """A convex, nondecreasing function of the norm. Write your own with :func:`from_cvxpy`."""

    @abstractmethod
    def value(self, norm: float) -> float:
        """Return ``B(norm^2)``."""

    @abstractmethod
    def conjugate(self, slope: float) -> float:
        """Return the supremum over ``s >= 0`` of ``slope * s - B(s^2)``."""

    @abstractmethod
    def _term(self, norm: cp.Expression, mu: float) -> Term:
        """Return ``phi(norm) = mu B(norm^2)`` in CVXPY."""

    @abstractmethod
    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        """Return ``phi*(slope)`` in CVXPY."""

    @abstractmethod
    def _rescaled(self, unit: float) -> tuple["Penalty", float]:
        """Return a penalty of ``s / unit``, and the factor that makes it equal to this one."""

    @abstractmethod
    def _slopes(self) -> tuple[float, float]:
        """Return the slope at zero, and the steepest, past which the conjugate is infinite."""

    @property
    def _power(self) -> float | None:
        """The exponent, if the penalty is a power of the norm."""
        return None

    @property
    def _radius(self) -> float:
        """The largest norm allowed."""
        return math.inf


@dataclass(frozen=True)
class NormPower(Penalty):
    """The penalty ``s^exponent``, for ``exponent >= 1``."""

    exponent: float

    def __post_init__(self) -> None:
        validation.number("exponent", self.exponent, least=1)

    def value(self, norm: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.float64(norm) ** self.exponent)

    def conjugate(self, slope: float) -> float:
        k = self.exponent
        if k == 1:
            return 0.0 if slope <= 1 else math.inf
        with np.errstate(over="ignore"):
            return float((k - 1) * np.float64(max(slope, 0) / k) ** dual_exponent(k))

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        return Term(mu * power_expression(norm, self.exponent), [])

    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        k = self.exponent
        if k == 1:
            return Term(cp.Constant(0.0), [slope <= mu])
        return Term((k - 1) * mu * power_expression(slope / (k * mu), dual_exponent(k)), [])

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return self, self.value(unit)

    def _slopes(self) -> tuple[float, float]:
        return (1.0, 1.0) if self.exponent == 1 else (0.0, math.inf)

    @property
    def _power(self) -> float:
        return self.exponent


@dataclass(frozen=True)
class SquaredNorm(NormPower):
    """The penalty ``s^2``, that is ``B(t) = t``: ridge regression and the SVM."""

    exponent: float = field(default=2.0, init=False, repr=False)


@dataclass(frozen=True)
class Norm(NormPower):
    """The penalty ``s``, that is ``B(t) = sqrt(t)``: the lasso, the group lasso and COSSO."""

    exponent: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class NormBall(Penalty):
    """The constraint ``s <= radius``, to 1e-7 of the radius. ``mu`` plays no part."""

    radius: float

    def __post_init__(self) -> None:
        validation.number("radius", self.radius, above=0)

    def value(self, norm: float) -> float:
        return 0.0 if norm <= self.radius * (1 + terms.FEASIBILITY) else math.inf

    def conjugate(self, slope: float) -> float:
        return self.radius * max(slope, 0.0)

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        return Term(cp.Constant(0.0), [norm <= self.radius])

    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        return Term(self.radius * slope, [])

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return NormBall(self.radius / unit), 1.0

    def _slopes(self) -> tuple[float, float]:
        return 0.0, math.inf

    @property
    def _radius(self) -> float:
        return self.radius


@dataclass(frozen=True, repr=False)
class _FromCvxpy(Portable, Penalty):
    function: Callable[[cp.Expression], Cost]
    unit: float = 1.0

    def _traced(self, norm: cp.Expression) -> Term:
        scaled = norm if self.unit == 1 else self.unit * norm
        return terms.trace("The penalty", self.function, scaled)

    def _curve(self) -> scalar.Function:
        """Return the penalty as a function of one norm, infinite below zero."""
        norm = cp.Variable(nonneg=True)
        exact = Evaluator(self._traced(norm), [norm], 0.0).exact
        return lambda at: np.reshape(exact(at[0]) if at[0] >= 0 else np.inf, 1)

    def value(self, norm: float) -> float:
        variable = cp.Variable(nonneg=True)
        return float(Evaluator(self._traced(variable), [variable], norm or 1.0)(norm).item())

    def conjugate(self, slope: float) -> float:
        if slope <= 0:  # the penalty is least at zero
            return -self.value(0.0)
        return float(scalar.conjugate(self._curve(), np.array([slope]), np.zeros(1), _LARGE)[0])

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        cost, constraints = self._traced(norm)
        return Term(mu * cp.sum(cost), constraints)

    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        norm = cp.Variable(nonneg=True)
        return conjugation.conjugate(self._term(norm, mu), norm, cp.vec(slope, order="F"))

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return _FromCvxpy(self.function, self.unit * unit), 1.0

    def _slopes(self) -> tuple[float, float]:
        # Chords this near zero would be all rounding, so ask CVXPY for derivatives.
        norm = cp.Variable(nonneg=True)
        cost, slopes = cp.sum(self._traced(norm).cost), []
        for at in (1e-100, 1e-50):
            norm.value = at
            with np.errstate(all="ignore"):
                slope = cost.grad.get(norm, 0.0)
            slopes.append(float(np.sum(slope)))
        # They agree if the penalty starts with a slope, and shrink if it starts flat.
        first = slopes[0] if slopes[0] > 0.99 * slopes[1] else 0.0
        return first, float(scalar.slope_range(self._curve(), np.zeros(1), _LARGE)[1][0])

    def __repr__(self) -> str:
        return f"from_cvxpy({function_name(self.function)})"


def from_cvxpy(fn: Callable[[cp.Expression], Cost]) -> Penalty:
    """Make a penalty of ``fn(s)``, a convex, nondecreasing CVXPY function of the norm ``s >= 0``.

    ``fn`` receives the norm, not its square. It may return ``(expression, [constraints on s])``.
    """
    if not callable(fn):
        raise InputError(f"fn must be a function of the norm; got {fn!r}.")
    penalty = terms.snapshot(_FromCvxpy(fn))
    norm = cp.Variable(nonneg=True, name="s")
    term = penalty._traced(norm)
    if term.cost.size != 1:
        raise InputError(f"The penalty must be a scalar; got shape {term.cost.shape}.")
    if term.variables() - {norm.id}:
        raise InputError("The penalty has variables of its own; write it as objective= instead.")
    terms.require_convex("The penalty", term)
    if penalty.value(0.0) == math.inf:
        raise InputError(
            "The penalty is infinite at a norm of 0, so it decreases from there. The duality "
            "needs it nondecreasing; drop any lower limit on the norm."
        )
    terms.require_nondecreasing("The penalty", penalty.value)
    return penalty
