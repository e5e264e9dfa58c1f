"""What mklfeat raises and warns."""


class InputError(ValueError):
    """An argument cannot be used. The message says which, why, and what to do."""


class InfeasibleError(Exception):
    """No function satisfies the constraints of the loss and the penalty."""


class SolverError(RuntimeError):
    """A solver returned no answer at all, so there is nothing to certify."""


class ConvergenceWarning(UserWarning):
    """An answer's relative gap is above ``tol``. Its bounds still hold."""
