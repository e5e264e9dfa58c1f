"""A convex function as the arrays of a conic program, which Clarabel solves without CVXPY."""

from dataclasses import dataclass, replace

import clarabel
import numpy as np
from scipy import sparse

from mklfeat._base.linalg import EPSILON, Mask, Vector, add_to_diagonal, cholesky
from mklfeat._convex.cones import Cones
from mklfeat._convex.solving import quiet_solver, run_interruptibly
from mklfeat._convex.terms import CLARABEL_STEPS


@dataclass(frozen=True, eq=False)
class ConicForm:
    """``f(x) = min c'z + c0 + sum_i p_i s_i^2 / 2`` over ``z``, with slacks ``s = b - Az - x``.

    ``x`` enters the first ``size`` rows only, the ties. The next rows are the squares, one for
    each ``p_i``, whose slacks are free. Both count among the rows of the zero cone, since their
    multipliers are free. All other slacks lie in ``cones``.
    """

    matrix: sparse.csr_array
    limits: Vector
    cost: Vector
    constant: float
    curvatures: Vector
    cones: Cones
    size: int

    @property
    def squares(self) -> slice:
        """The rows that are squared."""
        return slice(self.size, self.size + len(self.curvatures))

    def without(self, opened: Mask) -> "ConicForm":
        """Return it without the constraints on these rows, which can only lower it."""
        face = self.cones.without(opened)
        return replace(
            self, matrix=self.matrix[face.rows], limits=self.limits[face.rows], cones=face.cones
        )

    def minimised(self) -> "ConicForm":
        """Return the constant ``min_x f(x)``, as a function of no argument."""
        return replace(
            self,
            matrix=self.matrix[self.size :],
            limits=self.limits[self.size :],
            cones=replace(self.cones, zero=self.cones.zero - self.size),
            size=0,
        )

    def tied_to(self, point: Vector) -> Vector:
        """Return a ``z`` that meets the ties to ``point`` and is otherwise zero."""
        ties = self.matrix[: self.size]
        lengths = ties.multiply(ties).sum(axis=1)
        return np.asarray(
            ties.T @ ((self.limits[: self.size] - point) / np.where(lengths > 0, lengths, 1.0))
        )


@dataclass(frozen=True, eq=False)
class Squares:
    """``sum_i p_i (row_i z)^2``."""

    rows: sparse.csr_array
    curvatures: Vector


def squares_below(quadratic: sparse.csr_array) -> Squares | None:
    """Return squares that are at most ``z'Pz`` and equal to rounding; None if P is singular."""
    used = np.flatnonzero(abs(quadratic).sum(axis=1))
    picks, part = sparse.eye_array(quadratic.shape[0], format="csr")[used], quadratic[used][:, used]
    diagonal = part.diagonal()
    if part.count_nonzero() == np.count_nonzero(diagonal > 0):
        return Squares(picks, diagonal)
    # Entry (i, j) of F F' errs by at most (n + 1) eps sqrt(P_ii P_jj), which this shift outweighs.
    shift = len(used) * (len(used) + 4) * EPSILON * diagonal
    factor = cholesky(add_to_diagonal((part + part.T).toarray(order="F") / 2, -shift))
    if factor is None:
        return None
    return Squares(sparse.csr_array(np.tril(factor).T) @ picks, np.ones(len(used)))


@dataclass(frozen=True, eq=False)
class RawAnswer:
    """Clarabel's last iterate. It proves nothing."""

    variables: Vector
    slacks: Vector
    multipliers: Vector
    status: str

    @property
    def is_ray(self) -> bool:
        """Whether Clarabel thinks the program infeasible or unbounded, so has no answer."""
        return self.status.endswith("Infeasible") or not np.isfinite(self.multipliers).all()


def solve_raw(
    cost: Vector,
    matrix: sparse.sparray,
    limits: Vector,
    cones: list[Cones],
    tolerance: float,
    quadratic: sparse.sparray | None = None,
) -> RawAnswer:
    """Minimise ``cost'z + z' quadratic z / 2`` with ``limits - matrix z`` in the cones."""
    settings = clarabel.DefaultSettings()
    options = {
        "verbose": False,
        "max_threads": 1,
        # The multipliers must be those of the rows as given.
        "presolve_enable": False,
        "chordal_decomposition_enable": False,
        **dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], tolerance),
        **({} if all(part.is_symmetric for part in cones) else CLARABEL_STEPS),
    }
    for name, value in options.items():
        setattr(settings, name, value)
    upper = sparse.csc_array((len(cost),) * 2) if quadratic is None else sparse.triu(quadratic)
    listed = [cone for part in cones for cone in part.for_clarabel()]
    with quiet_solver():
        solver = clarabel.DefaultSolver(
            upper.tocsc(), cost, matrix.tocsc(), limits, listed, settings
        )
    found = run_interruptibly(solver)
    return RawAnswer(np.array(found.x), np.array(found.s), np.array(found.z), str(found.status))
