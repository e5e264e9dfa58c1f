"""The rows of the speed table for proofs in ball arithmetic."""

from functools import partial

import mklfeat as mf
from benchmarks import peers, problems
from benchmarks.measure import at_most, seconds, solved


def proofs(m=300, n=20):
    (X, y), kernels = problems.regression(m), problems.gaussians(n)
    grams = problems.gram_stack(X, kernels)
    theirs, value = seconds(partial(peers.handwritten, grams, y, "square", 0.1), 1)
    cases = {
        f"`prove`, m = {m}, {n} Gaussians, square loss": mf.Problem(X, y, kernels, mu=0.1),
        "the same, from Gram matrices": mf.Problem.from_grams(grams, y, mu=0.1),
    }
    for work, problem in cases.items():
        ours, proof = seconds(partial(problem.prove, solved(problem, 1e-9, value)), 3)
        assert 0 <= proof.upper - proof.lower < 1e-7 * value, proof
        assert abs(proof.upper / value - 1) < 1e-6, (proof, value)
        yield at_most(work, ours, "one CVXPY solve", theirs, 1)
