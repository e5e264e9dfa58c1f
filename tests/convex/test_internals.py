"""One module reads CVXPY's internals, so that a new release is checked in one place."""

import re
from pathlib import Path

import cvxpy as cp
import numpy as np

import mklfeat
from mklfeat._convex.backend import internals

PRIVATE = re.compile(
    r"(from|import) cvxpy\.|cp\.(atoms|reductions)\b|get_problem_data|param_prob|solve_via_data"
    r"|unpack_results|(rule|constraint)\.(residual|violation)|problem\._(max_ndim|supports)"
)


def test_no_other_module_reads_them():
    sources = Path(mklfeat.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if PRIVATE.search(path.read_text())] == ["internals.py"]


def test_a_residual_has_no_sign():
    x = cp.Variable(3)
    x.value = np.array([-2.0, 0.0, 3.0])
    assert internals.residual(x <= 0).tolist() == [0, 0, 3]
    assert internals.residual(x >= 0).tolist() == [2, 0, 0]
    assert internals.residual(x == 0).tolist() == [2, 0, 3]
    assert internals.residual(cp.NonNeg(x)).tolist() == [2, 0, 0]
