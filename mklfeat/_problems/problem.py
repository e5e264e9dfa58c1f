"""``Problem``: the public face of a kernel-learning problem."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from mklfeat._base import validation
from mklfeat._base.errors import InputError, warn_if_inaccurate
from mklfeat._base.linalg import Vector
from mklfeat._convex.terms import Cost
from mklfeat._duality.certificate import Certificate
from mklfeat._duality.instance import Instance
from mklfeat._kernel_sets.base import GivenSet
from mklfeat._kernel_sets.finite import FiniteSet
from mklfeat._kernel_sets.lists import CombinedList, FeatureList, GramList
from mklfeat._kernel_sets.reading import kernel_set_on
from mklfeat._norms.exponents import h_from_p
from mklfeat._norms.lp import LpNorm
from mklfeat._objective.additive import AdditiveObjective
from mklfeat._problems.judging import Formulation, formulate, judge
from mklfeat._problems.options import Options
from mklfeat._problems.path import default_grid, trace_path
from mklfeat._problems.results.path import Path
from mklfeat._problems.results.report import Report
from mklfeat._problems.results.solution import Solution, solution_of
from mklfeat._problems.threshold import mu_max
from mklfeat._problems.verification.sides import BothSettings, verify
from mklfeat._solvers.run import Run
from mklfeat._solvers.settings import Settings, checked_tol
from mklfeat.kernels import Family, Kernel
from mklfeat.kernels._rows import Rows
from mklfeat.losses import Loss
from mklfeat.penalties import Penalty


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Problem:
    """Learn a kernel ``K = sum_r lambda_r G_r`` and a function, or equally, feature weights ``w``.

    The value is ``min sum_j A(y_j, f(x_j)) + mu B(||f||^2)``, where the norm is that of the best
    kernel with weights of unit h-norm (``E_G``), or the mixed p-norm of ``w`` (``V_Phi``).

    Parameters
    ----------
    X : array or DataFrame, shape (m, d)
    y : array, shape (m,)
    kernels : a list of kernels, functions ``k(X, Z)`` and families; or one of them
    loss : ``A``, summed over the samples. By default ``losses.SquaredError()``.
    penalty : ``B``, as a function of the norm. By default ``penalties.SquaredNorm()``.
    mu : the penalty's factor, above zero. By default 1.
    p : the exponent of the mixed norm, ``1 <= p < inf``. At 1 the weights are sparse.
    fit_intercept : whether to add an unpenalised constant ``b``
    sample_weight : a nonnegative factor on each sample's loss
    normalize : ``"trace"`` scales each Gram matrix to trace 1; None leaves them
    objective : the paper's general ``q``, as a convex CVXPY function of ``(y, u, norm)``, in
        place of loss, penalty and mu
    """

    _kernel_set: GivenSet
    _options: Options

    def __init__(
        self,
        X: Any,
        y: Any,
        kernels: Any,
        *,
        loss: Loss | None = None,
        penalty: Penalty | None = None,
        mu: float | None = None,
        p: float = 1.0,
        fit_intercept: bool = False,
        sample_weight: Any = None,
        normalize: str | None = None,
        objective: Callable[..., Cost] | None = None,
    ) -> None:
        options = Options.read(
            y, loss=loss, penalty=penalty, mu=mu, p=p, fit_intercept=fit_intercept,
            sample_weight=sample_weight, normalize=normalize, objective=objective,
        )  # fmt: skip
        self._assemble(
            kernel_set_on(Rows.read(X), kernels, len(options.y), options.normalized), options
        )

    def _assemble(self, kernel_set: GivenSet, options: Options) -> Self:
        if kernel_set.is_continuous and not options.norm.is_sparse:
            raise InputError(
                f"A family needs p = 1; got p = {options.p:g}. For p > 1 every parameter is active "
                "and the value depends on a measure over them. Use a list of kernels, or "
                "FunctionalProblem, which takes a density."
            )
        object.__setattr__(self, "_kernel_set", kernel_set)
        object.__setattr__(self, "_options", options)
        return self

    @classmethod
    def _of(cls, kernel_set: GivenSet, options: Options) -> Self:
        return cls.__new__(cls)._assemble(kernel_set, options)

    @classmethod
    def from_grams(cls, grams: Any, y: Any, **options: Any) -> Self:
        """Build a problem from n Gram matrices, each m x m; a dict gives them names."""
        read = Options.read(y, **options)
        return cls._of(FiniteSet(GramList.read(grams, len(read.y), read.normalized)), read)

    @classmethod
    def from_features(cls, blocks: Any, y: Any, **options: Any) -> Self:
        """Build a problem from n blocks of features, m x k_r or vectors; a dict names them."""
        read = Options.read(y, **options)
        return cls._of(FiniteSet(FeatureList.read(blocks, len(read.y), read.normalized)), read)

    @property
    def y(self) -> Vector:
        return self._options.y

    @property
    def loss(self) -> Loss | None:
        """``A``, or None with a general ``objective``; likewise ``penalty`` and ``mu``."""
        return self._options.loss

    @property
    def penalty(self) -> Penalty | None:
        return self._options.penalty

    @property
    def mu(self) -> float | None:
        return self._options.mu

    @property
    def p(self) -> float:
        return self._options.p

    @property
    def h(self) -> float:
        """``p / (2 - p)``: the kernel weights have unit h-norm."""
        return h_from_p(self.p)

    @property
    def fit_intercept(self) -> bool:
        return self._options.fit_intercept

    @property
    def sample_weight(self) -> Vector | None:
        return self._options.sample_weight

    @property
    def normalize(self) -> str | None:
        return self._options.normalize

    @property
    def kernels(self) -> tuple[Kernel | Family, ...] | None:
        """The kernels and families, or None if the problem was built from matrices."""
        return self._kernel_set.members

    @cached_property
    def mu_max(self) -> float:
        """The least ``mu`` at which ``w = 0``; infinite if none, as for ``SquaredNorm``."""
        return mu_max(self._instance, self._additive("mu_max"))

    def solve(
        self,
        formulation: str | None = None,
        *,
        solver: str | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> Solution:
        """Return a solution with its certificate; with no arguments, by the fastest route.

        ``formulation`` is ``"feature"``, ``"kernel"`` or ``"sdp"``. ``solver`` is ``"newton"`` or
        a CVXPY solver's name, and is never replaced by another. ``max_iter`` limits the solver's
        iterations over all working sets and refits. If the relative gap stays above ``tol``, the
        status is ``"inaccurate"`` and a ``ConvergenceWarning`` says so.
        """
        instance = self._instance
        settings = Settings.read(instance, formulation, solver, tol, max_iter, solver_options)
        run = Run(instance, settings)
        solution = self._present(instance, run.solve(instance), settings.tol, run.iterations)
        warn_if_inaccurate(solution.relative_gap, settings.tol)
        return solution

    def verify(self, *, solver: str | None = None, tol: float = 1e-6) -> Report[Solution]:
        """Solve both sides independently through CVXPY, and check that ``E_G = V_Phi``."""
        instance = self._instance
        settings = BothSettings.read(instance, solver, tol)
        return verify(instance, settings, partial(self._present, instance), self._description())

    def formulate(self, name: str, *, atoms: Any = None) -> Formulation[Solution]:
        """Return ``"feature"``, ``"kernel"`` or ``"sdp"`` as a CVXPY problem to solve by hand.

        A family is formulated on the parameters ``atoms``; several take a list of them each.
        """
        instance = self._instance
        return formulate(
            instance, self._kernel_set.keys_at(atoms), name, partial(self._present, instance)
        )

    def certify(
        self,
        *,
        kernel_weights: Any,
        dual_coef: Any,
        intercept: float = 0.0,
        atoms: Any = None,
        tol: float = 1e-6,
    ) -> Solution:
        """Bracket anybody's ``(lambda, c, b)``. The weights are rescaled to unit h-norm, with c.

        For a family, ``atoms`` are the parameters that the weights refer to.
        """
        instance, keys, tol = self._instance, self._kernel_set.keys_at(atoms), checked_tol(tol)
        weights = validation.weights("kernel_weights", kernel_weights, len(keys), "kernel")
        coef = validation.vector("dual_coef", dual_coef, len(self.y))
        if validation.number("intercept", intercept) != 0 and not self.fit_intercept:
            raise InputError(
                f"intercept is {intercept:g}, but the problem has fit_intercept=False."
            )
        return self._present(instance, judge(instance, keys, weights, coef, intercept, tol), tol, 0)

    def path(
        self,
        mus: Any = None,
        *,
        n_mus: int = 100,
        solver: str | None = None,
        tol: float = 1e-6,
        progress: bool = False,
    ) -> Path:
        """Solve for each ``mu``, each from the one before, with a certificate at every point.

        By default ``n_mus`` values fall from ``mu_max`` to a thousandth of it. Where there is no
        ``mu_max`` they cover five decades, from where the fit has barely begun.
        """
        instance, objective = self._instance, self._additive("path")
        settings = Settings.read(instance, solver=solver, tol=tol)
        if objective.radius < math.inf:
            raise InputError(
                "mu plays no part with NormBall. Sweep the radius with replace(penalty=...)."
            )
        if mus is None:
            top = self.mu_max if objective.first_slope > 0 else math.inf
            mus = default_grid(instance, objective, top, validation.count("n_mus", n_mus))
        path = trace_path(
            instance,
            objective,
            validation.vector("mus", mus, per="solution"),
            settings,
            self._present,
            progress,
        )
        warn_if_inaccurate(max(solution.relative_gap for solution in path.solutions), settings.tol)
        return path

    def replace(self, **changes: Any) -> Self:
        """Return a problem with other options, ``y`` or ``kernels``, sharing what it can."""
        kernels = changes.pop("kernels", None)
        kernel_set, options = self._kernel_set, self._options.changed(changes)
        if kernels is not None:
            if kernel_set.rows is None:
                raise InputError("kernels can be replaced only in a problem that was built from X.")
            kernel_set = kernel_set_on(kernel_set.rows, kernels, len(options.y), options.normalized)
        elif options.normalized != self._options.normalized:
            kernel_set = kernel_set.renormalized(options.normalized)
        return self._of(kernel_set, options)

    def fix_kernel(self, kernel_weights: Any, *, atoms: Any = None) -> Self:
        """Return the problem with the one kernel ``K = sum_r weights_r G_r``. Its value is E(K)."""
        keys = self._kernel_set.keys_at(atoms)
        weights = validation.weights("kernel_weights", kernel_weights, len(keys), "kernel")
        combined = CombinedList.read(self._kernel_set.as_list(keys), weights)
        options = replace(self._options, norm=LpNorm(1.0), p=1.0, normalize=None)
        return self._of(FiniteSet(combined), options)

    def __repr__(self) -> str:
        return f"Problem({self._description()})"

    @property
    def _instance(self) -> Instance:
        return Instance(self._kernel_set, self._options.objective, self._options.norm)

    def _description(self) -> str:
        kernels, options = self._kernel_set.description, self._options.description()
        return f"{len(self.y):,} samples, {kernels}, {options}"

    def _additive(self, feature: str) -> AdditiveObjective:
        objective = self._options.additive
        if objective is None:
            raise InputError(
                f"{feature} needs a mu, and a general objective has none. Use loss and penalty."
            )
        return objective

    def _present(
        self, instance: Instance, certificate: Certificate, tol: float, iterations: int
    ) -> Solution:
        return solution_of(instance, certificate, self._kernel_set, tol, iterations)
