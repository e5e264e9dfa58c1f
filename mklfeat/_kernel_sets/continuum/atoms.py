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
_TIGHTENING = 6  # of a ring of trial points, each round
_LEAST_RING = 1e-8  # a peak is flat to second order, so a tighter ring shows only rounding
_SPECK = 1e-6  # a shorter pull comes from stray weight, and leaves an atom on the boundary
_TWIN_DISTANCE = 0.05  # of an atom's image; however light, an atom further off is no twin

_MOST_SLIDES = 10  # Gauss-Newton steps, which converge quadratically or not at all
_NUDGE = 1e-8  # the root of machine precision, which suits a forward difference
_SLOPE_NOISE = 1e-7  # such a difference is no more accurate, so smaller singular values are noise
_EXACT_FIT = 1e-14  # a relative miss this small is rounding


class Atom(NamedTuple):
    """A point of the unit cube of one member of the set. A fixed kernel has the empty point."""

    member: int
    point: tuple[float, ...]


#: Maps an atom to ``G(theta) c``.
ImageAt: TypeAlias = Callable[[Atom], Vector]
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
        if radius > _LEAST_RING:
            steps = radius * np.eye(len(mean))
            ring += at(peak.member, np.vstack([mean + steps, mean - steps]))
    return ring


def mergers(image: ImageAt, mixture: Mixture, size: float) -> Iterator[Mixture]:
    """Yield ever more atoms with nearly the same fitted values, whose length is ``size``."""
    stages = [mixture]
    for boldness in _BOLDNESS:
        merged = _merged(image, stages[-1], boldness * size)
        merged = _without_twins(image, merged, boldness * size)
        if len(merged) < len(stages[-1]):
            stages.append(merged)
    return reversed(stages)


def _merged(image: ImageAt, mixture: Mixture, allowed: float) -> Mixture:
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
            total, mean = mixture[light] + mixture[heavy], _weighted_mean(mixture, light, heavy)
            change = total * image(mean) - sum(mixture[atom] * image(atom) for atom in pair)
            if p_norm(change, 2) <= allowed:
                del mixture[light], mixture[heavy]
                mixture[mean] = mixture.get(mean, 0.0) + total
    return mixture


def _weighted_mean(mixture: Mixture, light: Atom, heavy: Atom) -> Atom:
    total = mixture[light] + mixture[heavy]
    shift = np.subtract(light.point, heavy.point) * mixture[light] / total
    shift[np.isin(heavy.point, (0, 1)) & (np.abs(shift) < _SPECK)] = 0
    return _shifted(heavy, shift)


def _without_twins(image: ImageAt, mixture: Mixture, allowed: float) -> Mixture:
    """Keep the heavier of two atoms that act alike though far apart, as at the ends of a period."""
    atoms = sorted(mixture, key=lambda atom: -mixture[atom])
    rows = np.array([image(atom) for atom in atoms])
    kept: Mixture = {}
    for atom, row, differences in zip(atoms, rows, cdist(rows, rows), strict=True):
        alike = differences <= min(allowed / mixture[atom], _TWIN_DISTANCE * p_norm(row, 2))
        twin = next((atoms[i] for i in np.flatnonzero(alike).tolist() if atoms[i] in kept), atom)
        kept[twin] = kept.get(twin, 0.0) + mixture[atom]
    return kept


def slid(image: ImageAt, mixture: Mixture, target: Vector) -> Mixture:
    """Move atoms and weights, by Gauss-Newton steps, to give the fitted values ``target`` again."""
    best, least = mixture, np.inf
    for _ in range(_MOST_SLIDES):
        images = np.array([image(atom) for atom in mixture])
        residual = target - np.array(list(mixture.values())) @ images
        miss = p_norm(residual, 2)
        stalled = miss > least / 2 or miss <= _EXACT_FIT * p_norm(target, 2)
        if miss < least:
            best, least = mixture, miss
        if stalled or not (mixture := _gauss_newton_step(image, mixture, images, residual)):
            break
    return best


class _Move(NamedTuple):
    """A unit vector along which the atom in this place of a mixture may slide."""

    place: int
    direction: Vector


def _free_moves(atoms: Sequence[Atom]) -> list[_Move]:
    """Return a move towards the centre along each axis. An atom on the boundary stays there."""
    return [
        _Move(place, np.eye(len(atom.point))[axis] * (1 if x < 1 / 2 else -1))
        for place, atom in enumerate(atoms)
        for axis, x in enumerate(atom.point)
        if 0 < x < 1
    ]


def _gauss_newton_step(
    image: ImageAt, mixture: Mixture, images: Matrix, residual: Vector
) -> Mixture:
    """Remove ``residual`` to first order. Atoms whose weight runs out are dropped."""
    atoms = list(mixture)
    moves = _free_moves(atoms)
    slopes = [
        (image(_shifted(atoms[place], _NUDGE * direction)) - images[place]) / _NUDGE
        for place, direction in moves
    ]
    # The unknowns are each weight's change, and each weight times its atom's shift.
    step = lstsq(np.vstack([images, *slopes]).T, residual, _SLOPE_NOISE)[0]
    changes, moments = np.split(step, [len(atoms)])
    weights = np.array(list(mixture.values())) + changes
    for (place, direction), moment in zip(moves, moments, strict=True):
        if weights[place] > 0:
            atoms[place] = _shifted(atoms[place], direction * moment / weights[place])
    return {atom: weight for atom, weight in zip(atoms, weights, strict=True) if weight > 0}


def _shifted(atom: Atom, shift: Vector) -> Atom:
    return at(atom.member, np.array([atom.point]) + shift)[0]
