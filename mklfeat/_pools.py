"""The set of kernels that a working set is drawn from: a list here, a continuum elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from mklfeat import _cleaning
from mklfeat._blocks import Blocks
from mklfeat._certificate import Answer, Bound, Model
from mklfeat._linalg import Vector, p_norm
from mklfeat._sources import Source

#: Names of kernels: positions in a list, or parameters in a family.
Keys: TypeAlias = Sequence[Any]

_LEAST_ROOM = 30  # a round adds as many kernels as are active, and at least this many


@dataclass(frozen=True, eq=False)
class Scan:
    """``||Gamma||`` over the whole set, and the kernels where it is largest, largest first.

    ``dual_norm`` bounds the q-norm of ``||Gamma||`` only if the scan is ``complete``.
    """

    dual_norm: float
    keys: Keys
    gamma_norms: Vector
    complete: bool = True


class Pool(ABC):
    """A set of kernels on m samples."""

    @property
    def caveat(self) -> str | None:
        """Why a complete scan is not a proof, if it is not."""
        return None

    @abstractmethod
    def blocks(self, keys: Keys) -> Blocks:
        """Return the named kernels."""

    @abstractmethod
    def scan(
        self,
        dual: Vector,
        q: float,
        *,
        near: Keys = (),
        slack: float = 1e-10,
        enough: float = np.inf,
    ) -> Scan:
        """Ask which kernels have the largest ``a' G a``.

        A search looks closely ``near`` some kernels, may overstate the maximum by the fraction
        ``slack``, and may stop, incomplete, once it has found a norm above ``enough``.
        """

    @abstractmethod
    def first_keys(self, scan: Scan, p: float, size: int) -> Keys:
        """Return a first working set of about ``size`` kernels."""

    @abstractmethod
    def next_keys(self, kept: Keys, weights: Vector, scan: Scan, level: float) -> Keys:
        """Return the ``kept`` kernels, which have these weights, and some promising others."""

    @abstractmethod
    def widened(self, keys: Keys, scan: Scan) -> Keys | None:
        """Return about twice as many kernels, or None if there are no more to be had."""

    @abstractmethod
    def simplified(
        self, model: Model, keys: Keys, answer: Answer, accuracy: float, bound: Bound
    ) -> tuple[Keys, Answer]:
        """Return an answer on as few kernels as the accuracy allows."""

    def survey(
        self, model: Model, keys: Keys, dual: Vector, slack: float, margin: float
    ) -> tuple[Vector, Scan]:
        """Return ``||Gamma_r||`` on a working set, and a scan for kernels ``margin`` above that."""
        norms = model.blocks.gamma_norms(dual)
        enough = float(norms.max()) * (1 + margin)
        return norms, self.scan(dual, model.q, near=keys, slack=slack, enough=enough)

    def resumed_keys(self, keys: Keys, weights: Vector, scan: Scan) -> Keys:
        """Return the working set with which to start on a nearby ``mu``."""
        return keys

    def is_whole(self, keys: Keys) -> bool:
        """Tell whether there is no kernel left to add."""
        return False


def restricted(keys: Keys, answer: Answer, onto: Sequence[Hashable]) -> Answer:
    """Rewrite an answer for another list of kernels, which includes its active ones."""
    places = {key: place for place, key in enumerate(onto)}
    weights, block_norms = np.zeros((2, len(onto)))
    for index in np.flatnonzero(answer.weights).tolist():
        weights[places[keys[index]]] = answer.weights[index]
        block_norms[places[keys[index]]] = answer.block_norms[index]
    return replace(answer, weights=weights, block_norms=block_norms)


@dataclass(frozen=True, eq=False)
class FinitePool(Pool):
    """A list of kernels, named by position."""

    source: Source

    def blocks(self, keys: Keys) -> Blocks:
        return self.source.blocks.take(np.array(keys))

    def scan(
        self, dual: Vector, q: float, *, near: Keys = (), slack: float = 0, enough: float = np.inf
    ) -> Scan:
        norms = self.source.blocks.gamma_norms(dual)
        order = np.argsort(-norms, kind="stable")
        return Scan(p_norm(norms, q), order.tolist(), norms[order])

    def first_keys(self, scan: Scan, p: float, size: int) -> Keys:
        # For p > 1 every kernel is active.
        return sorted(scan.keys if p > 1 or len(scan.keys) <= 1.5 * size else scan.keys[:size])

    def next_keys(self, kept: Keys, weights: Vector, scan: Scan, level: float) -> Keys:
        room, known = max(int(np.count_nonzero(weights)), _LEAST_ROOM), set(kept)
        others = [key for key in scan.keys[: len(kept) + room] if key not in known]
        return sorted([*kept, *others[:room]])

    def resumed_keys(self, keys: Keys, weights: Vector, scan: Scan) -> Keys:
        active = [keys[index] for index in np.flatnonzero(weights).tolist()]
        return sorted({*active, *scan.keys[: len(active) + len(active) // 4 + 4]})

    def survey(
        self, model: Model, keys: Keys, dual: Vector, slack: float, margin: float
    ) -> tuple[Vector, Scan]:
        scan = self.scan(dual, model.q)
        norms = np.empty(len(scan.keys))
        norms[scan.keys] = scan.gamma_norms
        return norms[keys], scan

    def widened(self, keys: Keys, scan: Scan) -> Keys | None:
        return None if self.is_whole(keys) else sorted({*keys, *scan.keys[: 2 * len(keys)]})

    def simplified(
        self, model: Model, keys: Keys, answer: Answer, accuracy: float, bound: Bound
    ) -> tuple[Keys, Answer]:
        return keys, _cleaning.fewest_atoms(model, answer, accuracy)

    def is_whole(self, keys: Keys) -> bool:
        return len(keys) == len(self.source.blocks)
