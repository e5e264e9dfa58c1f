"""Equations whose inverse is ill-conditioned."""

import warnings
from contextlib import suppress

import numpy as np
from scipy import sparse

from mklfeat._convex.conic.equations import Equations, NoProofError


def test_columns_of_very_different_sizes_raise_no_warning():
    matrix = np.array([[1.0, 2.0], [3.0, 4.0]]) * [1e-9, 1e9]
    with warnings.catch_warnings(record=True, action="always") as noise, suppress(NoProofError):
        Equations(sparse.csr_array(matrix), np.ones(2), sparse.csr_array((2, 0)))
    assert not noise
