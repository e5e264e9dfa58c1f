"""Small quadratic programs over the nonnegative orthant, or over a simplex."""

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import nnls

from mklfeat._base.linalg import Mask, Matrix, Vector, add_to_diagonal, cholesky, dot, magnitude

_DAMPING = 1e-11  # on a unit diagonal; tied kernels make the Hessian singular


def minimise_quadratic(
    hessian: Matrix, gradient: Vector, start: Vector, *, same_sum: bool
) -> Vector:
    """Minimise ``g's + s'Hs / 2`` over ``x = start + s >= 0``, with ``sum(s) = 0`` if asked."""
    diagonal = hessian.diagonal()
    scales = 1 / np.sqrt(np.maximum(diagonal, 1e-14 * magnitude(diagonal)))
    hessian = add_to_diagonal(hessian * scales * scales[:, None], _DAMPING)
    gradient, start, sums = gradient * scales, start / scales, scales if same_sum else None

    # Near the solution the support no longer changes, and one linear solve is the answer.
    free = start > 0
    if (gradient[~free] >= 0).all():
        point, slopes = _on_face(hessian, gradient, start, free, sums)
        if point.min() >= 0 and (slopes[~free] >= 0).all():
            return np.asarray(scales * point)
    # An entry that is pressed hard against zero stays there, and would only drown the rest.
    near = free | (gradient <= 10 * np.abs(gradient[free | (gradient < 0)]).max(initial=0.0))
    rough = np.zeros(len(start))
    rough[near] = _by_least_squares(
        hessian[near][:, near], gradient[near], start[near], None if sums is None else sums[near]
    )
    # That found the support, but not all the digits of a small step.
    point = _on_face(hessian, gradient, start, rough > 0, sums)[0]
    return np.asarray(scales * (point if point.min() >= 0 else rough))


def _on_face(
    hessian: Matrix, gradient: Vector, start: Vector, free: Mask, sums: Vector | None
) -> tuple[Vector, Vector]:
    """Return the minimiser with all but the ``free`` entries zero, and the slopes there."""
    step = np.where(free, 0.0, -start)
    if free.any():
        sides = [-(gradient + dot(hessian, step)), *([] if sums is None else [sums])]
        solved = lapack.dgesv(hessian[free][:, free], np.array(sides).T[free])[2]
        step[free] = solved[:, 0]
        if sums is not None:
            multiplier = (sums @ step) / (sums[free] @ solved[:, 1])
            step[free] -= multiplier * solved[:, 1]
            gradient = gradient + multiplier * sums
    return start + step, gradient + dot(hessian, step)


def _by_least_squares(
    hessian: Matrix, gradient: Vector, start: Vector, sums: Vector | None
) -> Vector:
    """Write the model as ``||A x - b||^2 / 2``, and use Lawson and Hanson's active-set method."""
    for damping in (0.0, 1e-8, 1e-4):
        if (factor := cholesky(add_to_diagonal(hessian.copy().T, damping))) is not None:
            break
    else:
        raise FloatingPointError("Newton's matrix is not positive definite.")
    matrix, most = np.triu(factor.T), 30 * len(start)
    target = dot(matrix, start) - blas.dtrsv(factor, gradient, lower=True)
    if sums is None:
        return np.asarray(nnls(matrix, target, maxiter=most)[0])
    # On a simplex A x - b mixes its values at the vertices, so find their nearest mixture to 0.
    vertices = (sums @ start) / sums
    columns = matrix * vertices - target[:, None]
    columns /= np.linalg.norm(columns, axis=0).min() or 1.0
    rows = np.vstack([columns, np.ones(len(start))])
    shares = nnls(rows, np.eye(1, len(rows), len(start))[0], maxiter=most)[0]
    return np.asarray(vertices * shares / shares.sum())
