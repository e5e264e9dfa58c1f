"""The set of kernels that a working set is drawn from: a list, or a continuum."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mklfeat._base.assumptions import Assumptions
from mklfeat._base.linalg import Vector
from mklfeat._bounds.norms import BlockNorm
from mklfeat._bounds.records import Lengths
from mklfeat._kernel_sets.folds import HeldOut, Split
from mklfeat._kernel_sets.lists import KernelList
from mklfeat._kernel_sets.matrices import KernelMatrices
from mklfeat._kernel_sets.near_dual import NearDual
from mklfeat.kernels._base import Kernel
from mklfeat.kernels._family import Family
from mklfeat.kernels._rows import Rows

#: Names of kernels: positions in a list, or parameters in a family.
Keys: TypeAlias = Sequence[Any]

#: By default a search may overstate the largest ``a' G a`` by this fraction, far below any tol.
EXACT_SLACK = 1e-10
#: For a scan that only ranks the kernels, and bounds nothing.
RANKING_SLACK = 1e-2
#: For a scan that only sets a scale.
SCALE_SLACK = 0.1


@dataclass(frozen=True, eq=False)
class Scan:
    """``||Gamma||`` over the whole set, and the kernels where it is largest, largest first.

    ``dual_norm`` bounds the dual norm of ``||Gamma||`` only if the scan is ``complete``, and then
    only to rounding: see :meth:`KernelSet.ceiling`.
    """

    dual_norm: float
    keys: Keys
    gamma_norms: Vector
    complete: bool = True
    #: The most that rounding can have taken from ``dual_norm ** 2`` in a search's own formula.
    error: float = 0.0

    @classmethod
    def of_list(cls, gamma_norms: Vector, norm: BlockNorm) -> "Scan":
        """Rank the kernels of a list, given each one's ``||Gamma_r||``."""
        order = np.argsort(-gamma_norms, kind="stable")
        return cls(norm.dual_value(gamma_norms), order.tolist(), gamma_norms[order])


class KernelSet(ABC):
    """A set of kernels on m samples, each named by a key."""

    #: Whether the keys are parameters, which can move and merge, rather than places in a list.
    is_continuous = False

    @property
    def assumptions(self) -> Assumptions:
        """What a complete scan takes on trust."""
        return ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its solutions should know, though the bounds hold."""
        return ()

    @property
    def extra_features(self) -> int:
        """About how many features a working set has, beyond one for each kernel."""
        return 0

    @property
    def is_steep(self) -> bool:
        """Whether it is a list, in which some kernel has steep features."""
        return False

    @abstractmethod
    def matrices(self, keys: Keys) -> KernelMatrices:
        """Return the named kernels."""

    def image(self, vector: Vector, key: Any) -> Vector:
        """Return one kernel's ``G vector``."""
        return np.asarray(self.matrices([key]).images(vector)[0])

    @abstractmethod
    def scan(
        self,
        dual: Vector,
        norm: BlockNorm,
        *,
        near: Keys = (),
        slack: float = EXACT_SLACK,
        enough: float = np.inf,
    ) -> Scan:
        """Ask which kernels have the largest ``a' G a``.

        A search looks closely ``near`` some kernels, may overstate the maximum by the fraction
        ``slack``, and may stop, incomplete, once it has found a norm above ``enough``.
        """

    def ceiling(
        self, dual: NearDual, scan: Scan, norm: BlockNorm, near: Keys, *, sharp: bool
    ) -> Lengths:
        """Raise a complete scan's dual norm by what rounding can have taken.

        A search visits kernels without number, so this is measured on those ``near`` its peaks.
        """
        matrices = self.matrices(near or scan.keys[:1])
        computed = matrices.gamma_norms(dual.point)
        ceilings = dual.ceilings(matrices, None if sharp else computed)
        measured = max(float(np.max(ceilings**2 - computed**2)), 0.0)
        return Lengths(math.sqrt(scan.dual_norm**2 + scan.error + measured))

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

    @property
    def every_key(self) -> Keys:
        """All the kernels, for a set that is a list."""
        raise TypeError("A continuum of kernels cannot be listed.")

    def shows_rank(self, condition: float) -> bool:
        """Tell whether it is a list, each of whose kernels has all its dimensions in plain view."""
        return False

    def unabridged(self) -> "KernelSet | None":
        """Return the same set with slower, tighter bounds, if these leave something out."""
        return None

    def is_whole(self, keys: Keys) -> bool:
        """Tell whether there is no kernel left to add."""
        return False


class GivenSet(KernelSet):
    """A set as a user gives it to ``Problem``, with what a solution shows of it."""

    @property
    @abstractmethod
    def members(self) -> tuple[Kernel | Family, ...] | None:
        """The kernels and families, or None if they came as matrices."""

    @property
    @abstractmethod
    def rows(self) -> Rows | None:
        """The inputs that the kernels read, or None if they came as matrices."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The set, as a problem's one-line description has it."""

    @abstractmethod
    def keys_at(self, parameters: Any, coef: Vector | None = None) -> Keys:
        """Return the kernels that a user's weights refer to, given the user's ``atoms``.

        ``coef``, the ``c`` that goes with them, can tell which family an atom is of.
        """

    @abstractmethod
    def shown_keys(self, keys: Keys) -> Keys:
        """Return the kernels that a solution on ``keys`` lists."""

    @abstractmethod
    def as_list(self, keys: Keys) -> KernelList:
        """Return the kernels of ``keys_at`` or ``shown_keys`` as a finite list."""

    @abstractmethod
    def renormalized(self, normalize: bool) -> "GivenSet":
        """Return the same kernels, with or without trace normalisation."""

    @abstractmethod
    def for_outputs(self, n_outputs: int) -> "GivenSet":
        """Return the same kernels, acting on so many outputs. Its lists stay those of one."""

    @abstractmethod
    def split(self, split: Split, normalize: bool) -> tuple["GivenSet", HeldOut]:
        """Return the set as if only the training rows had been given, and the other rows."""

    def atoms_of(self, keys: Keys) -> Any:
        """Return the parameters of these kernels, as ``Solution.atoms`` has them."""
        return None

    def profile_of(self, keys: Keys, coef: Vector) -> Callable[[Any, int], Vector] | None:
        """Return ``theta -> ||Gamma(theta)||``, if the kernels have parameters."""
        return None
