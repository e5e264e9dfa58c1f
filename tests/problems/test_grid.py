"""A seeded sample of losses x penalties x p x intercept. ``benchmarks/grid.py`` runs them all."""

from itertools import product

import numpy as np
import pytest
from datasets import EXPONENTS, KERNELS, LOSSES, prostate, targets_for

import mklfeat as mf
from mklfeat.penalties import Norm, NormBall, NormPower, SquaredNorm

X, Y = prostate(step=4)
GRAMS = np.array([kernel(X) for kernel in KERNELS])
POWERS = [SquaredNorm(), Norm(), NormPower(1.5), NormPower(3)]


def sample(losses, penalties, exponents, per_loss):
    random = np.random.default_rng(0)
    rest = list(product(penalties, exponents, [False, True]))
    return [
        (loss, *rest[index])
        for loss in losses
        for index in random.choice(len(rest), per_loss, replace=False)
    ]


def build(loss, penalty, p, intercept, kernels=KERNELS, **more):
    options = {"loss": loss, "penalty": penalty, "p": p, "fit_intercept": intercept, "mu": 0.5}
    return mf.Problem(X, targets_for(loss, Y), kernels, **(options | more))


def objective_by_hand(problem, solution):
    """Evaluate (lambda, c, b) from the Gram matrices, as the manual tells a reader to."""
    weights, c = solution.kernel_weights, solution.dual_coef
    squares = np.maximum(GRAMS @ c @ c, 0)
    norm = (
        np.sqrt(weights @ squares)
        if problem.p <= 2
        else np.linalg.norm(weights * np.sqrt(squares), problem.p)
    )
    fitted = weights @ (GRAMS @ c) + solution.intercept
    return problem.loss.value(problem.y, fitted).sum() + problem.mu * problem.penalty.value(norm)


@pytest.mark.parametrize("case", sample(LOSSES, [*POWERS, NormBall(2.0)], EXPONENTS, 5), ids=str)
def test_both_sides_agree(case):
    problem = build(*case)
    if isinstance(problem.loss, mf.losses.Interpolation) and isinstance(problem.penalty, NormBall):
        assert problem.replace(penalty=Norm(), mu=1).solve().lower_bound > problem.penalty.radius
        with pytest.raises(mf.InfeasibleError, match="radius"):
            problem.verify()
        return
    report = problem.verify()
    assert report, str(report)
    for side in (report.feature, report.kernel):
        assert objective_by_hand(problem, side) == pytest.approx(report.V_Phi, rel=1e-6)
        weights = side.kernel_weights[side.kernel_weights > 0]
        assert np.linalg.norm(weights / weights.max(), problem.h) * weights.max() == pytest.approx(
            1
        )


@pytest.mark.parametrize("case", sample(LOSSES, POWERS, EXPONENTS[:5], 2), ids=str)
def test_the_sdp_agrees(case):
    problem = build(*case)
    assert problem.solve("sdp").objective == pytest.approx(
        problem.solve("feature").objective, rel=1e-6
    )


@pytest.mark.parametrize(
    "kernels",
    [KERNELS, [mf.kernels.Linear(columns=c) for c in range(8)]],
    ids=["grams", "features"],
)
@pytest.mark.parametrize("case", sample(LOSSES[:-1], POWERS, [1.0001, *EXPONENTS, 1.0], 6), ids=str)
def test_newton_alone_agrees_with_cvxpy(case, kernels):
    weights = np.random.default_rng(1).integers(0, 4, len(Y))
    problem = build(*case, kernels, sample_weight=weights)
    newton, reference = problem.solve(solver="newton", tol=1e-9), problem.solve("feature")
    assert (newton.solver, newton.status) == ("newton", "optimal")
    assert newton.objective == pytest.approx(reference.objective, rel=1e-6)
    assert newton.lower_bound <= reference.objective * (1 + 1e-12)
    if problem.p == 1:
        assert (newton.kernel_weights[reference.kernel_weights == 0] < 1e-4).all()


@pytest.mark.parametrize("loss", LOSSES[:-1], ids=str)
@pytest.mark.parametrize("p", [1, 1.5])
def test_mu_max_is_where_the_solution_vanishes(loss, p):
    problem = build(loss, Norm(), p, True)
    for route in (None, "feature", "kernel"):
        above = problem.replace(mu=1.001 * problem.mu_max).solve(route)
        assert above.norm == 0
        assert not above.dual_coef.any()
        assert np.linalg.norm(above.kernel_weights, problem.h) == pytest.approx(1)
    assert problem.replace(mu=0.99 * problem.mu_max).solve("feature").norm > 0


@pytest.mark.parametrize("loss", [LOSSES[0], LOSSES[5], LOSSES[7]], ids=str)
@pytest.mark.parametrize("p", [1, 4 / 3, 3])
def test_a_slack_ball_gives_the_least_norm_interpolant_of_its_fit(loss, p):
    singles = [mf.kernels.Linear(columns=column) for column in (1, 2, 3)]
    problem = build(loss, NormBall(1e3), p, True, singles)
    report = problem.verify()
    assert report, str(report)
    solution = report.kernel
    gammas = X.to_numpy()[:, 1:4].T @ solution.dual_coef
    assert np.linalg.norm(gammas, np.inf if p == 1 else p / (p - 1)) == pytest.approx(
        solution.norm, rel=1e-3
    )
