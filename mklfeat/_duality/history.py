"""How the two bounds closed."""

from dataclasses import dataclass

from mklfeat._base.linalg import Vector
from mklfeat._base.portable import ReadOnly


@dataclass(frozen=True, eq=False)
class History(ReadOnly):
    """The best bounds so far, after each step of a solve.

    Attributes
    ----------
    upper : ndarray
        The least objective so far; infinite until an answer is feasible.
    lower : ndarray
        The greatest lower bound so far, over all the kernels; ``-inf`` until there is one.
    """

    upper: Vector
    lower: Vector

    def __len__(self) -> int:
        return len(self.upper)
