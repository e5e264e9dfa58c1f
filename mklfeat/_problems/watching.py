"""What shows that a user's objective or penalty has changed since its problem was built."""

import cvxpy as cp
import numpy as np

from mklfeat._base.linalg import Vector
from mklfeat._base.portable import Portable
from mklfeat._objective import fingerprint
from mklfeat._objective.additive import as_additive
from mklfeat._objective.base import Objective
from mklfeat._objective.forms import LengthTerms


def fingerprint_of(objective: Objective) -> Vector:
    """Return some values of a general objective, or of a user's penalty; otherwise none."""
    if (additive := as_additive(objective)) is None:
        u, norm = cp.Variable(len(objective.y)), cp.Variable(nonneg=True)
        term = objective.form.term(u, LengthTerms(norm))
        return fingerprint.of_objective(term, u, norm, objective.y)
    # A built-in penalty holds no function. A loss and a penalty of the blocks keep their own watch.
    is_watched = isinstance(additive.penalty, Portable) and not additive.penalty._of_blocks
    return fingerprint.of_penalty(additive.penalty) if is_watched else np.zeros(0)
