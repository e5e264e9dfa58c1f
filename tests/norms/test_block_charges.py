"""A penalty on the blocks is charged for its rounding, and for a solver's latent variables."""

import cvxpy as cp
import numpy as np
import pytest

import mklfeat as mf
from mklfeat._base.rounding import Enclosure
from mklfeat._bounds.records import Lengths
from mklfeat.penalties import of_blocks


@pytest.mark.filterwarnings("ignore::mklfeat.ConvergenceWarning")
def test_a_solvers_value_at_zero_is_no_lower_bound():
    def squares(t):
        above = cp.Variable(t.size)
        return cp.sum_squares(above), [above >= t]

    y = np.array([1e-7, 2e-7])
    solution = mf.Problem.from_features(list(np.eye(2)), y, penalty=of_blocks(squares)).solve()
    assert solution.lower_bound <= y @ y / 2  # ridge regression on the identity


def test_digits_that_cancel_are_charged_to_the_upper_bound():
    penalty = of_blocks(lambda t: cp.sum(cp.exp(t) - 1))
    objective = mf.Problem.from_features([[1.0]], [0.0], penalty=penalty)._instance.objective
    value = objective.bounds.proven_value(Enclosure.exact(0.0), np.zeros(0), Lengths(1e-17))
    assert value.above >= np.expm1(1e-17)
