"""Bounds on a loss of residuals whose targets hold a large constant, which would cost digits."""

from dataclasses import dataclass

from mklfeat._base.linalg import Vector
from mklfeat._base.rounding import Enclosure
from mklfeat._bounds.feasible import Feasible
from mklfeat._bounds.records import PrimalValue
from mklfeat._bounds.separable import SeparableBounds


@dataclass(frozen=True, eq=False)
class CentredBounds(SeparableBounds):
    """``moved`` is the same loss, with the ``level`` taken from the targets and the intercept."""

    level: float
    moved: SeparableBounds
    #: A constraint's tolerance is that of the targets as they were given, so its value stays there.
    is_constrained: bool

    def value_above(self, function: Enclosure, free_coef: Vector) -> PrimalValue:
        if self.is_constrained:
            return super().value_above(function, free_coef)
        part = self.unpenalized
        lowered = Enclosure.exact(free_coef).plus(Enclosure.exact(part.constant(-self.level)))
        return self.moved.above(function.plus(part.enclosed(lowered)))

    def conjugate_above(self, feasible: Feasible) -> float:
        # The feasible point sums to exactly 0, so it does not feel the level.
        return self.moved.conjugate_above(feasible)
