"""The multinomial loss in a certificate.

Its conjugate is a sum over the entries, as a separable loss's is, on one more condition: each
sample's row of ``a`` sums to zero, so that ``y - a / weight`` holds probabilities.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from mklfeat._base import validation
from mklfeat._base.linalg import EPSILON, Indices, Matrix, Vector, magnitude
from mklfeat._base.rounding import FORMULA, Enclosure, sum_error
from mklfeat._bounds.balancing import Balancing
from mklfeat._bounds.feasible import LEAST_DRIFT, Feasible, orthogonal_to
from mklfeat._bounds.span import Span
from mklfeat._objective.total_loss import TotalLoss
from mklfeat.losses._multinomial import slopes_at

_LEAST_PROBABILITY = 1e-100  # stands for 0, and has a logarithm
_COPIES = 3  # of the design, while it is built and factored


@dataclass(frozen=True, eq=False)
class MultinomialLoss(TotalLoss):
    """The total of ``losses.Multinomial``, which it holds adapted to flat vectors."""

    built_in = True
    rows_sum_to_zero = True

    def _rows(self, vector: Vector) -> Matrix:
        return self.unpenalized.by_output(vector)

    def terms_above(self, u: Enclosure) -> Vector:
        # The gradient of a sample's loss adds up to at most twice that loss, in absolute value.
        # So scores that are off by e multiply the loss by at most exp(2 e).
        reach = self._rows(u.errors + 2 * EPSILON * np.abs(u.values)).max(axis=1)
        n_classes = self.unpenalized.n_outputs
        with np.errstate(over="ignore", invalid="ignore"):  # scores that are all rounding
            growth = np.exp(2 * reach) * (1 + FORMULA + 2 * sum_error(n_classes))
            return np.asarray(self.values(u.values) * np.repeat(growth, n_classes))

    def conjugates(self, dual: Vector) -> Vector:
        return super().conjugates(dual) + self._soft_charges

    @cached_property
    def _soft_charges(self) -> Vector:
        """A row of probabilities sums to 1 only to rounding, unless it is one-hot."""
        is_soft = (self.y > 0) & (self.y < 1)
        return np.asarray(2 * sum_error(self.unpenalized.n_outputs) * self.weights * is_soft)

    def least_near(self, u: Vector, reach: float) -> Vector:
        return u

    def _free_coef(self) -> Vector:
        part = self.unpenalized
        balance = _Tilting(self, self._rows(part.offset)).settle()
        free_coef = self._rows(part.coef_of(balance.gamma))
        return np.ravel(free_coef - free_coef.mean(axis=1, keepdims=True))

    def repair(self, dual: Vector) -> Vector | None:
        """Read the point as probabilities, and tilt them along ``Z`` until ``Z'a = 0``."""
        if not dual.any():
            return dual
        y, slopes = self._rows(self.y), self._rows(self.slopes(dual))
        scores = np.log(np.maximum(y + slopes, _LEAST_PROBABILITY))
        _, point, settled = _Tilting(self, scores).settle()
        return np.clip(point.ravel(), *self.dual_box) if settled else None

    def feasible_near(self, dual: Vector) -> Feasible | None:
        """Let each row's likeliest class take minus the sum of the others, and balance those."""
        part, (low, high) = self.unpenalized, self.dual_box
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


class _Tilting(Balancing):
    """The dual point of some scores, ``a = weight (y - softmax(scores + push))``."""

    def __init__(self, total_loss: TotalLoss, scores: Matrix) -> None:
        part = total_loss.unpenalized
        super().__init__(part.basis, part.n_outputs)
        self._y, self._weights = part.by_output(total_loss.y), part.by_output(total_loss.weights)
        self._scores = scores

    def point(self, push: Matrix) -> Matrix:
        return -self._weights * slopes_at(self._y, softmax(self._scores + push, axis=1))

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
