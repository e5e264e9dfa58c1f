"""The bounds as they close."""

import numpy as np
import pytest
from datasets import KERNELS, prostate

import mklfeat as mf

X, Y = prostate(step=4)
PROBLEM = mf.Problem(X, Y, KERNELS, loss=mf.losses.Huber())


def test_nothing_is_shown_unless_asked(capsys):
    PROBLEM.solve()
    assert capsys.readouterr() == ("", "")


def test_solve_ends_on_its_own_bounds(capsys):
    solution = PROBLEM.solve(progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    lower, upper = (float(word) for word in last.split(", ")[1].split()[0:5:4])
    assert (lower, upper) == pytest.approx((solution.lower_bound, solution.objective), rel=1e-7)


def test_verify_shows_each_side(capsys):
    assert PROBLEM.verify(progress=True)
    shown = capsys.readouterr().err
    assert "feature side" in shown
    assert "kernel side" in shown


@pytest.mark.parametrize("penalty", [mf.penalties.Norm(), mf.penalties.NormBall(1e3)])
def test_every_entry_brackets_the_optimum(penalty):
    problem = PROBLEM.replace(penalty=penalty)
    history, other = problem.solve().history, problem.solve("kernel")
    assert (history.lower <= other.objective).all()
    assert (history.upper >= other.lower_bound).all()
    assert np.array_equal(history.upper, np.minimum.accumulate(history.upper))
    assert np.array_equal(history.lower, np.maximum.accumulate(history.lower))
