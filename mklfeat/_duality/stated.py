"""What the certificate is given of a problem. ``Subproblem`` and ``Instance`` have these parts."""

from typing import Protocol

from mklfeat._bounds.norms import BlockNorm
from mklfeat._bounds.objective import Bounds
from mklfeat._kernel_sets.products.base import KernelMatrices
from mklfeat._kernel_sets.products.scan import Scannable


class Stated(Protocol):
    """A problem, apart from its kernels."""

    @property
    def bounds(self) -> Bounds:
        """The objective and its conjugate, from above."""

    @property
    def norm(self) -> BlockNorm:
        """The norm over the blocks, and its dual."""

    @property
    def negligible(self) -> float:
        """A charge for rounding below this share of a bound is not worth reducing."""


class OnList(Stated, Protocol):
    """A problem on a finite list of kernels."""

    @property
    def matrices(self) -> KernelMatrices:
        """Products with the kernels, and their rounding."""


class OnSet(Stated, Protocol):
    """A problem on a whole set of kernels, which may be a continuum."""

    @property
    def kernel_set(self) -> Scannable:
        """The set, which can say where ``a'G a`` is largest."""
