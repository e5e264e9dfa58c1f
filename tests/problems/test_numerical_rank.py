"""A bound that leaves out a column is certified only if that column adds exactly nothing."""

import numpy as np
import pytest

import mklfeat as mf

STEPS = np.arange(12.0)
Y = STEPS + 0.5 * np.sin(5 * STEPS)
NEARLY_CONSTANT = 1 + 2.0**-50 * STEPS
LOGARITHM = mf.penalties.from_function(np.log1p, nondecreasing=True)


def with_covariates(columns):
    blocks = [np.cos(STEPS)]
    return mf.Problem.from_features(blocks, Y, fit_intercept=True, unpenalized=columns).solve()


def test_a_covariate_that_is_constant_only_to_rounding_is_not_certified():
    found = with_covariates(NEARLY_CONSTANT[:, None])
    assert found.lower_bound > 10 * with_covariates(STEPS[:, None]).objective  # the same span
    assert not found.certified
    assert "to rounding" in found.caveat


def test_covariates_that_are_exactly_dependent_are_certified():
    indicators = np.eye(3)[np.arange(12) % 3]
    found = with_covariates(np.column_stack([0.1 * indicators, STEPS / 8, 3 * STEPS + 1]))
    fewer = with_covariates(np.column_stack([indicators[:, 1:], STEPS]))
    assert found.certified
    assert found.objective == pytest.approx(fewer.objective, rel=1e-6)


@pytest.mark.filterwarnings("ignore::mklfeat.ConvergenceWarning")
def test_the_search_certifies_no_level_that_a_nearly_constant_feature_beats():
    blocks = [NEARLY_CONSTANT, np.cos(STEPS)]
    problem = mf.Problem.from_features(blocks, Y, fit_intercept=True, penalty=LOGARITHM)
    found = problem.solve(max_iter=12)
    reached = np.sum((Y - STEPS) ** 2) + np.log1p(2.0**50)  # at w = (2^50, 0) and b = -2^50
    assert not found.certified or found.lower_bound <= reached


def test_the_search_certifies_a_level_on_features_that_are_exactly_dependent():
    blocks = [STEPS, 2 * STEPS, np.cos(STEPS)]
    found = mf.Problem.from_features(blocks, Y, penalty=LOGARITHM).solve()
    assert found.status == "optimal"
    assert found.certified
