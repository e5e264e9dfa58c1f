"""Built-in kernels that are kept as factors, on few enough rows for the oracle."""

from dataclasses import dataclass
from unittest import mock

import numpy as np

import mklfeat as mf
from benchmarks.campaign.kinds import decades, pick
from mklfeat._kernel_sets import factoring
from mklfeat.kernels import Gaussian, Linear, Matern, Polynomial

#: The share of problems that have such kernels, and the range of their rows.
SHARE, ROWS = 0.08, (20, 31)

#: Makers of ``(random, a column)``. The last is of full rank, and so makes a list mixed.
KERNELS = [
    (6, lambda random, j: Gaussian(decades(random, 0.2, 2), columns=j)),
    (1, lambda random, j: Gaussian(decades(random, 2, 4))),
    (1, lambda random, j: Matern(decades(random, 1.5, 3), nu=7.3, columns=j)),
    (1, lambda random, j: Polynomial(3, decades(random, -2, 2), columns=j)),
    (1, lambda random, j: Linear() + Gaussian(decades(random, 0.7, 2), columns=j)),
    (1, lambda random, j: Matern(nu=0.5, columns=j)),
]


@dataclass(frozen=True)
class Functions:
    """Kernels and their rows. The oracle sees only their Gram matrices."""

    kernels: list
    x: np.ndarray

    @classmethod
    def draw(cls, random, x, scale):
        columns = random.integers(0, x.shape[1], random.integers(1, 5)).tolist()
        return cls([scale * pick(random, KERNELS)(random, j) for j in columns], x)

    def grams(self):
        return [kernel(self.x) for kernel in self.kernels]

    def problem(self, y, **options):
        with mock.patch.multiple(factoring, LEAST_ROWS=0, most_rank=lambda m: m - 2):
            return mf.Problem(self.x, y, self.kernels, **options)
