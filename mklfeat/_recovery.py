"""The way back from a solved formulation to ``(lambda, c, b)``."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import svd

from mklfeat import _certificate, _cleaning
from mklfeat._certificate import Answer, Model, evaluate
from mklfeat._formulations.shared import Point
from mklfeat._linalg import EPSILON, Vector, dot, p_norm
from mklfeat._norms import weights_from_dual


def clean_answer(model: Model, point: Point, accuracy: float) -> Answer:
    """Return the sparsest answer near a point that loses no accuracy; exactly 0 if that is best."""
    gamma_norms = model.blocks.gamma_norms(point.dual)
    options = [
        _cleaning.settled_weights(point.weights, gamma_norms, model.p, caution)
        for caution in _cleaning.CAUTIONS
    ]
    distinct = {weights.tobytes(): weights for weights in [*options, point.weights]}
    answers = [
        answer for weights in distinct.values() for answer in _matching(model, point, weights)
    ]
    chosen = _cleaning.first_good(model, answers, accuracy)
    zero = _certificate.zero_answer(model.criterion, weights_from_dual(gamma_norms, model.p))
    return zero if zero.objective <= chosen.objective and np.isfinite(zero.objective) else chosen


def faithful_answer(model: Model, point: Point) -> Answer:
    """Return the answer with a point's own weights that best keeps its fitted values and norm."""
    size = p_norm(point.fitted - point.intercept, 2) or 1.0

    def distance(answer: Answer) -> float:
        norm = _certificate.bounding_norm(answer.weights, answer.block_norms, model.p)
        excess = max(norm / point.norm - 1, 0) if point.norm else norm
        return p_norm(answer.fitted - point.fitted, 2) / size + excess

    return min(_matching(model, point, point.weights), key=distance)


def _matching(model: Model, point: Point, weights: Vector) -> Iterator[Answer]:
    """Yield answers with these weights whose ``K c + b`` is ever closer to the fitted values.

    A conic solver's ``c`` reproduces its fitted values only to the square root of its
    tolerance, which a kinked loss turns into a gap. Solving ``K c = u - b`` outright cures that
    but, for a singular ``K``, spoils ``Gamma``. So correct ``c`` by less and less damped steps.
    """
    # At the optimum c is the dual point, scaled so that ||Gamma||_q = ||w||_p.
    dual_norm = p_norm(model.blocks.gamma_norms(point.dual), model.q)
    guess = point.dual * (point.norm / dual_norm if dual_norm > 0 else 0.0)
    fitted = point.fitted
    yield evaluate(model, weights, guess, point.intercept)
    centred = model.criterion.fit_intercept
    rows = model.blocks.factored().weighted_rows(weights)
    if centred:
        rows -= rows.mean(axis=1, keepdims=True)
    _, roots, basis = svd(rows, full_matrices=False, check_finite=False, lapack_driver="gesvd")
    kept = roots > max(rows.shape) * EPSILON * roots[0]
    values, basis = roots[kept] ** 2, basis[kept]

    def answer(coef: Vector) -> Answer:
        function = model.blocks.apply(weights, coef)[0]
        return evaluate(model, weights, coef, float(np.mean(fitted - function)) if centred else 0.0)

    def corrected(coef: Vector, damping: float) -> Vector:
        residual = fitted - model.blocks.apply(weights, coef)[0]
        residual -= residual.mean() if centred else 0.0
        return coef + dot(basis.T, dot(basis, residual) / (values + damping * roots[0] ** 2))

    for damping in (1e-3, 1e-6, 1e-9, 1e-12, 0.0):
        yield answer(corrected(corrected(guess, damping), damping))
    # Where the dual point is noise, as under a slack constraint, start from nothing.
    for damping in (1e-12, 0.0):
        yield answer(corrected(corrected(0 * guess, damping), damping))
