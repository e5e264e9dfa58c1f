"""The true functions behind ``cp.log_normcdf`` and ``cp.loggamma``.

Neither has a conic form, so CVXPY returns a rough stand-in, built out of other atoms. We recognise
that tree and put the true function in its place. As with a loss in NumPy, solvers are then given
models of it; but its shape is known, so CVXPY's rules still prove the whole loss convex.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
from scipy import special

from mklfeat._base.errors import InputError
from mklfeat._base.linalg import EPSILON, Matrix, dense
from mklfeat._convex.backend.internals import Elementwise, kind

#: SciPy's two functions err by less than this, once the rounding of their argument is counted.
_ERROR = 16 * EPSILON


class OnlyValues(Elementwise):  # type: ignore[misc]
    """An atom that has values but no conic form. By default it is convex, and no more is known."""

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return not self.is_atom_convex()

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False

    def _grad(self, values: list[Matrix]) -> list[None]:
        return [None]


class SpecialFunction(OnlyValues):
    """A function from SciPy. Each is named as CVXPY's ``stand_in`` is."""

    stand_in: ClassVar[Callable[[Any], cp.Expression]]

    def error(self, value: Matrix) -> Matrix:
        """Bound the error of a value that ``numeric`` gave."""
        return _ERROR * np.abs(value)

    def graph_implementation(self, *arguments: Any, **options: Any) -> Any:
        raise InputError(f"cp.{kind(self)} has no conic form that CVXPY could solve.")


class log_normcdf(SpecialFunction):
    """The logarithm of the standard normal distribution function."""

    stand_in = cp.log_normcdf

    def numeric(self, values: list[Matrix]) -> Matrix:
        return np.asarray(special.log_ndtr(values[0]))

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, True

    def is_atom_convex(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return True


class loggamma(SpecialFunction):
    """The logarithm of the gamma function, for positive arguments."""

    stand_in = cp.loggamma

    def numeric(self, values: list[Matrix]) -> Matrix:
        return np.where(values[0] > 0, special.gammaln(values[0]), np.inf)

    def error(self, value: Matrix) -> Matrix:
        return super().error(value) + _ERROR  # its terms cancel where it is 0, at 1 and at 2

    def _domain(self) -> list[cp.Constraint]:
        return [self.args[0] >= 0]


def behind(part: Any) -> SpecialFunction | None:
    """Return the true function if a part is CVXPY's stand-in for one, and otherwise None."""
    for function in (log_normcdf, loggamma):
        argument = _argument_in(part, function)
        if argument is not None and _is_same(part, function.stand_in(argument)):
            return function(argument)
    return None


def _argument_in(part: Any, function: type[SpecialFunction]) -> Any:
    """Return what lies where the stand-in has its argument, if the way there is the same."""
    for name, branch in _way_down(function.stand_in):
        if kind(part) != name or len(part.args) < -branch:
            return None
        part = part.args[branch]
    return part


@cache
def _way_down(stand_in: Callable[[Any], cp.Expression]) -> list[tuple[str, int]]:
    """Return the way to a stand-in's last use of its argument: each class, and which branch.

    Branches count from the end, since NumPy adds up the first terms of a constant argument.
    """
    part, way = stand_in(cp.Variable(2)), []
    while part.args:
        branch = max(index for index, arg in enumerate(part.args) if arg.variables())
        way.append((kind(part), branch - len(part.args)))
        part = part.args[branch]
    return way


def _is_same(first: Any, second: Any) -> bool:
    """Tell whether two trees are one function. NumPy may have worked out a constant branch."""
    if first is second or first.shape != second.shape:
        return first is second
    if not (first.variables() or first.parameters() or second.variables() or second.parameters()):
        with np.errstate(all="ignore"):
            return np.array_equal(dense(first.value), dense(second.value), equal_nan=True)
    alike = kind(first) == kind(second) and 0 < len(first.args) == len(second.args)
    return (
        alike
        and repr(first.get_data()) == repr(second.get_data())
        and all(map(_is_same, first.args, second.args))
    )
