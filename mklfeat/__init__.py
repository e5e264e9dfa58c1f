"""Learning the kernel, and its feature-space twin, with a certificate for every answer."""

from importlib import import_module
from types import ModuleType

from mklfeat import kernels, losses, penalties
from mklfeat._errors import ConvergenceWarning, InfeasibleError, InputError, SolverError
from mklfeat._functional import FunctionalProblem, FunctionalSolution
from mklfeat._judging import Formulation
from mklfeat._loss_check import check_loss
from mklfeat._norms import mixed_norm, p_from_h
from mklfeat._path import Path
from mklfeat._problem import Problem
from mklfeat._report import Check, Report
from mklfeat._solution import Solution

__all__ = [
    "Check",
    "ConvergenceWarning",
    "Formulation",
    "FunctionalProblem",
    "FunctionalSolution",
    "InfeasibleError",
    "InputError",
    "Path",
    "Problem",
    "Report",
    "Solution",
    "SolverError",
    "check_loss",
    "kernels",
    "losses",
    "mixed_norm",
    "p_from_h",
    "penalties",
]

__version__ = "0.1.0"


def __getattr__(name: str) -> ModuleType:
    # These two need optional extras, so they load on first use.
    if name in ("estimators", "plot"):
        return import_module(f"mklfeat.{name}")
    raise AttributeError(f"module 'mklfeat' has no attribute {name!r}")
