"""What the working set asks of a solver."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mklfeat._certificate import Candidate, Model
from mklfeat._linalg import Vector


@dataclass
class Budget:
    """Iterations allowed and used, across every solve that goes into one answer."""

    limit: int | None = None
    used: int = 0

    @property
    def exhausted(self) -> bool:
        return self.limit is not None and self.used >= self.limit


class Solver(Protocol):
    """A solver may remember its last solve, and start the next one from there."""

    name: str
    #: Whether it resumes cheaply, so that early working sets are worth solving only roughly.
    resumes: bool

    def solve(
        self, model: Model, keys: Sequence[Hashable], accuracy: float, budget: Budget
    ) -> Candidate:
        """Aim at a relative gap of ``accuracy``. ``keys`` identify the kernels between calls."""


def carried(
    values: Vector, old: Sequence[Hashable], new: Sequence[Hashable], fill: float
) -> Vector:
    """Carry one value per kernel over to another working set."""
    known = dict(zip(old, values.tolist(), strict=True))
    return np.array([known.get(key, fill) for key in new])
