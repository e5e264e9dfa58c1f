"""Solving the two sides independently: neither sees the other's iterates or working set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mklfeat._base.errors import InputError, UnprovedVerdictError
from mklfeat._duality.answers import zero_answer
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.dual import trivial_bound
from mklfeat._duality.instance import Instance
from mklfeat._kernel_sets.base import RANKING_SLACK
from mklfeat._norms.weights import weights_of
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
        return cls(replace(feature, by_steps=True), replace(kernel, by_steps=True))


def verify(
    instance: Instance,
    settings: BothSettings,
    present: Callable[[Certificate, float, int], Side],
    description: str,
) -> Report[Side]:
    """Solve both sides, and compare them."""
    tol, certificates, solutions = settings.feature.tol, [], []
    remarks = []
    for own in (settings.feature, settings.kernel):
        run = Run(instance, own)
        try:
            certificates.append(run.solve(instance))
        except UnprovedVerdictError as error:
            certificates.append(_nothing_found(instance))
            remarks.append(f"The {own.formulation} side shows only w = 0. {error}")
        solutions.append(present(certificates[-1], tol, run.iterations))
    feature, kernel = certificates
    compared = compare(instance, feature, kernel, tol)
    compared = replace(compared, remarks=(*compared.remarks, *remarks))
    return compared.report(solutions[0], solutions[1], description)


def _nothing_found(instance: Instance) -> Certificate:
    """Return the bounds that need no solver: those of ``w = 0`` and of ``a = 0``."""
    objective, kernel_set, norm = instance.objective, instance.kernel_set, instance.norm
    scan = kernel_set.scan(objective.hints.starting_dual(), norm, slack=RANKING_SLACK, enough=0.0)
    zero = zero_answer(objective, weights_of(norm).from_dual(scan.gamma_norms))
    return Certificate(scan.keys, zero, trivial_bound(objective.bounds), "none")
