"""A constraint is forgiven only what a small move of its own variables can explain."""

import cvxpy as cp
import numpy as np
import pytest

import mklfeat as mf
from mklfeat import losses, penalties

pytestmark = pytest.mark.filterwarnings("ignore::mklfeat.ConvergenceWarning")

TINY = 1e-9
Y = np.array([3.0, 1.0])


def through_a_latent(y, u, norm):
    above = cp.Variable()
    return cp.sum_squares(y - u), [norm <= above, above <= TINY]


#: Each has the optimum 4, and would have 0 without its constraint.
PROBLEMS = {
    "a small coefficient": mf.Problem.from_features(
        [np.eye(2)],
        Y,
        loss=losses.from_cvxpy(lambda y, u: (cp.square(y - u), [TINY * u <= TINY])),
        penalty=penalties.NormBall(10),
    ),
    "small squares": mf.Problem.from_features(
        [np.eye(2)],
        [5 * TINY, 0],
        objective=lambda y, u, norm: (norm / TINY, [cp.sum_squares(y - u) <= TINY**2]),
    ),
    "a small norm": mf.Problem.from_features(
        [np.eye(2) / TINY],
        [3, 0],
        objective=lambda y, u, norm: (cp.sum_squares(y - u), [norm <= TINY]),
    ),
    "a latent norm": mf.Problem.from_features(
        [np.eye(2) / TINY], [3, 0], objective=through_a_latent
    ),
    "one small block": mf.Problem.from_features(
        [[1 / TINY, 0], [0, 1]],
        Y,
        penalty=penalties.of_blocks(lambda t: (cp.Constant(0), [t <= [TINY, 10]])),
    ),
}


@pytest.mark.parametrize(
    ("name", "weights", "coef"),
    [
        ("a small coefficient", [1], Y),
        ("small squares", [1], [0, 0]),
        ("a small norm", [1], [3 * TINY**2, 0]),
        ("a latent norm", [1], [3 * TINY**2, 0]),
        ("one small block", [0.5, 0.5], [6 * TINY**2, 2]),
    ],
)
def test_an_answer_of_no_cost_that_breaks_the_constraint_is_no_bound(name, weights, coef):
    assert PROBLEMS[name].certify(kernel_weights=weights, dual_coef=coef).objective == np.inf


@pytest.mark.parametrize("name", ["a small coefficient", "small squares", "a small norm"])
def test_the_bracket_holds_and_nothing_fails(name):
    report = PROBLEMS[name].verify()
    assert report.status != "failed"
    assert report.lower_bound <= 4 <= min(report.E_G, report.V_Phi) * (1 + 1e-6)


def test_an_objective_with_no_floor_and_no_small_slopes_has_a_bound():
    """``w^2 - 3 w + |w|`` is least at ``w = 1``. The loss's slopes lie between -4 and -2."""
    found = mf.Problem.from_features(
        [[1.0]], [3.0], objective=lambda y, u, norm: cp.square(norm) - y @ u + cp.norm1(u)
    ).solve()
    assert (found.status, found.certified) == ("optimal", True)
    assert found.lower_bound <= -1 <= found.objective


def test_a_small_block_is_not_moved_into_a_barriers_domain_at_a_large_ones_pace():
    barrier = penalties.of_blocks(lambda t: t[1] - cp.log(TINY - t[0]))
    problem = mf.Problem.from_features([[1 / TINY, 0], [0, 1]], Y, penalty=barrier)
    found = problem.certify(kernel_weights=[0.5, 0.5], dual_coef=[2.1 * TINY**2, 2])
    assert found.objective == np.inf
