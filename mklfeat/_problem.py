"""``Problem``: the public face of a kernel-learning problem."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from mklfeat import _judging, _path, _threshold, _validation, _verify
from mklfeat._continuum.families import FamilyPool
from mklfeat._criterion import Additive
from mklfeat._errors import InputError
from mklfeat._judging import Formulation
from mklfeat._linalg import Vector
from mklfeat._norms import h_from_p
from mklfeat._options import Options
from mklfeat._path import Path
from mklfeat._pools import FinitePool, Keys, restricted
from mklfeat._report import Report
from mklfeat._solution import Solution, solution_of
from mklfeat._solve import Request, Run, warn_if_inaccurate
from mklfeat._sources import CombinedSource, FeatureSource, GramSource, KernelSource
from mklfeat._terms import Cost
from mklfeat._working_set import Outcome, Task
from mklfeat.kernels import Family, Kernel
from mklfeat.kernels._base import as_kernel
from mklfeat.kernels._rows import Rows
from mklfeat.losses import Loss
from mklfeat.penalties import Penalty


def _pool_on(rows: Rows, kernels: Any, options: Options) -> FinitePool | FamilyPool:
    """Evaluate a list of kernels, families or both on the rows."""
    if len(rows) != len(options.y):
        raise InputError(
            f"X and y must have a row for each sample: X has {len(rows)} rows, so y must have "
            f"shape ({len(rows)},); got shape {options.y.shape}."
        )
    listed = [kernels] if isinstance(kernels, Family) or callable(kernels) else kernels
    if not isinstance(listed, Iterable) or isinstance(listed, str) or not (listed := list(listed)):
        raise InputError(
            f"kernels must list at least one kernel, such as [Gaussian()]; got {kernels!r}."
        )
    members = [
        k if isinstance(k, Family) else as_kernel(k, f"kernels[{r}]") for r, k in enumerate(listed)
    ]
    fixed = [member for member in members if isinstance(member, Kernel)]
    if len(fixed) == len(members):
        return FinitePool(KernelSource.read(rows, fixed, options.normalized))
    return FamilyPool(rows, members, options.normalized)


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

    _pool: FinitePool | FamilyPool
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
        self._assemble(_pool_on(Rows.read(X), kernels, options), options)

    def _assemble(self, pool: FinitePool | FamilyPool, options: Options) -> Self:
        if isinstance(pool, FamilyPool) and options.p != 1:
            raise InputError(
                f"A family needs p = 1; got p = {options.p:g}. For p > 1 every parameter is active "
                "and the value depends on a measure over them. Use a list of kernels, or "
                "FunctionalProblem, which takes a density."
            )
        object.__setattr__(self, "_pool", pool)
        object.__setattr__(self, "_options", options)
        return self

    @classmethod
    def _of(cls, pool: FinitePool | FamilyPool, options: Options) -> Self:
        return cls.__new__(cls)._assemble(pool, options)

    @classmethod
    def from_grams(cls, grams: Any, y: Any, **options: Any) -> Self:
        """Build a problem from n Gram matrices, each m x m; a dict gives them names."""
        read = Options.read(y, **options)
        return cls._of(FinitePool(GramSource.read(grams, len(read.y), read.normalized)), read)

    @classmethod
    def from_features(cls, blocks: Any, y: Any, **options: Any) -> Self:
        """Build a problem from n blocks of features, m x k_r or vectors; a dict names them."""
        read = Options.read(y, **options)
        return cls._of(FinitePool(FeatureSource.read(blocks, len(read.y), read.normalized)), read)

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
        return (
            self._pool.members if isinstance(self._pool, FamilyPool) else self._pool.source.kernels
        )

    @cached_property
    def mu_max(self) -> float:
        """The least ``mu`` at which ``w = 0``; infinite if none, as for ``SquaredNorm``."""
        return _threshold.mu_max(self._task, self._additive("mu_max"))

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
        task = self._task
        request = Request.read(task, formulation, solver, tol, max_iter, solver_options)
        run = Run(task, request)
        solution = self._present(task, run.solve(task), request.tol, run.iterations)
        warn_if_inaccurate(solution.relative_gap, request.tol)
        return solution

    def verify(self, *, solver: str | None = None, tol: float = 1e-6) -> Report[Solution]:
        """Solve both sides independently through CVXPY, and check that ``E_G = V_Phi``."""
        task = self._task
        return _verify.verify(task, solver, tol, partial(self._present, task), self._description())

    def formulate(self, name: str, *, atoms: Any = None) -> Formulation[Solution]:
        """Return ``"feature"``, ``"kernel"`` or ``"sdp"`` as a CVXPY problem to solve by hand.

        A family is formulated on the parameters ``atoms``; several take a list of them each.
        """
        task = self._task
        return _judging.formulate(task, self._keys(atoms), name, partial(self._present, task))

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
        task, keys, tol = self._task, self._keys(atoms), Request.checked_tol(tol)
        weights = _validation.weights("kernel_weights", kernel_weights, len(keys), "kernel")
        coef = _validation.vector("dual_coef", dual_coef, len(self.y))
        if _validation.number("intercept", intercept) != 0 and not self.fit_intercept:
            raise InputError(
                f"intercept is {intercept:g}, but the problem has fit_intercept=False."
            )
        return self._present(
            task, _judging.judge(task, keys, weights, coef, intercept, tol), tol, 0
        )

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
        task, criterion = self._task, self._additive("path")
        request = Request.read(task, solver=solver, tol=tol)
        if criterion.radius < math.inf:
            raise InputError(
                "mu plays no part with NormBall. Sweep the radius with replace(penalty=...)."
            )
        if mus is None:
            top = self.mu_max if criterion.penalty._slopes()[0] > 0 else math.inf
            mus = _path.default_grid(task, criterion, top, _validation.count("n_mus", n_mus))
        path = _path.trace_path(
            task,
            criterion,
            _validation.vector("mus", mus, per="solution"),
            request,
            self._present,
            progress,
        )
        warn_if_inaccurate(max(solution.relative_gap for solution in path.solutions), request.tol)
        return path

    def replace(self, **changes: Any) -> Self:
        """Return a problem with other options, ``y`` or ``kernels``, sharing what it can."""
        kernels = changes.pop("kernels", None)
        pool, options = self._pool, self._options.changed(changes)
        if kernels is not None or options.normalized != self._options.normalized:
            source = pool if isinstance(pool, FamilyPool) else pool.source
            if isinstance(source, FamilyPool | KernelSource):
                pool = _pool_on(source.rows, self.kernels if kernels is None else kernels, options)
            elif kernels is None:
                pool = FinitePool(source.renormalized(options.normalized))
            else:
                raise InputError("kernels can be replaced only in a problem that was built from X.")
        return self._of(pool, options)

    def fix_kernel(self, kernel_weights: Any, *, atoms: Any = None) -> Self:
        """Return the problem with the one kernel ``K = sum_r weights_r G_r``. Its value is E(K)."""
        keys = self._keys(atoms)
        weights = _validation.weights("kernel_weights", kernel_weights, len(keys), "kernel")
        source = (
            self._pool.source_of(keys) if isinstance(self._pool, FamilyPool) else self._pool.source
        )
        options = replace(self._options, p=1.0, normalize=None)
        return self._of(FinitePool(CombinedSource.read(source, weights)), options)

    def __repr__(self) -> str:
        return f"Problem({self._description()})"

    @property
    def _task(self) -> Task:
        return Task(self._pool, self._options.criterion, self.p)

    def _description(self) -> str:
        pool = self._pool
        if isinstance(pool, FamilyPool):
            kernels = pool.description
        else:
            kernels = f"{len(pool.source.names):,} kernel" + "s" * (len(pool.source.names) > 1)
        return f"{len(self.y):,} samples, {kernels}, {self._options.description()}"

    def _additive(self, feature: str) -> Additive:
        criterion = self._options.criterion
        if not isinstance(criterion, Additive):
            raise InputError(
                f"{feature} needs a mu, and a general objective has none. Use loss and penalty."
            )
        return criterion

    def _keys(self, atoms: Any) -> Keys:
        if isinstance(self._pool, FamilyPool):
            return self._pool.keys_at(atoms)
        if atoms is not None:
            raise InputError("atoms are the parameters of a family, and this problem has none.")
        return range(len(self._pool.source.names))

    def _present(self, task: Task, outcome: Outcome, tol: float, iterations: int) -> Solution:
        pool = self._pool
        keys = pool.shown_keys(outcome.keys) if isinstance(pool, FamilyPool) else self._keys(None)
        outcome = replace(outcome, keys=keys, answer=restricted(outcome.keys, outcome.answer, keys))
        if isinstance(pool, FinitePool):
            return solution_of(task, outcome, pool.source, tol, iterations)
        family = {
            "atoms": pool.atoms_of(keys),
            "_profile": pool.profile_of(keys, outcome.answer.coef),
        }
        return solution_of(task, outcome, pool.source_of(keys), tol, iterations, **family)
