"""The maximum of ``a' G(theta) a`` over the unit cube: its peaks, and a bound on it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy import ndimage

from mklfeat._base.linalg import Indices, Matrix, Vector, magnitude

#: Maps points of the unit cube, shape (k, d), to values.
Function: TypeAlias = Callable[[Matrix], Vector]

_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Curvature:
    """What a proof needs: a first grid, and how sharply the function can bend down in its cells.

    ``bounds`` has an entry, at least ``-f''``, for each cell and axis, or broadcasts to that.
    After ``budget`` evaluations the proof settles for a looser ceiling, which is still true.
    """

    values: Matrix
    bounds: Matrix
    budget: int
    #: Whether ``bounds`` are for the square root of the function.
    of_root: bool = False


@dataclass(frozen=True, eq=False)
class Profile:
    """A function on the unit cube. ``samples``, on an even grid, may be slightly off."""

    function: Function
    samples: Matrix
    curvature: Callable[[], Curvature] | None = None


@dataclass(frozen=True, eq=False)
class Peaks:
    """Local maxima, highest first, and a value that the function is not known to exceed."""

    points: Matrix
    values: Vector
    ceiling: float


def find_peaks(profile: Profile, near: Matrix, slack: float, most: int) -> Peaks:
    """Climb from the grid's best ``most`` local maxima, and from points ``near`` that stand out."""
    samples, cells = profile.samples, len(profile.samples) - 1
    # Rounding turns a plateau into one maximum, where noise would make it hundreds.
    levels = np.round(samples / magnitude(samples), 10)
    tops = levels == ndimage.maximum_filter(levels, size=3, mode="nearest")
    labels = ndimage.label(tops, np.ones((3,) * samples.ndim))[0][tops]
    firsts = np.unique(labels, return_index=True)[1]
    firsts = firsts[np.argsort(-samples[tops][firsts], kind="stable")[:most]]
    starts = np.argwhere(tops)[firsts]

    points = np.vstack([starts / cells, near])
    values = profile.function(points)
    around = np.minimum(points * cells, cells - 1).astype(int)[:, None] + _corners(samples.ndim)
    chosen = values > samples[tuple(around.T)].max(axis=0)
    chosen[: len(starts)] = chosen[values.argmax()] = True
    kept = _thinned(points[chosen], values[chosen], 0.5 / cells)
    points, values = _climbed(
        profile.function, points[chosen][kept], values[chosen][kept], 0.5 / cells, slack
    )
    kept = _thinned(points, values, 0.25 / cells)
    return Peaks(points[kept], values[kept], float(values.max()))


def _corners(dimension: int) -> Indices:
    return np.array(list(product((0, 1), repeat=dimension)))


def _thinned(points: Matrix, values: Vector, radius: float) -> list[int]:
    """List the points from the highest down, less those within ``radius`` of a higher one."""
    kept: list[int] = []
    for index in np.argsort(-values, kind="stable").tolist():
        if not kept or np.abs(points[kept] - points[index]).max(axis=1).min() > radius:
            kept.append(index)
    return kept


def _climbed(
    function: Function, points: Matrix, values: Vector, radius: float, slack: float
) -> tuple[Matrix, Vector]:
    """Move all points uphill at once, by Newton steps on shrinking stencils.

    Each moves to the best point it has seen, so at a kink this is a pattern search.
    """
    dimension = points.shape[1]
    axes, (first, second) = np.eye(dimension), np.triu_indices(dimension, 1)
    stencil = np.vstack([0 * axes[0], axes, -axes, axes[first] + axes[second]])
    radii, idle = np.full(len(points), radius), np.zeros(len(points))
    for _ in range(_MOST_STEPS):
        if not (moving := np.flatnonzero((idle < 2) & (radii > 1e-13))).size:
            break
        here, height, radius_of = points[moving], values[moving], radii[moving, None]
        centres = np.clip(here, radius_of, 1 - radius_of)
        tried = np.clip(centres[:, None] + radius_of[:, None] * stencil, 0, 1)
        seen, fresh = np.tile(height[:, None], len(stencil)), (tried != here[:, None]).any(axis=2)
        seen[fresh] = function(tried[fresh])

        step, hope = _newton_step(seen, (here - centres) / radius_of, here)
        guess = np.clip(here + radius_of * step, 0, 1)
        tried = np.concatenate([here[:, None], guess[:, None], tried], axis=1)
        seen = np.column_stack([height, function(guess), seen])
        best = np.arange(len(moving)), seen.argmax(axis=1)
        points[moving], values[moving] = tried[best], seen[best]

        # A peak far below the highest need not be placed as well.
        allowed = slack * abs(values.max()) / 16 + 1e-4 * (values.max() - values[moving])
        quiet = np.maximum(hope, values[moving] - height) <= allowed
        idle[moving] = np.where(quiet, idle[moving] + 1, 0)
        distance = np.abs(points[moving] - here).max(axis=1)
        radii[moving] = np.clip(distance / 2, radii[moving] / np.where(quiet, 16, 4), 2 * radius)
    return points, values


def _newton_step(seen: Matrix, offsets: Matrix, points: Matrix) -> tuple[Matrix, Vector]:
    """Return the step, in radii, to the top of each stencil's quadratic, and its gain."""
    count, dimension = points.shape
    first, second = np.triu_indices(dimension, 1)
    rises = seen[:, 1:] - seen[:, :1]
    ahead, behind, across = np.split(rises, [dimension, 2 * dimension], axis=1)
    hessian = np.zeros((count, dimension, dimension))
    hessian[:, first, second] = hessian[:, second, first] = (
        across - ahead[:, first] - ahead[:, second]
    )
    np.einsum("kii->ki", hessian)[...] = ahead + behind
    slope = (ahead - behind) / 2 + np.einsum("kij,kj->ki", hessian, offsets)
    free = ~(((points <= 0) & (slope < 0)) | ((points >= 1) & (slope > 0)))
    bends, directions = np.linalg.eigh(-hessian * free[:, None] * free[:, :, None])
    along = np.einsum("kij,ki->kj", directions, slope * free)
    lengths = along / np.maximum(np.maximum(bends, np.abs(along) / 4), 1e-300)
    return np.einsum("kij,kj->ki", directions, lengths), (along * lengths).sum(axis=1) / 2


def proved(profile: Profile, peaks: Peaks, best: float, slack: float) -> Peaks:
    """Prove a ceiling within the fraction ``slack`` of ``best``, or of a summit that was missed.

    This is branch and bound. On a cell of widths ``h``, the largest corner is exceeded by at most
    ``sum_i M_i h_i^2 / 8``, where ``M_i`` bounds minus its second derivative along axis i.
    """
    assert profile.curvature is not None
    start = profile.curvature()
    dimension, cells = start.values.ndim, len(start.values) - 1
    corners, divisions = _corners(dimension), np.full(dimension, cells)
    origins = np.indices((cells,) * dimension).reshape(dimension, -1).T
    heights = start.values[tuple((origins[:, None] + corners).T)].T
    bulges = np.broadcast_to(start.bounds, origins.shape) / (8 * cells**2)
    summit, ceiling, spent = None, peaks.ceiling, 0
    while True:
        cell, corner = np.unravel_index(heights.argmax(), heights.shape)
        if heights[cell, corner] > best + slack * abs(best) / 4:
            best, summit = heights[cell, corner], (origins[cell] + corners[corner]) / divisions
        tops, rises = heights.max(axis=1), bulges.sum(axis=1)
        uppers = (np.sqrt(tops) + rises) ** 2 if start.of_root else tops + rises
        unsettled = uppers > best + slack * abs(best)
        spent += int(unsettled.sum()) * len(corners) // 2
        unsettled &= spent <= start.budget and divisions.max() < 2**45
        ceiling = max(ceiling, float(uppers[~unsettled].max(initial=0.0)))
        if not unsettled.any():
            break

        origins, heights, bulges = origins[unsettled], heights[unsettled], bulges[unsettled]
        axis = bulges.sum(axis=0).argmax()
        origins[:, axis] *= 2
        divisions[axis] *= 2
        bulges[:, axis] /= 4
        far = corners[:, axis] == 1
        cuts = (origins[:, None] + corners[far]).reshape(-1, dimension)
        distinct, places = np.unique(cuts, axis=0, return_inverse=True)
        lower, upper = heights, heights.copy()
        middle = profile.function(distinct / divisions)[places].reshape(len(origins), -1)
        lower[:, far] = upper[:, ~far] = middle
        origins = np.vstack([origins, origins + (np.arange(dimension) == axis)])
        heights, bulges = np.vstack([lower, upper]), np.vstack([bulges, bulges])
    if summit is None:
        return Peaks(peaks.points, peaks.values, ceiling)
    return Peaks(np.vstack([summit, peaks.points]), np.append(best, peaks.values), ceiling)
