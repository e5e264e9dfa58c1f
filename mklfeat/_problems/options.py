"""A problem's targets and options, checked once and turned into an objective and a norm."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from mklfeat._base import frames, validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector
from mklfeat._base.ownership import snapshot
from mklfeat._base.portable import Portable
from mklfeat._bounds.norms import BlockNorm, LpNorm, MaxNorm, SeparateBlocks
from mklfeat._explain.spaces import Space
from mklfeat._explain.statement import Statement
from mklfeat._kernel_sets.base import GivenSet
from mklfeat._loss_checks.admission import admit_loss
from mklfeat._norms.exponents import checked_p, quasi_norm
from mklfeat._norms.weight_set import WeightSetNorm
from mklfeat._norms.words import words_of
from mklfeat._objective import fingerprint
from mklfeat._objective.additive import AdditiveObjective, as_additive
from mklfeat._objective.base import Objective
from mklfeat._objective.blocks import BlockObjective
from mklfeat._objective.forms import LengthTerms
from mklfeat._objective.joint import JointObjective
from mklfeat._objective.multinomial import MultinomialLoss
from mklfeat._objective.total_loss import TotalLoss, is_built_in
from mklfeat._problems.samples import PER_SAMPLE, Samples, matched_to, output_names, read_targets
from mklfeat.losses import Loss, SquaredError
from mklfeat.losses._adapted import AdaptedLoss, AdaptedObjective, as_given
from mklfeat.losses._base import redefines_built_in
from mklfeat.losses._multinomial import Multinomial
from mklfeat.penalties import Penalty, SquaredNorm
from mklfeat.penalties import _from_function as subclasses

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
    "weight_set",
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
    total = MultinomialLoss if type(loss) is Multinomial else TotalLoss
    if setting.data or redefines_built_in(loss) or not (setting.is_plain or is_built_in(loss)):
        loss = AdaptedLoss(loss, setting, y)
    return total(loss, y, samples.entry_weights, samples.unpenalized_part(fit_intercept))


@dataclass(frozen=True)
class _Held(Portable):
    """A user's function, in a form that pickles and that later changes to its arrays miss."""

    function: Callable[..., Any]


def _read_weight_set(given: dict[str, Any], p: float) -> _Held | None:
    """Return ``weight_set``, if it is given. It, ``of_blocks`` and ``p`` exclude each other."""
    weight_set, penalty = given.get("weight_set"), given.get("penalty")
    of_blocks = isinstance(penalty, Penalty) and penalty._of_blocks is not None
    if weight_set is not None and of_blocks:
        raise InputError("weight_set and of_blocks each describe the norm. Give only one of them.")
    if p != 1 and (weight_set is not None or of_blocks):
        name = "of_blocks" if of_blocks else "weight_set"
        raise InputError(f"{name} stands in place of p; got p = {p:g} as well. Leave p out.")
    if weight_set is None:
        return None
    if not callable(weight_set):
        raise InputError(
            "weight_set must be a function from the weights to a list of CVXPY constraints, "
            f"such as lambda lam: [cp.sum(lam) == 1]; got {weight_set!r}."
        )
    return snapshot(_Held(weight_set))


def _norm_for(p: float, objective: Objective) -> BlockNorm:
    """Return the mixed norm. Below ``p = 1``, refuse an objective that the search cannot take."""
    if p >= 1:
        return MaxNorm() if p == math.inf else LpNorm(p)
    if (additive := as_additive(objective)) is None:
        raise InputError(
            f"p = {p:g} with a general objective is not offered. Use loss and penalty."
        )
    additive.in_sum_of_powers(p)
    return quasi_norm(p)


@dataclass(frozen=True, eq=False)
class Options:
    """Everything that a problem is given besides its kernels."""

    objective: Objective
    norm: BlockNorm
    p: float
    normalize: str | None
    samples: Samples
    _weight_set: _Held | None = None
    #: How many kernels the norm and the penalty have been fitted to, if they need to know.
    _n_kernels: int | None = None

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

        weight_set = _read_weight_set(given, p)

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
            return cls(joint, _norm_for(p, joint), p, normalize, samples, weight_set)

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
        objective = AdditiveObjective(total_loss, subclasses.admitted(penalty), mu)
        return cls(objective, _norm_for(p, objective), p, normalize, samples, weight_set)

    def require_unchanged(self) -> None:
        """Refuse an objective, or a user's penalty, that is not what it was at the first call."""
        if self._first_fingerprint.size:
            what = f"The penalty {self.penalty!r}" if self.additive else "The objective"
            fingerprint.require_same(what, self._first_fingerprint, self._fingerprint())

    @cached_property
    def _first_fingerprint(self) -> Vector:
        return self._fingerprint()

    def _fingerprint(self) -> Vector:
        if self.additive is None:
            u, norm = cp.Variable(self.y.size), cp.Variable(nonneg=True)
            term = self.objective.form.term(u, LengthTerms(norm))
            return fingerprint.of_objective(term, u, norm, self.y.ravel())
        penalty = self.additive.penalty
        # A built-in penalty holds no function, and one of the blocks keeps its own watch.
        is_watched = isinstance(penalty, Portable) and not penalty._of_blocks
        return fingerprint.of_penalty(penalty) if is_watched else np.zeros(0)

    def changed(self, changes: dict[str, Any]) -> "Options":
        """Return these options with some replaced; an objective and a loss replace each other."""
        kept = self._arguments()
        if changes.get("objective") is not None:
            kept |= dict.fromkeys(_ADDITIVE)
        elif changes.get("loss") is not None:
            kept["objective"] = None
        given_y, before = changes.pop("y", self.y), self.samples
        y = read_targets(given_y, len(self.y))
        new_rows = {name: changes.get(name) for name in PER_SAMPLE}
        labels = before.labels.joined(y=given_y, **new_rows)
        outputs = output_names(given_y) or (before.outputs if y.shape == self.y.shape else None)
        if before.offset is not None and outputs and set(outputs) == set(before.outputs or ()):
            order = frames.order_by_name("The offsets", before.outputs or (), outputs)
            kept["offset"] = before.offset[:, order]
        read = Options.read(y, **(kept | matched_to(outputs, changes)))
        return replace(read, samples=replace(read.samples, labels=labels, outputs=outputs))

    def beside(self, **inputs: Any) -> "Options":
        """Return these options with the inputs' row labels, which must not contradict theirs."""
        labels = self.samples.labels.joined(**inputs)
        return replace(self, samples=replace(self.samples, labels=labels))

    def on(self, samples: Samples) -> "Options":
        """Return the same options for other samples, not yet fitted to a number of kernels."""
        return Options.read(samples.y, **(self._arguments() | samples.as_options()))

    @property
    def in_place_of_p(self) -> str | None:
        """The name of the option that describes the norm, if ``p`` does not."""
        if self._weight_set:
            return "weight_set"
        return "of_blocks" if self.penalty and self.penalty._of_blocks else None

    def for_set(self, kernel_set: GivenSet) -> "Options":
        """Fit these options to a set of kernels, or refuse the two together."""
        if kernel_set.is_continuous:
            self._require_fit_for_family()
        elif self.in_place_of_p:
            return self._for_kernels(len(kernel_set.keys_at(None)))
        return self

    def _require_fit_for_family(self) -> None:
        if not self.norm.is_convex:
            raise InputError(
                f"A family needs p = 1; got p = {self.p:g}. Below 1 the search branches on each "
                "kernel, so it needs a finite list of them."
            )
        if self.in_place_of_p:
            raise InputError(
                f"{self.in_place_of_p} needs a list of kernels, and a family is a "
                "continuum. List the kernels that you mean."
            )
        if not self.norm.is_sparse:
            raise InputError(
                f"A family needs p = 1; got p = {self.p:g}. For p > 1 every parameter is active "
                "and the value depends on a measure over them. Use a list of kernels, or "
                "FunctionalProblem, which takes a density."
            )

    def _for_kernels(self, n_kernels: int) -> "Options":
        """Fit a set of weights or a penalty on the blocks to this many kernels, and check it."""
        if not self.in_place_of_p or self._n_kernels == n_kernels:
            return self
        if self.weight_set:
            norm = WeightSetNorm.read(self.weight_set, n_kernels)
            return replace(self, norm=norm, _n_kernels=n_kernels)
        assert self.additive
        objective = BlockObjective.of(self.additive, n_kernels)
        return replace(self, objective=objective, norm=SeparateBlocks(), _n_kernels=n_kernels)

    def for_one_kernel(self) -> "Options":
        """Return the options of ``E(K)``, in which there are no weights left to choose."""
        if not self.norm.ties_blocks:
            raise InputError("E(K) needs a penalty of the norm, and of_blocks has no norm.")
        return replace(self, norm=LpNorm(1.0), p=1.0, normalize=None, _weight_set=None)

    @property
    def weight_set(self) -> Callable[..., Any] | None:
        return self._weight_set.function if self._weight_set else None

    def _arguments(self) -> dict[str, Any]:
        own = self.samples.as_options() | {"objective": as_given(self.objective.function)}
        return {name: own[name] if name in own else getattr(self, name) for name in _NAMES}

    def statement(self, space: Space) -> Statement:
        """Return the problem in formulas, for a function in this space."""
        given = self.samples
        return Statement(
            space, self.objective, self.norm, given.setting, given.unpenalized, given.offset
        )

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
        return subclasses.as_given(self.additive.penalty) if self.additive else None

    @property
    def mu(self) -> float | None:
        return self.additive.mu if self.additive else None

    def description(self) -> str:
        parts = [self.objective.description, words_of(self.norm).description]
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
