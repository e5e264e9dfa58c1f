"""What a loss is: one required method, and defaults derived from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np

from mklfeat._base import validation
from mklfeat._base.errors import InputError
from mklfeat._base.linalg import Matrix, Vector, magnitude
from mklfeat._base.ownership import is_own
from mklfeat._base.portable import Portable, function_name
from mklfeat._base.rounding import Enclosure
from mklfeat._base.writing.formulas import Formula
from mklfeat._base.writing.symbols import Written
from mklfeat._convex import terms
from mklfeat._convex.terms import Cost
from mklfeat._convex.tracing.evaluation import Evaluator
from mklfeat._convex.univariate import scalar


class Loss(ABC):
    """A convex loss ``A(y, u)``. A subclass needs only :meth:`expression`.

    Every method works per sample, on vectors of shape (m,); the problem does the summing.
    The optional methods replace numerical defaults by formulas, and
    :meth:`conjugate_derivatives` opens the Newton solver. ``mklfeat.check_loss`` tests them.

    Attributes
    ----------
    separable : bool, default True
        False if the loss couples the samples; :meth:`expression` then returns a scalar.
    strictly_convex : bool, default False
        True if the fitted values are unique, so that ``verify`` may compare them.

    Examples
    --------
    >>> class Quartic(mf.losses.Loss):
    ...     def expression(self, y, u):
    ...         return cp.power(y - u, 4)
    >>> Quartic().value(np.array([1.0, 3.0]), np.ones(2))
    array([ 0., 16.])
    """

    separable: bool = True
    strictly_convex: bool = False
    #: Whether it reads only ``y - u``, so that a constant may be taken from both.
    _of_residual = False
    #: Whether its conjugate, but for a kink at 0, has degree 2 or less on its domain.
    _has_quadratic_conjugate = False
    #: Whether a sample's term reads all of that sample's outputs.
    _mixes_outputs = False
    #: Whether a built-in loss has constraints. Of any other, its expression is asked.
    _has_constraints = False

    @abstractmethod
    def expression(self, y: Vector, u: cp.Expression) -> Cost:
        """Return ``A(y, u)`` in CVXPY. This is the definition of the loss.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.
        u : cvxpy.Expression of shape (m,)
            The fitted values.

        Returns
        -------
        cvxpy.Expression, or a pair of it and a list of constraints
            Of shape (m,), or a scalar if the loss is not ``separable``. Variables created
            here are latent: the loss is the minimum over them.
        """

    def value(self, y: Vector, u: Vector) -> Vector:
        """Return ``A(y, u)`` in NumPy. The default evaluates :meth:`expression`.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.
        u : ndarray of shape (m,)
            The fitted values.

        Returns
        -------
        ndarray of shape (m,)
            Each sample's loss, infinite outside the domain. A coupled loss gives one number.
        """
        return definition(self, y)(u)

    def derivative(self, y: Vector, u: Vector) -> Vector | None:
        """Return the derivative of ``A(y, u)`` in ``u``.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.
        u : ndarray of shape (m,)
            The fitted values.

        Returns
        -------
        ndarray of shape (m,), or None
            At a kink, any subgradient. With None, the default, chords are used instead.
        """
        return None

    def conjugate(self, y: Vector, v: Vector) -> Vector:
        """Return ``A*(y, v) = sup_u (v u - A(y, u))``.

        The default is an upper bound from chords of the loss, tight to rounding.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.
        v : ndarray of shape (m,)
            The slopes.

        Returns
        -------
        ndarray of shape (m,)
            A formula need only hold within :meth:`conjugate_domain`, ends included.

        Raises
        ------
        InputError
            If the default is used for a loss that couples the samples.
        """
        curve, centre = _chords(self, y)
        return scalar.conjugate(curve, v, centre, magnitude(y), _chord_errors(self, y))

    def conjugate_domain(self, y: Vector) -> tuple[Vector | float, Vector | float]:
        """Return the interval where ``A*`` is finite: the range of A's slopes.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.

        Returns
        -------
        low, high : float or ndarray of shape (m,)
            The least and the greatest ``v``. Either may be infinite.

        Raises
        ------
        InputError
            If the default is used for a loss that couples the samples.
        """
        ends = scalar.slope_range(*_chords(self, y), magnitude(y), _chord_errors(self, y))
        # One rounding past an end, a formula is NaN or too low.
        return scalar.drawn_in(*ends) if overrides(self, "conjugate") else ends

    def conjugate_expression(self, y: Vector, v: cp.Expression) -> Cost | None:
        """Return ``A*(y, v)`` in CVXPY.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.
        v : cvxpy.Expression of shape (m,)
            The slopes. The bounds of :meth:`conjugate_domain` are imposed for you.

        Returns
        -------
        cvxpy.Expression, a pair of it and a list of constraints, or None
            With None, the default, it is derived from :meth:`expression`.
        """
        return None

    def conjugate_derivatives(self, y: Vector, v: Vector) -> tuple[Vector, Vector] | None:
        """Return the first two derivatives of ``A*`` in ``v``, for the Newton solver.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.
        v : ndarray of shape (m,)
            Slopes strictly inside :meth:`conjugate_domain`.

        Returns
        -------
        pair of ndarrays of shape (m,), or None
            Without the term of :meth:`conjugate_kink`. None, the default, if they are not known.
        """
        return None

    def conjugate_kink(self, y: Vector) -> Vector | float:
        """Return ``epsilon``, where ``A*`` is a smooth function plus ``epsilon |v|``.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.

        Returns
        -------
        float or ndarray of shape (m,)
            By default 0.
        """
        return 0.0

    def rescaled(self, unit: float) -> "Loss":
        """Return this loss for targets in another unit.

        Parameters
        ----------
        unit : float
            What the targets are divided by.

        Returns
        -------
        Loss
            With any threshold that it has divided by ``unit``. By default, the loss itself.
        """
        return self

    def inverse_link(self, u: Vector) -> Vector:
        """Return the prediction that a fitted value stands for.

        ``MKLRegressor.predict`` returns it. For ``MKLClassifier.predict_proba`` it is the
        probability of the label +1. It plays no part in solving.

        Parameters
        ----------
        u : ndarray of shape (k,)
            Fitted values, such as those of ``Solution.predict``.

        Returns
        -------
        ndarray of shape (k,)
            By default ``u`` itself; for ``Poisson``, ``exp(u)``; for ``Logistic``,
            ``1 / (1 + exp(-u))``.
        """
        return u

    def check_targets(self, y: Vector) -> None:  # noqa: B027
        """Refuse targets for which the loss is not defined. The default accepts all.

        Parameters
        ----------
        y : ndarray of shape (m,)
            The targets.

        Raises
        ------
        InputError
            If the loss is not defined for ``y``.
        """

    @property
    def _definition(self) -> Callable[..., Cost]:
        """The user's own function, whose parameters say which ``data`` the loss takes."""
        return self.expression

    def _written(self, y: Formula, u: Formula) -> Written:
        """Return one sample's ``A(y, u)`` for ``explain``: see :func:`writes_itself`."""
        raise NotImplementedError

    def _written_conjugate(self, y: Formula, v: Formula) -> Written:
        """Return ``A*(y, v)`` likewise, with the rules of its domain."""
        raise NotImplementedError

    def _second_derivative(self, y: Vector, u: Vector) -> Vector | None:
        """Return the second derivative in ``u``, or None to use differences."""
        return None

    def _fitted_sizes(self, y: Vector) -> Vector:
        """Return the size of the number that each fitted value is compared with."""
        return np.abs(y)

    def _cancelled(self, y: Vector) -> Vector | float:
        """Return the size of what the value's formula takes from a number that it has rounded."""
        return self._fitted_sizes(y) if overrides(self, "value") else 0.0

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"


def overrides(loss: Loss, method: str) -> bool:
    """Tell whether a loss has its own version of an optional method."""
    is_default = getattr(getattr(loss, method), "__func__", None) is getattr(Loss, method)
    return not (is_default or is_stale(loss, method))


def is_stale(loss: Loss, name: str) -> bool:
    """Tell whether an attribute is inherited from a built-in loss with another ``expression``."""
    return redefines_built_in(loss) and name not in vars(loss) and is_own(_author(loss, name))


def redefines_built_in(loss: Loss) -> bool:
    """Tell whether a user's ``expression`` takes the place of a built-in one."""
    if is_own(type(loss)) or is_own(_author(loss, "expression")):
        return False
    parents = (cls for cls in type(loss).__mro__ if cls is not Loss and is_own(cls))
    return any("expression" in vars(cls) for cls in parents)


def _author(loss: Loss, method: str) -> type:
    """Return the class that a loss has a method from."""
    return next(cls for cls in type(loss).__mro__ if method in vars(cls))


def writes_itself(loss: Loss) -> bool:
    """Tell whether ``_written`` is of the class that defines the loss, and not of a parent."""
    return "_written" in vars(_author(loss, "expression")) and "expression" not in vars(loss)


def has_link(loss: Loss) -> bool:
    """Tell whether a loss states an inverse link, and does not hand its argument back."""
    u = np.full(1, 0.5)
    return loss.inverse_link(u) is not u


def linked(loss: Loss, scores: Matrix) -> Matrix:
    """Apply a loss's inverse link to each entry of an array, and check what comes back."""
    name = f"The inverse_link of {loss!r}"
    values = validation.real_array(name, loss.inverse_link(scores.ravel()))
    if values.shape != (scores.size,):
        raise InputError(
            f"{name} must return shape ({scores.size},), like its argument; got {values.shape}."
        )
    return values.reshape(scores.shape)


def traced(loss: Loss, y: Vector) -> terms.Traced:
    """Return a new variable ``u``, and the loss's expression in it."""
    u = cp.Variable(len(y), name="u")
    return terms.Traced(u, terms.trace("The loss", loss.expression, y, u))


def definition(loss: Loss, y: Vector) -> Evaluator:
    """Return the loss's expression as a NumPy function of ``u``."""
    u, term = traced(loss, y)
    return Evaluator(term, [u], magnitude(y))


def rounding_in(evaluator: Evaluator) -> scalar.Function:
    """Return the function that bounds the rounding in an expression's value."""
    return lambda u: evaluator.enclosed(Enclosure.exact(u)).errors


def centre_of(loss: Loss, y: Vector, curve: scalar.Function) -> Vector:
    """Return fitted values at which ``curve``, the loss, is finite, if there are any."""
    centre = np.zeros(len(y))
    probabilities = np.full(len(y), 0.5)  # inside the domain of any loss on (0, 1)
    for trial in (y, probabilities, None):
        outside = ~np.isfinite(curve(centre))
        if not outside.any():
            break
        centre = np.where(outside, _inner_point(loss, y) if trial is None else trial, centre)
    return centre


def _inner_point(loss: Loss, y: Vector) -> Vector:
    """Ask for any point of the domain. An interior-point solver returns one well inside."""
    u, term = traced(loss, y)
    nothing = 0 * cp.sum(u)
    return y if np.isinf(terms.minimum(nothing, term.constraints + term.domain())) else u.value


def _chords(loss: Loss, y: Vector) -> tuple[scalar.Function, Vector]:
    """Return the function whose chords bound the conjugate, and a point where it is finite."""
    if not loss.separable:
        raise InputError(f"{loss!r} couples the samples, so it has no conjugate per sample.")
    # Chords reach far from the data, where CVXPY's atoms are safer from overflow than a formula.
    truth = definition(loss, y)
    curve = truth.exact if truth.explicit else partial(loss.value, y)
    return curve, centre_of(loss, y, curve)


def _chord_errors(loss: Loss, y: Vector) -> scalar.Function | None:
    """Return the rounding in the function of :func:`_chords`, or None if that is a formula."""
    truth = definition(loss, y)
    return rounding_in(truth) if truth.explicit else None


@dataclass(frozen=True, repr=False)
class _FromCvxpy(Portable, Loss):
    function: Callable[[Vector, cp.Expression], Cost]
    separable: bool
    inverse: Callable[[Vector], Vector] | None = None

    def expression(self, y: Vector, u: cp.Expression) -> Cost:
        return self.function(y, u)

    @property
    def _definition(self) -> Callable[..., Cost]:
        return self.function

    def inverse_link(self, u: Vector) -> Vector:
        return u if self.inverse is None else self.inverse(u)

    def __repr__(self) -> str:
        coupled = "" if self.separable else ", separable=False"
        link = "" if self.inverse is None else f", inverse_link={function_name(self.inverse)}"
        return f"from_cvxpy({function_name(self.function)}{coupled}{link})"


def from_cvxpy(
    fn: Callable[[Vector, cp.Expression], Cost],
    separable: bool = True,
    *,
    inverse_link: Callable[[Vector], Vector] | None = None,
) -> Loss:
    """Make a loss of a CVXPY function; its conjugate and its certificate are derived for you.

    Parameters
    ----------
    fn : callable
        ``fn(y, u)`` takes a float array and a CVXPY expression, both of shape (m,), and returns
        a convex expression of shape (m,). To add constraints or latent variables, it returns
        ``(expression, [constraints])``.
    separable : bool, default True
        False if the loss couples the samples. ``fn`` then returns a scalar.
    inverse_link : callable, optional
        A NumPy function from fitted values to predictions, such as ``np.exp``; see
        :meth:`Loss.inverse_link`.

    Returns
    -------
    Loss
        Its convexity is checked when a problem is built with it, or by ``check_loss``.

    Raises
    ------
    InputError
        If ``fn`` or ``inverse_link`` is not callable, or ``separable`` is not True or False.

    Examples
    --------
    >>> linex = mf.losses.from_cvxpy(lambda y, u: cp.exp(u - y) - (u - y) - 1)
    >>> x = np.linspace(0, 1, 8)
    >>> mf.Problem(x, np.sin(3 * x), [mf.kernels.Gaussian(0.5)], loss=linex).solve().status
    'optimal'
    """
    if not callable(fn):
        raise InputError(f"fn must be a function of (y, u); got {fn!r}.")
    if not (inverse_link is None or callable(inverse_link)):
        raise InputError(f"inverse_link must be a function such as np.exp; got {inverse_link!r}.")
    return _FromCvxpy(fn, validation.flag("separable", separable), inverse_link)
