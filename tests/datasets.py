"""Small real problems that the tests share."""

from importlib.resources import files

import numpy as np
import pandas as pd

from mklfeat import kernels, losses

LOSSES = [
    losses.SquaredError(),
    losses.AbsoluteError(),
    losses.Huber(0.5),
    losses.EpsilonInsensitive(0.1),
    losses.Pinball(0.3),
    losses.Hinge(),
    losses.SquaredHinge(),
    losses.Logistic(),
    losses.Poisson(),
    losses.Interpolation(),
]
EXPONENTS = [1.0, 1.01, 4 / 3, 2**0.5, 2.0, 3.0]

#: Full-rank and low-rank kernels, with blocks of unequal size.
KERNELS = [
    kernels.Gaussian(1.0),
    kernels.Gaussian(3.0),
    kernels.Linear(columns=[0, 1]),
    kernels.Polynomial(2, columns=[2, 3]),
    kernels.Matern(2.0, columns=[0, 4, 5]),
    kernels.Linear(columns=7),
]


def prostate(step=1):
    """Return every step-th row of the prostate data: standardised predictors, and lpsa."""
    table = pd.read_csv(files("mklfeat") / "_data" / "prostate.csv").iloc[::step]
    X = table.drop(columns="lpsa")
    return (X - X.mean()) / X.std(), table["lpsa"].to_numpy()


def targets_for(loss, y):
    """Turn real targets into labels or counts, if the loss needs them."""
    if isinstance(loss, losses.Hinge | losses.SquaredHinge | losses.Logistic):
        return np.where(y > np.quantile(y, 0.4), 1.0, -1.0)
    return np.round(y.clip(0) ** 2 / 2) if isinstance(loss, losses.Poisson) else y
