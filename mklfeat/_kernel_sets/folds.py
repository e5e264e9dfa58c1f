"""The rows of one fold of a cross-validation, and the kernels between its two parts."""

from dataclasses import dataclass
from typing import Any

from mklfeat._base.linalg import Indices, Matrix, Vector, dot
from mklfeat._kernel_sets.predictors import Predictor


@dataclass(frozen=True, eq=False)
class Split:
    """The rows that a fold trains on, and those that it holds out."""

    train: Indices
    test: Indices

    def cut(self, gram: Matrix) -> tuple[Matrix, Matrix]:
        """Return the train-by-train and the test-by-train part of a matrix."""
        columns = gram.take(self.train, axis=1)
        return columns[self.train], columns[self.test]


@dataclass(frozen=True, eq=False)
class HeldOutInputs:
    """Held-out rows in the form that a solution predicts from."""

    new: Any

    def function(self, weights: Vector, coef: Matrix, predictor: Predictor) -> Matrix:
        """Return a solution's ``K c`` on the held-out rows."""
        return predictor.total(self.new)

    def combined(self, mixture: Vector) -> "HeldOutInputs":
        """Return the same rows, for one fixed combination of the kernels."""
        return self


@dataclass(frozen=True, eq=False)
class HeldOutGrams:
    """Test-by-train matrices, scaled as the training ones are. They serve every ``mu``."""

    stack: Matrix

    def function(self, weights: Vector, coef: Matrix, predictor: Predictor) -> Matrix:
        """Return a solution's ``K c`` on the held-out rows."""
        return dot(self.combined(weights).stack[0], coef)

    def combined(self, mixture: Vector) -> "HeldOutGrams":
        """Return the same rows, for one fixed combination of the kernels."""
        total = dot(self.stack.reshape(len(mixture), -1).T, mixture)
        return HeldOutGrams(total.reshape(1, *self.stack.shape[1:]))


HeldOut = HeldOutInputs | HeldOutGrams
