"""The values of the variables that a user's function creates and names."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Matrix, frozen
from mklfeat._convex.terms import Term
from mklfeat._convex.tracing.sparse_variables import Entries


def named_variables(term: Term, arguments: Sequence[cp.Variable]) -> dict[str, cp.Variable]:
    """Return a term's own variables by name, leaving out those that CVXPY merely numbered."""
    named: dict[str, cp.Variable] = {}
    for variable in term.latent(arguments):
        if variable.name() != f"var{variable.id}":
            named.setdefault(variable.name(), variable)
    return named


def value_of(variable: cp.Variable) -> Matrix | float:
    """Return a solved variable as a real number or a read-only array; NaN if it has no value."""
    given = np.full(variable.shape, np.nan) if variable.value is None else variable.value
    value = np.array(given, dtype=complex if variable.is_complex() else float)
    if isinstance(variable, Entries):
        value = variable.filled_in(value)
    return frozen(value) if value.shape or variable.is_complex() else float(value)
