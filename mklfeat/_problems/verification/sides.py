"""Solving the two sides independently: neither sees the other's iterates or working set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mklfeat._base.errors import InputError
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.instance import Instance
from mklfeat._problems.results.report import Report, Side
from mklfeat._problems.verification.comparison import compare
from mklfeat._solvers.run import Run
from mklfeat._solvers.settings import Settings


@dataclass(frozen=True)
class BothSettings:
    """How each side is to be solved."""

    feature: Settings
    kernel: Settings

    @classmethod
    def read(
        cls, instance: Instance, solver: Any, tol: Any, progress: Any = False
    ) -> "BothSettings":
        """Check the arguments of ``verify``."""
        if isinstance(solver, str) and solver.lower() == "newton":
            raise InputError(
                "verify solves the two sides separately through CVXPY, and 'newton' solves only "
                "one. Name a CVXPY solver such as 'CLARABEL' or 'SCS', or use "
                "solve(solver='newton')."
            )
        feature, kernel = (
            Settings.read(instance, side, solver, tol, progress=progress)
            for side in ("feature", "kernel")
        )
        return cls(feature, kernel)


def verify(
    instance: Instance,
    settings: BothSettings,
    present: Callable[[Certificate, float, int], Side],
    description: str,
) -> Report[Side]:
    """Solve both sides, and compare them."""
    tol, certificates, solutions = settings.feature.tol, [], []
    for own in (settings.feature, settings.kernel):
        run = Run(instance, own)
        certificates.append(run.solve(instance))
        solutions.append(present(certificates[-1], tol, run.iterations))
    feature, kernel = certificates
    return compare(instance, feature, kernel, tol).report(solutions[0], solutions[1], description)
