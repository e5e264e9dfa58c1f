"""Dropping a steep kernel that a solver left a mere trace of weight, without changing the fit."""

from dataclasses import replace

import numpy as np

from mklfeat._base.graded import graded, of_graded_rows
from mklfeat._base.linalg import Vector, dot, p_norm
from mklfeat._duality.instance import Subproblem
from mklfeat._formulations.shared import RawSolution
from mklfeat._kernel_sets.products import own_blocks

_FELT = 1e-7  # of the fit; a conic solver leaves less than this in a block that should be 0


def handed_over(subproblem: Subproblem, point: RawSolution, weights: Vector) -> RawSolution:
    """Return the point with these weights, but keep any steep kernel that the fit needs.

    Times a huge feature, a trace of ``w_r`` is a large component. If the kernels that stay can
    express it, they take it over. If they cannot, the kernel stays too, however small its weight.
    """
    if not point.blocks:
        return replace(point, weights=weights)
    matrices, blocks, weights = subproblem.matrices.per_output, dict(point.blocks), weights.copy()
    noise = _FELT * p_norm(subproblem.objective.unpenalized.residual(point.fitted), 2)
    leaving = [r for r in blocks if matrices.steep[r] and point.weights[r] and not weights[r]]
    for r in sorted(leaving, key=lambda r: -point.weights[r]):
        component = dot(own_blocks.own_features(matrices.take(np.array([r]))).rows.T, blocks[r])
        if p_norm(component, 2) <= noise:
            continue
        if staying := [s for s in sorted(blocks) if weights[s]]:
            features = own_blocks.own_features(matrices.take(np.array(staying)))
            basis, coordinates = graded(features.rows.T)
            shares = dot(basis.T, component)
            if p_norm(component - dot(basis, shares), 2) <= noise:
                turn, triangle = of_graded_rows(coordinates.T)
                sizes = np.abs(triangle).max(axis=1, keepdims=True)
                changes = dot(turn, np.linalg.solve((triangle / sizes).T, shares) / sizes)
                for s, change in zip(staying, features.split(changes), strict=True):
                    blocks[s] = blocks[s] + change
                continue
        weights[r] = point.weights[r]
    return replace(point, weights=weights, blocks=blocks)
