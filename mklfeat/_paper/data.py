"""The small instances that the claims share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mklfeat._base.linalg import Matrix, Vector
from mklfeat._problems.problem import Problem
from mklfeat.penalties import Norm


@dataclass(frozen=True)
class Example:
    """Blocks of features ``F_r``, each with a row per sample, and the targets."""

    blocks: list[Matrix]
    y: Vector

    @property
    def grams(self) -> list[Matrix]:
        return [block @ block.T for block in self.blocks]

    def kernel(self, weights: Any) -> Matrix:
        """Return ``K = sum_r lambda_r G_r``."""
        return np.tensordot(weights, self.grams, 1)

    def gamma(self, coef: Vector) -> Matrix:
        """Return ``Gamma_r = F_r' c``, one to a row; the blocks must be of one width."""
        return np.array([block.T @ coef for block in self.blocks])

    def gamma_norms(self, coef: Vector) -> Vector:
        return np.asarray(np.linalg.norm(self.gamma(coef), axis=1))

    def fitted(self, w: Any) -> Any:
        """Return ``z = sum_r F_r w_r``, in NumPy or in CVXPY."""
        return sum(block @ w[r] for r, block in enumerate(self.blocks))

    def problem(self, **options: Any) -> Problem:
        return Problem.from_features(self.blocks, self.y, **options)

    def root(self, **options: Any) -> Problem:
        """Return the problem with ``B(t) = sqrt(t)``."""
        return self.problem(penalty=Norm(), **options)


def scalars(features: Any, y: Any) -> Example:
    """Return an instance with one feature to a block."""
    return Example([np.array(f, dtype=float)[:, None] for f in features], np.array(y, dtype=float))


def drawn(m: int, n: int, width: int) -> Example:
    """Return n seeded Gaussian blocks; their Gram matrices are definite if ``width >= m``."""
    random = np.random.default_rng(0)
    return Example(list(random.normal(size=(n, m, width))), 3 * random.normal(size=m))


#: At mu = 1 the value is 16/3, at w = (1/3, 1).
PATH = scalars([[2, 1], [1, 0]], [3, -1])
#: One sample and one feature, with G = y = 1.
UNIT = scalars([[1]], [1])
#: Two definite kernels, so that a scan covers all their weights.
PAIR = drawn(4, 2, 5)
#: Three definite kernels.
TRIPLE = drawn(5, 3, 6)


def ramp(theta: Vector) -> Matrix:
    """The one functional ``phi(theta) = theta``."""
    return theta[:, None]


def moments(theta: Vector) -> Matrix:
    """The functionals ``phi = (1, theta, theta^2)``."""
    return np.vander(theta, 3, increasing=True)


#: On [-1, 1], the moments whose dual function is the Chebyshev polynomial ``1 - 2 theta^2``.
MOMENTS = np.array([1.0, 0.0, -2.0])
