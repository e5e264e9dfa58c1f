"""The slopes of each sample's loss to the left and to the right, which differ only at a kink."""

from typing import TYPE_CHECKING

import numpy as np

from mklfeat._base.linalg import Vector, magnitude

if TYPE_CHECKING:
    from mklfeat._objective.total_loss import TotalLoss

#: A fitted value this near a kink, relative to the targets, is on it: if the search for one
#: intercept put it there, or if a solver did.
_ON_KINK, _ON_KINK_BY_SOLVER = 1e-13, 1e-9
#: A chord that stands for a slope has this share of the fit's size, about the root of the rounding.
#: That size counts as at least this share of the targets'.
_CHORD, _LEAST_FIT = 1e-7, 1e-2
#: Slopes on either side that differ by less than this share of the largest show a curve, no kink.
_SMOOTH = 2e-4


def one_sided_slopes(total_loss: "TotalLoss", u: Vector) -> tuple[Vector, Vector]:
    """Return the left and the right slope of ``A(y_j, .)`` at ``u_j``, or 0 at a weight of 0."""
    measured = _by_derivative if total_loss.has_derivative else _by_chords
    left, right = (np.where(total_loss.counted, side, 0.0) for side in measured(total_loss, u))
    with np.errstate(invalid="ignore"):
        middle = (left + right) / 2
        finite = np.isfinite(middle)
        smooth = finite & (right - left <= _SMOOTH * np.abs(middle[finite]).max(initial=0.0))
    return np.where(smooth, middle, left), np.where(smooth, middle, right)


def _by_derivative(total_loss: "TotalLoss", u: Vector) -> tuple[Vector, Vector]:
    loss, y = total_loss.loss, total_loss.y
    share = _ON_KINK if total_loss.unpenalized.is_one_number else _ON_KINK_BY_SOLVER
    step = share * magnitude(y)
    return np.asarray(loss.derivative(y, u - step)), np.asarray(loss.derivative(y, u + step))


def _by_chords(total_loss: "TotalLoss", u: Vector) -> tuple[Vector, Vector]:
    """At the edge of the loss's domain, the slope on the far side is infinite."""
    unit, curve = magnitude(total_loss.y), total_loss.curve()
    step = _CHORD * max(min(unit, 1.0), np.abs(u).max(), _LEAST_FIT * unit)
    before, at, after = (curve(u + side * step) for side in (-1, 0, 1))
    with np.errstate(invalid="ignore"):
        left = np.where(np.isfinite(before), (at - before) / step, -np.inf)
        right = np.where(np.isfinite(after), (after - at) / step, np.inf)
    return left, right
