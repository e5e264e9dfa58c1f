"""The multinomial loss in a certificate.

Its conjugate is a sum over the entries, as a separable loss's is, on one more condition: each
sample's row of ``a`` sums to zero, so that ``y - a / weight`` holds probabilities.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from mklfeat._base import validation
from mklfeat._base.linalg import EPSILON, Indices, Matrix, Vector, magnitude
from mklfeat._base.rounding import FORMULA, Enclosure, sum_error
from mklfeat._bounds.balancing import Balance, Balancing
from mklfeat._bounds.dual_box import DualBox
from mklfeat._bounds.feasible import LEAST_DRIFT, Feasible, orthogonal_to
from mklfeat._bounds.separable import SeparableBounds
from mklfeat._bounds.span import Span

_LEAST_PROBABILITY = 1e-100  # stands for 0, and has a logarithm
_COPIES = 3  # of the design, while it is built and factored


@dataclass(frozen=True, eq=False)
class ProbabilityBox(DualBox):
    """The dual points for which ``y - a / weight`` holds a row of probabilities for each sample."""

    y: Vector
    #: The loss's gradient at a matrix of scores, ``softmax(scores) - y``.
    gradient: Callable[[Matrix], Matrix]

    rows_sum_to_zero = True

    def _rows(self, vector: Vector) -> Matrix:
        return self.unpenalized.by_output(vector)

    def tilted(self, scores: Matrix) -> Balance:
        """Move scores along ``Z`` until their dual point has ``Z'a = 0``."""
        return _Tilting(self, scores).settle()

    def balanced(self, dual: Vector) -> Vector | None:
        """Read the point as probabilities, and tilt them along ``Z`` until ``Z'a = 0``."""
        if not dual.any():
            return dual
        y, slopes = self._rows(self.y), self._rows(self.slopes(dual))
        scores = np.log(np.maximum(y + slopes, _LEAST_PROBABILITY))
        _, point, settled = self.tilted(scores)
        return np.clip(point.ravel(), *self.ends) if settled else None

    def feasible_near(self, dual: Vector) -> Feasible | None:
        """Let each row's likeliest class take minus the sum of the others, and balance those."""
        part, (low, high) = self.unpenalized, self.ends
        top = self._rows(self.y + self.slopes(dual)).argmax(axis=1)
        is_other = (np.arange(part.n_outputs) != top[:, None]).ravel()
        design = self._design(top)[is_other]
        if not (span := Span.of(design)).is_all_of(design):
            return None
        others = orthogonal_to(
            design, span, dual[is_other], low[is_other], high[is_other], magnitude(dual)
        )
        if others is None:
            return None
        values, errors = (array.reshape(len(top), -1) for array in (others.values, others.errors))
        rounding = sum_error(part.n_outputs) * (np.abs(values) + errors).sum(axis=1)
        centre, radius = np.empty((2, len(dual)))
        centre[is_other], centre[~is_other] = others.values, -values.sum(axis=1)
        radius[is_other], radius[~is_other] = others.errors, errors.sum(axis=1) + 2 * rounding
        return Feasible((centre - radius, centre + radius), LEAST_DRIFT)

    def _design(self, top: Indices) -> Matrix:
        """Return what each entry of ``a`` adds to ``Z'a``, if its row's ``top`` class pays.

        The last class is left out, since the rows' sums settle its share.
        """
        part = self.unpenalized
        validation.require_memory(
            _COPIES * 8 * len(self.y) * part.n_outputs * max(part.columns.shape[1], 1),
            f"A lower bound for {part.n_outputs:,} classes on {len(top):,} samples",
            "Use fewer rows, classes or covariates.",
        )
        unit = np.eye(part.n_outputs)[:, :-1]
        columns, moves = part.columns[:, part.span.kept], unit - unit[top][:, None]
        return np.reshape(np.einsum("jk,jts->jtks", columns, moves), (len(self.y), -1))


@dataclass(frozen=True, eq=False)
class MultinomialBounds(SeparableBounds):
    """A sample's loss is shared equally among its entries."""

    box: ProbabilityBox

    def _terms_above(self, u: Enclosure) -> Vector:
        # The gradient of a sample's loss adds up to at most twice that loss, in absolute value.
        # So scores that are off by e multiply the loss by at most exp(2 e).
        part, values = self.unpenalized, self.each.value
        reach = part.by_output(u.errors + 2 * EPSILON * np.abs(u.values)).max(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):  # scores that are all rounding
            growth = np.exp(2 * reach) * (1 + FORMULA + 2 * sum_error(part.n_outputs))
            return np.asarray(self._weighted(values(u.values)) * np.repeat(growth, part.n_outputs))

    def conjugates(self, dual: Vector) -> Vector:
        return super().conjugates(dual) + self._soft_charges

    @cached_property
    def _soft_charges(self) -> Vector:
        """A row of probabilities sums to 1 only to rounding, unless it is one-hot."""
        is_soft = (self.box.y > 0) & (self.box.y < 1)
        return np.asarray(2 * sum_error(self.unpenalized.n_outputs) * self.box.weights * is_soft)


class _Tilting(Balancing):
    """The dual point of some scores, ``a = weight (y - softmax(scores + push))``."""

    def __init__(self, box: ProbabilityBox, scores: Matrix) -> None:
        part = box.unpenalized
        super().__init__(part.basis, part.n_outputs)
        self._gradient, self._weights = box.gradient, part.by_output(box.weights)
        self._scores = scores

    def point(self, push: Matrix) -> Matrix:
        return -self._weights * self._gradient(self._scores + push)

    def give(self, push: Matrix, point: Matrix) -> Matrix:
        """Return the probabilities, from which :meth:`newton_step` makes the curvature."""
        return np.asarray(softmax(self._scores + push, axis=1))

    def sizes(self, push: Matrix, point: Matrix, give: Matrix) -> Matrix:
        # A probability is rounded as much as its logarithm is, and passes that on to its row.
        own = self._weights * give * (1 - give) * (1 + np.abs(self._scores) + np.abs(push))
        sizes = (np.abs(point) + own).mean(axis=1, keepdims=True)
        # Rows that a covariate separates only tend to 0, so they are measured against the others.
        return np.asarray(np.maximum(sizes, sizes.mean()))

    def newton_step(self, give: Matrix, excess: Matrix) -> Matrix:
        # The curvature is the Laplacian of a graph on the classes, so nothing in it cancels.
        (k, n_classes), classes = excess.shape, np.arange(excess.shape[1])
        spread = (self.basis[:, :, None] * give[:, None]).reshape(len(give), -1)
        matrix = -((spread.T * self._weights[:, 0]) @ spread).reshape(k, n_classes, k, n_classes)
        matrix[:, classes, :, classes] = 0.0
        matrix[:, classes, :, classes] = -np.moveaxis(matrix.sum(axis=3), 1, 0)
        inverse = np.linalg.pinv(matrix.reshape(excess.size, -1), hermitian=True)
        return np.asarray(inverse @ excess.ravel()).reshape(excess.shape)
