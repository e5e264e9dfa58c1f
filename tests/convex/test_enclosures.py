"""The error bound of an expression covers every point of the box, and little more."""

import cvxpy as cp
import numpy as np
import pytest
from conic_cases import LOSSES

from mklfeat._convex.tracing.enclosures import error_bound

SIZE, ERROR = 12, 1e-7
RANDOM = np.random.default_rng(0)
Y, CENTRE = RANDOM.normal(size=(2, SIZE))


@pytest.mark.parametrize("name", LOSSES)
def test_no_point_of_the_box_strays_farther(name):
    u, random = cp.Variable(SIZE), np.random.default_rng(1)
    given = LOSSES[name](Y, u)
    cost = given[0] if isinstance(given, tuple) else given
    for latent in cost.variables():
        latent.value = random.uniform(0.5, 1, latent.shape)
    u.value = CENTRE
    value, bound = cost.value, error_bound(cost, {u.id: np.full(SIZE, ERROR)})
    assert error_bound(cost, {}) <= 1e-11 * max(abs(value), 1)

    def change(signs):
        u.value = CENTRE + ERROR * signs
        return cost.value - value

    steepest = np.sign([change(axis) for axis in np.eye(SIZE)])
    worst = max(abs(change(signs)) for signs in (steepest, -steepest))
    assert worst <= bound <= 100 * worst


def test_cancellation_is_charged():
    u = cp.Variable(3)
    u.value = np.array([1e16, 1.0, -1e16])
    assert abs(cp.sum(u).value - 1) <= error_bound(cp.sum(u), {})
