"""Adaptive quadrature that keeps its nodes, so that a problem can be solved on them.

Each cell carries a Gauss rule. Its error along an axis is estimated by the Lobatto rule of the
same degree. On a smooth function the two err in opposite directions, and as Lobatto's nodes reach
the cell's faces, a jump cannot hide between two cells.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import TypeAlias

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_jacobi

from mklfeat._base.box import Box, mesh
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._problems.functional.functionals import Density

#: Maps k parameters to the values of n functions, of shape (k, n).
Integrand: TypeAlias = Callable[[Matrix], Matrix]
#: Nodes in the unit interval, and their weights.
_Line: TypeAlias = tuple[Vector, Vector]

_BATCH_NODES = 2**13
_MOST_PASSES = 200
#: Nodes keep this many floats from the box's faces. The check keeps further off, so that it
#: disagrees if a pole has mass where floating point cannot go.
_CLEARANCE, _CHECK_CLEARANCE = 4, 256


@cache
def _lines(dimension: int) -> tuple[_Line, _Line]:
    """Return the Gauss and Lobatto rules; fewer nodes a side in more dimensions."""
    order = {1: 6, 2: 4, 3: 4}.get(dimension, 2)
    nodes, weights = legendre.leggauss(order)
    polynomial = legendre.Legendre.basis(order)
    closed = np.concatenate([[-1], roots_jacobi(order - 1, 1, 1)[0], [1]])  # where P' = 0
    lobatto = (closed + 1) / 2, 1 / (order * (order + 1) * polynomial(closed) ** 2)
    return ((nodes + 1) / 2, weights / 2), lobatto


@dataclass(frozen=True, eq=False)
class Rule:
    """Cells that tile the unit cube, each of shape (d,), and with them a rule for ``nu``."""

    box: Box
    density: Density | None
    origins: Matrix
    widths: Matrix

    @classmethod
    def uniform(cls, box: Box, density: Density | None, size: int) -> "Rule":
        """Return a rule of about ``size`` nodes."""
        order = len(_lines(box.dimension)[0][0])
        cells = 2 ** max(round(np.log2(size) / box.dimension - np.log2(order)), 0)
        origins = mesh([np.arange(cells) / cells] * box.dimension).reshape(-1, box.dimension)
        return cls(box, density, origins, np.full_like(origins, 1 / cells))

    def cut_at(self, points: Vector) -> "Rule":
        """Return a rule on an interval whose cells also end at these fractions of its length."""
        cuts = points if self.density is None else 2 / np.pi * np.arcsin(np.sqrt(points))
        edges = np.unique(np.concatenate([self.origins[:, 0], cuts, [1]]))[:, None]
        return replace(self, origins=edges[:-1], widths=np.diff(edges, axis=0))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(len(self.origins) * len(self._gauss[0][0]) ** self.box.dimension)

    @property
    def _gauss(self) -> list[_Line]:
        return [_lines(self.box.dimension)[0]] * self.box.dimension

    @cached_property
    def nodes(self) -> tuple[Matrix, Vector]:
        """The parameters ``theta_i`` and the weights ``nu_i``, cell by cell."""
        return self._placed(self._gauss)

    def _placed(self, lines: Sequence[_Line], clearance: int = _CLEARANCE) -> tuple[Matrix, Vector]:
        dimension = self.box.dimension
        offsets = mesh([nodes for nodes, _ in lines]).reshape(-1, dimension)
        shares = reduce(np.multiply.outer, [weights for _, weights in lines]).ravel()
        widths = self.widths[:, None]
        # Stay just inside each cell: a jump on its face, or a pole on the box's, is no error.
        margin = np.minimum(1e-13, 1e-3 * widths)
        points = self.origins[:, None] + np.clip(offsets * widths, margin, widths - margin)
        points = points.reshape(-1, dimension)
        weights = np.outer(self.widths.prod(axis=1), shares).ravel()

        ends = np.array(self.box.sides).T
        gaps = clearance * np.spacing(np.maximum(np.abs(ends), 1e-100))
        inside = ends + [[1], [-1]] * np.minimum(gaps, self.box.lengths / 4)
        if self.density is None:
            theta = np.clip(ends[0] + points * self.box.lengths, *inside)
            return theta[:, 0] if self.box.scalar else theta, weights * self.box.lengths.prod()
        # Densities often have a root or a pole at an end, which this substitution smooths.
        theta = np.clip(ends[0] + np.sin(np.pi / 2 * points) ** 2 * self.box.lengths, *inside)
        weights *= (np.pi * np.sqrt((theta - ends[0]) * (ends[1] - theta))).prod(axis=1)
        theta = theta[:, 0] if self.box.scalar else theta
        return theta, weights * self.density(theta)

    def _cells(self, chosen: slice) -> "Rule":
        return replace(self, origins=self.origins[chosen], widths=self.widths[chosen])

    def _sums(
        self, integrand: Integrand, lines: Sequence[_Line], clearance: int = _CLEARANCE
    ) -> Matrix:
        """Return each cell's integrals, of shape (cells, n)."""
        batch = max(_BATCH_NODES * len(self.origins) // self.size, 1)
        parts = []
        for start in range(0, len(self.origins), batch):
            cells = self._cells(slice(start, start + batch))
            theta, weights = cells._placed(lines, clearance)
            terms = integrand(theta) * weights[:, None]
            parts.append(terms.reshape(len(cells.origins), -1, terms.shape[1]).sum(axis=1))
        return np.concatenate(parts)

    def integrate(self, integrand: Integrand) -> Vector:
        """Return the integrals with respect to ``nu``."""
        return np.asarray(self._sums(integrand, self._gauss).sum(axis=0))

    def errors(self, integrand: Integrand) -> Matrix:
        """Estimate each cell's error along each axis, summed over the functions."""
        sums, gauss = self._sums(integrand, self._gauss), self._gauss
        lobatto = _lines(self.box.dimension)[1]
        others = (
            self._sums(integrand, [*gauss[:axis], lobatto, *gauss[axis + 1 :]], _CHECK_CLEARANCE)
            for axis in range(self.box.dimension)
        )
        return np.column_stack([np.abs(other - sums).sum(axis=1) for other in others])

    def refined(self, integrand: Integrand, goal: float, most: int) -> tuple["Rule", float]:
        """Halve the worst cells until the error is ``goal`` or there are ``most`` nodes.

        Return the rule, which is this one if nothing was halved, and its estimated error.
        """
        rule, errors = self, self.errors(integrand)
        for _ in range(_MOST_PASSES):
            # A cell that floating point cannot halve keeps its error, and is left alone.
            curable = np.where(rule.widths > 2**-46 * rule.origins, errors, 0)
            totals = curable.sum(axis=1)
            room = (most - rule.size) * len(totals) // rule.size
            if totals.sum() <= max(goal - errors.sum() + totals.sum(), goal / 4) or room <= 0:
                break
            order = np.argsort(-totals, kind="stable")
            count = np.searchsorted(np.cumsum(totals[order]), 0.8 * totals.sum()) + 1
            worst, rest = np.split(order, [min(count, room)])
            step = (
                np.eye(self.box.dimension)[curable[worst].argmax(axis=1)] * rule.widths[worst] / 2
            )
            halves = replace(
                rule,
                origins=np.vstack([rule.origins[worst], rule.origins[worst] + step]),
                widths=np.tile(rule.widths[worst] - step, (2, 1)),
            )
            errors = np.vstack([errors[rest], halves.errors(integrand)])
            rule = replace(
                rule,
                origins=np.vstack([rule.origins[rest], halves.origins]),
                widths=np.vstack([rule.widths[rest], halves.widths]),
            )
        return rule, float(errors.sum())
