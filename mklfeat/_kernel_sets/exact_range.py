"""What is known exactly about the values that a set's functions can take on the samples.

A Gram matrix that was computed shows its kernel's range only to rounding: a wide Gaussian's is all
ones, though the kernel can interpolate anything. So a proof may use only what the inputs say.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mklfeat._base.linalg import Indices, Mask, Matrix
from mklfeat._kernel_sets.base import GivenSet, KernelSet
from mklfeat._kernel_sets.lists import CombinedList, KernelList
from mklfeat._kernel_sets.matrices import Features, Grams
from mklfeat.kernels._base import Kernel
from mklfeat.kernels._family import Family
from mklfeat.kernels._feature_maps import feature_map
from mklfeat.kernels._rows import Rows

#: A product of so many factors is rounded four times, which is what ``farkas_ray`` allows.
_MOST_FACTORS = 5


@dataclass(frozen=True, eq=False)
class Range:
    """On the samples ``rows``, every function is a combination of the ``columns``."""

    rows: Indices
    columns: Matrix
    #: The columns whose entries are rounded, by no more than Farkas's lemma is checked to allow.
    is_rounded: Mask


def exact_ranges(kernel_set: KernelSet) -> Iterator[Range]:
    """Yield what is known, the simplest first."""
    if (groups := twins_in(kernel_set)) is not None:
        sizes = np.bincount(groups)
        if len(rows := np.flatnonzero(sizes[groups] > 1)):
            indicators = 1.0 * (groups[rows, None] == np.flatnonzero(sizes > 1))
            yield Range(rows, indicators, np.zeros(indicators.shape[1], dtype=bool))
    if (whole := _whole_range(kernel_set)) is not None:
        yield whole


def twins_in(kernel_set: KernelSet) -> Indices | None:
    """Number the samples, so that no function tells apart those that share a number."""
    owner = _source_of(kernel_set)
    members: tuple[Kernel | Family, ...] | None
    if owner is not None:
        inputs, members = owner.inputs, owner.kernels
    elif isinstance(kernel_set, GivenSet):
        inputs, members = kernel_set.rows, kernel_set.members
    else:
        return None
    if inputs is None or members is None:
        return None if owner is None else _groups_of(_columns_of(owner))
    read = sorted({position for member in members for position in _read_by(member, inputs)})
    numbers: dict[tuple[object, ...], int] = {}
    entries = zip(*(inputs.columns[position].tolist() for position in read), strict=True)
    try:
        return np.array([numbers.setdefault(row, len(numbers)) for row in entries], dtype=np.intp)
    except TypeError:  # a user's kernel may read lists or arrays, which cannot be looked up
        return None


def _read_by(member: Kernel | Family, inputs: Rows) -> Iterator[int]:
    parts = getattr(member, "parts", ())
    yield from () if parts else inputs.positions(getattr(member, "columns", None))
    for part in parts:
        yield from _read_by(part, inputs)


def _groups_of(columns: Matrix) -> Indices:
    return np.ravel(np.unique(columns + 0.0, axis=0, return_inverse=True)[1])


def _source_of(kernel_set: KernelSet) -> KernelList | None:
    """Return the list that a finite set's kernels are, or are a fixed combination of."""
    if kernel_set.is_continuous or not isinstance(kernel_set, GivenSet):
        return None
    kernel_list = kernel_set.as_list(kernel_set.every_key)
    while isinstance(kernel_list, CombinedList):
        kernel_list = kernel_list.parent
    return kernel_list


def _whole_range(kernel_set: KernelSet) -> Range | None:
    """Return the span of the features, or of Gram matrices that a user gave."""
    if (kernel_list := _source_of(kernel_set)) is None:
        return None
    rows = np.arange(kernel_list.matrices.n_samples)
    if (inputs := kernel_list.inputs) is None:
        columns, features = _columns_of(kernel_list), kernel_list.features
        return Range(
            rows, columns, np.full(columns.shape[1], bool(features and features.entry_error))
        )
    columns_of_each, are_rounded = [], []
    for kernel in kernel_list.kernels or ():
        # More features than samples seldom fall short, and may be very many.
        found = feature_map(kernel._fitted(inputs), inputs, inputs, len(inputs))
        if found is None or found.factors.shape[1] > _MOST_FACTORS:
            return None
        monomials = replace(found, scales=np.ones(len(found))).twofold()  # scales change no span
        columns_of_each.append(monomials.head)
        are_rounded.append(monomials.tail.any(axis=0))
    return Range(rows, np.hstack(columns_of_each), np.concatenate(are_rounded))


def _columns_of(kernel_list: KernelList) -> Matrix:
    """Features and Gram matrices that a user gives are the kernels themselves."""
    if isinstance(matrices := kernel_list.matrices, Grams):
        return np.hstack([gram.matrix for gram in matrices.grams])
    assert isinstance(matrices, Features)
    return matrices.rows.T
