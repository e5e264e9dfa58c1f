"""A user's penalty in NumPy, which need only be nondecreasing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from mklfeat._base.assumptions import Assumption, Assumptions, Ground
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector
from mklfeat._base.ownership import is_own, snapshot
from mklfeat._base.portable import Portable, function_name
from mklfeat._base.validation import vouched
from mklfeat._base.writing.formulas import Formula
from mklfeat._base.writing.symbols import Written, call, numpy_function
from mklfeat._convex.univariate import monotone
from mklfeat.penalties._base import Penalty, Slopes

_SAMPLED = Assumption(
    Ground.SAMPLED,
    "The penalty is a NumPy function, so its monotonicity was sampled, not proved. If you know "
    "that it never decreases, pass nondecreasing=True to from_function.",
)


@dataclass(frozen=True, repr=False)
class _NumpyPenalty(Portable, Penalty):
    function: Callable[[Vector], Any]
    nondecreasing: bool | None = None

    def value(self, norm: float) -> float:
        return float(self._values(np.array([norm], dtype=float))[0])

    def conjugate(self, slope: float) -> float:
        """Values alone cannot bound the supremum at a positive slope, so it counts as infinite."""
        return -self.value(0.0) if slope <= 0 else math.inf

    def _values(self, norms: Vector) -> Vector:
        return monotone.values_at(self.function, norms)

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise TypeError(f"{self!r} has no form in CVXPY.")

    _term = _conjugate_term = _rescaled = _refuse

    def _slopes(self) -> Slopes:
        return Slopes(monotone.first_slope(self.function), 0.0)

    @property
    def _is_convex(self) -> bool:
        return False

    @property
    def _assumptions(self) -> Assumptions:
        return () if self.nondecreasing else (_SAMPLED,)

    def __repr__(self) -> str:
        return f"from_function({function_name(self.function)})"

    def _written(self, size: Formula, mu: Formula) -> Written:
        return Written(mu * call(numpy_function("psi", repr(self)), self.value, size))


@dataclass(frozen=True)
class _Values:
    """A penalty's ``value``, at an array of norms."""

    penalty: Penalty

    def __call__(self, norms: Vector) -> list[float]:
        return [self.penalty.value(norm) for norm in norms.tolist()]


class _Subclass(_NumpyPenalty):
    """A user's subclass of a penalty, known by its values: its parent's formulas may not apply."""

    function: _Values

    def __repr__(self) -> str:
        return repr(self.function.penalty)


def admitted(penalty: Penalty) -> Penalty:
    """Return one of the package's penalties as it is, and a subclass as a user's function."""
    return penalty if is_own(type(penalty)) else _checked(_Subclass(_Values(penalty)))


def as_given(penalty: Penalty) -> Penalty:
    """Undo :func:`admitted`."""
    return penalty.function.penalty if isinstance(penalty, _Subclass) else penalty


def _checked(given: _NumpyPenalty) -> Penalty:
    penalty = snapshot(given)
    if penalty._values(monotone.SAMPLED_NORMS)[0] == math.inf:
        raise InputError("The penalty is infinite at a norm of 0, and so at every norm.")
    return penalty


def from_function(phi: Callable[[Vector], Any], *, nondecreasing: bool | None = None) -> Penalty:
    """Make a penalty of any nondecreasing NumPy function of the norm, convex or not.

    A search over convex solves finds the global minimum, with a lower bound. The function is
    checked to be nondecreasing here, and again at every norm that the search tries. Those are
    only samples, so results are ``certified`` only if you vouch for it with ``nondecreasing=True``.

    Parameters
    ----------
    phi : callable
        ``phi(s)`` receives an array of norms ``s >= 0``, not their squares, and returns an array
        of the same shape. It may jump, level off, or be infinite from some norm on.
    nondecreasing : True or None, default None
        True if you know that ``phi`` never decreases. It is sampled either way.

    Returns
    -------
    Penalty
        It goes with every loss and every ``p >= 1``. Its ``conjugate`` is only a bound from above.

    Raises
    ------
    InputError
        If ``phi`` decreases, returns NaN, is not finite at 0, or does not take an array.

    Examples
    --------
    >>> capped = mf.penalties.from_function(lambda s: np.minimum(s, 1))
    >>> solution = mf.Problem.from_features([[1.0]], [3.0], penalty=capped, mu=4).solve()
    >>> round(solution.objective, 4), round(solution.norm, 2)
    (4.0, 3.0)
    """
    if not callable(phi):
        raise InputError(f"phi must be a function of the norm; got {phi!r}.")
    return _checked(_NumpyPenalty(phi, vouched("nondecreasing", nondecreasing)))
