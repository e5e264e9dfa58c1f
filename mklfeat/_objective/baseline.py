"""The best fit at ``w = 0``, where only the unpenalised part is free."""

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import SolverError
from mklfeat._base.linalg import Matrix, Vector, magnitude
from mklfeat._bounds.balancing import Balancing
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._convex.backend import solving
from mklfeat._convex.terms import Term

#: The step of a central difference, relative to the fit: about the cube root of the rounding.
_DIFFERENCE = 1e-6


@dataclass(frozen=True, eq=False)
class Baseline:
    """The best ``beta`` at ``w = 0``, the fitted values that it gives, and the value there."""

    free_coef: Vector
    fitted: Vector
    value: float


def by_solver(
    part: UnpenalizedPart, term_at: Callable[[cp.Expression], Term], start: Vector
) -> Vector:
    """Return the ``beta`` at which a solver finds a term least, or ``start`` if it finds none."""
    if not part.basis.size:
        return start
    move = cp.Variable((part.basis.shape[1], part.n_outputs))
    fitted = part.values(start) + cp.vec(part.basis @ move, order="C")
    try:
        least = solving.minimum(*term_at(fitted))
    except SolverError:  # any beta gives an upper bound, and the solve proper may do better
        return start
    return start + part.coef_of(move.value) if np.isfinite(least) else start


def run_off(part: UnpenalizedPart, value: Callable[[Vector], float], free_coef: Vector) -> Vector:
    """Follow coefficients that separate all the labels, until no loss is left in floats."""
    least = value(part.values(free_coef))
    while 0 <= (further := value(part.values(2 * free_coef))) < least / 2:
        free_coef, least = 2 * free_coef, further
    return free_coef


def by_newton(
    part: UnpenalizedPart, gradient: Callable[[Vector], Vector], start: Vector
) -> Vector | None:
    """Return the ``beta`` at which a separable loss is level; None if it has kinks in the way."""
    with np.errstate(all="ignore"):
        move, _, settled = _AlongSlopes(part, gradient, part.values(start)).settle()
    return start + part.coef_of(move) if settled else None


class _AlongSlopes(Balancing):
    """The dual point is minus the loss's gradient, so it is balanced at the best ``beta``."""

    def __init__(
        self, part: UnpenalizedPart, gradient: Callable[[Vector], Vector], fitted: Vector
    ) -> None:
        super().__init__(part.basis, part.n_outputs)
        self._gradient, self._start = gradient, part.by_output(fitted)
        self._step = _DIFFERENCE * magnitude(fitted)

    def point(self, push: Matrix) -> Matrix:
        return -self._gradient((self._start + push).ravel()).reshape(push.shape)

    def give(self, push: Matrix, point: Matrix) -> Matrix:
        # The smaller of the two sides, so that a kink is not taken for a steep curve.
        before, after = self.point(push - self._step), self.point(push + self._step)
        return np.asarray(np.minimum(before - point, point - after) / self._step)

    def sizes(self, push: Matrix, point: Matrix, give: Matrix) -> Matrix:
        return np.asarray(np.abs(point) + give * (np.abs(self._start) + np.abs(push)))
