"""What the formulations have in common: their result, and blocks as matrices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from mklfeat._base import validation
from mklfeat._base.linalg import Indices, Matrix, Vector, pivoted_factor
from mklfeat._bounds.unpenalized import UnpenalizedPart
from mklfeat._convex.backend.coefficients import BYTES_PER_ENTRY
from mklfeat._duality.instance import Subproblem
from mklfeat._formulations.equilibration import Equilibrated
from mklfeat._kernel_sets import forming
from mklfeat._kernel_sets.products.base import Blocks, KernelMatrices
from mklfeat._kernel_sets.products.features import Features
from mklfeat._norms.weights import weights_of


@dataclass(frozen=True, eq=False)
class RawSolution:
    """A solved formulation's ``lambda``, norm ``s``, fitted values, ``beta`` and dual ``a``."""

    weights: Vector
    norm: float
    fitted: Vector
    free_coef: Vector
    dual: Vector
    #: Each ``||w_r||``, if the formulation has them.
    block_norms: Vector | None = None
    #: Where features are steep, ``a`` has lost the ``w_r`` and ``||Gamma_r||``. These keep them.
    blocks: Blocks | None = None
    gamma_norms: Vector | None = None

    @property
    def is_finite(self) -> bool:
        parts = (part for part in vars(self).values() if not isinstance(part, dict | None))
        return all(np.isfinite(part).all() for part in parts)

    def gamma_norms_in(self, matrices: KernelMatrices) -> Vector:
        """Return each ``||Gamma_r||`` of the dual point."""
        return matrices.gamma_norms(self.dual) if self.gamma_norms is None else self.gamma_norms

    @classmethod
    def of_blocks(
        cls,
        subproblem: Subproblem,
        block_norms: Vector,
        fitted: Vector,
        free_coef: Vector,
        dual: Vector,
    ) -> "RawSolution":
        """Go from the block norms to the kernel weights, as in equation (3.8)."""
        norm = subproblem.norm
        weights = weights_of(norm).from_both(block_norms, subproblem.matrices.gamma_norms(dual))
        return cls(weights, norm.value(block_norms), fitted, free_coef, dual, block_norms)


@dataclass(frozen=True, eq=False)
class Program:
    """A CVXPY problem, its variables by name, and the way back from its solution."""

    problem: cp.Problem
    variables: dict[str, cp.Variable]
    read: Callable[[], RawSolution]
    #: Reads the solved ``w``, if the formulation has one.
    blocks: Callable[[], Vector] | None = None


def features_of(subproblem: Subproblem) -> Features:
    """Factor the kernels, unless CVXPY could not hold the result."""
    features = forming.factored(subproblem.matrices)
    validation.require_memory(
        BYTES_PER_ENTRY * int(np.count_nonzero(features.rows)),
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
    subproblem: Subproblem,
    features: Features,
    w: Vector,
    gamma: Vector,
    free_coef: Vector,
    dual: Vector,
) -> RawSolution:
    """Go from ``w`` to kernel weights by equation (3.8). ``gamma`` is the solver's own ``F'a``."""
    block_norms = np.sqrt(features.block_sums(w**2))
    fitted = features.rows.T @ w + subproblem.objective.unpenalized.values(free_coef)
    point = RawSolution.of_blocks(subproblem, block_norms, fitted, free_coef, dual)
    if not isinstance(features, Equilibrated):
        return point
    gamma_norms = np.sqrt(features.block_sums(gamma**2))
    weights = weights_of(subproblem.norm).from_both(block_norms, gamma_norms)
    return replace(point, weights=weights, blocks=features.own_blocks(w), gamma_norms=gamma_norms)


def cone_multipliers(features: Features, cones: Sequence[cp.SOC]) -> Vector:
    """Return the multiplier of each feature's entry, in cones that were made :func:`by_size`."""
    found = np.empty(len(features.rows))
    for size, cone in zip(np.unique(features.sizes), cones, strict=True):
        members = features.members(np.flatnonzero(features.sizes == size))
        found[members] = -np.ravel(cone.dual_value[1], order="F")
    return found


class FreeVariables:
    """``beta`` in CVXPY, under the names and in the shapes that a solution has it."""

    def __init__(self, part: UnpenalizedPart) -> None:
        self._part, outputs = part, (part.n_outputs,) * (part.n_outputs > 1)
        self.by_name: dict[str, cp.Variable] = {}
        if part.has_intercept:
            self.by_name["intercept"] = cp.Variable(outputs, name="b")
        if part.has_covariates:
            count = part.columns.shape[1] - part.has_intercept
            self.by_name["unpenalized_coef"] = cp.Variable((count, *outputs), name="beta")

    def added_to(self, function: cp.Expression) -> cp.Expression:
        """Return ``function + Z beta + offset``."""
        part, variables = self._part, list(self.by_name.values())
        if part.is_one_number:
            function = sum(variables, function)
        else:
            rows = [cp.reshape(each, (-1, part.n_outputs), order="C") for each in variables]
            function = function + cp.vec(part.columns @ cp.vstack(rows), order="C")
        return function + part.offset if part.has_offset else function

    @property
    def value(self) -> Vector:
        """The solved ``free_coef``."""
        return np.concatenate([[], *(np.ravel(each.value) for each in self.by_name.values())])


def factor_of_sum(matrices: KernelMatrices, weights: Vector) -> Matrix:
    """Return ``M`` with ``M M' = K``: the features if they are few, else one pivoted Cholesky."""
    if matrices.n_entries < matrices.n_samples**2:
        return forming.span(matrices, weights)
    return pivoted_factor(forming.combine(matrices, weights).T)
