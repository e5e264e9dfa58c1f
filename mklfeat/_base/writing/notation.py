"""The letters of docs/mathematics.md, and the forms in which the parts of a problem state it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mklfeat._base.writing.formulas import Formula
from mklfeat._base.writing.symbols import Index, Written, call, symbol, transposed

Y, U, A, V = map(symbol, "yuav")
W, C, K = map(symbol, "wcK")
S, D, T, G = map(symbol, "sdtg")
LAMBDA, WEIGHT_SET = symbol("lambda"), symbol("Lambda")
SAMPLE, ENTRY, BLOCK = Index("j"), Index("jk"), Index("r")


def paired(left: Formula, right: Formula, *, matrices: bool) -> Formula:
    """Return an inner product: of two vectors, or of ``matrices`` with a column per output."""
    return call("trace", np.trace, transposed(left, right)) if matrices else transposed(left, right)


class Definition(NamedTuple):
    """``letter = formula``."""

    letter: Formula
    formula: Formula


@dataclass(frozen=True)
class Blocks:
    """What a norm is written of: ``||w_r||``, ``a'G_r a`` and ``sqrt(c'G_r c)``."""

    index: Index
    length: Formula
    gamma_squared: Formula
    gamma_of_c: Formula
    #: ``sqrt(c'K c)``.
    kernel_norm: Formula
    #: ``d`` as a maximum over every kernel, which for a family is more than those in use.
    largest_gamma: Formula

    @property
    def weight(self) -> Formula:
        """``lambda_r``."""
        return self.index.of(LAMBDA)

    @property
    def gamma(self) -> Formula:
        """``sqrt(a'G_r a)``."""
        return self.gamma_squared ** (1 / 2)

    def norm(
        self, *, primal: Formula, dual: Formula, weights: Written, best_weights: Formula
    ) -> "WrittenNorm":
        """Return a norm ``s`` with its dual ``d``. On the kernel side, ``s`` is that of ``K``."""
        sides = Definition(S, primal), Definition(S, self.kernel_norm), Definition(D, dual)
        return WrittenNorm(*sides, weights, best_weights, scale=S / D)


@dataclass(frozen=True)
class WrittenNorm:
    """What the objective sees of the blocks, in each of the three problems."""

    feature: Definition
    kernel: Definition
    dual: Definition
    #: The set that ``lambda`` lies in.
    weights: Written
    #: The best ``lambda`` for ``w``, and the factor that takes ``a`` to ``c``.
    best_weights: Formula
    scale: Formula
    #: What else the feature side and the dual need defined.
    definitions: tuple[Formula, ...] = ()


@dataclass(frozen=True)
class WrittenObjective:
    """``q(u, s)`` and ``-q*(-a, d)``, with the definitions of their parts."""

    primal: Written
    dual: Written
    parts: tuple[Formula, ...]
    #: The subgradients that tie the two together at the optimum.
    stationarity: tuple[Formula, ...]
