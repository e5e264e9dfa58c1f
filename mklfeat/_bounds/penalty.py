"""The penalty ``phi = mu B`` and its conjugate, each from above."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mklfeat._base.assumptions import Assumptions
from mklfeat._base.rounding import FORMULA, Enclosure
from mklfeat._bounds.records import Lengths


class Conjugate(NamedTuple):
    """``phi*(t d)``, where ``t <= 1``, the ``shrink``, is the factor that makes it finite."""

    shrink: float
    value: float
    assumptions: Assumptions = ()


@dataclass(frozen=True, eq=False)
class PenaltyBounds(ABC):
    """What the certificate needs of a penalty."""

    mu: float

    @abstractmethod
    def enclosed(self, lengths: Lengths) -> Enclosure:
        """Return ``B``, with a bound on its rounding beyond that of a power."""

    @abstractmethod
    def conjugate(self, dual_norm: float) -> Conjugate:
        """Return ``phi*`` at this dual norm, to rounding."""

    def conjugate_above(self, lengths: Lengths, near: Lengths) -> Conjugate:
        """Return ``phi*`` at a little more than these lengths of ``Gamma``; it does not decrease.

        ``near`` are the lengths of the best ``w`` so far, which tell a search where to look.
        """
        return self.conjugate(lengths.norm * (1 + FORMULA))


@dataclass(frozen=True, eq=False)
class NormPenaltyBounds(PenaltyBounds):
    """For a function ``B`` of the norm. Then ``phi*(d) = mu B*(d / mu)``."""

    enclosed_at: Callable[[float], Enclosure]
    conjugate_at: Callable[[float], float]
    #: Return the steepest slope of ``B``, past which ``B*`` is infinite.
    steepest: Callable[[], float]

    def enclosed(self, lengths: Lengths) -> Enclosure:
        return self.enclosed_at(lengths.norm)

    def conjugate(self, dual_norm: float) -> Conjugate:
        slope = min(dual_norm / self.mu, self.steepest())
        shrink = 1.0 if slope == dual_norm / self.mu else slope * self.mu / dual_norm
        return Conjugate(shrink, self.mu * self.conjugate_at(slope))
