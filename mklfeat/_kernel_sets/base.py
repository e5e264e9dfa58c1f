"""The set of kernels that a solver draws its working sets from: a list, or a continuum."""

from abc import abstractmethod

from mklfeat._base.linalg import Vector
from mklfeat._bounds.norms import BlockNorm
from mklfeat._kernel_sets.products.scan import Keys, Scan, Scannable


class KernelSet(Scannable):
    """What solvers ask of a set beyond its scan. No bound rests on the answers about keys."""

    #: Whether the keys are parameters, which can move and merge, rather than places in a list.
    is_continuous = False

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its solutions should know, though the bounds hold."""
        return ()

    @property
    def extra_features(self) -> int:
        """About how many features a working set has, beyond one for each kernel."""
        return 0

    @abstractmethod
    def first_keys(self, scan: Scan, norm: BlockNorm, size: int) -> Keys:
        """Return a first working set of about ``size`` kernels."""

    @abstractmethod
    def next_keys(self, kept: Keys, weights: Vector, scan: Scan, level: float) -> Keys:
        """Return the ``kept`` kernels, which have these weights, and some promising others."""

    @abstractmethod
    def widened(self, keys: Keys, scan: Scan) -> Keys | None:
        """Return about twice as many kernels, or None if there are no more to be had."""

    def resumed_keys(self, keys: Keys, weights: Vector, scan: Scan) -> Keys:
        """Return the working set with which to start on a nearby ``mu``."""
        return keys

    def shows_rank(self, condition: float) -> bool:
        """Tell whether it is a list, each of whose kernels has all its dimensions in plain view."""
        return False

    def unabridged(self) -> "KernelSet | None":
        """Return the same set with slower, tighter bounds, if these leave something out."""
        return None

    def is_whole(self, keys: Keys) -> bool:
        """Tell whether there is no kernel left to add."""
        return False
