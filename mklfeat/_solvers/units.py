"""Changes of units that bring a problem near 1, where a conic solver's tolerances apply."""

from dataclasses import dataclass, replace

import numpy as np

from mklfeat._blocks import Features
from mklfeat._certificate import Model
from mklfeat._criterion import Additive, Criterion
from mklfeat._fit import DataFit
from mklfeat._formulations.shared import Point
from mklfeat._linalg import magnitude, p_norm


@dataclass(frozen=True, eq=False)
class Targets:
    """``criterion`` is the user's, written for the fitted values ``(u - shift) / unit``."""

    criterion: Criterion
    shift: float = 0.0
    unit: float = 1.0


def standardised(criterion: Criterion) -> Targets:
    """Centre and scale the targets, as far as that leaves the loss the same."""
    targets = Targets(criterion)
    if not isinstance(criterion, Additive):
        return targets
    fit = criterion.fit
    centre = float(np.median(fit.y))
    if (
        fit.fit_intercept
        and abs(centre) > 10 * np.std(fit.y)
        and (moved := _moved(fit, centre, 1.0))
    ):
        targets = Targets(replace(criterion, fit=moved), centre)
    unit = float(np.sqrt(np.mean((fit.y - targets.shift) ** 2))) or 1.0
    if not 0.3 < unit < 3 and (moved := _moved(fit, targets.shift, unit)):
        targets = Targets(replace(criterion, fit=moved), targets.shift, unit)
    return targets


def _moved(fit: DataFit, shift: float, unit: float) -> DataFit | None:
    """Return the fit in new units, if probes show the loss to change by a constant factor only.

    A wrong verdict would cost accuracy but no truth: bounds come from the user's own problem.
    """
    moved = replace(fit, loss=fit.loss.rescaled(unit), y=(fit.y - shift) / unit)
    residuals = magnitude(fit.y - shift) * np.random.default_rng(0).normal(size=len(fit.y))
    # The fit lies near the targets or, if u is a logarithm, near the best constant.
    centres, sizes = (fit.baseline[0], fit.y), np.geomspace(1e-4, 10, 11)
    probes = [centre + size * residuals for centre in centres for size in sizes]
    try:
        with np.errstate(all="ignore"):
            before = np.array([fit.value(u) for u in probes])
            after = np.array([moved.value((u - shift) / unit) for u in probes])
            ratios = (before / after)[np.isfinite(before) & np.isfinite(after) & (after != 0)]
            factor = float(ratios[-1]) if ratios.size else 1.0
            same = 0 < factor < np.inf and np.allclose(before, factor * after, rtol=1e-5, atol=0)
    except Exception:  # a user's loss need not be defined for the moved targets
        return None
    return replace(moved, weights=factor * fit.weights) if same else None


@dataclass(frozen=True, eq=False)
class Units:
    """Units for the fitted values, for the norm of ``w``, and for the objective."""

    targets: Targets
    norm: float
    value: float

    def convert(self, model: Model) -> Model:
        """Return the model in these units."""
        features = model.blocks.factored()
        scaled = Features(features.rows * (self.norm / self.targets.unit), features.sizes)
        return Model(scaled, self.targets.criterion.rescaled(self.norm, self.value), model.p)

    def restore(self, point: Point) -> Point:
        """Return a point of the converted model in the user's units."""
        shift, unit = self.targets.shift, self.targets.unit
        return Point(
            point.weights,
            point.norm * self.norm,
            point.fitted * unit + shift,
            point.intercept * unit + shift,
            point.dual * (self.value / unit),
        )


def value_at(criterion: Criterion, norm: float) -> float:
    """Return the objective's size at this norm: for a constant fit or, if none will do, for y."""
    intercept, at_zero = criterion.baseline
    fitted = np.full(len(criterion.y), intercept) if at_zero < np.inf else criterion.y
    return abs(criterion.value(fitted, norm))


def natural_units(model: Model, targets: Targets) -> Units:
    """Return units in which the kernels together, and the loss per sample at ``w = 0``, are 1."""
    criterion, m = model.criterion, model.blocks.n_samples
    norm = targets.unit / (p_norm(np.sqrt(model.blocks.traces / m), model.q) or 1.0)
    value = abs(criterion.baseline[1]) / m
    if not 0 < value < np.inf:
        value = value_at(criterion, norm)
    return Units(targets, float(norm), value if 0 < value < np.inf else 1.0)
