"""The way back from a solved formulation to ``(lambda, c, b)``."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import svd

from mklfeat._base.linalg import EPSILON, Vector, dot, p_norm
from mklfeat._duality.cleaning import CAUTIONS, first_good
from mklfeat._duality.instance import Subproblem
from mklfeat._duality.primal import PrimalPoint, evaluate, zero_answer
from mklfeat._formulations.shared import RawSolution

#: Dampings of the solve for c, relative to the largest eigenvalue of K, from safe to exact.
_DAMPINGS = (1e-3, 1e-6, 1e-9, 1e-12, 0.0)


def clean_answer(subproblem: Subproblem, point: RawSolution, accuracy: float) -> PrimalPoint:
    """Return the sparsest answer near a point that loses no accuracy; exactly 0 if that is best."""
    gamma_norms = subproblem.matrices.gamma_norms(point.dual)
    options = [
        subproblem.norm.settled_weights(point.weights, gamma_norms, caution) for caution in CAUTIONS
    ]
    distinct = {weights.tobytes(): weights for weights in [*options, point.weights]}
    answers = [
        answer for weights in distinct.values() for answer in _matching(subproblem, point, weights)
    ]
    chosen = first_good(subproblem, answers, accuracy)
    zero = zero_answer(subproblem.objective, subproblem.norm.weights_from_dual(gamma_norms))
    return zero if zero.value <= chosen.value and np.isfinite(zero.value) else chosen


def faithful_answer(subproblem: Subproblem, point: RawSolution) -> PrimalPoint:
    """Return the answer with a point's own weights that best keeps its fitted values and norm."""
    size = p_norm(point.fitted - point.intercept, 2) or 1.0

    def distance(answer: PrimalPoint) -> float:
        norm = subproblem.norm.bounding_norm(answer.weights, answer.block_norms)
        excess = max(norm / point.norm - 1, 0) if point.norm else norm
        return p_norm(answer.fitted - point.fitted, 2) / size + excess

    return min(_matching(subproblem, point, point.weights), key=distance)


def _matching(subproblem: Subproblem, point: RawSolution, weights: Vector) -> Iterator[PrimalPoint]:
    """Yield answers with these weights whose ``K c + b`` is ever closer to the fitted values.

    A conic solver's ``c`` reproduces its fitted values only to the square root of its
    tolerance, which a kinked loss turns into a gap. Solving ``K c = u - b`` outright cures that
    but, for a singular ``K``, spoils ``Gamma``. So correct ``c`` by less and less damped steps.
    """
    # At the optimum c is the dual point, scaled so that ||Gamma||_q = ||w||_p.
    dual_norm = subproblem.norm.dual_value(subproblem.matrices.gamma_norms(point.dual))
    guess = point.dual * (point.norm / dual_norm if dual_norm > 0 else 0.0)
    fitted = point.fitted
    yield evaluate(subproblem, weights, guess, point.intercept)
    centred = subproblem.objective.fit_intercept
    rows = subproblem.matrices.factored().weighted_rows(weights)
    if centred:
        rows -= rows.mean(axis=1, keepdims=True)
    _, roots, basis = svd(rows, full_matrices=False, check_finite=False, lapack_driver="gesvd")
    kept = roots > max(rows.shape) * EPSILON * roots[0]
    values, basis = roots[kept] ** 2, basis[kept]

    def answer(coef: Vector) -> PrimalPoint:
        function = subproblem.matrices.apply(weights, coef)[0]
        return evaluate(
            subproblem, weights, coef, float(np.mean(fitted - function)) if centred else 0.0
        )

    def corrected(coef: Vector, damping: float) -> Vector:
        residual = fitted - subproblem.matrices.apply(weights, coef)[0]
        residual -= residual.mean() if centred else 0.0
        return coef + dot(basis.T, dot(basis, residual) / (values + damping * roots[0] ** 2))

    for damping in _DAMPINGS:
        yield answer(corrected(corrected(guess, damping), damping))
    # Where the dual point is noise, as under a slack constraint, start from nothing.
    for damping in _DAMPINGS[-2:]:
        yield answer(corrected(corrected(0 * guess, damping), damping))
