"""Smooth losses that a user writes, in one line of CVXPY or of NumPy, beside a built-in one."""

from functools import partial

import cvxpy as cp
from scipy.special import log_ndtr

import mklfeat as mf
from benchmarks import problems
from benchmarks.measure import at_most, seconds
from mklfeat.losses import Huber, from_cvxpy, from_function

M, N, MU = 600, 20, 0.1
MOST_SOLVES = 5

#: Each loss, and whether its targets are labels.
LOSSES = {
    "one-line Huber": (from_cvxpy(lambda y, u: cp.huber(y - u)), False),
    "one-line exponential": (from_cvxpy(lambda y, u: cp.exp(-cp.multiply(y, u))), True),
    "one-line power 1.5": (from_cvxpy(lambda y, u: cp.power(cp.abs(y - u), 1.5)), False),
    "NumPy probit": (from_function(lambda y, u: -log_ndtr(y * u), convex=True), True),
}


def own_losses():
    (X, y), bank = problems.regression(M), problems.gaussians(N)

    def solved(loss, targets):
        solution = mf.Problem(X, targets, bank, loss=loss, mu=MU).solve()
        assert (solution.status, solution.certified) == ("optimal", True), solution
        return solution

    built_in, _ = seconds(partial(solved, Huber(), y), 5)
    for name, (loss, on_labels) in LOSSES.items():
        ours, _ = seconds(partial(solved, loss, problems.labels(y) if on_labels else y), 5)
        work = f"m = {M}, {N} Gaussians, {name} loss"
        yield at_most(work, ours, "built-in Huber", built_in, MOST_SOLVES)
