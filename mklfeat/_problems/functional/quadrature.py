"""Adaptive quadrature that keeps its nodes, so that a problem can be solved on them.

Each cell carries a Gauss rule. Its error along an axis is estimated by the Lobatto rule of the
same degree. On a smooth function the two err in opposite directions, and as Lobatto's nodes reach
the cell's faces, a jump cannot hide between two cells. What is narrow can hide from both. So each
cell is also integrated in many small parts, whose nodes are none of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_jacobi

from mklfeat._base.box import Box, mesh
from mklfeat._base.linalg import Indices, Matrix, Vector
from mklfeat._problems.functional.functionals import Density
from mklfeat._problems.functional.pieces import Pieces

#: Maps k parameters to the values of n functions, of shape (k, n).
Integrand: TypeAlias = Callable[[Matrix], Matrix]

_BATCH_NODES = 2**13  # evaluated at once
_MOST_PASSES = 200  # of refinement; each brings the cell beside a pole only twice as near
_BULK = 0.8  # each pass halves the worst cells, which hold this share of the error
_LEAST_WIDTH = 2**-46  # of a cell's position: floating point cannot halve a narrower one
_INCURABLE_ROOM = 1 / 4  # of the goal, which the other cells aim at if such cells use it all up
#: Nodes stay this far inside a cell, or this share of a narrow one, so that a jump on its face,
#: or a pole on the box's, is no error.
_MARGIN, _MARGIN_SHARE = 1e-13, 1e-3
_SAME_EDGE = 1e-15  # a cut this near a face of its cell lies on it, to rounding
_NEAR_ZERO = 1e-100  # stands in for a face at 0, where a pole would overflow at the next float
#: Nodes keep this many floats from the box's faces. The check keeps further off, so that it
#: disagrees if a pole has mass where floating point cannot go.
_CLEARANCE, _CHECK_CLEARANCE = 4, 256


class _Line(NamedTuple):
    """A rule on the unit interval."""

    nodes: Vector
    weights: Vector


class Nodes(NamedTuple):
    """The parameters ``theta_i`` and the weights ``nu_i`` of a rule."""

    theta: Matrix
    weights: Vector


class Refinement(NamedTuple):
    """A rule, and its estimated error on the functions that it was refined for."""

    rule: "Rule"
    error: float


def _order(dimension: int) -> int:
    """Return the number of Gauss nodes along a cell's side; fewer in more dimensions."""
    return {1: 6, 2: 4, 3: 4}.get(dimension, 2)


@cache
def _gauss_line(order: int) -> _Line:
    nodes, weights = legendre.leggauss(order)
    return _Line((nodes + 1) / 2, weights / 2)


@cache
def _lobatto_line(order: int) -> _Line:
    """Return the Lobatto rule of the same degree as ``order`` Gauss nodes."""
    polynomial = legendre.Legendre.basis(order)
    nodes = np.concatenate([[-1], roots_jacobi(order - 1, 1, 1)[0], [1]])  # where P' = 0
    return _Line((nodes + 1) / 2, 1 / (order * (order + 1) * polynomial(nodes) ** 2))


def _parts(counts: Indices) -> tuple[Indices, Indices]:
    """For cells in so many parts each, return every part's cell, and its number within that."""
    cell = np.repeat(np.arange(len(counts)), counts)
    return cell, np.arange(len(cell)) - (np.cumsum(counts) - counts)[cell]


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
        order = _order(box.dimension)
        cells = 2 ** max(round(np.log2(size) / box.dimension - np.log2(order)), 0)
        origins = mesh([np.arange(cells) / cells] * box.dimension).reshape(-1, box.dimension)
        return cls(box, density, origins, np.full_like(origins, 1 / cells))

    def cut_at(self, pieces: Pieces) -> "Rule":
        """Return a rule whose cells also end where the pieces do."""
        rule = self
        for axis, (low, high) in enumerate(self.box.sides):
            edges = pieces.edges(axis)[1:-1]
            cuts = (edges - low) / (high - low)
            if self.density is not None:  # undo the substitution of _placed
                cuts = 2 / np.pi * np.arctan2(np.sqrt(edges - low), np.sqrt(high - edges))
            rule = rule._cut(axis, cuts) if len(cuts) else rule
        return rule

    def _cut(self, axis: int, cuts: Vector) -> "Rule":
        """Cut the cells across one axis of the unit cube, at these rising points."""
        starts = self.origins[:, axis]
        ends = starts + self.widths[:, axis]
        first = np.searchsorted(cuts, starts + _SAME_EDGE)
        counts = np.maximum(np.searchsorted(cuts, ends - _SAME_EDGE) - first, 0) + 1
        cell, part = _parts(counts)
        rule, following = self._cells(cell), first[cell] + part
        low = np.where(part == 0, starts[cell], cuts[following - 1])
        high = np.where(part == counts[cell] - 1, ends[cell], cuts.take(following, mode="clip"))
        rule.origins[:, axis], rule.widths[:, axis] = low, high - low
        return rule

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(len(self.origins) * _order(self.box.dimension) ** self.box.dimension)

    @property
    def _gauss(self) -> list[_Line]:
        return [_gauss_line(_order(self.box.dimension))] * self.box.dimension

    @cached_property
    def nodes(self) -> Nodes:
        """The Gauss nodes, cell by cell."""
        return self._placed(self._gauss)

    def _placed(self, lines: Sequence[_Line], clearance: int = _CLEARANCE) -> Nodes:
        """Return the nodes of the product of ``lines`` in every cell, mapped to the box."""
        points, weights = self._in_unit_cube(lines)
        low, high = ends = np.array(self.box.sides).T
        lengths = self.box.lengths
        gaps = clearance * np.spacing(np.maximum(np.abs(ends), _NEAR_ZERO))
        inside = ends + [[1], [-1]] * np.minimum(gaps, lengths / 4)
        if self.density is None:
            theta = np.clip(low + points * lengths, *inside)
            return Nodes(theta[:, 0] if self.box.scalar else theta, weights * lengths.prod())
        # Densities often have a root or a pole at an end, which this substitution smooths.
        theta = np.clip(low + np.sin(np.pi / 2 * points) ** 2 * lengths, *inside)
        weights *= (np.pi * np.sqrt((theta - low) * (high - theta))).prod(axis=1)
        theta = theta[:, 0] if self.box.scalar else theta
        return Nodes(theta, weights * self.density(theta))

    def _in_unit_cube(self, lines: Sequence[_Line]) -> Nodes:
        dimension, widths = self.box.dimension, self.widths[:, None]
        offsets = mesh([line.nodes for line in lines]).reshape(-1, dimension)
        shares = reduce(np.multiply.outer, [line.weights for line in lines]).ravel()
        margin = np.minimum(_MARGIN, _MARGIN_SHARE * widths)
        points = self.origins[:, None] + np.clip(offsets * widths, margin, widths - margin)
        weights = np.outer(self.widths.prod(axis=1), shares).ravel()
        return Nodes(points.reshape(-1, dimension), weights)

    def _cells(self, chosen: slice | Indices) -> "Rule":
        return replace(self, origins=self.origins[chosen], widths=self.widths[chosen])

    def _batches(
        self, integrand: Integrand, lines: Sequence[_Line], clearance: int = _CLEARANCE
    ) -> Iterator[tuple[slice, Matrix]]:
        """Yield a few cells at a time, with their integrals."""
        batch = max(_BATCH_NODES * len(self.origins) // self.size, 1)
        for start in range(0, len(self.origins), batch):
            cells = self._cells(chosen := slice(start, start + batch))
            theta, weights = cells._placed(lines, clearance)
            by_cell = weights.reshape(len(cells.origins), -1)
            values = integrand(theta).reshape(*by_cell.shape, -1)
            yield chosen, np.einsum("ck,ckn->cn", by_cell, values)

    def _sums(
        self, integrand: Integrand, lines: Sequence[_Line], clearance: int = _CLEARANCE
    ) -> Matrix:
        """Return each cell's integrals, of shape (cells, n)."""
        return np.concatenate([sums for _, sums in self._batches(integrand, lines, clearance)])

    def _dense_sums(self, integrand: Integrand, sample: int) -> Matrix:
        """Return each cell's integrals, in parts that give the box at least ``sample`` nodes.

        The parts are powers of two, so a cell's halves have the same ones, and lose nothing.
        """
        dimension = self.box.dimension
        per_side = sample ** (1 / dimension) / _order(dimension)
        counts = 2 ** np.ceil(np.log2(np.maximum(self.widths * per_side, 1))).astype(np.intp)
        cell, part = _parts(counts.prod(axis=1))
        fine = self._cells(cell)
        for axis in range(dimension):
            part, place = np.divmod(part, counts[cell, axis])
            fine.widths[:, axis] /= counts[cell, axis]
            fine.origins[:, axis] += place * fine.widths[:, axis]
        sums = None
        for chosen, each in fine._batches(integrand, self._gauss):
            sums = np.zeros((len(counts), each.shape[1])) if sums is None else sums
            owners, firsts = np.unique(cell[chosen], return_index=True)
            sums[owners] += np.add.reduceat(each, firsts)
        assert sums is not None
        return sums

    def integrate(self, integrand: Integrand, sample: int = 1) -> Vector:
        """Return the integrals with respect to ``nu``, from at least ``sample`` nodes."""
        return np.asarray(self._dense_sums(integrand, sample).sum(axis=0))

    def errors(self, integrand: Integrand, sample: int | None) -> Matrix:
        """Estimate each cell's error along each axis, summed over the functions.

        What ``sample`` nodes find beyond Lobatto's estimate is put down to the cell's longest side.
        """
        sums, gauss = self._sums(integrand, self._gauss), self._gauss
        lobatto = _lobatto_line(_order(self.box.dimension))
        others = (
            self._sums(integrand, [*gauss[:axis], lobatto, *gauss[axis + 1 :]], _CHECK_CLEARANCE)
            for axis in range(self.box.dimension)
        )
        errors = np.column_stack([np.abs(other - sums).sum(axis=1) for other in others])
        if sample:
            missed = np.abs(self._dense_sums(integrand, sample) - sums).sum(axis=1)
            hidden = np.maximum(missed - errors.sum(axis=1), 0)
            errors[np.arange(len(errors)), self.widths.argmax(axis=1)] += hidden
        return errors

    def refined(
        self, integrand: Integrand, goal: float, most: int, sample: int | None
    ) -> Refinement:
        """Halve the worst cells until the error is ``goal`` or there are ``most`` nodes.

        The rule returned is this one if nothing was halved.
        """
        rule, errors = self, self.errors(integrand, sample)
        for _ in range(_MOST_PASSES):
            curable = np.where(rule.widths > _LEAST_WIDTH * rule.origins, errors, 0)
            totals = curable.sum(axis=1)
            curable_goal = max(goal - errors.sum() + totals.sum(), goal * _INCURABLE_ROOM)
            room = (most - rule.size) * len(totals) // rule.size
            if totals.sum() <= curable_goal or room <= 0:
                break
            order = np.argsort(-totals, kind="stable")
            count = np.searchsorted(np.cumsum(totals[order]), _BULK * totals.sum()) + 1
            worst, rest = np.split(order, [min(count, room)])
            halves = rule._cells(worst)._halved(axes=curable[worst].argmax(axis=1))
            errors = np.vstack([errors[rest], halves.errors(integrand, sample)])
            rule = rule._cells(rest)._joined(halves)
        return Refinement(rule, float(errors.sum()))

    def _halved(self, axes: Indices) -> "Rule":
        """Cut each cell in two, across its own entry of ``axes``."""
        step = np.eye(self.box.dimension)[axes] * self.widths / 2
        origins = np.vstack([self.origins, self.origins + step])
        return replace(self, origins=origins, widths=np.tile(self.widths - step, (2, 1)))

    def _joined(self, other: "Rule") -> "Rule":
        origins = np.vstack([self.origins, other.origins])
        return replace(self, origins=origins, widths=np.vstack([self.widths, other.widths]))
