"""The total loss ``L(u) = sum_j weight_j A(y_j, u_j)`` on one set of targets."""

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from mklfeat import _conjugation, _scalar, _terms
from mklfeat._errors import InputError
from mklfeat._linalg import EPSILON, Mask, Vector, magnitude
from mklfeat._terms import Term
from mklfeat.losses import Loss


def overrides(loss: Loss, method: str) -> bool:
    """Tell whether a loss has its own version of an optional method."""
    return getattr(type(loss), method) is not getattr(Loss, method)


@dataclass(frozen=True, eq=False)
class DataFit:
    """A loss that couples the samples has equal ``weights``: a factor on the whole of it."""

    loss: Loss
    y: Vector
    weights: Vector
    fit_intercept: bool

    def validate(self) -> None:
        """Refuse a loss that does not suit the targets, or is not what it claims to be."""
        self.loss.check_targets(self.y)
        u, term = self._traced
        shape = (len(self.y),) if self.loss.separable else ()
        if term.cost.shape != shape and (self.loss.separable or term.cost.size != 1):
            advice = (
                "Do not sum it. In CVXPY y * u and y @ u collapse to a scalar, so write "
                "cp.multiply(y, u). If the loss couples the samples, pass separable=False."
                if self.loss.separable
                else "Sum it, or drop separable=False."
            )
            raise InputError(
                f"The loss must have shape {shape}; got shape {term.cost.shape}. {advice}"
            )
        if u.id not in term.variables():
            raise InputError("The loss does not depend on u, the fitted values.")
        _terms.require_convex("The loss", term)
        rests_on_chords = (
            self.loss.separable and self.explicit and not overrides(self.loss, "conjugate")
        )
        if rests_on_chords and not self._acts_per_sample(term.cost):
            raise InputError(
                "The loss has shape (m,), but one sample's entry depends on another's fitted "
                "value. If y @ u crept in, write cp.multiply(y, u). If the coupling is meant, "
                "return the sum and pass separable=False."
            )

    @cached_property
    def _traced(self) -> tuple[cp.Variable, Term]:
        u = cp.Variable(len(self.y), name="u")
        return u, _terms.trace("The loss", self.loss.expression, self.y, u)

    def __getstate__(self) -> dict[str, object]:
        # CVXPY numbers its variables per process, so traced expressions must not travel.
        return {name: value for name, value in vars(self).items() if name != "_traced"}

    def _acts_per_sample(self, part: cp.Expression) -> bool:
        """Move half of the fitted values at a time, and see that the other entries stay put."""
        u, size = self._traced[0], len(self.y)
        if part.shape != (size,):
            return False
        random = np.random.default_rng(0)
        for bit in range(max(size - 1, 1).bit_length()):
            for moved in ((np.arange(size) >> bit) % 2 == side for side in (0, 1)):
                before, after = self.y * random.uniform(-1, 2, (2, size)) + random.random((2, size))
                values = []
                for point in (before, np.where(moved, after, before)):
                    u.value = point
                    with np.errstate(all="ignore"):
                        values.append(np.array(part.value)[~moved])
                if not np.allclose(*values, rtol=1e-13, atol=0, equal_nan=True):
                    return False
        return True

    @cached_property
    def explicit(self) -> bool:
        """Whether the loss has a value in NumPy: it has no latent variables, or has a formula."""
        u, term = self._traced
        return overrides(self.loss, "value") or term.variables() == {u.id}

    @cached_property
    def provable(self) -> bool:
        """Whether NumPy alone can bound the conjugate, one sample at a time."""
        if not (self.loss.separable and self.explicit):
            return False
        return overrides(self.loss, "conjugate") or all(
            isinstance(rule, Equality | Inequality) and self._acts_per_sample(rule.expr)
            for rule in self._traced[1].constraints
        )

    @cached_property
    def constrained(self) -> bool:
        """Whether the loss comes with constraints."""
        return bool(self._traced[1].constraints)

    @cached_property
    def only_constrains(self) -> bool:
        """Whether the loss is constant wherever its constraints hold."""
        return bool(self._traced[1].cost.is_constant())

    @cached_property
    def counted(self) -> Mask:
        """The samples of positive weight."""
        return self.weights > 0

    def _total(self, values: Vector) -> float:
        if not self.loss.separable:
            return float(self.weights[0] * np.sum(values))
        return float(np.sum(self.weights * np.where(self.counted, values, 0.0)))

    def value(self, u: Vector) -> float:
        """Return ``L(u)``."""
        return self._total(self.loss.value(self.y, u))

    def infeasibility(self, u: Vector) -> float:
        """Return the largest violation of the loss's constraints, relative to ``max |y|``."""
        if not self.constrained:
            return 0.0
        point = cp.Variable(len(u), value=u)
        term = _terms.trace("The loss", self.loss.expression, self.y, point)
        if term.variables() != {point.id}:
            return 0.0  # a solver met them when it found the value
        return float(np.max(_terms.evaluate(term, magnitude(self.y))[1] * self.counted))

    def term(self, u: cp.Expression) -> Term:
        """Return ``L(u)`` in CVXPY."""
        ties = []
        if not self.counted.all():
            # A sample of weight zero must not constrain its fitted value either.
            free = cp.Variable(len(self.y), name="counted_fitted")
            u, ties = free, [free[self.counted] == u[self.counted]]
        cost, constraints = _terms.trace("The loss", self.loss.expression, self.y, u)
        return Term(self._total_expression(cost), constraints + ties)

    def _total_expression(self, cost: cp.Expression) -> cp.Expression:
        if np.ptp(self.weights) > 0:
            return self.weights @ cost
        return cp.sum(cost) if self.weights[0] == 1 else self.weights[0] * cp.sum(cost)

    @cached_property
    def slope_domain(self) -> tuple[Vector, Vector]:
        """The interval of each sample's ``v`` in ``A*(y, v)``."""
        low, high = self.loss.conjugate_domain(self.y)
        return np.full(len(self.y), low, dtype=float), np.full(len(self.y), high, dtype=float)

    @cached_property
    def dual_box(self) -> tuple[Vector, Vector]:
        """The interval of each entry of the dual point, ``a = -weight v``."""
        low, high = (np.where(self.counted, end, 0.0) for end in self.slope_domain)
        return -self.weights * high, -self.weights * low

    @cached_property
    def _slope_per_dual(self) -> Vector:
        return -1 / np.where(self.counted, self.weights, np.inf)

    def slopes(self, dual: Vector) -> Vector:
        """Return ``v = -a / weight``, kept in its interval despite rounding."""
        low, high = self.slope_domain
        return np.minimum(np.maximum(dual * self._slope_per_dual, low), high)

    def conjugate(self, dual: Vector) -> float:
        """Return ``L*(-a)`` for ``a`` in the dual box."""
        return self._total(self.loss.conjugate(self.y, self.slopes(dual)))

    def conjugate_term(self, dual: cp.Expression) -> Term:
        """Return ``L*(-a)`` in CVXPY, from the loss's formula or else by conic duality."""
        plain = (self.weights == 1).all()
        slopes = -dual if plain else cp.multiply(self._slope_per_dual, dual)
        formula = self.loss.conjugate_expression(self.y, slopes)
        if formula is None:
            u = cp.Variable(len(self.y))
            return _conjugation.conjugate(self.term(u), u, -dual)
        term = _terms.trace("The loss's conjugate", lambda: formula)
        _terms.require_convex("The loss's conjugate", term)
        limits = []
        if self.loss.separable:
            low, high = self.dual_box
            fixed = low == high
            below, above = np.isfinite(low) & ~fixed, np.isfinite(high) & ~fixed
            limits += [dual[fixed] == low[fixed]] if fixed.any() else []
            limits += [dual[below] >= low[below]] if below.any() else []
            limits += [dual[above] <= high[above]] if above.any() else []
        return Term(self._total_expression(term.cost), term.constraints + limits)

    @cached_property
    def baseline(self) -> tuple[float, float]:
        """The best intercept at ``w = 0``, and the loss there."""
        ones = np.ones(len(self.y))
        if not self.fit_intercept:
            return 0.0, self.value(0 * ones)
        y = self.y[self.counted]
        # A tie goes to these, so that a constant y or a square loss gets its intercept exactly.
        guesses = [float(np.median(y)), float(np.average(self.y, weights=self.weights)), 0.0]
        start = min(guesses, key=lambda b: self.value(b * ones))
        if self.explicit and np.isfinite(self.value(start * ones)):
            found = _scalar.minimise(
                lambda b: np.array([self.value(b * ones)]), np.array([start]), magnitude(y)
            )[0][0]
        else:
            intercept = cp.Variable()
            cost, constraints = self.term(intercept * ones)
            solved = np.isfinite(_terms.minimum(cost, constraints))
            found = float(intercept.value) if solved else start
        guesses += [float(y[np.abs(y - found).argmin()]), float(found)]
        values = np.array([self.value(b * ones) for b in guesses])
        best = int(np.argmax(np.isclose(values, values.min(), rtol=8 * EPSILON, atol=0)))
        return guesses[best], float(values[best])

    def subgradients(self, u: Vector) -> tuple[Vector, Vector]:
        """Return the box of dual points ``a`` with ``-a`` a subgradient of ``L`` at ``u``."""
        unit = magnitude(self.y)
        step = 1e-13 * unit
        left, right = self.loss.derivative(self.y, u - step), self.loss.derivative(self.y, u + step)
        if left is None or right is None:
            step = 1e-7 * max(min(unit, 1.0), np.abs(u).max(), 1e-2 * unit)
            before, at, after = (self.loss.value(self.y, u + k * step) for k in (-1, 0, 1))
            with np.errstate(invalid="ignore"):
                left, right = (at - before) / step, (after - at) / step
        left, right = np.where(self.counted, left, 0.0), np.where(self.counted, right, 0.0)
        with np.errstate(invalid="ignore"):
            smooth = right - left <= 1e-4 * np.abs(left + right).max()
            middle = (left + right) / 2
        smooth &= np.isfinite(middle)
        return -self.weights * np.where(smooth, middle, right), -self.weights * np.where(
            smooth, middle, left
        )


def project(dual: Vector, low: Vector, high: Vector, *, centred: bool) -> Vector | None:
    """Move a point into a box and, if ``centred``, to sum zero; None if no such point exists."""
    dual = np.minimum(np.maximum(dual, low), high)
    excess = float(dual.sum()) if centred else 0.0
    if excess == 0:
        return dual
    room = np.minimum(dual - low if excess > 0 else high - dual, magnitude(dual) + abs(excess))
    if room.sum() < abs(excess) * (1 - 1e-12):
        return None
    return np.asarray(np.minimum(np.maximum(dual - excess * room / room.sum(), low), high))
