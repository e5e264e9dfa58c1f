"""What a problem asks of a user's loss before it builds a certificate on it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mklfeat import _separability, _terms
from mklfeat._agreement import Probe
from mklfeat._errors import InputError
from mklfeat._linalg import Vector, magnitude
from mklfeat.losses import Loss
from mklfeat.losses._base import overrides, traced


def require_well_formed(loss: Loss, y: Vector) -> None:
    """Refuse an expression that is not a convex function of ``u`` with the declared shape."""
    u, term = traced(loss, y)
    shape = (len(y),) if loss.separable else ()
    if term.cost.shape != shape and (loss.separable or term.cost.size != 1):
        advice = (
            "Do not sum it. In CVXPY y * u and y @ u collapse to a scalar, so write "
            "cp.multiply(y, u). If the loss couples the samples, pass separable=False."
            if loss.separable
            else "Sum it, or drop separable=False."
        )
        raise InputError(f"The loss must have shape {shape}; got shape {term.cost.shape}. {advice}")
    if u.id not in term.variables():
        raise InputError("The loss does not depend on u, the fitted values.")
    _terms.require_convex("The loss", term)
    in_doubt = loss.separable and term.variables() == {u.id}
    if (
        in_doubt
        and not _separability.is_proven(term, len(y))
        and _separability.is_refuted(term.cost, u, y)
    ):
        raise InputError(
            "The loss has shape (m,), but one sample's entry depends on another's fitted "
            "value. If y @ u crept in, write cp.multiply(y, u). If the coupling is meant, "
            "return the sum and pass separable=False."
        )


def require_shapes(loss: Loss, y: Vector, *, per_sample: bool) -> None:
    """Refuse an optional method that returns the wrong kind of thing."""

    def fits(part: Any) -> bool:
        return np.asarray(part).dtype.kind in "iuf" and np.shape(part) in ((), y.shape)

    def is_pair(given: Any) -> bool:
        return isinstance(given, tuple | list) and len(given) == 2 and all(map(fits, given))

    one = f"a number, or an array of shape {y.shape}"
    pair, zeros = f"a pair, each {one}", np.zeros(len(y))
    rules: dict[str, tuple[tuple[Vector, ...], Callable[[Any], bool], str]] = {
        "value": ((y, y), fits, f"an array of shape {y.shape}" if loss.separable else "a number")
    }
    if per_sample:
        rules |= {
            # The domain comes first, because a derivative may be clipped to it.
            "conjugate_domain": ((y,), is_pair, f"{pair}, with np.inf for an open end"),
            "derivative": ((y, y), lambda given: given is None or fits(given), one),
            "conjugate_derivatives": ((y, zeros), lambda g: g is None or is_pair(g), pair),
            "conjugate_kink": ((y,), fits, one),
        }
    for method, (arguments, accepts, wanted) in rules.items():
        with np.errstate(all="ignore"):
            if overrides(loss, method) and not accepts(given := getattr(loss, method)(*arguments)):
                raise InputError(
                    f"{type(loss).__name__}.{method} must return {wanted}; got "
                    f"{_terms.shown(given)}."
                )


def require_agreement(loss: Loss, y: Vector, *, per_sample: bool) -> None:
    """Refuse formulas that would make a certificate false."""
    has_value, has_conjugate = overrides(loss, "value"), per_sample and overrides(loss, "conjugate")
    if not (has_value or has_conjugate):
        return
    with np.errstate(all="ignore"):
        probe = Probe(loss, y)
        findings = [probe.value_error(overflow_counts=False)] if has_value else []
        findings += [probe.conjugate_shortfall()] if has_conjugate else []
    for residual, where in findings:
        if residual > probe.tolerance:
            raise InputError(
                f"The loss {loss!r} contradicts its own expression. {where} Correct that "
                "method or leave it out; if it is inherited from a built-in loss, subclass "
                "losses.Loss instead. check_loss tests every method."
            )


def fingerprint(loss: Loss, y: Vector) -> Vector:
    """Return the loss near and far from the targets, and the constants of its expression."""
    u, term = traced(loss, y)
    parts = [term.cost, *term.constraints]
    numbers = [abs(leaf.value).sum() for part in parts for leaf in part.constants()]
    if term.variables() == {u.id}:
        wiggle = magnitude(y) * np.cos(np.arange(len(y)))
        for size in (0.1, -1.0, 1e6):
            u.value = y + size * wiggle
            with np.errstate(all="ignore"):
                numbers.append(np.nansum(term.cost.value))
    return np.array(numbers, dtype=float)


def require_fingerprint(loss: Loss, y: Vector, then: Vector) -> None:
    """Refuse a loss whose fingerprint is no longer what it was."""
    now = fingerprint(loss, y)
    if len(then) != len(now) or not np.allclose(then, now, 1e-12, 0, equal_nan=True):
        raise InputError(
            f"The loss {loss!r} has changed since the problem was built, and a problem "
            "is immutable. Build a new one, or use problem.replace(loss=...)."
        )
