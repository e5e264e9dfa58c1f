"""From a solver's blurred point to a clean ``(lambda, c, b)``."""

import numpy as np
from scipy.optimize import nnls

from mklfeat._base.linalg import magnitude
from mklfeat._duality.answers import evaluate
from mklfeat._duality.instance import Subproblem
from mklfeat._duality.points import PrimalPoint

#: A bold and a careful setting of ``Weights.settled``, to be tried in this order.
CAUTIONS = (1.0, 1e3)
#: A cleaner answer may cost this share of the accuracy. The rest is for the solver's own gap.
_AS_GOOD = 0.25


def first_good(answers: list[PrimalPoint], accuracy: float) -> PrimalPoint:
    """Return the first answer, in order of preference, that is nearly as good as the best."""
    best = min(answers, key=lambda answer: answer.value)
    good = (answer for answer in answers if answer.gap_to(best.value) <= _AS_GOOD * accuracy)
    return next(good, best)


def fewest_atoms(subproblem: Subproblem, answer: PrimalPoint, accuracy: float) -> PrimalPoint:
    """At ``p = 1``, move the weight of tied kernels onto at most m + 1, as Caratheodory allows."""
    support = np.flatnonzero(answer.weights)
    if not subproblem.norm.is_sparse or len(support) <= subproblem.matrices.n_samples:
        return answer
    images = subproblem.matrices.take(support).images(answer.coef)
    columns = np.vstack([images.T / magnitude(images), np.ones(len(support))])
    # Lawson and Hanson's method keeps its columns independent, so its solution is sparse.
    shares, _ = nnls(columns, columns @ answer.weights[support], maxiter=50 * len(support))
    weights = np.zeros(len(answer.weights))
    weights[support] = shares
    sparser = evaluate(subproblem, weights, answer.coef, answer.free_coef)
    return first_good([sparser, answer], accuracy)
