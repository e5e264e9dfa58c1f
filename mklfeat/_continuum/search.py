"""The maximum of ``a' G(theta) a`` over the unit cube: its peaks, and a bound on it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy import ndimage
from scipy.optimize import minimize, minimize_scalar

from mklfeat._box import grid
from mklfeat._linalg import Matrix, Vector, magnitude

#: Maps points of the unit cube, shape (k, d), to values.
Function: TypeAlias = Callable[[Matrix], Vector]

_MOST_EVALUATIONS = 200_000  # after which branch and bound settles for a looser, still true, bound


@dataclass(frozen=True, eq=False)
class Profile:
    """A function on the unit cube, first sampled at about ``resolution`` points.

    ``curvature`` maps points to shape (k, d): for each axis, a bound on the second derivative
    throughout the cell of that first grid in which the point lies.
    """

    function: Function
    samples: Matrix
    curvature: Callable[[Matrix], Matrix] | None = None

    @property
    def dimension(self) -> int:
        return self.samples.ndim


@dataclass(frozen=True, eq=False)
class Peaks:
    """Local maxima, and a value that the function nowhere exceeds, as far as is known."""

    points: Matrix
    values: Vector
    ceiling: float


def find_peaks(profile: Profile, near: Matrix, slack: float, most: int) -> Peaks:
    """Sample a grid and the points ``near``, and climb from the best ``most`` local maxima.

    With a curvature bound, the ceiling is then proved to within the fraction ``slack``.
    """
    mesh = grid(profile.dimension, (len(profile.samples) - 1) ** profile.dimension)
    points = mesh.reshape(-1, profile.dimension)
    values = profile.samples.ravel()
    spacing = 1 / (len(mesh) - 1)
    if profile.dimension == 1:
        found = _peaks_on_a_line(profile.function, points, values, near, most)
    else:
        on_mesh = values.reshape(mesh.shape[:-1])
        starts = np.flatnonzero(on_mesh == ndimage.maximum_filter(on_mesh, size=3, mode="nearest"))
        starts = starts[np.argsort(-values[starts], kind="stable")[:most]]
        found = [
            _climb(profile.function, start, spacing)
            for start in [*points[starts], *_thinned(near, spacing / 8)]
        ]
    tops = np.array(found)
    heights = profile.function(tops)
    ceiling = float(max(heights.max(), values.max()))

    if profile.curvature is not None:
        known = dict(zip(map(tuple, points.tolist()), values.tolist(), strict=True))
        proved, summit = _branch_and_bound(profile, len(mesh) - 1, known, ceiling, slack)
        if summit is not None:  # the grid had missed it
            tops = np.vstack([tops, _climb(profile.function, summit, spacing / 64)])
            heights = profile.function(tops)
        ceiling = max(proved, float(heights.max()))
    order = np.argsort(-heights, kind="stable")
    tops = _thinned(tops[order], 1e-5)
    return Peaks(tops, profile.function(tops), ceiling)


def _thinned(points: Matrix, radius: float) -> Matrix:
    """Drop each point that is within ``radius`` of an earlier one."""
    kept: list[int] = []
    for index, point in enumerate(points):
        if not kept or np.abs(points[kept] - point).max(axis=1).min() > radius:
            kept.append(index)
    return points[kept]


def _peaks_on_a_line(
    function: Function, points: Matrix, values: Vector, near: Matrix, most: int
) -> list[Vector]:
    """In one dimension a local maximum's neighbours bracket a peak, which Brent's method finds."""
    if len(near):
        points, values = np.vstack([points, near]), np.concatenate([values, function(near)])
    line, firsts = np.unique(points[:, 0], return_index=True)
    values = values[firsts]
    padded = np.pad(values, 1, constant_values=-np.inf)
    tops = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    found = []
    for top in tops[np.argsort(-values[tops], kind="stable")[:most]]:
        centre = line[top]
        sides = line[max(top - 1, 0)] - centre, line[min(top + 1, len(line) - 1)] - centre
        # At an end, one look inwards saves the long crawl that Brent's method would make to it.
        if (
            top in (0, len(line) - 1)
            and function(np.array([[centre + 1e-6 * sum(sides)]]))[0] <= values[top]
        ):
            found.append(np.array([centre]))
            continue
        best = minimize_scalar(
            lambda x, at=centre: -function(np.array([[at + x]]))[0],
            bounds=sides,
            options={"xatol": 1e-8},
        )
        found.append(np.array([centre + best.x if -best.fun > values[top] else centre]))
    return found


def _climb(function: Function, start: Vector, spacing: float) -> Vector:
    """Climb to a local maximum, in steps that begin well within one cell of the grid."""
    unit, size = spacing / 4, magnitude(function(start[None]))
    offsets = 1e-4 * np.vstack([np.zeros(len(start)), np.eye(len(start)), -np.eye(len(start))])

    def descent(x: Vector) -> tuple[float, Vector]:
        stencil = np.clip(start + unit * (x + offsets), 0, 1)
        values = -function(stencil) / size
        ahead, behind = np.split(np.arange(1, len(stencil)), 2)
        return values[0], (values[ahead] - values[behind]) * unit / (
            stencil[ahead] - stencil[behind]
        ).diagonal()

    bounds = list(zip(-start / unit, (1 - start) / unit, strict=True))
    best = minimize(
        descent,
        np.zeros(len(start)),
        jac=True,
        bounds=bounds,
        options={"ftol": 1e-15, "gtol": 1e-10, "maxiter": 100},
    )
    return np.asarray(np.clip(start + unit * best.x, 0, 1))


def _branch_and_bound(
    profile: Profile, cells: int, known: dict[tuple[float, ...], float], best: float, slack: float
) -> tuple[float, Vector | None]:
    """Return a proved ceiling, and a point above ``best`` if one turned up.

    On a cell of widths ``h``, a function exceeds its largest corner by at most
    ``sum_i M_i h_i^2 / 8``, where ``M_i`` bounds its second derivative along axis i.
    """
    assert profile.curvature is not None
    corners = np.array(list(product((0, 1), repeat=profile.dimension)))
    origins = np.array(list(product(range(cells), repeat=profile.dimension)))
    divisions = np.full(profile.dimension, cells)
    ceiling, summit = best, None
    while len(origins):
        keys = list(
            map(
                tuple,
                ((origins[:, None] + corners) / divisions).reshape(-1, profile.dimension).tolist(),
            )
        )
        if fresh := list({key: None for key in keys if key not in known}):
            values = profile.function(np.array(fresh))
            known.update(zip(fresh, values.tolist(), strict=True))
            if values.max() > best * (1 + slack / 4):
                summit = np.array(fresh[values.argmax()])
            best = max(best, float(values.max()))
        bulges = np.broadcast_to(profile.curvature((origins + 0.5) / divisions), origins.shape) / (
            8.0 * divisions.astype(float) ** 2
        )
        uppers = np.reshape([known[key] for key in keys], (len(origins), -1)).max(
            axis=1
        ) + bulges.sum(axis=1)
        open_cells = uppers > best * (1 + slack)
        if len(known) > _MOST_EVALUATIONS or divisions.max() > 2**40:
            open_cells[:] = False
        ceiling = max(ceiling, float(uppers[~open_cells].max(initial=0.0)))
        halve = np.eye(profile.dimension, dtype=int)[bulges[open_cells].sum(axis=0).argmax()]
        divisions, origins = divisions * (1 + halve), origins[open_cells] * (1 + halve)
        origins = np.vstack([origins, origins + halve])
    return ceiling, summit
