"""The pictures of a history and of the KKT conditions draw the numbers that they are given."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import mklfeat as mf

X = np.random.default_rng(0).normal(size=(30, 3))
LABELS = np.sign(X[:, 0] + X[:, 2] / 2)
PROBLEM = mf.Problem.from_features(
    {r"$\bad$": X[:, 0], "b": X[:, 1]}, LABELS, loss=mf.losses.Hinge()
)
SOLUTION = PROBLEM.solve()
KKT = PROBLEM.kkt(SOLUTION)


def drawn(draw, subject, **options):
    figure = Figure()
    ax = draw(subject, ax=figure.subplots(), **options)
    figure.draw_without_rendering()
    return ax


def test_convergence_draws_the_history():
    upper, lower = SOLUTION.history.upper, SOLUTION.history.lower
    gaps = drawn(mf.plot.convergence, SOLUTION).lines[0].get_ydata()
    assert gaps == pytest.approx((upper - lower) / SOLUTION.objective)
    lines = drawn(mf.plot.convergence, SOLUTION, show="bounds").lines
    assert np.array_equal([line.get_ydata() for line in lines], [upper, lower])


@pytest.mark.parametrize("show", ["gap", "bounds"])
def test_an_infinite_bound_can_be_drawn(show):
    outside = PROBLEM.replace(penalty=mf.penalties.NormBall(1)).certify(feature_coef=[5, 5])
    assert "inf after 1 step" in drawn(mf.plot.convergence, outside, show=show).get_title()


def test_kkt_draws_each_view():
    on_margin = drawn(mf.plot.kkt, KKT).lines[2].get_xdata()
    assert on_margin == pytest.approx(np.ones(np.sum(KKT.margin == "on")), abs=1e-4)
    assert len(on_margin)
    bars = drawn(mf.plot.kkt, KKT, show="kernels").patches
    assert sorted(bar.get_width() for bar in bars) == sorted(KKT.gamma_norms)
    assert len(drawn(mf.plot.kkt, KKT, show="conditions").lines) == len(KKT.checks)


def test_a_view_that_does_not_apply_is_refused():
    ridge = PROBLEM.replace(loss=mf.losses.SquaredError())
    with pytest.raises(mf.InputError, match="needs the hinge loss"):
        mf.plot.kkt(ridge.kkt(SOLUTION), show="margin")
    with pytest.raises(mf.InputError, match="show must be one of 'gap', 'bounds'"):
        mf.plot.convergence(SOLUTION, show="both")
    with pytest.raises(mf.InputError, match=r"problem\.kkt"):
        mf.plot.kkt(SOLUTION)
