"""A convex function in CVXPY: a cost, and the constraints under which it holds."""

from typing import NamedTuple, TypeAlias

import cvxpy as cp

#: A cost, alone or with the constraints under which it holds.
Cost: TypeAlias = cp.Expression | tuple[cp.Expression, list[cp.Constraint]]


class Term(NamedTuple):
    """A cost and its constraints. Latent variables in them are minimised over."""

    cost: cp.Expression
    constraints: list[cp.Constraint]

    def plus(self, other: "Term") -> "Term":
        """Return the sum of two terms."""
        return Term(self.cost + other.cost, self.constraints + other.constraints)

    def variables(self) -> set[int]:
        """Return the ids of all its variables."""
        return {leaf.id for part in (self.cost, *self.constraints) for leaf in part.variables()}

    def domain(self) -> list[cp.Constraint]:
        """Return the constraints that its atoms imply, such as ``u >= 0`` for ``log(u)``."""
        parts = [self.cost, *(side for rule in self.constraints for side in rule.args)]
        return [rule for part in parts for rule in part.domain if rule.variables()]


class Traced(NamedTuple):
    """A new variable, and a user's function of it."""

    variable: cp.Variable
    term: Term
