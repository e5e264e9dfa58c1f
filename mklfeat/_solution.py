"""Answers, each with its certificate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mklfeat import _certificate
from mklfeat._display import Displayed, Table
from mklfeat._errors import InputError
from mklfeat._linalg import Indices, Matrix, Vector, frozen, p_norm
from mklfeat._norms import h_from_p
from mklfeat._predictors import Predictor
from mklfeat._sources import Source
from mklfeat._working_set import Outcome, Task
from mklfeat.kernels import Kernel

_MOST_ROWS = 12


def json_number(value: float) -> float | None:
    """Return a number that strict JSON can hold: None stands for an infinite one."""
    return float(value) if math.isfinite(value) else None


def leading_rows(header: list[str], rows: list[list[str]]) -> Table:
    """Return a table cut to its first few rows."""
    if len(rows) > _MOST_ROWS:
        more = [f"and {len(rows) - _MOST_ROWS + 1} more", *[""] * (len(header) - 1)]
        rows = [*rows[: _MOST_ROWS - 1], more]
    return Table(header, rows)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bracket(Displayed):
    """What every solution has: ``lower_bound <= optimal value <= objective``."""

    #: The objective, recomputed at this answer.
    objective: float
    #: The dual value of ``dual_point``.
    lower_bound: float
    #: The gap over ``max(|objective|, 1e-6 |objective at w = 0|)``.
    relative_gap: float
    tol: float
    #: Why the lower bound is not a proof, or None if it is one.
    caveat: str | None
    #: The largest relative violation of a constraint.
    infeasibility: float
    #: The dual-feasible vector ``a`` behind the lower bound.
    dual_point: Vector
    #: The vector ``c`` of Theorem 2.1.
    dual_coef: Vector
    intercept: float
    fitted_values: Vector
    #: The norm ``||w||_p``.
    norm: float
    p: float
    #: The solver that found the answer, and its iterations over all working sets.
    solver: str
    iterations: int

    @property
    def gap(self) -> float:
        """The distance between the two bounds."""
        return abs(self.objective - self.lower_bound)

    @property
    def status(self) -> str:
        """``"optimal"`` if ``relative_gap <= tol``, and otherwise ``"inaccurate"``."""
        return "optimal" if self.relative_gap <= self.tol else "inaccurate"

    @property
    def certified(self) -> bool:
        """Whether NumPy alone gave the lower bound, with no search and no solver's value."""
        return self.caveat is None

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(status={self.status!r}, objective={self.objective:.9g}, "
            f"relative_gap={self.relative_gap:.1e}, certified={self.certified})"
        )

    def _details(self) -> tuple[list[Table], list[str]]:
        """Return tables and notes on the answer itself."""
        return [], [self.caveat] if self.caveat else []

    def _layout(self) -> tuple[str, list[Table], list[str]]:
        rows = [
            ["objective", f"{self.objective:.10g}"],
            ["lower bound", f"{self.lower_bound:.10g}"],
            ["relative gap", f"{self.relative_gap:.1e}"],
            ["norm", f"{self.norm:.6g}"],
        ]
        tables, notes = self._details()
        return (
            f"{self.status.capitalize()} solution ({self.solver})",
            [Table([], rows), *tables],
            notes,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as strict JSON data, with None for an infinite number."""
        numbers = (
            "objective",
            "lower_bound",
            "gap",
            "relative_gap",
            "infeasibility",
            "intercept",
            "norm",
        )
        return {
            "status": self.status,
            "certified": self.certified,
            "solver": self.solver,
            **{name: json_number(getattr(self, name)) for name in numbers},
            "dual_coef": self.dual_coef.tolist(),
            "dual_point": self.dual_point.tolist(),
        }


def bracket_fields(task: Task, outcome: Outcome, tol: float, iterations: int) -> dict[str, Any]:
    """Return the fields of :class:`Bracket` for an outcome."""
    answer, norm = outcome.answer, p_norm(outcome.answer.block_norms, task.p)
    bounding = _certificate.bounding_norm(answer.weights, answer.block_norms, task.p)
    return {
        "objective": float(answer.objective),
        "lower_bound": float(outcome.bound.value) + 0.0,
        "relative_gap": float(outcome.gap(task.criterion)),
        "tol": tol,
        "caveat": task.caveat,
        "infeasibility": task.criterion.infeasibility(answer.fitted, bounding),
        "dual_point": frozen(outcome.bound.point.copy()),
        "dual_coef": frozen(answer.coef.copy()),
        "intercept": answer.intercept,
        "fitted_values": frozen(answer.fitted.copy()),
        "norm": norm,
        "p": task.p,
        "solver": outcome.solver,
        "iterations": iterations,
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Bracket):
    """The function ``f = sum_j c_j K(x_j, .) + b`` with ``K = sum_r lambda_r G_r``, certified."""

    #: lambda, of unit h-norm, with exact zeros at ``p = 1``.
    kernel_weights: Vector
    #: Each ``||w_r||``.
    block_norms: Vector
    #: Each ``w_r``, or None without explicit features.
    feature_coef: list[Vector] | None
    #: The kernels that the weights refer to, or None if they came as matrices.
    kernels: tuple[Kernel, ...] | None
    kernel_names: tuple[str, ...]
    #: The factor that ``normalize`` put on each Gram matrix.
    kernel_scales: Vector
    #: For one family, the parameters of ``kernels``. For a list with families in it, a tuple of
    #: them, with None for each fixed kernel. Without families, None.
    atoms: Any = None
    _predictor: Predictor = field(repr=False)
    _profile: Callable[[Any, int], Vector] | None = field(default=None, repr=False)

    @property
    def support(self) -> Indices:
        """The indices of the kernels with positive weight."""
        return np.flatnonzero(self.kernel_weights)

    def components(self, new: Any) -> Matrix:
        """Return each active kernel's function ``f_r`` at new points, one column per ``support``.

        The columns and ``intercept`` add up to :meth:`predict`.
        """
        return self._predictor(new)

    def predict(self, new: Any) -> Vector:
        """Return ``f`` at new points, given in the form that the problem was built from.

        That is rows of ``X``, or n test-by-train matrices, or n blocks of features.
        """
        return np.asarray(self.components(new).sum(axis=1) + self.intercept)

    def gamma_norm(self, theta: Any, *, family: int = 0) -> Vector:
        """Return ``||Gamma(theta)|| = sqrt(c' G(theta) c)``, which peaks at the atoms.

        With several families, ``family`` counts them from 0 in the order given.
        """
        if self._profile is None:
            raise InputError("gamma_norm needs a problem with a kernels.Family; this one has none.")
        return self._profile(theta, family)

    def _details(self) -> tuple[list[Table], list[str]]:
        order = self.support[np.argsort(-self.block_norms[self.support], kind="stable")]
        rows = [
            [self.kernel_names[r], f"{self.kernel_weights[r]:.4f}", f"{self.block_norms[r]:.4g}"]
            for r in order
        ]
        h = h_from_p(self.p)
        notes = [
            "The weights sum to 1." if h == 1 else f"The weights have h-norm 1, with h = {h:.6g}."
        ]
        if self.p > 2:
            notes.append(
                "As p > 2, h is negative and E_G is a maximum over the weights, not a minimum."
            )
        if self.norm == 0:
            rows = []
            notes = [
                "The solution is w = 0. No kernel is used; the weights show which would be next."
            ]
        tables = [leading_rows(["active kernel", "weight", "block norm"], rows)] if rows else []
        return tables, notes + super()._details()[1]

    def to_dict(self) -> dict[str, Any]:
        atoms = None if self.atoms is None else [np.asarray(atom).tolist() for atom in self.atoms]
        return super().to_dict() | {
            "kernel_names": list(self.kernel_names),
            "kernel_weights": self.kernel_weights.tolist(),
            "support": self.support.tolist(),
            "block_norms": self.block_norms.tolist(),
            "atoms": atoms,
        }


def solution_of(
    task: Task, outcome: Outcome, source: Source, tol: float, iterations: int, **family: Any
) -> Solution:
    """Return the public form of an outcome whose weights refer to the kernels of ``source``."""
    answer = outcome.answer
    return Solution(
        **bracket_fields(task, outcome, tol, iterations),
        kernel_weights=frozen(answer.weights.copy()),
        block_norms=frozen(answer.block_norms.copy()),
        feature_coef=source.feature_coef(answer.weights, answer.coef),
        kernels=source.kernels,
        kernel_names=source.names,
        kernel_scales=frozen(source.scales),
        _predictor=source.predictor(answer.weights, answer.coef),
        **family,
    )
