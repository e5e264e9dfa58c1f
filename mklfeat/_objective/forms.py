"""An objective and its conjugate in CVXPY, for the formulations to solve."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._convex.conic import conjugation
from mklfeat._convex.terms import Cost, Term
from mklfeat._convex.tracing import calling
from mklfeat._convex.tracing.homogeneity import with_factors_out
from mklfeat._convex.vector_functions import VectorFunction
from mklfeat._objective.total_loss import TotalLoss
from mklfeat.penalties import Penalty


class LengthTerms(NamedTuple):
    """``Lengths`` in CVXPY. A single entry in ``blocks`` stands for equal shares of it."""

    norm: cp.Expression
    blocks: cp.Expression | None = None


class Form(ABC):
    """``q`` and ``q*`` in CVXPY."""

    @abstractmethod
    def term(self, u: cp.Expression, lengths: LengthTerms) -> Term:
        """Return ``q(u, s)``."""

    @abstractmethod
    def conjugate_term(self, dual: cp.Expression, lengths: LengthTerms) -> Term:
        """Return ``q*(-a, d)``."""


@dataclass(frozen=True, eq=False)
class SumForm(Form):
    """A loss plus a penalty. The conjugate of such a sum is the sum of the conjugates."""

    total_loss: TotalLoss
    mu: float

    def term(self, u: cp.Expression, lengths: LengthTerms) -> Term:
        return self.total_loss.form.term(u).plus(self.penalty_term(lengths))

    def conjugate_term(self, dual: cp.Expression, lengths: LengthTerms) -> Term:
        return self.total_loss.form.conjugate_term(dual).plus(self._penalty_conjugate(lengths))

    @abstractmethod
    def penalty_term(self, lengths: LengthTerms) -> Term:
        """Return ``phi``."""

    @abstractmethod
    def _penalty_conjugate(self, lengths: LengthTerms) -> Term:
        """Return ``phi*``."""


@dataclass(frozen=True, eq=False)
class NormForm(SumForm):
    """``L(u) + mu B(s^2)``."""

    penalty: Penalty

    def penalty_term(self, lengths: LengthTerms) -> Term:
        return self.penalty._term(lengths.norm, self.mu)

    def _penalty_conjugate(self, lengths: LengthTerms) -> Term:
        return self.penalty._conjugate_term(lengths.norm, self.mu)


@dataclass(frozen=True, eq=False)
class BlockForm(SumForm):
    """``L(u) + mu fn(unit t)``."""

    function: VectorFunction
    unit: float

    def penalty_term(self, lengths: LengthTerms) -> Term:
        blocks, size = lengths.blocks, self.function.size
        assert blocks is not None
        each = blocks if blocks.size == size else blocks[0] * np.ones(size) / size
        cost, constraints = with_factors_out(self.function.term(self.unit * each))
        return Term(self.mu * cost, constraints)

    def _penalty_conjugate(self, lengths: LengthTerms) -> Term:
        assert lengths.blocks is not None
        blocks = cp.Variable(lengths.blocks.size, nonneg=True)
        term = self.penalty_term(LengthTerms(cp.sum(blocks), blocks))
        return conjugation.conjugate(term, blocks, lengths.blocks)


@dataclass(frozen=True, eq=False)
class JointForm(Form):
    """A user's ``q(u, norm_unit s) / value_unit``."""

    function: Callable[[Vector, cp.Expression, cp.Expression], Cost]
    y: Vector
    norm_unit: float
    value_unit: float

    def arguments(self) -> tuple[cp.Variable, cp.Variable]:
        """Return new variables for ``u`` and ``s``."""
        return cp.Variable(len(self.y), name="u"), cp.Variable(nonneg=True, name="norm")

    def traced(self) -> tuple[cp.Variable, cp.Variable, Term]:
        """Return new variables for ``u`` and ``s``, and ``q`` in them."""
        u, norm = self.arguments()
        return u, norm, self.term(u, LengthTerms(norm))

    def term(self, u: cp.Expression, lengths: LengthTerms) -> Term:
        norm = lengths.norm if self.norm_unit == 1 else self.norm_unit * lengths.norm
        term = calling.trace("The objective", self.function, self.y, u, norm)
        cost, constraints = term if self.norm_unit == 1 else with_factors_out(term)
        return Term(
            cp.sum(cost) if self.value_unit == 1 else cp.sum(cost) / self.value_unit, constraints
        )

    def conjugate_term(self, dual: cp.Expression, lengths: LengthTerms) -> Term:
        u, norm, term = self.traced()
        return conjugation.conjugate(term, cp.hstack([u, norm]), cp.hstack([-dual, lengths.norm]))
