"""Products ``G_r V`` in balls, for the kernels as they were given, one kernel at a time.

What the solvers hold in their place, such as a low-rank factor or a rounded matrix, plays no part.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from flint import arb, arb_mat, fmpz_mat
from scipy.linalg import eigh

from mklfeat._base import validation
from mklfeat._base.errors import InputError, UnprovedClaimError
from mklfeat._base.linalg import EPSILON, Matrix, Vector, magnitude
from mklfeat._kernel_sets.lists import (
    CombinedList,
    EvaluatedList,
    FeatureList,
    GramList,
    KernelList,
)
from mklfeat._kernel_sets.products import own_blocks
from mklfeat._proofs.balls import Balls, as_array, as_matrix, float_above, power
from mklfeat._proofs.kernels import EntriesOf, entries, features
from mklfeat.kernels import Linear
from mklfeat.kernels._feature_maps import summands

_ROWS_AT_ONCE = 24
_BYTES_PER_ENTRY = 400  # of the few matrices of balls that are held at once
_FEWER = "Use fewer rows."
_UNDERFLOW = 2.0**-1070  # more than the error of a result that is too small for a relative one
_FACTOR_BITS = 52
#: A shift is this many times what is needed, so that it will do on a machine that rounds otherwise.
_SHIFT_MARGIN = 4


@dataclass(frozen=True)
class Image:
    """``G V``, and the trace of ``G``."""

    product: Balls
    trace: Any


def images(kernels: KernelList, normalize: bool, vectors: Balls, shifts: Vector) -> Iterator[Image]:
    """Yield each kernel's image. Given Gram matrices are shifted by any ``0 <= t <= shifts[r]``."""
    if isinstance(kernels, GramList):
        for r, shift in enumerate(shifts.tolist()):
            gram, t = _gram(kernels, r, normalize), arb(0).union(arb(shift))
            product = as_array(gram * as_matrix(vectors)) + vectors * t
            yield Image(product, gram.trace() + t * len(vectors))
        return
    for image in _unscaled_images(kernels, vectors, shifts):
        scale = _scale(image.trace, normalize)
        yield Image(image.product * scale, image.trace * scale)


def _scale(trace: arb, normalize: bool) -> arb:
    return 1 / trace if normalize and not trace.is_zero() else arb(1)


def _unscaled_images(kernels: KernelList, vectors: Balls, shifts: Vector) -> Iterator[Image]:
    if isinstance(kernels, CombinedList):
        parts = images(kernels.parent, kernels.parent.is_scaled, vectors, shifts)
        product, trace = 0 * vectors, arb(0)
        for weight, part in zip(kernels.mixture.tolist(), parts, strict=True):
            product, trace = product + part.product * weight, trace + part.trace * weight
        yield Image(product, trace)
    else:
        for transposed, rest in _terms(kernels):
            each = [] if transposed is None else [_of_features(transposed, vectors)]
            each += [] if rest is None else [_of_entries(rest, vectors)]
            yield Image(reduce(add, [i.product for i in each]), sum(i.trace for i in each))


def feature_counts(kernels: KernelList) -> list[int] | None:
    """Return the number of columns of each explicit ``F_r``, with 0 for any other kernel."""
    is_own = isinstance(kernels, FeatureList | EvaluatedList)
    return own_blocks.feature_counts(kernels.matrices).tolist() if is_own else None


def components(
    kernels: KernelList, normalize: bool, blocks: list[Matrix], weights: Balls, coef: Balls
) -> Iterator[tuple[Balls, arb] | None]:
    """Yield each ``F_r w_r`` and its squared norm, or None for a kernel that has no ``w_r``.

    The terms of a sum that have no features add their function by ``lambda_r c``.
    """
    for (transposed, rest), w, weight in zip(_terms(kernels), blocks, weights, strict=True):
        if transposed is None or not w.size:
            yield None
            continue
        own = coef * weight
        image = Image(0 * own, arb(0)) if rest is None else _of_entries(rest, own)
        scale, exact = _scale(_sum_of_squares(transposed) + image.trace, normalize), as_matrix(w)
        values = as_array(transposed.transpose() * exact) * scale.sqrt() + image.product * scale
        yield values, _sum_of_squares(exact) + np.sum(own * image.product) * scale


def _terms(kernels: KernelList) -> Iterator[tuple[arb_mat | None, EntriesOf | None]]:
    """Yield each kernel's explicit ``F_r'`` and the entries of its rest, before normalisation."""
    if isinstance(kernels, FeatureList):
        blocks = kernels.matrices.split(kernels.matrices.rows)
        for held, factor in zip(blocks, np.sqrt(kernels.scales).tolist(), strict=True):
            yield _as_given(held, factor, kernels.roundings), None
        return
    assert isinstance(kernels, EvaluatedList)
    rows = kernels.rows
    for kernel, count in zip(
        kernels.fitted, own_blocks.feature_counts(kernels.matrices).tolist(), strict=True
    ):
        if type(kernel) is Linear:
            yield _as_given(rows.numbers(rows.positions(kernel.columns)).T, 1.0, 0), None
        elif count:
            validation.require_memory(_BYTES_PER_ENTRY * count * len(rows), "A proof", _FEWER)
            mapped, rest = summands(kernel, rows, count) or (kernel, None)
            yield as_matrix(features(mapped, rows).T), entries(rest, rows) if rest else None
        else:
            yield None, entries(kernel, rows)


def _of_features(transposed: arb_mat, vectors: Balls) -> Image:
    product = transposed.transpose() * (transposed * as_matrix(vectors))
    return Image(as_array(product), _sum_of_squares(transposed))


def _of_entries(values: EntriesOf, vectors: Balls) -> Image:
    """Evaluate the upper triangle, a strip of rows at a time, and use its mirror image too."""
    product, trace = 0 * vectors, arb(0)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        own, later = slice(start, start + _ROWS_AT_ONCE), slice(start + _ROWS_AT_ONCE, None)
        square = values(own, own)
        trace += square.trace()
        product[own] += as_array(as_matrix(square) * as_matrix(vectors[own]))
        if len(vectors[later]):
            strip = as_matrix(values(own, later))
            product[own] += as_array(strip * as_matrix(vectors[later]))
            product[later] += as_array(strip.transpose() * as_matrix(vectors[own]))
    return Image(product, trace)


def _as_given(held: Matrix, factor: float, roundings: int) -> arb_mat:
    """Enclose the user's matrix, which was multiplied by ``factor`` and rounded this often."""
    validation.require_memory(_BYTES_PER_ENTRY * held.size, "A proof", _FEWER)
    matrix = as_matrix(held) / arb(factor)
    if not (roundings and held.any()):
        return matrix
    # An underflow in a matrix of trace 1 is magnified by the trace, or by its root for features.
    reach = 1 + held.size * arb(magnitude(held)) / factor
    underflow = arb(0, _UNDERFLOW) * roundings * reach
    relative = 1 + arb(0, EPSILON) * roundings
    return matrix * relative + arb_mat(*held.shape, [underflow] * held.size)


def _gram(kernels: GramList, r: int, normalize: bool) -> arb_mat:
    given = _as_given(kernels.stack[r], float(kernels.scales[r]), kernels.roundings)
    return (given + given.transpose()) * (_scale(given.trace(), normalize) / 2)


def _sum_of_squares(matrix: arb_mat) -> Any:
    row = arb_mat([matrix.entries()])
    return (row * row.transpose())[0, 0]


def checked_shifts(kernels: KernelList, normalize: bool, claimed: Vector | None) -> Vector:
    """Return a shift that makes each given Gram matrix positive semidefinite, most often 0 or tiny.

    Shifts that are ``claimed`` are shown to do so, or refused.
    """
    if isinstance(kernels, CombinedList):
        return checked_shifts(kernels.parent, kernels.parent.is_scaled, claimed)
    if not isinstance(kernels, GramList):
        return np.zeros(0)
    n = len(kernels.names)
    shifts = np.zeros(n) if claimed is None else validation.vector("shifts", claimed, n, "kernel")
    for r, held in enumerate(kernels.stack):
        least, doubt = _least_eigenvalue(_gram(kernels, r, normalize), held)
        if claimed is None and least < _SHIFT_MARGIN * doubt:
            shifts[r] = float(f"{_SHIFT_MARGIN * (doubt - min(least, 0)):.0e}")  # one digit
        if not (0 <= shifts[r] < math.inf and arb(shifts[r]) + least >= doubt):
            raise (InputError if claimed is None else UnprovedClaimError)(
                f"The Gram matrix {kernels.names[r]!r} cannot be shown to be positive "
                f"semidefinite, even with a shift of {shifts[r]:g}."
            )
    return shifts


def _least_eigenvalue(gram: arb_mat, near: Matrix) -> tuple[float, float]:
    """Return ``least`` and ``doubt``, such that no eigenvalue is below ``least - doubt``.

    For any ``L`` at all, ``G = least I + L L' + E``, and ``doubt`` bounds the Frobenius norm of E.
    So floats may guess ``L``. It is rounded to whole multiples of a unit, for an exact product.
    """
    values, vectors = eigh((near + near.T) / 2, driver="evd")
    least, factor = float(values[0]), vectors * np.sqrt(values - values[0])
    unit = math.ldexp(magnitude(factor), -_FACTOR_BITS)
    whole = fmpz_mat(np.rint(factor / unit).astype(np.int64).tolist())
    error = gram - arb_mat(whole * whole.transpose()) * (arb(unit) * unit)
    for j in range(len(near)):
        error[j, j] -= least
    return least, float_above(power(_sum_of_squares(error), 0.5))
