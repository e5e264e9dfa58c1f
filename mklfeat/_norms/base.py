"""What the rest of the package may ask of the norm over the blocks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector, p_norm


def kernel_norm(weights: Vector, block_norms: Vector) -> float:
    """Return ``sqrt(c'Kc)``, which is ``sqrt(sum_r ||w_r||^2 / lambda_r)``."""
    active = weights > 0
    return p_norm(block_norms[active] / np.sqrt(weights[active]), 2)


@dataclass(frozen=True)
class Laws:
    """The conditions that ``verify`` checks at an optimum, as a report words them."""

    weights: str
    gamma: str


class BlockNorm(ABC):
    """A norm ``s`` of the block norms ``||w_r||``, with its dual ``d`` and its kernel weights.

    By Lemma 3.1 it is also a set of weights: ``s^2`` is the least ``sum_r ||w_r||^2 / lambda_r``
    over that set, and ``d^2`` the greatest ``sum_r lambda_r ||Gamma_r||^2``.
    """

    #: The exponent that solutions report.
    p: float

    @property
    def is_convex(self) -> bool:
        """Whether it is a norm indeed. If not, it has no form in CVXPY, and needs a search."""
        return True

    @property
    def convex_hull(self) -> "BlockNorm":
        """The greatest norm that is nowhere above it."""
        return self

    @property
    @abstractmethod
    def is_sparse(self) -> bool:
        """Whether only kernels of largest ``||Gamma_r||`` are active, so that a few will do."""

    @property
    @abstractmethod
    def is_strictly_convex(self) -> bool:
        """Whether its unit ball has no flat face, so that a strict penalty fixes ``w``."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The norm, as a problem's one-line description has it."""

    @property
    @abstractmethod
    def laws(self) -> Laws:
        """The names of its optimality conditions."""

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """How to read the kernel weights."""

    @abstractmethod
    def value(self, block_norms: Vector) -> float:
        """Return ``s``."""

    @abstractmethod
    def dual_value(self, gamma_norms: Vector) -> float:
        """Return ``d``, the greatest ``sum_r ||w_r|| ||Gamma_r||`` at ``s = 1``."""

    @abstractmethod
    def bounding_norm(self, weights: Vector, block_norms: Vector) -> float:
        """Return the norm at which the objective of ``(lambda, c, b)`` is an upper bound."""

    @abstractmethod
    def weights_length(self, weights: Vector) -> float:
        """Return the factor by which the weights are too large for their set."""

    @abstractmethod
    def weights_from_blocks(self, block_norms: Vector) -> Vector:
        """Return the kernel weights (lambda) that are best for ``w``: equation (3.8)."""

    @abstractmethod
    def weights_from_dual(self, gamma_norms: Vector) -> Vector:
        """Return the kernel weights that are best for ``Gamma``."""

    @abstractmethod
    def settled_weights(self, weights: Vector, gamma_norms: Vector, caution: float) -> Vector:
        """Remove what only a solver's barrier adds to the weights; less so with ``caution``."""

    @abstractmethod
    def weights_error(self, weights: Vector, block_norms: Vector) -> float:
        """Return how far the weights are from being best for ``w``, as a relative error."""

    @abstractmethod
    def expression(self, block_norms: cp.Expression, norm: cp.Expression) -> list[cp.Constraint]:
        """Return CVXPY constraints that say ``value(block_norms) <= norm``."""

    @abstractmethod
    def dual_expression(
        self, gamma_norms: cp.Expression, dual_norm: cp.Expression
    ) -> list[cp.Constraint]:
        """Return CVXPY constraints that say ``dual_value(gamma_norms) <= dual_norm``."""
