"""``a' G(l) a`` for Gaussian kernels of every length scale at once, and its curvature.

It is ``sum_ij a_i a_j exp(-z_ij)``, with ``z = d^2 / (2 l^2)``. Pairs whose ``d^2`` lie within 1%
of each other share a bin, in which eight Taylor terms are exact to rounding, whatever ``l`` is.
So after one pass over the pairs, a value costs a thousand terms instead of m^2 / 2.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from mklfeat._base.box import Box
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._kernel_sets.continuum.search import Curvature, Profile
from mklfeat.kernels._standard import SMALLEST_EXPONENT

_BINS_PER_E_FOLD = 64  # so a pair is within 1/127 of its bin's centre
_TERMS = 8  # the remainder is under (1/127)^8, or 2e-17, of sum |a_i a_j|
_CELLS_PER_E_FOLD = 32  # of length scales; one pair's term takes about an e-fold to rise
_BUDGET = 100_000  # evaluations in one proof
_CACHED_POINTS = 32  # this many at a time keep the working arrays in cache

#: Bounds the fourth derivative of ``exp(-z)`` in ``log l``: ``16 (z^4 - 6z^3 + 7z^2 - z) exp(-z)``.
FOURTH_DERIVATIVE = 18.0


class GaussianProfiles:
    """The pairs of one set of rows, sorted into bins by distance."""

    def __init__(self, squared_distances: Matrix, box: Box) -> None:
        self._box = box
        first, second = np.nonzero(np.triu(squared_distances > 0))
        halves = squared_distances[first, second] / 2
        bins = np.round(np.log(halves) * _BINS_PER_E_FOLD).astype(int)
        # Small integers are sorted by radix, in linear time.
        shifted = bins - bins.min(initial=0)
        order = np.argsort(
            shifted.astype(np.min_scalar_type(shifted.max(initial=0))), kind="stable"
        )
        self._first, self._second, bins = first[order], second[order], bins[order]
        self._starts = np.flatnonzero(np.diff(bins, prepend=bins[:1] - 1))
        self._centres = np.exp(bins[self._starts] / _BINS_PER_E_FOLD)
        self._offsets = halves[order] * np.exp(-bins / _BINS_PER_E_FOLD) - 1
        self._equal = np.nonzero(squared_distances == 0)

    def profile(self, dual: Matrix, factor: float) -> Profile:
        """Return ``factor * a' G a`` as a function on the unit interval of log length scales.

        ``a`` may have a row for each of several outputs.
        """
        outputs = np.atleast_2d(dual)
        constant = factor * sum(
            float(np.sum(a[self._equal[0]] * a[self._equal[1]])) for a in outputs
        )
        terms = reduce(np.add, ((2 * factor * a)[self._first] * a[self._second] for a in outputs))
        total = float(np.abs(terms).sum())
        moments = []
        for power in range(_TERMS):
            moments.append(np.add.reduceat(terms, self._starts) / math.factorial(power))
            terms *= self._offsets
        start, length = math.log(self._box.sides[0][0]), float(self._box.lengths[0])
        function = _Series(constant, moments, self._centres, start, length)

        cells = math.ceil(_CELLS_PER_E_FOLD * length) + 1
        samples = function((np.arange(-1, cells + 2) / cells)[:, None])  # one beyond each end
        bounds = _curvature_bounds(samples, length / cells, total) * length**2
        values = samples[1:-1]
        return Profile(function, values, lambda: Curvature(values, bounds[:, None], _BUDGET))


@dataclass(frozen=True, eq=False)
class _Series:
    """``a' G a`` at the length scale ``exp(start + length * point)``, by each bin's series."""

    #: The share of pairs of equal rows, which no length scale changes.
    constant: float
    #: For each power, the Taylor coefficient of every bin.
    moments: list[Vector]
    centres: Vector
    start: float
    length: float

    def __call__(self, points: Matrix) -> Vector:
        if len(points) > _CACHED_POINTS:
            starts = range(0, len(points), _CACHED_POINTS)
            return np.concatenate([self(points[at : at + _CACHED_POINTS]) for at in starts])
        exponents = np.maximum(
            -np.exp(-2 * (self.start + self.length * points)) * self.centres, SMALLEST_EXPONENT
        )
        series = self.moments[-1] * exponents  # Horner's rule
        for moment in self.moments[-2:0:-1]:
            series += moment
            series *= exponents
        series += self.moments[0]
        return np.asarray(self.constant + np.einsum("ij,ij->i", series, np.exp(exponents)))


def _curvature_bounds(samples: Vector, width: float, total: float) -> Vector:
    """Bound the second derivative in each inner cell, where ``total`` is ``sum |a_i a_j|``."""
    differences = np.abs(np.diff(samples, 2)) / width**2
    # A second difference misses the second derivative by at most h^2/12 of the fourth, and
    # between two nodes that derivative leaves their chord by at most h^2/8 of it.
    remainder = (1 / 12 + 1 / 8) * width**2 * FOURTH_DERIVATIVE * total
    return np.asarray(np.maximum(differences[:-1], differences[1:]) + remainder)
