"""A problem's targets and options, checked once and turned into an objective and a norm."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._loss_checks.admission import admit_loss
from mklfeat._norms.base import BlockNorm
from mklfeat._norms.exponents import checked_p
from mklfeat._norms.lp import LpNorm
from mklfeat._objective.additive import AdditiveObjective, as_additive
from mklfeat._objective.base import Objective
from mklfeat._objective.joint import JointObjective
from mklfeat._objective.total_loss import TotalLoss
from mklfeat.losses import Loss, SquaredError
from mklfeat.penalties import Penalty, SquaredNorm

_ADDITIVE = ("loss", "penalty", "mu", "sample_weight")
_NAMES = (*_ADDITIVE, "p", "fit_intercept", "normalize", "objective")


def _instance(name: str, value: Any, kind: type, module: str) -> None:
    if isinstance(value, type) and issubclass(value, kind):
        raise InputError(f"{name} is the class {value.__name__}; write {value.__name__}().")
    if not isinstance(value, kind):
        raise InputError(
            f"{name} must come from mklfeat.{module}; got {value!r}. "
            f"Wrap a CVXPY function in {module}.from_cvxpy."
        )


@dataclass(frozen=True, eq=False)
class Options:
    """Everything that a problem is given besides its kernels."""

    objective: Objective
    norm: BlockNorm
    p: float
    normalize: str | None
    sample_weight: Vector | None

    @classmethod
    def read(cls, y: Any, **given: Any) -> "Options":
        if unknown := sorted(set(given) - set(_NAMES)):
            raise InputError(
                f"There is no option {unknown[0]!r}. The options are {', '.join(_NAMES)}."
            )
        targets = validation.vector("y", y)
        p = checked_p(given.get("p", 1.0))
        fit_intercept = validation.flag("fit_intercept", given.get("fit_intercept", False))
        normalize = given.get("normalize")
        if not (normalize is None or (isinstance(normalize, str) and normalize == "trace")):
            raise InputError(f"normalize must be None or 'trace'; got {normalize!r}.")
        chosen = {name: given[name] for name in _ADDITIVE if given.get(name) is not None}

        if given.get("objective") is not None:
            if chosen:
                raise InputError(
                    f"objective stands in place of loss, penalty, mu and sample_weight; got "
                    f"{', '.join(chosen)} as well. Write it into the objective."
                )
            joint = JointObjective(given["objective"], targets, fit_intercept)
            joint.validate()
            return cls(joint, LpNorm(p), p, normalize, None)

        loss, penalty = chosen.get("loss", SquaredError()), chosen.get("penalty", SquaredNorm())
        _instance("loss", loss, Loss, "losses")
        _instance("penalty", penalty, Penalty, "penalties")
        mu = validation.number("mu", chosen.get("mu", 1.0), above=0)
        weights = chosen.get("sample_weight")
        if weights is not None:
            if not loss.separable:
                raise InputError(
                    f"sample_weight multiplies each sample's term, and {loss!r} couples the "
                    "samples. Write the weights into the loss."
                )
            weights = validation.weights("sample_weight", weights, len(targets), "sample")
        total_loss = TotalLoss(
            loss, targets, np.ones(len(targets)) if weights is None else weights, fit_intercept
        )
        admit_loss(total_loss)
        return cls(AdditiveObjective(total_loss, penalty, mu), LpNorm(p), p, normalize, weights)

    def changed(self, changes: dict[str, Any]) -> "Options":
        """Return these options with some replaced; an objective and a loss replace each other."""
        kept = {name: getattr(self, name) for name in _NAMES} | {
            "objective": self.objective.function
        }
        if changes.get("objective") is not None:
            kept |= dict.fromkeys(_ADDITIVE)
        elif changes.get("loss") is not None:
            kept["objective"] = None
        y = validation.vector("y", changes.pop("y", self.y), len(self.y))
        return Options.read(y, **(kept | changes))

    @property
    def y(self) -> Vector:
        return self.objective.y

    @property
    def fit_intercept(self) -> bool:
        return self.objective.fit_intercept

    @property
    def normalized(self) -> bool:
        return self.normalize is not None

    @property
    def additive(self) -> AdditiveObjective | None:
        return as_additive(self.objective)

    @property
    def loss(self) -> Loss | None:
        return self.additive.total_loss.loss if self.additive else None

    @property
    def penalty(self) -> Penalty | None:
        return self.additive.penalty if self.additive else None

    @property
    def mu(self) -> float | None:
        return self.additive.mu if self.additive else None

    def description(self) -> str:
        parts = [self.objective.description, self.norm.description]
        extras = {
            "intercept": self.fit_intercept,
            "sample weights": self.sample_weight is not None,
            "unit trace": self.normalized,
        }
        return ", ".join([*parts, *(name for name, present in extras.items() if present)])
