"""Penalties, named for their function of the norm ``s``. The paper writes it ``B(s^2)``."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import cvxpy as cp
import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Vector, magnitude
from mklfeat._base.portable import Portable, function_name
from mklfeat._base.rounding import Enclosure
from mklfeat._base.writing.formulas import Formula, number
from mklfeat._base.writing.symbols import Written, at_most, call, constant, numpy_function
from mklfeat._convex import conjugation, monotone, scalar, terms
from mklfeat._convex.evaluation import Evaluator
from mklfeat._convex.homogeneity import with_factors_out
from mklfeat._convex.powers import dual_exponent, power_expression
from mklfeat._convex.terms import Cost, Term
from mklfeat._convex.transcription import Transcriber
from mklfeat._convex.vector_functions import VectorFunction

__all__ = [
    "Norm",
    "NormBall",
    "NormPower",
    "Penalty",
    "SquaredNorm",
    "from_cvxpy",
    "from_function",
    "of_blocks",
]

#: A penalty does not see the data, so its chords reach past any norm that they could call for.
_LARGE = 1e12

#: Two norms that are both as good as 0, yet so far apart that a power's slopes differ between them.
_NEARER_ZERO, _NEAR_ZERO = 1e-100, 1e-50

#: Slopes at those two norms count as one and the same above this ratio.
_SAME_SLOPE = 0.99

#: The far ends of two chords from 0; a shorter one would be mostly rounding.
_CHORD_ENDS = (1e-9, 1e-7)

#: The two chords' slopes differ by more than this even for the power 1.0001.
_STRAIGHT = 1e-4


class _Slopes(NamedTuple):
    """A penalty's slope at zero, and its steepest, past which the conjugate is infinite."""

    first: float
    steepest: float


class Penalty(ABC):
    """A nondecreasing function of the norm.

    Write your own with :func:`from_cvxpy` if it is convex, and otherwise :func:`from_function`.
    """

    @abstractmethod
    def value(self, norm: float) -> float:
        """Return the penalty, without the factor ``mu``.

        Parameters
        ----------
        norm : float
            The norm ``s >= 0``, not its square.

        Returns
        -------
        float
            ``B(norm^2)``, infinite outside the penalty's domain.
        """

    @abstractmethod
    def conjugate(self, slope: float) -> float:
        """Return the conjugate of the penalty, without the factor ``mu``.

        Parameters
        ----------
        slope : float
            Where to evaluate it. In the dual problem this is a dual norm, divided by ``mu``.

        Returns
        -------
        float
            The supremum over ``s >= 0`` of ``slope * s - B(s^2)``, which may be infinite.
        """

    @abstractmethod
    def _term(self, norm: cp.Expression, mu: float) -> Term:
        """Return ``phi(norm) = mu B(norm^2)`` in CVXPY."""

    @abstractmethod
    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        """Return ``phi*(slope)`` in CVXPY."""

    @abstractmethod
    def _rescaled(self, unit: float) -> tuple["Penalty", float]:
        """Return a penalty of ``s / unit``, and the factor that makes it equal to this one."""

    @abstractmethod
    def _slopes(self) -> _Slopes:
        """Return the range of its slopes."""

    def _written(self, size: Formula, mu: Formula, transcribe: Transcriber) -> Written:
        """Return ``phi(size)`` for ``explain``. By default, the penalty's form in CVXPY."""
        norm = cp.Variable(nonneg=True)
        return transcribe(self._term(norm, 1.0), {norm: size}).times(mu)

    def _written_conjugate(self, slope: Formula, mu: Formula) -> Written | None:
        """Return ``phi*(slope)`` for a slope of at least 0, if it has a closed form."""
        return None

    def _values(self, norms: Vector) -> Vector:
        """Return ``value`` at many norms, which are in order."""
        return np.array([self.value(norm) for norm in norms.tolist()])

    def _enclosed(self, norm: float) -> Enclosure:
        """Return ``value``, with a bound on its rounding beyond that of a power."""
        return Enclosure.exact(self.value(norm))

    def _of_root(self, p: float) -> "Penalty | None":
        """Return the penalty as a function of ``s^p``, for ``p < 1``, if that is convex."""
        return None

    @property
    def _is_convex(self) -> bool:
        """Whether it is known to be convex. If not, it has no form in CVXPY, and needs a search."""
        return True

    @property
    def _of_blocks(self) -> Callable[[cp.Expression], Cost] | None:
        """The function of the block norms, if the penalty is one, and not of their norm."""
        return None

    @property
    def _power(self) -> float | None:
        """The exponent, if the penalty is a convex power of the norm."""
        return None

    @property
    def _radius(self) -> float:
        """The largest norm allowed."""
        return math.inf

    @property
    def _notes(self) -> tuple[str, ...]:
        """What a reader of its solutions should know of how it is written."""
        return ()


@dataclass(frozen=True)
class NormPower(Penalty):
    """The penalty ``s^exponent``.

    Parameters
    ----------
    exponent : float
        Above 0. It is used exactly, not rounded to a fraction. Below 1 the penalty is concave,
        and a search finds the global minimum.

    Raises
    ------
    InputError
        If ``exponent`` is not a finite number above 0.

    Examples
    --------
    >>> cube = mf.penalties.NormPower(3)
    >>> cube.value(2.0), cube.conjugate(3.0)
    (8.0, 2.0)
    """

    exponent: float

    def __post_init__(self) -> None:
        validation.number("exponent", self.exponent, above=0)

    def value(self, norm: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.float64(norm) ** self.exponent)

    def conjugate(self, slope: float) -> float:
        k = self.exponent
        if k <= 1:
            return 0.0 if slope <= self._slopes().steepest else math.inf
        with np.errstate(over="ignore"):
            return float((k - 1) * np.float64(max(slope, 0) / k) ** dual_exponent(k))

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        return Term(mu * power_expression(norm, self.exponent), [])

    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        k = self.exponent
        if k == 1:
            return Term(cp.Constant(0.0), [slope <= mu])
        return Term((k - 1) * mu * power_expression(slope / (k * mu), dual_exponent(k)), [])

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return self, self.value(unit)

    def _slopes(self) -> _Slopes:
        if self.exponent < 1:
            return _Slopes(math.inf, 0.0)
        return _Slopes(1.0, 1.0) if self.exponent == 1 else _Slopes(0.0, math.inf)

    def _values(self, norms: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return np.asarray(norms**self.exponent)

    def _of_root(self, p: float) -> Penalty | None:
        return NormPower(self.exponent / p) if self.exponent >= p else None

    @property
    def _is_convex(self) -> bool:
        return self.exponent >= 1

    @property
    def _power(self) -> float | None:
        return self.exponent if self._is_convex else None

    def _written(self, size: Formula, mu: Formula, transcribe: Transcriber) -> Written:
        return Written(mu * size**self.exponent)

    def _written_conjugate(self, slope: Formula, mu: Formula) -> Written:
        k = self.exponent
        if k <= 1:
            return Written(number(0), (at_most(slope, self._slopes().steepest * mu),))
        if k == 2:
            return Written(slope**2 / (4 * mu))
        return Written((k - 1) * mu * (slope / (k * mu)) ** dual_exponent(k))


@dataclass(frozen=True)
class SquaredNorm(NormPower):
    """The penalty ``s^2``, that is ``B(t) = t``: ridge regression and the SVM."""

    exponent: float = field(default=2.0, init=False, repr=False)


@dataclass(frozen=True)
class Norm(NormPower):
    """The penalty ``s``, that is ``B(t) = sqrt(t)``: the lasso, the group lasso and COSSO."""

    exponent: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class NormBall(Penalty):
    """The constraint ``s <= radius``, to 1e-7 of the radius. ``mu`` plays no part.

    Parameters
    ----------
    radius : float
        The largest norm allowed.

    Raises
    ------
    InputError
        If ``radius`` is not a finite number above 0.

    Examples
    --------
    >>> ball = mf.penalties.NormBall(2)
    >>> ball.value(1.5), ball.value(2.5)
    (0.0, inf)
    """

    radius: float

    def __post_init__(self) -> None:
        validation.number("radius", self.radius, above=0)

    def value(self, norm: float) -> float:
        return 0.0 if norm <= self.radius * (1 + terms.FEASIBILITY) else math.inf

    def conjugate(self, slope: float) -> float:
        return self.radius * max(slope, 0.0)

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        return Term(cp.Constant(0.0), [norm <= self.radius])

    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        return Term(self.radius * slope, [])

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return NormBall(self.radius / unit), 1.0

    def _slopes(self) -> _Slopes:
        return _Slopes(0.0, math.inf)

    def _of_root(self, p: float) -> Penalty:
        return NormBall(self.radius**p)

    @property
    def _radius(self) -> float:
        return self.radius

    def _written(self, size: Formula, mu: Formula, transcribe: Transcriber) -> Written:
        return Written(number(0), (at_most(size, constant("R", self.radius)),))

    def _written_conjugate(self, slope: Formula, mu: Formula) -> Written:
        return Written(constant("R", self.radius) * slope)


@dataclass(frozen=True, repr=False)
class _FromCvxpy(Portable, Penalty):
    function: Callable[[cp.Expression], Cost]
    unit: float = 1.0

    def _traced(self, norm: cp.Expression) -> Term:
        scaled = norm if self.unit == 1 else self.unit * norm
        return terms.trace("The penalty", self.function, scaled)

    def _curve(self) -> scalar.Function:
        """Return the penalty as a function of one norm, infinite below zero."""
        exact = self._evaluator(0.0).exact
        return lambda at: np.reshape(exact(at[0]) if at[0] >= 0 else np.inf, 1)

    def value(self, norm: float) -> float:
        return float(self._evaluator(norm or 1.0)(norm).item())

    def conjugate(self, slope: float) -> float:
        if slope <= 0:  # the penalty is least at zero
            at_zero = self._enclosed(0.0)
            return float((at_zero.errors - at_zero.values).item())
        slopes, centre = np.array([slope]), np.zeros(1)
        return float(scalar.conjugate(self._curve(), slopes, centre, _LARGE, self._errors)[0])

    def _evaluator(self, unit: float) -> Evaluator:
        norm = cp.Variable(nonneg=True)
        return Evaluator(self._traced(norm), [norm], unit)

    def _enclosed(self, norm: float) -> Enclosure:
        return self._evaluator(norm or 1.0).enclosed(Enclosure.exact(norm))

    def _errors(self, at: Vector) -> Vector:
        return np.reshape(self._enclosed(max(at[0], 0.0)).errors, 1)

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        cost, constraints = with_factors_out(self._traced(norm))
        return Term(mu * cp.sum(cost), constraints)

    def _conjugate_term(self, slope: cp.Expression, mu: float) -> Term:
        norm = cp.Variable(nonneg=True)
        return conjugation.conjugate(self._term(norm, mu), norm, cp.vec(slope, order="F"))

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return _FromCvxpy(self.function, self.unit * unit), 1.0

    def _slopes(self) -> _Slopes:
        _, steepest = scalar.slope_range(self._curve(), np.zeros(1), _LARGE, self._errors)
        return _Slopes(self._first_slope(), float(steepest[0]))

    def _first_slope(self) -> float:
        """Return the slope at zero: by derivatives, which are exact, or failing them by a chord."""
        # Each pair agrees if the penalty starts with a slope, and shrinks if it starts flat.
        nearer, near = self._derivative(_NEARER_ZERO), self._derivative(_NEAR_ZERO)
        derivative = nearer if nearer > _SAME_SLOPE * near else 0.0
        shorter, short = ((self.value(end) - self.value(0.0)) / end for end in _CHORD_ENDS)
        chord = shorter if math.isclose(shorter, short, rel_tol=_STRAIGHT) else 0.0
        # A high p-norm's derivative underflows so near zero, and some atoms have none.
        return derivative if derivative >= _SAME_SLOPE * chord else chord

    def _of_root(self, p: float) -> Penalty | None:
        try:
            return from_cvxpy(lambda total: self.function(power_expression(total, 1 / p)))
        except InputError:  # CVXPY's rules do not see that the function is nondecreasing
            return None

    def _derivative(self, at: float) -> float:
        """Return CVXPY's derivative, or NaN if it has none."""
        norm = cp.Variable(nonneg=True)
        cost = cp.sum(self._traced(norm).cost)
        norm.save_value(np.asarray(at))  # the norm atoms differentiate arrays only
        try:
            with np.errstate(all="ignore"):
                slope = cost.grad.get(norm, 0.0)
        except Exception:  # each atom without a derivative fails in a way of its own
            return math.nan
        return math.nan if slope is None else float(np.sum(slope))

    @property
    def _notes(self) -> tuple[str, ...]:
        return terms.notes("The penalty", self.function, cp.Variable(nonneg=True))

    def __repr__(self) -> str:
        return f"from_cvxpy({function_name(self.function)})"

    def _written(self, size: Formula, mu: Formula, transcribe: Transcriber) -> Written:
        norm = cp.Variable(nonneg=True)
        term = terms.trace("The penalty", self.function, norm)
        return transcribe(term, {norm: size}).times(mu)


def from_cvxpy(fn: Callable[[cp.Expression], Cost]) -> Penalty:
    """Make a penalty of a convex, nondecreasing CVXPY function of the norm.

    Parameters
    ----------
    fn : callable
        ``fn(s)`` receives the norm ``s >= 0``, not its square, and returns a scalar expression
        or a pair ``(expression, [constraints on s])``.

    Returns
    -------
    Penalty
        Its conjugate is derived for you.

    Raises
    ------
    InputError
        If ``fn`` is not convex by CVXPY's rules, decreases, is infinite at 0, is not a scalar,
        or has variables of its own.

    Examples
    --------
    >>> elastic = mf.penalties.from_cvxpy(lambda s: s + cp.square(s))
    >>> elastic.value(2.0), round(elastic.conjugate(3.0), 9)
    (6.0, 1.0)
    """
    if not callable(fn):
        raise InputError(f"fn must be a function of the norm; got {fn!r}.")
    penalty = terms.snapshot(_FromCvxpy(fn))
    norm = cp.Variable(nonneg=True, name="s")
    term = penalty._traced(norm)
    if term.cost.size != 1:
        raise InputError(f"The penalty must be a scalar; got shape {term.cost.shape}.")
    if term.variables() - {norm.id}:
        raise InputError("The penalty has variables of its own; write it as objective= instead.")
    terms.require_convex("The penalty", term)
    if penalty.value(0.0) == math.inf:
        raise InputError(
            "The penalty is infinite at a norm of 0, so it decreases from there. The duality "
            "needs it nondecreasing; drop any lower limit on the norm."
        )
    terms.require_nondecreasing("The penalty", penalty.value)
    return penalty


@dataclass(frozen=True, repr=False)
class _FromFunction(Portable, Penalty):
    function: Callable[[Vector], Any]

    def value(self, norm: float) -> float:
        return float(self._values(np.array([norm], dtype=float))[0])

    def conjugate(self, slope: float) -> float:
        """Values alone cannot bound the supremum at a positive slope, so it counts as infinite."""
        return -self.value(0.0) if slope <= 0 else math.inf

    def _values(self, norms: Vector) -> Vector:
        return monotone.values_at(self.function, norms)

    def _term(self, norm: cp.Expression, mu: float) -> Term:
        raise TypeError(f"{self!r} has no form in CVXPY.")

    _conjugate_term = _term  # type: ignore[assignment]

    def _rescaled(self, unit: float) -> tuple[Penalty, float]:
        return _FromFunction(lambda norms: self.function(unit * norms)), 1.0

    def _slopes(self) -> _Slopes:
        return _Slopes(monotone.first_slope(self.function), 0.0)

    @property
    def _is_convex(self) -> bool:
        return False

    @property
    def _notes(self) -> tuple[str, ...]:
        return (
            "The bound needs a nondecreasing penalty. Its monotonicity was sampled, not proved.",
        )

    def __repr__(self) -> str:
        return f"from_function({function_name(self.function)})"

    def _written(self, size: Formula, mu: Formula, transcribe: Transcriber) -> Written:
        return Written(mu * call(numpy_function("psi", repr(self)), self.value, size))


def from_function(phi: Callable[[Vector], Any]) -> Penalty:
    """Make a penalty of any nondecreasing NumPy function of the norm, convex or not.

    A search over convex solves finds the global minimum, with a lower bound. The function is
    checked to be nondecreasing here, and again at every norm that the search tries.

    Parameters
    ----------
    phi : callable
        ``phi(s)`` receives an array of norms ``s >= 0``, not their squares, and returns an array
        of the same shape. It may jump, level off, or be infinite from some norm on.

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
    penalty = terms.snapshot(_FromFunction(phi))
    if penalty._values(monotone.SAMPLED_NORMS)[0] == math.inf:
        raise InputError("The penalty is infinite at a norm of 0, and so at every norm.")
    return penalty


@dataclass(frozen=True, repr=False)
class _OfBlocks(Portable, Penalty):
    """Its norm and its slope are vectors, whose length only a problem knows."""

    function: Callable[[cp.Expression], Cost]

    @property
    def _of_blocks(self) -> Callable[[cp.Expression], Cost]:
        return self.function

    def value(self, norm: Any) -> float:
        lengths = validation.vector("norm", np.atleast_1d(norm), per="block")
        function = VectorFunction.of_blocks(self.function, len(lengths))
        return float(function.evaluator(magnitude(lengths))(lengths))

    def conjugate(self, slope: Any) -> float:
        slopes = validation.vector("slope", np.atleast_1d(slope), per="block")
        function = VectorFunction.of_blocks(self.function, len(slopes))
        lengths, term = function.traced()
        return -terms.minimum(term.cost - slopes @ lengths, term.constraints)

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise InputError(f"{self!r} is a function of the block norms, and not of one norm.")

    _term = _conjugate_term = _rescaled = _slopes = _refuse

    def __repr__(self) -> str:
        return f"of_blocks({function_name(self.function)})"


def of_blocks(fn: Callable[[cp.Expression], Cost]) -> Penalty:
    """Make a penalty of the vector of block norms. It stands in place of ``p``.

    Parameters
    ----------
    fn : callable
        Takes ``t``, a CVXPY expression with one entry ``||w_r|| >= 0`` for each kernel, and returns
        a scalar that is convex and nondecreasing in every entry. It may use variables of its own,
        and may return ``(expression, [constraints])``.

    Returns
    -------
    Penalty
        With it, a problem's penalty is ``mu fn(t)``. Its ``value`` and ``conjugate`` take vectors.

    Raises
    ------
    InputError
        If ``fn`` is not callable. A problem refuses one that is not convex, or that decreases.

    Examples
    --------
    >>> elastic_net = mf.penalties.of_blocks(lambda t: cp.sum(t) + cp.sum_squares(t))
    >>> problem = mf.Problem.from_features([[1, 0], [0, 1]], [4, 0.2], penalty=elastic_net)
    >>> problem.solve().block_norms.round(4)
    array([1.75, 0.  ])
    """
    if not callable(fn):
        raise InputError(f"fn must be a function of the vector of block norms; got {fn!r}.")
    return terms.snapshot(_OfBlocks(fn))
