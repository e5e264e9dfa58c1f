"""``p = 1``: each ``theta`` is a kernel with the one feature ``phi(theta)`` (Corollary 4.1)."""

from dataclasses import dataclass

import numpy as np

from mklfeat._base.assumptions import Assumption, Assumptions, Ground
from mklfeat._base.box import Box, grid
from mklfeat._base.linalg import Matrix, Vector, inner
from mklfeat._kernel_sets.base import Keys, Scan
from mklfeat._kernel_sets.continuum.atoms import Atom
from mklfeat._kernel_sets.continuum.base import Continuum
from mklfeat._kernel_sets.continuum.search import Curvature, Profile
from mklfeat._kernel_sets.matrices import Features
from mklfeat._problems.functional.functionals import Functionals

_BUDGET = 2_000_000  # evaluations of Gamma in one proof
_MOST_ANCHORS = 512  # grid points that stay in every working set

_SEARCHED = Assumption(
    Ground.SEARCHED,
    "The lower bound rests on a search for the largest |Gamma|, which can miss a narrow peak. "
    "A bound on the second derivatives of phi (curvature=) makes it a proof.",
)


@dataclass(frozen=True, eq=False)
class MeasureSet(Continuum):
    """``curvature`` bounds the second derivatives of each ``phi_j`` along every axis."""

    functionals: Functionals
    curvature: Vector | None
    resolution: int

    @property
    def boxes(self) -> list[Box | None]:
        return [self.functionals.box]

    @property
    def widest(self) -> int:
        return self.resolution

    @property
    def assumptions(self) -> Assumptions:
        return (_SEARCHED,) if self.curvature is None else ()

    def parameters(self, keys: Keys) -> Matrix:
        """Return the user's parameters of these atoms."""
        box = self.functionals.box
        return box.parameters(np.reshape([key.point for key in keys], (-1, box.dimension)))

    def matrices(self, keys: Keys) -> Features:
        return Features(self.functionals(self.parameters(keys)), np.ones(len(keys), dtype=np.intp))

    def image(self, vector: Vector, key: Atom) -> Vector:
        row = self.functionals(self.parameters([key]))[0]
        return np.asarray(row * inner(row, vector))

    def next_keys(self, kept: Keys, weights: Vector, scan: Scan, level: float) -> Keys:
        # A few atoms barely span the data, and leave Gamma free to swing between them.
        anchors = self._grid(min(2 * self.functionals.count, _MOST_ANCHORS))
        return sorted({*super().next_keys(kept, weights, scan, level), *anchors})

    def profile(self, member: int, dual: Vector) -> Profile:
        box = self.functionals.box

        def squares(points: Matrix) -> Vector:
            return self.functionals.gamma(box.parameters(points), dual) ** 2

        mesh = grid(box.dimension, self.resolution)
        samples = squares(mesh.reshape(-1, box.dimension)).reshape(mesh.shape[:-1])
        if self.curvature is None:
            return Profile(squares, samples)
        bends = inner(np.abs(dual), self.curvature) * box.lengths**2
        # |Gamma| is the larger of Gamma and -Gamma, so it bends down no faster than they do.
        return Profile(squares, samples, lambda: Curvature(samples, bends, _BUDGET, of_root=True))
