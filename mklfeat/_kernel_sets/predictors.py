"""Component functions at new points, one class for each form that new points take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.frames import Names
from mklfeat._base.linalg import Indices, Matrix, Vector, along_rows, dot
from mklfeat.kernels._base import Kernel
from mklfeat.kernels._rows import Pairs, Rows

#: Maps new inputs to one column per active kernel. It holds no training Gram matrix.
#: With T outputs, ``coef`` has T columns, and the result has a last axis of length T.
Predictor: TypeAlias = Callable[[Any], Matrix]

_CHUNK = 2**21  # kernel values computed at once when predicting


def _matching(name: str, items: Any, names: tuple[str, ...], each: str) -> Sequence[Any]:
    """Return one new array per kernel, in the order of training."""
    arrays, labels = validation.listed(name, items, each)
    if len(arrays) != len(names) or set(labels or names) != set(names):
        raise InputError(
            f"{name} must hold {len(names)} arrays, one per kernel, each {each}; "
            f"got {labels or len(arrays)}."
        )
    return arrays if labels is None else [arrays[labels.index(name)] for name in names]


def _stacked_products(arrays: dict[str, Matrix], coefs: Sequence[Vector]) -> Matrix:
    """Multiply each new array by its coefficients, one column each."""
    first = next(iter(arrays.values()))
    n_rows = len(first) if first.ndim == 2 else "k"
    for (name, array), coef in zip(arrays.items(), coefs, strict=True):
        if array.shape != (n_rows, len(coef)):
            raise InputError(
                f"{name} must have shape ({n_rows}, {len(coef)}), with a row per new point; "
                f"got shape {array.shape}."
            )
        validation.require_finite(name, array)
    # A product's last bits depend on the layout in memory, which a saved model does not keep.
    pairs = zip(arrays.values(), map(np.ascontiguousarray, coefs), strict=True)
    return np.stack([dot(array, coef) for array, coef in pairs], axis=1)


@dataclass(frozen=True, eq=False)
class GramPredictor:
    names: tuple[str, ...]
    weights: Vector
    coef: Vector
    #: For each active kernel that was mended, what takes the place of ``coef``.
    own_coefs: dict[int, Vector] | None = None

    def __call__(self, new: Any) -> Matrix:
        matrices = _matching("new", new, self.names, f"of shape (k, {len(self.coef)})")
        support = np.flatnonzero(self.weights).tolist()
        arrays = {f"new[{r}]": validation.real_array(f"new[{r}]", matrices[r]) for r in support}
        own = self.own_coefs or {}
        return _stacked_products(arrays, [self.weights[r] * own.get(r, self.coef) for r in support])


@dataclass(frozen=True, eq=False)
class FeaturePredictor:
    names: tuple[str, ...]
    coefs: dict[int, Vector]
    #: The column names of each active block that had some.
    columns: dict[int, Names] | None = None

    def __call__(self, new: Any) -> Matrix:
        blocks = _matching("new", new, self.names, "with a row per new point")
        columns = self.columns or {}
        arrays = {
            f"new[{r}]": validation.block(f"new[{r}]", blocks[r], columns.get(r))
            for r in self.coefs
        }
        return _stacked_products(arrays, list(self.coefs.values()))


@dataclass(frozen=True, eq=False)
class KernelPredictor:
    """Evaluates weighted kernels against the training rows, a chunk of new rows at a time."""

    training: Rows
    kernels: tuple[Kernel, ...]
    weights: Vector
    coef: Vector
    #: For each of ``kernels`` that was mended or factored, what takes the place of ``coef``.
    own_coefs: dict[int, Vector] | None = None
    #: For each that was factored, the few training rows that its own coefficients belong to.
    centres: dict[int, Indices] | None = None

    def __call__(self, new: Any) -> Matrix:
        rows, centres = Rows.read(new).like(self.training), self.centres or {}
        components = np.zeros((len(rows), len(self.kernels), *self.coef.shape[1:]))
        implicit = []
        for index, kernel in enumerate(self.kernels):
            if index in centres:
                self._fill(components, [index], rows, self.training.take(centres[index]))
            elif (old := kernel._features(self.training)) is None:
                implicit.append(index)
            else:
                fresh = kernel._features(rows)
                assert fresh is not None
                components[:, index] = dot(fresh, dot(old.T, self.coef))
        self._fill(components, implicit, rows, self.training)
        validation.require_finite("The table of kernel values at the new rows", components)
        return components * along_rows(self.weights, self.coef)

    def _fill(self, components: Matrix, indices: list[int], new: Rows, centres: Rows) -> None:
        """Write the unweighted components of some kernels that share their centres."""
        if not (indices and len(centres)):
            return
        own, step = self.own_coefs or {}, max(_CHUNK // len(centres), 1)
        for start in range(0, len(new), step):
            pairs = Pairs(new[start : start + step], centres, self.training)
            for index in indices:
                values = self.kernels[index]._evaluate(pairs)
                components[start : start + step, index] = dot(values, own.get(index, self.coef))


@dataclass(frozen=True, eq=False)
class BlockPredictor:
    """Applies each ``w_r`` to the explicit features of its kernel."""

    training: Rows
    kernels: tuple[Kernel, ...]
    coefs: tuple[Matrix, ...]

    def __call__(self, new: Any) -> Matrix:
        rows, features = Rows.read(new).like(self.training), {}
        for index, kernel in enumerate(self.kernels):
            block = kernel._features(rows)
            assert block is not None
            features[f"Block {index} of the features at the new rows"] = block
        return _stacked_products(features, self.coefs)


@dataclass(frozen=True, eq=False)
class SumPredictor:
    parts: Predictor

    def __call__(self, new: Any) -> Matrix:
        return np.asarray(self.parts(new).sum(axis=1, keepdims=True))
