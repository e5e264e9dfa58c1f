"""Sections 4 and 5 of the paper: learning a measure, or a function in ``L^p``, from integrals."""

from mklfeat._problems.functional.problem import FunctionalProblem
from mklfeat._problems.functional.solution import FunctionalSolution

__all__ = ["FunctionalProblem", "FunctionalSolution"]
