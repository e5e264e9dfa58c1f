"""A conic solver gets the targets in other units only where that leaves the loss the same."""

import cvxpy as cp
import numpy as np
import pytest

import mklfeat as mf
from mklfeat._solvers.conic.units import standardised

Y = np.array([1000.0, 7000.0, 1000.0, 7000.0])  # their root mean square is 5000


@pytest.mark.parametrize(("floor", "unit"), [(0.0, 5000.0), (-0.5, 1.0)])
def test_constrained_targets_are_scaled_only_if_the_limit_has_no_unit(floor, unit):
    loss = mf.losses.from_cvxpy(lambda y, u: (cp.square(y - u), [u >= floor]))
    problem = mf.Problem.from_features([np.arange(4.0)], Y, loss=loss)
    assert standardised(problem._instance.objective).unit == unit
