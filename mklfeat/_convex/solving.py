"""Running a solver on a CVXPY problem, as a guest in the user's process.

``problem.solve`` warns of inaccuracy, which the certificate judges better, and the warning filters
belong to every thread at once, so they are not ours to change. It also lets the solvers swallow or
sit on Ctrl-C. So we take its three steps ourselves: compile, run and unpack.
"""

import signal
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones
from scipy import sparse

from mklfeat._base.errors import SolverError

#: The keywords of ``problem.solve`` that are meant for the compiler, and not for the solver.
_COMPILER_OPTIONS = ("canon_backend", "enforce_dpp", "ignore_dpp")
#: SCS catches SIGINT itself, and returns this status.
_SCS_INTERRUPTED = -5


@contextmanager
def quiet_solver() -> Iterator[None]:
    """Silence NumPy in this thread, and turn any solver failure into a SolverError."""
    with np.errstate(all="ignore"):
        try:
            yield
        except BaseException as error:
            # A panic in Clarabel's Rust core is not an Exception.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            raise SolverError(" ".join(str(error).split())) from None


class Compiled(NamedTuple):
    """A problem in conic form, the reductions that led to it, and what they need to lead back."""

    data: dict[str, Any]
    chain: Any
    inverse: list[Any]


def compiled(problem: cp.Problem, solver: str, options: Mapping[str, Any]) -> Compiled:
    """Return a problem's conic form. ``options`` are keywords of ``problem.solve``."""
    for variable in problem.variables():
        variable.save_value(None)  # CVXPY carries old values into the cones, and some atoms fail
    own = {name: options[name] for name in _COMPILER_OPTIONS if name in options}
    if problem._max_ndim() > 2 or not problem._supports_cpp():
        own.setdefault("canon_backend", cp.SCIPY_CANON_BACKEND)  # CVXPY would choose it, and warn
    with quiet_solver():
        return Compiled(*problem.get_problem_data(solver, solver_opts=dict(options), **own))


def run(problem: cp.Problem, form: Compiled, options: Mapping[str, Any]) -> Any:
    """Return the solver's own record of its answer."""
    settings = {name: value for name, value in options.items() if name not in _COMPILER_OPTIONS}
    verbose = settings.pop("solver_verbose", settings.pop("verbose", False))
    warm_start, solver = settings.pop("warm_start", True), form.chain.solver.name()
    if solver == cp.CLARABEL:
        return run_interruptibly(_clarabel_on(form.data, verbose, settings))
    with quiet_solver():
        raw = form.chain.solve_via_data(problem, form.data, warm_start, verbose, settings)
    if solver == cp.SCS and raw["info"]["status_val"] == _SCS_INTERRUPTED:
        signal.raise_signal(signal.SIGINT)  # hand it on to whoever would have had it
    return raw


def _clarabel_on(data: Mapping[str, Any], verbose: bool, options: Mapping[str, Any]) -> Any:
    """Set Clarabel up as CVXPY does."""
    size = len(data["c"])
    quadratic = sparse.triu(data.get("P", sparse.csc_array((size, size)))).tocsc()
    finite = (np.isfinite(part).all() for part in (quadratic.data, data["c"], data["A"].data))
    if not all(finite) or np.isnan(data["b"]).any():
        raise SolverError("The problem's data are not finite.")
    with quiet_solver():
        settings = CLARABEL.parse_solver_opts(verbose, dict(options))
        cones = dims_to_solver_cones(data["dims"])
        return clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, settings)


def run_interruptibly(solver: Any) -> Any:
    """Run Clarabel with a call to Python at each step, which is when a signal can be handled."""
    raised: list[BaseException] = []

    def should_stop() -> Generator[bool, Any, None]:
        # Clarabel drops what a callback raises. A function would meet the signal before its first
        # line; a generator meets it where it resumes, inside the try.
        try:
            while True:
                yield False
        except GeneratorExit:
            raise
        except BaseException as error:
            raised.append(error)
        yield True

    watcher = should_stop()
    next(watcher)
    solver.set_termination_callback(watcher.send)
    with quiet_solver():
        raw = solver.solve()
    if raised:
        raise raised[0]
    return raw


def unpack(problem: cp.Problem, form: Compiled, raw: Any) -> int:
    """Set the problem's status, value, variables and multipliers; return the iterations taken."""
    with quiet_solver():
        solution = form.chain.invert(raw, form.inverse)
        if solution.status in cp.settings.ERROR:
            raise SolverError(f"Solver {form.chain.solver.name()!r} failed.")
        problem.unpack(solution)
    return int(solution.attr.get(cp.settings.NUM_ITERS) or 1)


def solve(problem: cp.Problem, solver: str, **options: Any) -> int:
    """Do what ``problem.solve`` does, and return the iterations taken. Failure is a SolverError."""
    form = compiled(problem, solver, options)
    return unpack(problem, form, run(problem, form, options))
