"""A problem's targets and options, checked once and turned into a criterion."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mklfeat import _validation
from mklfeat._criterion import Additive, Criterion
from mklfeat._errors import InputError
from mklfeat._fit import DataFit
from mklfeat._joint import Joint
from mklfeat._linalg import Vector
from mklfeat._norms import checked_p
from mklfeat._portable import function_name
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

    criterion: Criterion
    p: float
    normalize: str | None
    sample_weight: Vector | None

    @classmethod
    def read(cls, y: Any, **given: Any) -> "Options":
        if unknown := sorted(set(given) - set(_NAMES)):
            raise InputError(
                f"There is no option {unknown[0]!r}. The options are {', '.join(_NAMES)}."
            )
        targets = _validation.vector("y", y)
        p = checked_p(given.get("p", 1.0))
        fit_intercept = _validation.flag("fit_intercept", given.get("fit_intercept", False))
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
            joint = Joint(given["objective"], targets, fit_intercept)
            joint.validate()
            return cls(joint, p, normalize, None)

        loss, penalty = chosen.get("loss", SquaredError()), chosen.get("penalty", SquaredNorm())
        _instance("loss", loss, Loss, "losses")
        _instance("penalty", penalty, Penalty, "penalties")
        mu = _validation.number("mu", chosen.get("mu", 1.0), above=0)
        weights = chosen.get("sample_weight")
        if weights is not None:
            if not loss.separable:
                raise InputError(
                    f"sample_weight multiplies each sample's term, and {loss!r} couples the "
                    "samples. Write the weights into the loss."
                )
            weights = _validation.weights("sample_weight", weights, len(targets), "sample")
        fit = DataFit(
            loss, targets, np.ones(len(targets)) if weights is None else weights, fit_intercept
        )
        fit.validate()
        return cls(Additive(fit, penalty, mu), p, normalize, weights)

    def changed(self, changes: dict[str, Any]) -> "Options":
        """Return these options with some replaced; an objective and a loss replace each other."""
        kept = {name: getattr(self, name) for name in _NAMES}
        if changes.get("objective") is not None:
            kept |= dict.fromkeys(_ADDITIVE)
        elif changes.get("loss") is not None:
            kept["objective"] = None
        y = _validation.vector("y", changes.pop("y", self.y), len(self.y))
        return Options.read(y, **(kept | changes))

    @property
    def y(self) -> Vector:
        return self.criterion.y

    @property
    def fit_intercept(self) -> bool:
        return self.criterion.fit_intercept

    @property
    def normalized(self) -> bool:
        return self.normalize is not None

    @property
    def loss(self) -> Loss | None:
        return self.criterion.fit.loss if isinstance(self.criterion, Additive) else None

    @property
    def penalty(self) -> Penalty | None:
        return self.criterion.penalty if isinstance(self.criterion, Additive) else None

    @property
    def mu(self) -> float | None:
        return self.criterion.mu if isinstance(self.criterion, Additive) else None

    @property
    def objective(self) -> Any:
        return self.criterion.function if isinstance(self.criterion, Joint) else None

    def description(self) -> str:
        parts = (
            [f"objective={function_name(self.objective)}"]
            if self.objective
            else [repr(self.loss), repr(self.penalty)]
        )
        parts += [f"mu={self.mu:.6g}"] if self.mu and self.criterion.radius == np.inf else []
        parts.append(f"p={self.p:.6g}")
        extras = {
            "intercept": self.fit_intercept,
            "sample weights": self.sample_weight is not None,
            "unit trace": self.normalized,
        }
        return ", ".join([*parts, *(name for name, present in extras.items() if present)])
