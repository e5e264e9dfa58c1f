"""What the rest of the package may ask of the norm over the blocks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np

from mklfeat._base.assumptions import Assumptions
from mklfeat._base.linalg import Vector, p_norm

#: Dropping a block of this share of the longest costs about its square, which is below any tol.
_TRACE = 1e-5


def kernel_norm(weights: Vector, block_norms: Vector) -> float:
    """Return ``sqrt(c'Kc)``, which is ``sqrt(sum_r ||w_r||^2 / lambda_r)``."""
    active = weights > 0
    return p_norm(block_norms[active] / np.sqrt(weights[active]), 2)


def without_traces(block_norms: Vector, caution: float) -> Vector:
    """Set to zero the blocks so short that only a solver's barrier can be holding them up."""
    return np.where(caution * block_norms > _TRACE * block_norms.max(), block_norms, 0.0)


@dataclass(frozen=True)
class Laws:
    """The conditions that ``verify`` checks at an optimum, as a report words them."""

    weights: str | None
    gamma: str


class BlockNorm(ABC):
    """A norm ``s`` of the block norms ``||w_r||``, with its dual ``d`` and its kernel weights.

    By Lemma 3.1 it is also a set of weights: ``s^2`` is the least ``sum_r ||w_r||^2 / lambda_r``
    over that set, and ``d^2`` the greatest ``sum_r lambda_r ||Gamma_r||^2``.
    """

    #: The exponent that solutions report.
    p: float
    #: Whether the best weights follow from the ``||w_r||`` alone, without ``Gamma``.
    has_weights_in_blocks: ClassVar[bool] = True
    #: Whether ``s`` is all that the objective sees of the blocks.
    ties_blocks: ClassVar[bool] = True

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

    def dual_ceiling(self, gamma_norms: Vector) -> float:
        """Return :meth:`dual_value` with nothing left out, as a lower bound needs it."""
        return self.dual_value(gamma_norms)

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

    def weights_expression(self, weights: cp.Expression, multiple: Any) -> list[cp.Constraint]:
        """Return CVXPY constraints that put the weights in a ``multiple`` of their set."""
        raise NotImplementedError

    @property
    def is_maximum(self) -> bool:
        """Whether ``E_G`` is a maximum over the weights, so that other weights fall below it."""
        return self.p > 2

    @property
    def label(self) -> str | None:
        """What a plot calls it, if it is no finite p. It holds no text of the user's."""
        return None

    @property
    def assumptions(self) -> Assumptions:
        """What ``dual_ceiling`` takes on trust to be an upper bound."""
        return ()

    @property
    def sdp_obstacle(self) -> str | None:
        """Why ``E_G`` is no minimum over a convex set of weights, if it is not."""
        return None

    def weights_for(self, block_norms: Vector, gamma_norms: Vector) -> Vector:
        """Return the kernel weights of an answer whose ``w`` and ``Gamma`` are both known."""
        return self.weights_from_blocks(block_norms)

    def weights_towards(self, proportions: Vector) -> Vector | None:
        """Return the largest weights of the set that have these proportions, if any has."""
        return proportions / self.weights_length(proportions)

    def kernel_side_norm(self, weights: Vector, block_norms: Vector) -> float:
        """Return the norm at which ``E_G`` is evaluated."""
        return kernel_norm(weights, block_norms)

    def admits(self, weights: Vector) -> bool:
        """Tell whether the weights, once divided by their length, lie in the set."""
        return True

    def infeasibility(self, weights: Vector) -> float:
        """Return how far such weights are outside the set, relative to their size."""
        return 0.0

    def is_attained(self, weights: Vector, block_norms: Vector) -> bool:
        """Tell whether these are the best weights, rather than stand-ins for infinite ones."""
        return True

    def notes_on(self, weights: Vector, block_norms: Vector) -> tuple[str, ...]:
        """Return how to read the kernel weights of an answer."""
        if self.is_attained(weights, block_norms):
            return self.notes
        return (
            *self.notes,
            "A block has Gamma_r = 0, or nearly, but not w_r = 0. Its best weight is infinite, so "
            "E_G is not attained; the finite one given here has the value shown.",
        )
