"""A problem to solve: kernels, an objective and a norm."""

from dataclasses import dataclass

from mklfeat._base.assumptions import Assumptions, together
from mklfeat._bounds.norms import BlockNorm
from mklfeat._bounds.objective import Bounds
from mklfeat._kernel_sets.base import KernelSet
from mklfeat._kernel_sets.products.base import KernelMatrices
from mklfeat._kernel_sets.products.scan import Keys
from mklfeat._objective.base import Objective


@dataclass(frozen=True, eq=False)
class Subproblem:
    """The problem on a few of its kernels, which a solver is handed."""

    matrices: KernelMatrices
    objective: Objective
    norm: BlockNorm
    #: If rounding widens a bound by less than this share of it, slower products are not tried.
    negligible: float = 0.0

    @property
    def bounds(self) -> Bounds:
        """The only part of the objective that the certificate sees."""
        return self.objective.bounds


@dataclass(frozen=True, eq=False)
class Instance:
    """The whole problem, on every kernel of its set."""

    kernel_set: KernelSet
    objective: Objective
    norm: BlockNorm
    #: If rounding widens a bound by less than this share of it, slower products are not tried.
    negligible: float = 0.0

    @property
    def bounds(self) -> Bounds:
        """The only part of the objective that the certificate sees."""
        return self.objective.bounds

    @property
    def is_convex(self) -> bool:
        """Whether one convex problem states it. If not, no single dual point closes the gap."""
        return self.objective.is_convex and self.norm.is_convex

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its solutions should know, though the bounds hold."""
        return (*self.objective.notes, *self.objective.unpenalized.notes, *self.kernel_set.notes)

    @property
    def assumptions(self) -> Assumptions:
        """What every bound on it takes on trust, whatever the points behind it."""
        return together(
            self.objective.assumptions,
            self.objective.unpenalized.assumptions,
            self.norm.assumptions,
            self.kernel_set.assumptions,
        )

    def subproblem(self, keys: Keys) -> Subproblem:
        """Return the problem on these kernels alone."""
        matrices = self.kernel_set.matrices(keys)
        return Subproblem(matrices, self.objective, self.norm, self.negligible)
