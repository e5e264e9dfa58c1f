"""``a' G(l) a`` for Gaussian kernels of every length scale at once, and its curvature.

It is ``sum_ij a_i a_j exp(-z_ij)``, with ``z = d^2 / (2 l^2)``. Pairs whose ``d^2`` lie within 1%
of each other share a bin, in which eight Taylor terms are exact to rounding, whatever ``l`` is.
So after one pass over the pairs, a value costs a thousand terms instead of m^2 / 2.

The terms cancel, so a proof adds their rounding, which is counted in units of ``sum |a_i a_j|``.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from mklfeat._base.box import Box
from mklfeat._base.linalg import EPSILON, Indices, Matrix, Vector
from mklfeat._kernel_sets.continuum.search import Curvature, Profile
from mklfeat.kernels._standard import SMALLEST_EXPONENT

_BINS_PER_E_FOLD = 64  # so a pair is within 1/127 of its bin's centre
_TERMS = 8  # the remainder is under (1/127)^8, or 2e-17, of sum |a_i a_j|
_CELLS_PER_E_FOLD = 32  # of length scales; one pair's term takes about an e-fold to rise
_BUDGET = 100_000  # evaluations in one proof
_CACHED_POINTS = 32  # this many at a time keep the working arrays in cache

#: Bounds the fourth derivative of ``exp(-z)`` in ``log l``: ``16 (z^4 - 6z^3 + 7z^2 - z) exp(-z)``.
FOURTH_DERIVATIVE = 18.0

_ROUNDING = EPSILON / 2
_LONG_ROUNDING = float(np.finfo(np.longdouble).eps) / 2
_RUN = 256  # terms that are added in a row; a sum's error grows with its length
#: ``exp(-z)`` feels at most ``z exp(-z)`` of a relative error in z.
_FELT = 0.37
#: In z: two beyond one for each column in a distance, five in an offset, and one in its product.
_EXPONENT_ROUNDINGS = 8
#: Three in a pair's term, one in a moment, one in Horner's last step, two in ``exp``, three in the
#: last product and sums, and one for the remainder and for all that the higher powers add.
_VALUE_ROUNDINGS = 11
#: The higher powers' terms add up to at most this share of the first one's.
_HIGHER_POWERS = 1 / 300
#: Of the largest logarithm of a length scale: the roundings in placing a point on that axis.
_PLACE_ROUNDINGS = 16


class _Sums:
    """Adds up consecutive groups of terms: first in short runs, and those in long doubles."""

    def __init__(self, starts: Indices, n_terms: int) -> None:
        self._runs = np.union1d(starts, np.arange(0, n_terms, _RUN))
        self._first_runs = np.searchsorted(self._runs, starts)
        #: The most additions that any term goes through.
        self.depth = _RUN + int(np.diff(self._first_runs, append=len(self._runs)).max(initial=0))

    def __call__(self, terms: Vector, runs_in: type = np.longdouble) -> Vector:
        runs = np.add.reduceat(terms, self._runs, dtype=runs_in)
        return np.asarray(np.add.reduceat(runs, self._first_runs, dtype=np.longdouble), dtype=float)


class GaussianProfiles:
    """The pairs of one set of rows, sorted into bins by distance."""

    def __init__(self, squared_distances: Matrix, box: Box, n_columns: int) -> None:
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
        starts = np.flatnonzero(np.diff(bins, prepend=bins[:1] - 1))
        self._centres = np.exp(bins[starts] / _BINS_PER_E_FOLD)
        self._offsets = halves[order] * np.exp(-bins / _BINS_PER_E_FOLD) - 1
        self._equal = np.nonzero(squared_distances == 0)
        self._by_bin = _Sums(starts, len(bins))
        self._of_equal = _Sums(np.zeros(1, dtype=np.intp), len(self._equal[0]))
        long_additions = max(self._by_bin.depth + len(starts), self._of_equal.depth)
        self._error = long_additions * _LONG_ROUNDING + _ROUNDING * (
            _FELT * (n_columns + _EXPONENT_ROUNDINGS) + _VALUE_ROUNDINGS + _HIGHER_POWERS * _RUN
        )

    def profile(self, dual: Matrix, factor: float) -> Profile:
        """Return ``factor * a' G a`` as a function on the unit interval of log length scales.

        ``a`` may have a row for each of several outputs.
        """
        outputs = np.atleast_2d(dual)
        constant = factor * sum(
            self._of_equal(a[self._equal[0]] * a[self._equal[1]]).item() for a in outputs
        )
        terms = reduce(np.add, ((2 * factor * a)[self._first] * a[self._second] for a in outputs))
        moments = [self._by_bin(terms)]
        for power in range(1, _TERMS):
            terms *= self._offsets
            moments.append(self._by_bin(terms, runs_in=float) / math.factorial(power))
        total = factor * float(np.sum(np.abs(outputs).sum(axis=1) ** 2))
        start, length = math.log(self._box.sides[0][0]), float(self._box.lengths[0])
        function = _Series(constant, moments, self._centres, start, length)

        cells = math.ceil(_CELLS_PER_E_FOLD * length) + 1
        samples = function((np.arange(-1, cells + 2) / cells)[:, None])  # one beyond each end

        def curvature() -> Curvature:
            error = total * (self._error + (len(outputs) - 1) * _ROUNDING)
            # A point's own rounding moves every pair alike, so it costs only the sum's slope.
            shift = _PLACE_ROUNDINGS * _ROUNDING * (1 + max(abs(start), abs(start + length)))
            width, noise = length / cells, error + shift * 2 * _FELT * total
            bounds = _curvature_bounds(samples, width, total, noise)
            slope = (np.abs(np.diff(samples)).max() + 2 * noise) / width + width * bounds.max()
            error += shift * min(float(slope), 2 * _FELT * total)
            return Curvature(samples[1:-1], bounds[:, None] * length**2, _BUDGET, error=error)

        return Profile(function, samples[1:-1], curvature)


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
        series *= np.exp(exponents)
        return np.asarray(self.constant + series.sum(axis=1, dtype=np.longdouble), dtype=float)


def _curvature_bounds(samples: Vector, width: float, total: float, noise: float) -> Vector:
    """Bound the second derivative in each inner cell, from samples that err by ``noise``.

    ``total`` is ``sum |a_i a_j|``.
    """
    differences = (np.abs(np.diff(samples, 2)) + 4 * noise) / width**2
    # A second difference misses the second derivative by at most h^2/12 of the fourth, and
    # between two nodes that derivative leaves their chord by at most h^2/8 of it.
    remainder = (1 / 12 + 1 / 8) * width**2 * FOURTH_DERIVATIVE * total
    return np.asarray(np.maximum(differences[:-1], differences[1:]) + remainder)
