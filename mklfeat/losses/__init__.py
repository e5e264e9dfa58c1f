"""Losses ``A(y, u)`` of a target ``y`` and a fitted value ``u``. They are summed over samples."""

from mklfeat.losses._base import Loss
from mklfeat.losses._classification import Hinge, Logistic, SquaredHinge
from mklfeat.losses._from_cvxpy import from_cvxpy
from mklfeat.losses._from_function import from_function
from mklfeat.losses._multinomial import Multinomial
from mklfeat.losses._regression import (
    AbsoluteError,
    EpsilonInsensitive,
    Huber,
    Interpolation,
    Pinball,
    Poisson,
    SquaredError,
)

__all__ = [
    "AbsoluteError",
    "EpsilonInsensitive",
    "Hinge",
    "Huber",
    "Interpolation",
    "Logistic",
    "Loss",
    "Multinomial",
    "Pinball",
    "Poisson",
    "SquaredError",
    "SquaredHinge",
    "from_cvxpy",
    "from_function",
]
