"""Users' CVXPY functions: calling them, explaining their mistakes, and minimising them."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import cvxpy as cp
import numpy as np

from mklfeat._base.errors import InputError, SolverError
from mklfeat._base.linalg import Vector, magnitude
from mklfeat._convex.backend import internals, solving
from mklfeat._convex.tracing import atoms
from mklfeat._convex.tracing.special_functions import SpecialFunction

#: A cost, alone or with the constraints under which it holds.
Cost: TypeAlias = cp.Expression | tuple[cp.Expression, list[cp.Constraint]]

#: Constraints hold to this fraction of the data's size.
FEASIBILITY = 1e-7

#: The relative rounding of a user's expression: some hundreds of operations' worth.
ROUNDING = 1e-13

#: Clarabel's default steps fail on some exponential and power cones; these do not.
CLARABEL_STEPS = {"min_switch_step_length": 1e-3, "max_step_fraction": 0.8}

#: SCS converges slowly near the end; past this many iterations it gains little.
SCS_ITERATIONS = 20_000

#: An auxiliary problem is small, so each solver is asked for about the most that it can give.
_AUXILIARY_CLARABEL, _AUXILIARY_SCS = 1e-11, 1e-10

#: Two lines of a message are enough to recognise an expression by.
_LONGEST_SHOWN = 200


class Term(NamedTuple):
    """A cost and its constraints. Latent variables in them are minimised over."""

    cost: cp.Expression
    constraints: list[cp.Constraint]

    def plus(self, other: "Term") -> "Term":
        """Return the sum of two terms."""
        return Term(self.cost + other.cost, self.constraints + other.constraints)

    def variables(self) -> set[int]:
        """Return the ids of all its variables."""
        return {leaf.id for part in (self.cost, *self.constraints) for leaf in part.variables()}

    def domain(self) -> list[cp.Constraint]:
        """Return the constraints that its atoms imply, such as ``u >= 0`` for ``log(u)``."""
        parts = [self.cost, *(side for rule in self.constraints for side in rule.args)]
        return [rule for part in parts for rule in part.domain if rule.variables()]


class Traced(NamedTuple):
    """A new variable, and a user's function of it."""

    variable: cp.Variable
    term: Term


def feasibility_unit(y: Vector, fit_intercept: bool) -> float:
    """Return the data's size: ``max |y|``, or their range if an intercept absorbs the rest."""
    largest, spread = magnitude(y), float(np.ptp(y)) if fit_intercept else 0.0
    return float(np.clip(spread or largest, FEASIBILITY * largest, largest))


def trace(what: str, function: Callable[..., Cost], *arguments: Any) -> Term:
    """Call a user's function on CVXPY arguments, and give each of its atoms one meaning."""
    cost, constraints = _as_written(what, function, arguments)
    rewrite, binding = atoms.Rewriter(), [rule for rule in constraints if rule.size]
    return Term(rewrite(cost), [*map(rewrite, binding), *rewrite.constraints])


def notes(what: str, function: Callable[..., Cost], *arguments: Any) -> tuple[str, ...]:
    """Return a sentence on each atom of a user's function that is not what its name suggests."""
    cost, constraints = _as_written(what, function, arguments)
    found = filter(None, map(atoms.note, internals.parts_of(cost, *constraints)))
    return tuple(f"{what} uses {note}" for note in dict.fromkeys(found))


def _as_written(what: str, function: Callable[..., Cost], arguments: tuple[Any, ...]) -> Term:
    """Call a user's function, and explain what goes wrong."""
    collapsed = InputError(
        f"{what} multiplies two vectors with *, which in CVXPY is an inner product and "
        "collapses them to a scalar. Write cp.multiply(y, u) for the elementwise product."
    )
    # The count is the whole process's, so a rise is believed only if it happens again.
    for _ in range(2):
        products = internals.star_products()
        try:
            result = function(*arguments)
        except InputError:
            raise
        except Exception as error:
            reason = " ".join(str(error).split())
            if internals.star_products() > products or "``*`` for matrix multiplication" in reason:
                raise collapsed from error
            raise InputError(
                f"{what} raised {type(error).__name__}: {reason}\n{_advice(reason)}"
            ) from error
        if internals.star_products() == products:
            return _term_of(what, result)
    raise collapsed


def _term_of(what: str, result: Any) -> Term:
    cost, constraints = result if isinstance(result, tuple) and len(result) == 2 else (result, [])
    if not isinstance(cost, cp.Expression):
        raise InputError(
            f"{what} must return a CVXPY expression, or a pair (expression, [constraints]); got "
            f"{type(cost).__name__}. Build it from CVXPY's atoms, not NumPy's functions."
        )
    if not isinstance(constraints, list | tuple) or not all(
        isinstance(constraint, cp.Constraint) for constraint in constraints
    ):
        raise InputError(f"{what} must give a list of CVXPY constraints; got {constraints!r}.")
    return Term(cost, list(constraints))


def _advice(reason: str) -> str:
    if "positional argument" in reason:
        return (
            "A loss takes (y, u), a penalty (norm), and an objective (y, u, norm). Further "
            "arguments of a loss or an objective come from data={name: array}."
        )
    if re.search("broadcast|dimensions", reason):
        return (
            "An array that it uses must have an entry for each target in y. To have a fold slice "
            "it, pass it in data={name: array}."
        )
    return (
        "It is called on CVXPY expressions, so NumPy and math functions, `if` and `max` do not "
        "apply. Use CVXPY's atoms: cp.exp for np.exp, cp.abs for np.abs, cp.maximum for max, and "
        "so on."
    )


def shown(part: object) -> str:
    """Return an expression as its author would know it, without every entry of its arrays."""
    text = " ".join(str(part).split()).replace("PowerApprox", "power")
    text = re.sub(r"\[ ?([-+\d.e]+)(?: [-+\d.e]+){3,} ?\]", r"[\1 ...]", text)
    half = _LONGEST_SHOWN // 2
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:half]} ... {text[-half:]}"


def _first_violation(expression: cp.Expression) -> cp.Expression:
    """Return the smallest subexpression that breaks the composition rules."""
    for argument in expression.args:
        if not argument.is_dcp():
            return _first_violation(argument)
    return expression


def require_conic(what: str, term: Term) -> None:
    """Refuse a term that is not convex, or that CVXPY could only approximate."""
    require_convex(what, term)
    for part in internals.parts_of(term.cost, *term.constraints):
        if isinstance(part, SpecialFunction):
            raise InputError(
                f"{what} uses cp.{internals.kind(part)}, which CVXPY only approximates, so no "
                "bound would hold for the true function. That is solved only in a loss with a "
                "term for each fitted value, no latent variables and no coupling. Write it so, "
                "with cp.multiply(mask, ...) for some of the rows, and leave the penalty to "
                "penalty=; penalties.from_function takes one in NumPy."
            )


def require_convex(what: str, term: Term) -> None:
    """Refuse a term that is not a fixed convex function, naming the part at fault."""
    _require_fixed_and_continuous(what, term)
    for part in internals.parts_of(term.cost, *term.constraints):
        if objection := atoms.objection(part):
            raise InputError(f"{what} uses {objection}")
    if term.cost.is_complex():
        raise InputError(f"{what} has complex values. Take cp.abs or cp.real of them.")
    _require_disciplined(what, term)


def _require_fixed_and_continuous(what: str, term: Term) -> None:
    for part in (term.cost, *term.constraints):
        for parameter in part.parameters():
            raise InputError(
                f"{what} holds the cp.Parameter {parameter.name()}. A problem is immutable, so a "
                "later value would be silently ignored. Use a plain number, and problem.replace "
                "to change it."
            )
        if any(
            leaf.attributes["boolean"] or leaf.attributes["integer"] for leaf in part.variables()
        ):
            raise InputError(f"{what} has an integer variable, so it is not convex.")
        filled = [leaf.value for leaf in part.constants() if leaf.size]
        if not all(np.isfinite(abs(value).max()) for value in filled):
            raise InputError(f"{what} holds a constant that is NaN or infinite for these data.")


def _require_disciplined(what: str, term: Term) -> None:
    if not term.cost.is_convex():
        culprit = _first_violation(term.cost)
        raise InputError(
            f"{what} is not convex by CVXPY's DCP rules: the subexpression {shown(culprit)} has "
            f"{culprit.curvature.lower()} curvature. If the function is convex, rewrite that part "
            "with an atom, such as cp.logistic(x) for log(1 + exp(x)). If it is not, no dual can "
            "certify it: choose a convex stand-in."
        )
    for constraint in term.constraints:
        if not constraint.is_dcp():
            raise InputError(f"{what} has a constraint that is not convex: {shown(constraint)}.")
    for rule in term.domain():
        # The conic form cannot impose such a limit, so it is harmless only if signs imply it.
        if not (rule.is_dcp() or rule.expr.is_nonpos()):
            raise InputError(
                f"{what} is defined only where {shown(rule)}, which is not a convex set by "
                "CVXPY's rules. Put cp.pos around that argument."
            )


def clarabel_tolerances(tolerance: float) -> dict[str, float]:
    """Return the options that hold Clarabel's gaps and its residuals to one tolerance."""
    return dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], tolerance)


def minimum(cost: cp.Expression, constraints: list[cp.Constraint]) -> float:
    """Solve a small auxiliary problem tightly. Its value is a solver's word, not a proof."""
    problem = cp.Problem(cp.Minimize(cost), constraints)
    tight = clarabel_tolerances(_AUXILIARY_CLARABEL)
    try:
        solving.solve(problem, "CLARABEL", **CLARABEL_STEPS, **tight)
    except SolverError:
        solving.solve(problem, "SCS", eps=_AUXILIARY_SCS, max_iters=SCS_ITERATIONS)
    return float(problem.value)
