"""The exchange method's pool: boxes of kernels, and perhaps some fixed kernels beside them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mklfeat import _cleaning
from mklfeat._box import Box, grid
from mklfeat._certificate import Answer, Model, evaluate
from mklfeat._continuum import atoms
from mklfeat._continuum.atoms import Atom
from mklfeat._continuum.search import Profile, find_peaks
from mklfeat._linalg import Matrix, Vector
from mklfeat._pools import Keys, Pool, Scan, restricted

_QUICK_RESOLUTION = 32


class ContinuumPool(Pool):
    """Its keys are :class:`Atom`. Member r is a box, or a fixed kernel if ``boxes[r]`` is None."""

    @property
    @abstractmethod
    def boxes(self) -> Sequence[Box | None]:
        """Each member's box."""

    @property
    @abstractmethod
    def widest(self) -> int:
        """The most grid points that a working set may take from one box."""

    @abstractmethod
    def profile(self, member: int, dual: Vector) -> Profile:
        """Return ``a' G(theta) a`` over one box."""

    @abstractmethod
    def images(self, keys: Keys, vector: Vector) -> Matrix:
        """Return the rows ``G(theta) vector``, keeping no matrix."""

    def _fixed(self) -> list[Atom]:
        return [Atom(member, ()) for member, box in enumerate(self.boxes) if box is None]

    def _grid(self, size: int) -> list[Atom]:
        return [
            atom
            for member, box in enumerate(self.boxes)
            if box is not None
            for atom in atoms.at(member, grid(box.dimension, size).reshape(-1, box.dimension))
        ]

    def scan(
        self,
        dual: Vector,
        q: float,
        *,
        near: Keys = (),
        slack: float = 1e-10,
        enough: float = np.inf,
    ) -> Scan:
        profiles = {r: self.profile(r, dual) for r, box in enumerate(self.boxes) if box is not None}
        return self._scan(profiles, dual, near, slack)

    quick_resolution = _QUICK_RESOLUTION

    def _scan(self, profiles: dict[int, Profile], dual: Vector, near: Keys, slack: float) -> Scan:
        keys = self._fixed()
        squares = list(self.blocks(keys).gamma_norms(dual) ** 2) if keys else []
        ceiling = max(squares, default=0.0)
        for member, profile in profiles.items():
            hints = np.reshape(
                [key.point for key in near if key.member == member], (-1, profile.dimension)
            )
            peaks = find_peaks(profile, hints, slack, most=2 * len(dual) + 2)
            keys += atoms.at(member, peaks.points)
            squares += list(peaks.values)
            ceiling = max(ceiling, peaks.ceiling)
        order = np.argsort(np.negative(squares), kind="stable")
        norms = np.sqrt(np.maximum(squares, 0))
        return Scan(float(np.sqrt(ceiling)), [keys[index] for index in order], norms[order])

    def first_keys(self, scan: Scan, p: float, size: int) -> Keys:
        return sorted({*self._grid(8), *scan.keys[:size]})

    def next_keys(self, kept: Keys, weights: Vector, scan: Scan, level: float) -> Keys:
        violators = [
            key for key, norm in zip(scan.keys, scan.gamma_norms, strict=True) if norm > level
        ]
        return sorted(
            {*kept, *violators[: len(kept) + 20], *atoms.stencils(kept, weights, scan.keys)}
        )

    def widened(self, keys: Keys, scan: Scan) -> Keys | None:
        boxes = sum(box is not None for box in self.boxes)
        size = 2 ** int(np.ceil(np.log2(2 * len(keys) / boxes)))
        wider = sorted({*keys, *self._fixed(), *self._grid(min(size, self.widest))})
        return wider if len(wider) > len(keys) else None

    def simplified(
        self, model: Model, keys: Keys, answer: Answer, accuracy: float
    ) -> tuple[Keys, Answer]:
        answer = _cleaning.fewest_atoms(model, answer, accuracy / 2)
        support = [keys[index] for index in np.flatnonzero(answer.weights)]
        answer = restricted(keys, answer, support)
        if answer.block_norms.any():
            for merged, weights in atoms.mergers(
                lambda some: self.images(some, answer.coef), support, answer.weights
            ):
                trial = evaluate(
                    replace(model, blocks=self.blocks(merged)),
                    weights,
                    answer.coef,
                    answer.intercept,
                )
                if _cleaning.first_good(model, [trial, answer], 2 * accuracy) is trial:
                    return merged, trial
        return support, answer
