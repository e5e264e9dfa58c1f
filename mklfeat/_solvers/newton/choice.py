"""The methods behind ``solver="newton"``."""

from mklfeat._solvers.newton.compressed import CompressedNewton
from mklfeat._solvers.newton.interior import InteriorPoint
from mklfeat._solvers.protocol import Solver


def newton_solvers() -> list[Solver]:
    """Return both methods, the faster first. The projected one takes fewer problems."""
    return [CompressedNewton(), InteriorPoint()]
