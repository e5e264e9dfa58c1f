"""Moving and merging atoms.

The exchange method hems a true atom in between neighbours that share its weight. Their weighted
mean is off by only the square of their distance, so it is where to look next, and in the end
where to put the one atom that replaces them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import lstsq
from scipy.spatial.distance import cdist

from mklfeat._base.linalg import Matrix, Vector, p_norm

#: How far a merger may move the fitted values, relative to their size.
_BOLDNESS = 10.0 ** np.arange(-10, -1)
_NUDGE = 1e-8
_TIGHTENING = 6  # of a ring of trial points, each round


class Atom(NamedTuple):
    """A point of the unit cube of one member of the set. A fixed kernel has the empty point."""

    member: int
    point: tuple[float, ...]


#: Maps an atom to ``G(theta) c``.
Image: TypeAlias = Callable[[Atom], Vector]
#: Atoms and their weights.
Mixture: TypeAlias = dict[Atom, float]


def at(member: int, points: Matrix) -> list[Atom]:
    """Return the atoms at the rows of ``points``, moved into the cube if they are outside it."""
    return [Atom(member, tuple(point)) for point in np.clip(points, 0, 1).tolist()]


def _distances(atoms: Sequence[Atom], others: Sequence[Atom]) -> Matrix:
    """Return all distances; infinite between members, and for a fixed kernel."""
    table = np.full((len(atoms), len(others)), np.inf)
    for member in {atom.member for atom in atoms if atom.point}:
        rows, columns = (
            [index for index, atom in enumerate(side) if atom.member == member]
            for side in (atoms, others)
        )
        if columns:
            table[np.ix_(rows, columns)] = cdist(
                [atoms[i].point for i in rows], [others[j].point for j in columns]
            )
    return table


def stencils(atoms: Sequence[Atom], weights: Vector, peaks: Sequence[Atom]) -> list[Atom]:
    """Return a tighter ring of points around the mean of the atoms under each peak."""
    distances = _distances(atoms, peaks)
    nearest = np.where((weights > 0) & np.isfinite(distances).any(axis=1), distances.argmin(1), -1)
    ring = []
    for index in np.unique(nearest[nearest >= 0]):
        peak, members = peaks[index], np.flatnonzero(nearest == index).tolist()
        points, shares = np.array([atoms[i].point for i in members]), weights[members]
        mean = np.average(points, axis=0, weights=shares)
        spread = np.average(np.linalg.norm(points - mean, axis=1), weights=shares)
        radius = max(spread, np.linalg.norm(mean - peak.point)) / _TIGHTENING
        if radius > 1e-8:
            steps = radius * np.eye(len(mean))
            ring += at(peak.member, np.vstack([mean + steps, mean - steps]))
    return ring


def mergers(image: Image, mixture: Mixture, size: float) -> Iterator[Mixture]:
    """Yield ever more atoms with nearly the same fitted values, whose length is ``size``."""
    stages = [mixture]
    for boldness in _BOLDNESS:
        merged = _merged(image, stages[-1], boldness * size)
        merged = _without_twins(image, merged, boldness * size)
        if len(merged) < len(stages[-1]):
            stages.append(merged)
    return reversed(stages)


def _merged(image: Image, mixture: Mixture, allowed: float) -> Mixture:
    """Merge atoms with their nearest neighbours while each merger moves the fit by ``allowed``."""
    mixture, count = dict(mixture), np.inf
    while len(mixture) < count:
        atoms, count = list(mixture), len(mixture)
        distances = _distances(atoms, atoms) + np.diag(np.full(count, np.inf))
        for index in np.argsort(distances.min(axis=1), kind="stable"):
            pair = atoms[index], atoms[distances[index].argmin()]
            if not (np.isfinite(distances[index].min()) and all(a in mixture for a in pair)):
                continue
            light, heavy = sorted(pair, key=lambda atom: (mixture[atom], atom))
            total = mixture[light] + mixture[heavy]
            shift = np.subtract(light.point, heavy.point) * mixture[light] / total
            # A stray speck of weight is not to pull an atom off the boundary.
            shift[np.isin(heavy.point, (0, 1)) & (np.abs(shift) < 1e-6)] = 0
            mean = _shifted(heavy, shift)
            change = total * image(mean) - sum(mixture[atom] * image(atom) for atom in pair)
            if p_norm(change, 2) <= allowed:
                del mixture[light], mixture[heavy]
                mixture[mean] = mixture.get(mean, 0.0) + total
    return mixture


def _without_twins(image: Image, mixture: Mixture, allowed: float) -> Mixture:
    """Keep the heavier of two atoms that act alike though far apart, as at the ends of a period."""
    atoms = sorted(mixture, key=lambda atom: -mixture[atom])
    rows = np.array([image(atom) for atom in atoms])
    kept: Mixture = {}
    for atom, row, differences in zip(atoms, rows, cdist(rows, rows), strict=True):
        alike = differences <= min(allowed / mixture[atom], 0.05 * p_norm(row, 2))
        twin = next((atoms[i] for i in np.flatnonzero(alike).tolist() if atoms[i] in kept), atom)
        kept[twin] = kept.get(twin, 0.0) + mixture[atom]
    return kept


def slid(image: Image, mixture: Mixture, target: Vector) -> Mixture:
    """Move atoms and weights, by Gauss-Newton steps, to give the fitted values ``target`` again."""
    best, least = mixture, np.inf
    for _ in range(10):
        atoms, weights = list(mixture), np.array(list(mixture.values()))
        rows = np.array([image(atom) for atom in atoms])
        residual = target - weights @ rows
        miss = p_norm(residual, 2)
        stalled = miss > least / 2 or miss <= 1e-14 * p_norm(target, 2)
        if miss < least:
            best, least = mixture, miss
        if stalled:
            break
        # An atom on the boundary stays there.
        moves = [
            (index, np.eye(len(atom.point))[axis] * (1 if x < 0.5 else -1))
            for index, atom in enumerate(atoms)
            for axis, x in enumerate(atom.point)
            if 0 < x < 1
        ]
        slopes = [(image(_shifted(atoms[i], _NUDGE * way)) - rows[i]) / _NUDGE for i, way in moves]
        # The unknowns are each weight's change, and each weight times its atom's shift.
        step = lstsq(np.vstack([rows, *slopes]).T, residual, 1e-7)[0]
        weights = weights + step[: len(atoms)]
        for (index, way), moment in zip(moves, step[len(atoms) :], strict=True):
            if weights[index] > 0:
                atoms[index] = _shifted(atoms[index], way * moment / weights[index])
        mixture = {a: weight for a, weight in zip(atoms, weights, strict=True) if weight > 0}
        if not mixture:
            break
    return best


def _shifted(atom: Atom, shift: Vector) -> Atom:
    return at(atom.member, np.array([atom.point]) + shift)[0]
