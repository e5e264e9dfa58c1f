"""A change of units reaches a user's penalty, and leaves it the same function."""

import cvxpy as cp
import numpy as np
import pytest

import mklfeat as mf
from mklfeat._convex.tracing.calling import trace
from mklfeat._convex.tracing.homogeneity import with_factors_out


@pytest.mark.parametrize(
    "function",
    [
        lambda t: cp.sum(t) + cp.sum_squares(t),
        lambda t: cp.norm(t[:2]) + 2 * cp.max(t) ** 3 + cp.norm1(t[[0, 2]]),
        lambda t: cp.sum(cp.power(cp.multiply([1, 2, 3], t), 1.5)) + cp.pnorm(t, 3),
        lambda t: cp.sum(cp.huber(t) + cp.exp(t / 100) + cp.square(t + 1)),
        lambda t: cp.quad_over_lin(t, 4) - cp.sum(-2 * t),
        lambda t: cp.sum_largest(cp.multiply([1, 2, 3], t), 2) ** 2 + np.array([1, -1, 2]) @ t,
        lambda t: cp.maximum(t[0] + 2 * t[1], t[2]) + cp.max(cp.hstack([t[0] + t[1], t[2], 90])),
    ],
)
def test_the_function_stays_the_same(function):
    t = cp.Variable(3, nonneg=True, value=[0.3, 1.1, 2.0])
    cost = with_factors_out(trace("The penalty", function, 70 * t)).cost
    assert cost.is_convex()
    assert cost.value == pytest.approx(function(cp.Constant(70 * t.value)).value, rel=1e-13)


@pytest.mark.parametrize("size", [1e-8, 1e8])
def test_the_elastic_net_at_any_size(size):
    """With orthonormal features, each weight is ``(y - size / 2) / 2`` or 0."""
    penalty = mf.penalties.of_blocks(lambda t: size * cp.sum(t) + cp.sum_squares(t))
    found = mf.Problem.from_features([*np.eye(2)], [4 * size, 0.2 * size], penalty=penalty).solve()
    assert found.block_norms / size == pytest.approx([1.75, 0], abs=1e-3)


def test_a_weighted_maximum_at_a_huge_size():
    """``(4 - w)^2 + (2 - v)^2 + 2 max(w, 2 v)`` is least at ``w = 2 v = 3.2``, where it is 7.2."""
    penalty = mf.penalties.of_blocks(lambda t: cp.max(cp.multiply([1, 2], t)))
    problem = mf.Problem.from_features([*1e-10 * np.eye(2)], [4e14, 2e14], penalty=penalty, mu=2e4)
    assert problem.solve().objective == pytest.approx(7.2e28, rel=1e-6)
