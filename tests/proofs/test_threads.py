"""FLINT's precision belongs to the whole process, so proofs in threads must take turns."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from flint import ctx

import mklfeat as mf


def test_proofs_in_threads_are_those_made_in_turn():
    x = np.linspace(0, 1, 9)
    kernels = [mf.kernels.Gaussian(0.3), mf.kernels.Matern(0.3, 1.7), mf.kernels.Gaussian(1.0)]
    problems = [mf.Problem(x, np.cos(5 * x), [kernel], mu=0.05) for kernel in kernels]
    solutions = [problem.solve() for problem in problems]

    def bounds(index):
        proof = problems[index].prove(solutions[index])
        return proof.lower, proof.upper

    bits, interval, jobs = ctx.prec, sys.getswitchinterval(), [0, 1, 2] * 6
    in_turn = [bounds(index) for index in range(3)]
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(bounds, jobs)) == [in_turn[index] for index in jobs]
    finally:
        sys.setswitchinterval(interval)
    assert ctx.prec == bits
