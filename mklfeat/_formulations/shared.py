"""What the formulations have in common: their result, and blocks as matrices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from mklfeat._base import validation
from mklfeat._base.linalg import Indices, Vector
from mklfeat._duality.instance import Subproblem
from mklfeat._kernel_sets.matrices import Features
from mklfeat._norms.base import BlockNorm
from mklfeat._objective.base import Objective

BYTES_PER_ENTRY = 250  # of a constraint matrix, across CVXPY's and the solver's copies


@dataclass(frozen=True, eq=False)
class RawSolution:
    """A solved formulation's ``lambda``, norm ``s``, fitted values, ``b`` and dual point ``a``."""

    weights: Vector
    norm: float
    fitted: Vector
    intercept: float
    dual: Vector


@dataclass(frozen=True, eq=False)
class Program:
    """A CVXPY problem, its variables by name, and the way back from its solution."""

    problem: cp.Problem
    variables: dict[str, cp.Variable]
    read: Callable[[], RawSolution]


def features_of(subproblem: Subproblem) -> Features:
    """Factor the kernels, unless CVXPY could not hold the result."""
    features = subproblem.matrices.factored()
    validation.require_memory(
        BYTES_PER_ENTRY * features.rows.size,
        f"A CVXPY problem with {features.n_samples:,} samples and {len(features.rows):,} features",
        "Use solver='newton', or fewer rows.",
    )
    return features


def by_size(features: Features, vector: cp.Expression) -> Iterator[tuple[Indices, cp.Expression]]:
    """Yield the blocks of each size, and their parts of ``vector`` as the columns of a matrix.

    One constraint per size compiles a hundred times faster than one per block.
    """
    for size in np.unique(features.sizes):
        group = np.flatnonzero(features.sizes == size)
        part = vector if len(group) == len(features) else vector[features.members(group)]
        yield group, cp.reshape(part, (size, len(group)), order="F")


def point_from_blocks(
    features: Features, w: Vector, norm: BlockNorm, intercept: float, dual: Vector
) -> RawSolution:
    """Go from feature coefficients to kernel weights by equation (3.8)."""
    block_norms = np.sqrt(features.block_sums(w**2))
    fitted = features.rows.T @ w + intercept
    return RawSolution(
        norm.weights_from_blocks(block_norms), norm.value(block_norms), fitted, intercept, dual
    )


def intercept_of(objective: Objective) -> dict[str, cp.Variable]:
    """Return the variable ``b`` under its name, or nothing if the problem has no intercept."""
    return {"intercept": cp.Variable(name="b")} if objective.fit_intercept else {}
