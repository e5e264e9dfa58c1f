"""Solve one seed's problem, and name everything that the oracle shows to be false."""

import math
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np

import mklfeat as mf
from benchmarks.campaign import cases, model_cases, routes

#: The manual's rule for an exact fit: a move of this share of the targets' size doubles its loss.
EXACT_FIT = 1e-9
#: By the manual, this share of the loss at w = 0 counts as 0 too, if a solver values the loss.
SOLVERS_NOISE = 1e-12
#: A mended Gram matrix may move by this share of its Frobenius norm.
MOST_MENDING = 1e-5
#: A logistic loss can be smaller than any float, and is then reported as 0.
UNDERFLOW = 1e-300


@dataclass
class Outcome:
    """``ending`` is "optimal", "inaccurate", "no answer", "infeasible" or "raw error"."""

    seed: int
    route: str
    feasible: bool
    ending: str = "raw error"
    faults: list = field(default_factory=list)


def drawn(seed):
    """Return a seed's case, its route, and the generator for whatever the route draws."""
    random = np.random.default_rng(seed)
    case = model_cases.enriched(np.random.default_rng([seed, 1]), cases.draw(random))
    return case, routes.draw_route(random, case), random


def judge(seed):
    case, route, random = drawn(seed)
    outcome = Outcome(seed, route.name, bool(case.feasible))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # NumPy's overflows and CVXPY's chatter are faults too
            warnings.simplefilter("ignore", mf.ConvergenceWarning)
            problem = case.problem()
            result = route.run(problem, random)
    except mf.InfeasibleError as error:
        outcome.ending = "infeasible"
        outcome.faults += [f"called infeasible: {error}"] if case.feasible else []
    except mf.SolverError:
        outcome.ending = "no answer"
    except Exception:
        outcome.faults.append(traceback.format_exc(limit=-3))
    else:
        sought = [solution for _, solution in result.solutions[: result.sought]]
        optimal = all(solution.status == "optimal" for solution in sought)
        outcome.ending = "optimal" if optimal else "inaccurate"
        outcome.feasible |= any(math.isfinite(solution.objective) for solution in sought)
        outcome.faults += falsehoods(case, problem, result)
    return outcome


def falsehoods(case, problem, result):
    matrices = solved_matrices(case, problem)
    exact = case.exact(matrices)
    for mu, solution in result.solutions:
        yield from false_mending(case, matrices, solution)
        yield from false_bounds(exact, mu, solution)
    if result.report is not None:
        yield from false_verdict(exact, case.mu, result.report)


def solved_matrices(case, problem):
    """Return the matrices as given; but an indefinite one has no optimum, so its mended form."""
    if case.factored:
        return case.matrices
    kernel_list = problem._kernel_set.kernel_list
    return [
        kernel_list.matrices.grams[r].matrix if r in kernel_list.mendings else given
        for r, given in enumerate(case.matrices)
    ]


def false_mending(case, matrices, solution):
    for given, solved in zip(case.matrices, matrices, strict=True):
        if solved is not given and "mended" not in str(solution):
            yield "a matrix was mended in silence"
        if np.linalg.norm(solved - given) > MOST_MENDING * np.linalg.norm(given.astype(float)):
            yield "a matrix was mended beyond rounding"


def false_bounds(exact, mu, solution):
    answer = exact.value_of(mu, solution)
    if answer.value - UNDERFLOW > solution.objective:
        yield f"objective {solution.objective!r} is below its answer's {answer.value.str(20)}"
    if solution.certified:
        proved = exact.lower_bound(mu, solution.dual_point)
        if not solution.lower_bound <= proved.upper():
            yield f"lower bound {solution.lower_bound!r} is above its point's {proved.str(20)}"
    if solution.status == "optimal" and not meets(
        exact, answer, solution.lower_bound, solution.tol
    ):
        yield f"optimal, with {answer.value.str(10)} against {solution.lower_bound!r}"


def meets(exact, answer, lower, tol):
    """Tell whether a bound is within ``tol`` of an answer, or else the answer an exact fit."""
    size = abs(answer.loss) + abs(answer.penalty)
    if not answer.value - lower > tol * (1 + 1e-3) * size + UNDERFLOW:
        return True
    step = EXACT_FIT * exact.fitted_size
    noise = SOLVERS_NOISE * exact.loss_at_zero() if exact.loss.is_conic else 0
    return answer.penalty == 0 and not answer.loss > exact.rise(answer, step) + noise


def false_verdict(exact, mu, report):
    """The paper's theorem is true, so no report may fail, and a verified one must be tight."""
    if report.status == "failed":
        yield f"failed: {report.notes}, {[check for check in report.checks if not check.passed]}"
    sides = report.feature, report.kernel
    if report.lower_bound > max(side.lower_bound for side in sides):
        yield "the report's lower bound is neither side's"
    if exact.value_of(mu, report.feature).value - UNDERFLOW > report.V_Phi:
        yield f"V_Phi {report.V_Phi!r} is below its answer's value"
    for side in sides if report.status == "verified" else ():
        if not meets(exact, exact.value_of(mu, side), report.lower_bound, side.tol):
            yield f"verified, with {side.objective!r} against {report.lower_bound!r}"
