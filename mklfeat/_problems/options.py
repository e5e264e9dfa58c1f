"""A problem's targets and options, checked once and turned into an objective and a norm."""

from dataclasses import dataclass
from typing import Any

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix
from mklfeat._loss_checks.admission import admit_loss
from mklfeat._norms.base import BlockNorm
from mklfeat._norms.exponents import checked_p
from mklfeat._norms.lp import LpNorm
from mklfeat._norms.quasi import QuasiNorm
from mklfeat._objective.additive import AdditiveObjective, as_additive
from mklfeat._objective.base import Objective
from mklfeat._objective.joint import JointObjective
from mklfeat._objective.total_loss import TotalLoss, is_built_in
from mklfeat._problems.samples import Samples, read_targets
from mklfeat.losses import Loss, SquaredError
from mklfeat.losses._adapted import AdaptedLoss, AdaptedObjective, as_given
from mklfeat.penalties import Penalty, SquaredNorm

_ADDITIVE = ("loss", "penalty", "mu", "sample_weight")
_NAMES = (
    *_ADDITIVE,
    "p",
    "fit_intercept",
    "normalize",
    "objective",
    "unpenalized",
    "offset",
    "data",
)


def _instance(name: str, value: Any, kind: type, module: str) -> None:
    if isinstance(value, type) and issubclass(value, kind):
        raise InputError(f"{name} is the class {value.__name__}; write {value.__name__}().")
    if not isinstance(value, kind):
        raise InputError(
            f"{name} must come from mklfeat.{module}; got {value!r}. "
            f"Wrap a CVXPY function in {module}.from_cvxpy."
        )


def total_loss_on(samples: Samples, loss: Loss, fit_intercept: bool) -> TotalLoss:
    """Return a loss on these samples. A built-in one acts on entries, so it needs no shape."""
    y, setting = samples.y.ravel(), samples.setting
    if setting.data or not (setting.is_plain or is_built_in(loss)):
        loss = AdaptedLoss(loss, setting, y)
    return TotalLoss(loss, y, samples.entry_weights, samples.unpenalized_part(fit_intercept))


def _norm_for(p: float, objective: Objective) -> BlockNorm:
    """Return the mixed norm. Below ``p = 1``, refuse an objective that the search cannot take."""
    if p >= 1:
        return LpNorm(p)
    if (additive := as_additive(objective)) is None:
        raise InputError(
            f"p = {p:g} with a general objective is not offered. Use loss and penalty."
        )
    additive.in_sum_of_powers(p)
    return QuasiNorm(p)


@dataclass(frozen=True, eq=False)
class Options:
    """Everything that a problem is given besides its kernels."""

    objective: Objective
    norm: BlockNorm
    p: float
    normalize: str | None
    samples: Samples

    @classmethod
    def read(cls, y: Any, **given: Any) -> "Options":
        if unknown := sorted(set(given) - set(_NAMES)):
            raise InputError(
                f"There is no option {unknown[0]!r}. The options are {', '.join(_NAMES)}."
            )
        samples = Samples.read(y, given)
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
            function, setting = given["objective"], samples.setting
            if callable(function) and not setting.is_plain:
                function = AdaptedObjective(function, setting)
            part = samples.unpenalized_part(fit_intercept)
            joint = JointObjective(function, samples.y.ravel(), part)
            joint.validate()
            return cls(joint, _norm_for(p, joint), p, normalize, samples)

        loss, penalty = chosen.get("loss", SquaredError()), chosen.get("penalty", SquaredNorm())
        _instance("loss", loss, Loss, "losses")
        _instance("penalty", penalty, Penalty, "penalties")
        mu = validation.number("mu", chosen.get("mu", 1.0), above=0)
        if samples.sample_weight is not None and not loss.separable:
            raise InputError(
                f"sample_weight multiplies each sample's term, and {loss!r} couples the "
                "samples. Write the weights into the loss."
            )
        total_loss = total_loss_on(samples, loss, fit_intercept)
        admit_loss(total_loss)
        objective = AdditiveObjective(total_loss, penalty, mu)
        return cls(objective, _norm_for(p, objective), p, normalize, samples)

    def changed(self, changes: dict[str, Any]) -> "Options":
        """Return these options with some replaced; an objective and a loss replace each other."""
        kept = self._arguments()
        if changes.get("objective") is not None:
            kept |= dict.fromkeys(_ADDITIVE)
        elif changes.get("loss") is not None:
            kept["objective"] = None
        y = read_targets(changes.pop("y", self.y), len(self.y))
        return Options.read(y, **(kept | changes))

    def on(self, samples: Samples) -> "Options":
        """Return the same options for other samples."""
        return Options.read(samples.y, **(self._arguments() | samples.as_options()))

    def _arguments(self) -> dict[str, Any]:
        own = self.samples.as_options() | {"objective": as_given(self.objective.function)}
        return {name: own[name] if name in own else getattr(self, name) for name in _NAMES}

    @property
    def y(self) -> Matrix:
        """The targets, in the user's shape."""
        return self.samples.y

    @property
    def n_outputs(self) -> int:
        return self.samples.n_outputs

    @property
    def fit_intercept(self) -> bool:
        return self.objective.unpenalized.has_intercept

    @property
    def normalized(self) -> bool:
        return self.normalize is not None

    @property
    def additive(self) -> AdditiveObjective | None:
        return as_additive(self.objective)

    @property
    def loss(self) -> Loss | None:
        return as_given(self.additive.total_loss.loss) if self.additive else None

    @property
    def penalty(self) -> Penalty | None:
        return self.additive.penalty if self.additive else None

    @property
    def mu(self) -> float | None:
        return self.additive.mu if self.additive else None

    def description(self) -> str:
        parts = [self.objective.description, self.norm.description]
        samples = self.samples
        extras = {
            f"{self.n_outputs} outputs": self.n_outputs > 1,
            "intercept": self.fit_intercept,
            "unpenalized covariates": samples.unpenalized is not None,
            "offset": samples.offset is not None,
            f"data {list(samples.data)}": bool(samples.data),
            "sample weights": samples.sample_weight is not None,
            "unit trace": self.normalized,
        }
        return ", ".join([*parts, *(name for name, present in extras.items() if present)])
