"""A loss plus a penalty on the block norms: ``q(u, t) = L(u) + mu fn(t)``.

Its dual is ``-L*(-a) - (mu fn)*(g)``, with ``g_r = ||Gamma_r||``. Once it is told the direction of
``t`` or of ``g``, the penalty is a function of one length again, and the rest is as for any other.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base.assumptions import Assumption, Ground, together
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Mask, Vector, inner, magnitude
from mklfeat._base.rounding import FORMULA, Enclosure
from mklfeat._convex.conic import conjugation
from mklfeat._convex.conic.minorants import Domination
from mklfeat._convex.terms import Cost, Term
from mklfeat._convex.tracing import calling, mistakes, nondecreasing
from mklfeat._convex.tracing.homogeneity import with_factors_out
from mklfeat._convex.vector_functions import VectorFunction
from mklfeat._objective.additive import AdditiveObjective
from mklfeat._objective.base import DualValue, Objective
from mklfeat.penalties._base import Penalty, Slopes

_MOST_SHARES = 1e3  # how much longer than the others a cheap block may be in a small step
#: A free block's ``||Gamma_r||`` must be 0. Below this share of its largest, it counts as 0.
_BALANCED = 1e-6
_FREE_BLOCK = Assumption(
    Ground.RANK,
    "The penalty leaves a block free, so a dual point needs Gamma_r = 0 exactly, and the lower "
    "bound only estimates what rounding adds. For a proof, give that block's features as "
    "unpenalized=.",
)


@dataclass(frozen=True, eq=False)
class _Along(Penalty):
    """``fn(unit t)`` along one ``direction``. A single entry stands for equal shares of it."""

    given: Penalty
    function: VectorFunction
    direction: Vector | cp.Expression
    unit: float = 1.0

    def _blocks(self, lengths: Any) -> Any:
        size = self.function.size
        return self.unit * (lengths if lengths.size == size else lengths[0] * np.ones(size) / size)

    def value(self, norm: float) -> float:
        """Return ``fn(t)`` at the ``t`` along the direction whose entries sum to ``norm``."""
        lengths = self._lengths(norm)
        return float(self.function.evaluator(magnitude(lengths))(lengths))

    def _enclosed(self, norm: float) -> Enclosure:
        lengths = self._lengths(norm)
        return self.function.evaluator(magnitude(lengths)).enclosed(Enclosure.exact(lengths))

    def _infeasibility(self, norm: float) -> float:
        lengths = self._lengths(norm)
        return float(self.function.evaluator(magnitude(lengths)).violation(lengths))

    def _lengths(self, norm: float) -> Any:
        return self._blocks(self.direction * (norm / (self.direction.sum() or 1.0)))

    def dominated(self, slope: float, centre: Vector) -> Domination:
        """Bound ``fn*`` at the ``g`` along the direction whose largest entry is ``slope``."""
        slopes = np.broadcast_to(self.direction / magnitude(self.direction), self.function.size)
        if slope == 0:
            return Domination(1.0, -self.function.least)
        # Rounded up, since the conjugate of a function of t >= 0 grows with each slope.
        slopes = slopes * (slope / self.unit * (1 + FORMULA))
        increasing = self.function.is_nondecreasing or self.function.free
        return self.function.conjugate_above(slopes, centre * self.unit, increasing=increasing)

    def conjugate(self, slope: float) -> float:
        found = self.dominated(slope, np.zeros(self.function.size))
        return found.conjugate if found.shrink == 1 else math.inf

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        return self._term_at(self.direction, mu)

    def _term_at(self, lengths: cp.Expression, mu: float) -> Term:
        cost, constraints = with_factors_out(self.function.term(self._blocks(lengths)))
        return Term(mu * cost, constraints)

    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        lengths = cp.Variable(self.direction.size, nonneg=True)
        return conjugation.conjugate(self._term_at(lengths, mu), lengths, self.direction)

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return replace(self, unit=self.unit * unit), 1.0

    def _slopes(self) -> Slopes:
        return Slopes(0.0, math.inf)

    @property
    def _notes(self) -> tuple[str, ...]:
        return calling.notes(
            "The penalty", self.function.function, cp.Variable(self.function.size, nonneg=True)
        )

    def __repr__(self) -> str:
        return repr(self.given)


@dataclass(frozen=True, eq=False)
class BlockObjective(AdditiveObjective):
    """``L(u) + mu fn(t)``. Its norm is ``sum_r t_r``, and its dual norm ``max_r g_r``."""

    penalty: _Along
    #: The blocks that cost nothing, however long they are.
    free: Mask
    #: The block norms of an answer, which tell the search for the conjugate what size to look at.
    near: Vector | float = 0.0

    @classmethod
    def of(cls, additive: AdditiveObjective, n_kernels: int) -> "BlockObjective":
        """Fit an ``of_blocks`` penalty to this many kernels, or refuse it."""
        assert additive.penalty._of_blocks
        function = VectorFunction.of_blocks(additive.penalty._of_blocks, n_kernels)
        mistakes.require_conic("The penalty", function.traced().term)
        _require_nondecreasing(function)
        penalty = _Along(additive.penalty, function, np.ones(1))
        return cls(additive.total_loss, penalty, additive.mu, function.free)

    @property
    def given_penalty(self) -> Penalty:
        return self.penalty.given

    @property
    def may_vanish(self) -> bool:
        return True

    def along(self, direction: Vector | cp.Expression) -> "BlockObjective":
        return replace(self, penalty=replace(self.penalty, direction=direction))

    def bound_on_blocks(
        self, dual: Vector, gamma_norms: Vector, largest: Vector, block_norms: Vector
    ) -> DualValue:
        assumptions = []
        if doubt := self.penalty.function.doubt:
            sentence = f"The penalty's conjugate rests on a solver's value: {doubt}."
            assumptions.append(Assumption(Ground.ESTIMATED, sentence))
        left_out = self.free & (gamma_norms > 0) & (gamma_norms <= _BALANCED * largest)
        if left_out.any():
            assumptions.append(_FREE_BLOCK)
        priced = np.where(left_out, 0.0, gamma_norms)
        located = replace(self, near=block_norms)
        found = AdditiveObjective.bound_on_blocks(located, dual, priced, largest, block_norms)
        value = found.value - 2 * inner(gamma_norms[left_out], block_norms[left_out])
        return DualValue(value, found.shrink, together(found.assumptions, assumptions))

    def within(self, length: float) -> "BlockObjective":
        """Return the loss alone, where the penalty is at most its value at equal shares of this."""
        function, limit = self.penalty.function, self.penalty.value(length)

        def allowed(lengths: cp.Expression) -> Cost:
            cost, constraints = function.term(lengths)
            return cp.Constant(0.0), [*constraints, cost <= limit, lengths <= _MOST_SHARES * length]

        limited = replace(function, function=allowed)
        return replace(self, penalty=replace(self.penalty, function=limited))

    def _penalty_conjugate(self, dual_norm: float) -> tuple[float, float]:
        self.total_loss.require_unchanged()
        found = self.penalty.dominated(dual_norm / self.mu, self.near * np.ones(len(self.free)))
        return found.shrink, self.mu * found.conjugate


def _require_nondecreasing(function: VectorFunction) -> None:
    if function.evaluator(1.0)(np.zeros(function.size)) == math.inf:
        raise InputError(
            "The penalty is infinite at w = 0, so it decreases from there. The duality needs it "
            "nondecreasing; drop any lower limit on the block norms."
        )
    if not function.is_nondecreasing:
        lengths, term = function.traced()
        nondecreasing.require_in_each_block(term, lengths, function.evaluator)


def as_blocks(objective: Objective) -> BlockObjective | None:
    """Return the objective if its penalty reads each block."""
    return objective if isinstance(objective, BlockObjective) else None
