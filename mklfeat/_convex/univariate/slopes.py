"""Slopes of functions of one variable, estimated from short chords. They prove nothing."""

import math
from collections.abc import Callable

import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._convex.univariate.scalar import Function


def on_either_side(
    function: Function, at: Vector, height: Vector, step: Vector | float
) -> tuple[Vector, Vector]:
    """Return the slopes of the chords to the left and the right. ``height`` is ``function(at)``."""
    step = np.maximum(step, np.spacing(np.abs(at)))
    before, after = at - step, at + step
    return (height - function(before)) / (at - before), (function(after) - height) / (after - at)


def slope_at_zero(
    function: Callable[[float], float], short: float, long: float, agreement: float, *, convex: bool
) -> float:
    """Estimate the slope at 0 of a nondecreasing function, from chords of two lengths.

    It starts with a slope if the two chords agree to this share. If they do not, it starts like a
    power: flat, or else upright, which no ``convex`` function does.
    """
    at_zero = function(0.0)
    shorter, longer = ((function(length) - at_zero) / length for length in (short, long))
    if math.isclose(shorter, longer, rel_tol=agreement) and shorter < math.inf:
        # A chord's slope changes in proportion to its length, so follow that back to no length.
        return shorter - (longer - shorter) * short / (long - short)
    return math.inf if shorter == math.inf or (shorter > longer and not convex) else 0.0
