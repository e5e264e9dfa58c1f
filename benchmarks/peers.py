"""The same problems in other hands, and their gaps by a certificate written out here."""

import warnings
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.linalg

from benchmarks.problems import factors

CVXPY_LOSSES = {
    "square": lambda y, u: cp.sum_squares(y - u),
    "hinge": lambda y, u: cp.sum(cp.pos(1 - cp.multiply(y, u))),
    "logistic": lambda y, u: cp.sum(cp.logistic(-cp.multiply(y, u))),
}


def feature_side(grams, cost, penalty, fit_intercept=False):
    """Solve the feature side as a careful user would, at Clarabel's default gap of 1e-8.

    ``cost`` takes the fitted values. ``penalty`` takes the block norms, and adds constraints.
    """
    blocks = factors(grams)
    ws = [cp.Variable(block.shape[1]) for block in blocks]
    # A variable of their own keeps the dense features out of each of the loss's terms.
    fitted, lengths = cp.Variable(len(grams[0])), cp.Variable(len(ws), nonneg=True)
    function = np.hstack(blocks) @ cp.hstack(ws) + (cp.Variable() if fit_intercept else 0)
    price, constraints = penalty(lengths)
    cones = [cp.norm(w) <= length for w, length in zip(ws, lengths, strict=True)]
    problem = cp.Problem(
        cp.Minimize(cost(fitted) + price), [fitted == function, *cones, *constraints]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve("CLARABEL")
    # CVXPY's own value is recomputed, and is infinite if a weight is a rounding below zero.
    return problem.solution.opt_val


def handwritten(grams, y, loss, mu, fit_intercept=False):
    """The same for a loss by its name, with the squared norm at p = 1."""
    cost = partial(CVXPY_LOSSES[loss], y)
    return feature_side(grams, cost, lambda t: (mu * cp.square(cp.sum(t)), []), fit_intercept)


def ridge(grams, y, mu):
    """Fit one ridge regression: sum the Grams, and solve by one Cholesky factorisation."""
    kernel = grams.sum(axis=0)
    kernel.flat[:: len(y) + 1] += mu
    factor = scipy.linalg.cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, y, check_finite=False)


class GroupLasso:
    """A group lasso, laid out as celer and skglm like it. Doing so is not charged to them."""

    def __init__(self, blocks, y, mu):
        self.X, self.y, self.mu = np.asfortranarray(np.hstack(blocks)), y, mu
        self.sizes = [block.shape[1] for block in blocks]

    def fit(self, library, tol):
        options = {"alpha": self.mu / (2 * len(self.y)), "tol": tol, "fit_intercept": False}
        model = library.GroupLasso(self.sizes, max_iter=500, max_epochs=10**6, **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return model.fit(self.X, self.y)

    def gap(self, model):
        """Return the relative gap by the rescaled residual, or by the library's own dual point."""
        w = model.coef_

        def block_norms(vector):
            return np.sqrt(np.add.reduceat(vector**2, np.cumsum(self.sizes) - self.sizes))

        residual = self.y - self.X @ w
        upper = residual @ residual + self.mu * block_norms(w).sum()
        a = 2 * residual * min(1, self.mu / block_norms(2 * self.X.T @ residual).max())
        own = 2 * len(self.y) * abs(getattr(model, "dual_gap_", np.inf))
        return min(upper - (a @ self.y - a @ a / 4), own) / upper

    def loosest_tol(self, library, gap):
        """Return the library's loosest tolerance, by half decades, that reaches the gap, if any."""
        for tol in np.geomspace(1e-5, 1e-15, 21):
            if self.gap(self.fit(library, tol)) <= gap:
                return tol
        return None
