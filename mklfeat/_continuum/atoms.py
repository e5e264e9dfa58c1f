"""Moving and merging atoms.

The exchange method hems a true atom in between neighbours that share its weight. Their weighted
mean is off by only the square of their distance, so it is where to look next, and in the end
where to put the one atom that replaces them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from mklfeat._linalg import Matrix, Vector, p_norm


class Atom(NamedTuple):
    """A point of the unit cube of one member of the pool. A fixed kernel has the empty point."""

    member: int
    point: tuple[float, ...]


#: Maps atoms to the rows ``G(theta) c``.
Images: TypeAlias = Callable[[Sequence[Atom]], Matrix]


def at(member: int, points: Matrix) -> list[Atom]:
    """Return the atoms at the rows of ``points``, moved into the cube if they are outside it."""
    return [Atom(member, tuple(point)) for point in np.clip(points, 0, 1).tolist()]


def _nearest(atom: Atom, others: Sequence[Atom]) -> int | None:
    mates = [
        index for index, other in enumerate(others) if other.member == atom.member and other != atom
    ]
    if not (mates and atom.point):
        return None
    return mates[
        int(
            np.linalg.norm(
                np.subtract([others[i].point for i in mates], atom.point), axis=1
            ).argmin()
        )
    ]


def stencils(atoms: Sequence[Atom], weights: Vector, peaks: Sequence[Atom]) -> list[Atom]:
    """Return a tighter ring of points around the mean of the atoms under each peak."""
    clusters: dict[Atom, list[int]] = {}
    for index in np.flatnonzero(weights):
        if atoms[index].point:
            nearest = _nearest(atoms[index], peaks)
            peak = atoms[index] if atoms[index] in peaks or nearest is None else peaks[nearest]
            clusters.setdefault(peak, []).append(index)
    ring = []
    for peak, members in clusters.items():
        points = np.array([atoms[index].point for index in members])
        mean = np.average(points, axis=0, weights=weights[members])
        spread = np.linalg.norm(points - mean, axis=1) @ weights[members] / weights[members].sum()
        radius = max(spread, float(np.linalg.norm(mean - peak.point))) / 6
        if radius > 1e-7:
            steps = radius * np.eye(len(mean))
            ring += at(peak.member, np.vstack([mean + steps, mean - steps]))
    return ring


def mergers(
    images: Images, atoms: Sequence[Atom], weights: Vector
) -> Iterator[tuple[list[Atom], Vector]]:
    """Yield fewer atoms that give nearly the same fitted values, the boldest merger first."""
    rows = images(atoms)
    target, tried = weights @ rows, set()
    for boldness in (1e-2, 1e-4, 1e-6, 1e-8):
        merged, totals = _merged(
            images, list(atoms), list(weights), list(rows), boldness * p_norm(target, 2)
        )
        if len(merged) not in tried:
            tried.add(len(merged))
            if len(merged) < len(atoms):
                yield _slid(images, merged, totals, target)
                yield merged, totals


def _merged(
    images: Images, atoms: list[Atom], weights: list[float], rows: list[Vector], allowed: float
) -> tuple[list[Atom], Vector]:
    """Merge an atom into its nearest neighbour while that moves the fit by at most ``allowed``."""
    refused: set[frozenset[Atom]] = set()
    while True:
        for first in np.argsort(weights).tolist():
            second = _nearest(atoms[first], atoms)
            if second is None or (pair := frozenset((atoms[first], atoms[second]))) in refused:
                continue
            total = weights[first] + weights[second]
            start, end = np.array(atoms[second].point), np.array(atoms[first].point)
            (mean,) = at(atoms[first].member, [start + (end - start) * weights[first] / total])
            (row,) = images([mean])
            if (
                p_norm(
                    total * row - weights[first] * rows[first] - weights[second] * rows[second], 2
                )
                > allowed
            ):
                refused.add(pair)
                continue
            atoms[second], weights[second], rows[second] = mean, total, row
            del atoms[first], weights[first], rows[first]
            break
        else:
            return atoms, np.array(weights)


def _slid(
    images: Images, atoms: list[Atom], weights: Vector, target: Vector
) -> tuple[list[Atom], Vector]:
    """Move atoms and weights, by Gauss-Newton steps, to give the fitted values ``target`` again."""
    for _ in range(3):
        rows = images(atoms)
        # An atom on the boundary stays there.
        free = [
            (i, axis)
            for i, atom in enumerate(atoms)
            for axis, x in enumerate(atom.point)
            if 1e-6 < x < 1 - 1e-6
        ]
        nudged = [_shifted(atoms[i], axis, step) for i, axis in free for step in (1e-6, -1e-6)]
        slopes = np.zeros((0, len(target)))
        if free:
            pairs = images(nudged)
            slopes = (pairs[0::2] - pairs[1::2]) / 2e-6 * weights[[i for i, _ in free], None]
        residual = target - weights @ rows
        step = np.linalg.lstsq(np.vstack([rows, slopes]).T, residual, rcond=1e-8)[0]
        if (weights + step[: len(atoms)] <= 0).any():
            break
        weights, atoms = weights + step[: len(atoms)], list(atoms)
        for (i, axis), shift in zip(free, step[len(atoms) :], strict=True):
            atoms[i] = _shifted(atoms[i], axis, shift)
        if np.abs(step).max() < 1e-6:
            break
    return atoms, weights


def _shifted(atom: Atom, axis: int, step: float) -> Atom:
    return at(atom.member, np.array([atom.point]) + step * np.eye(len(atom.point))[axis])[0]
