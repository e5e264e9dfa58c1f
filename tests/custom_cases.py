"""Losses that are not built in, and hand-written primal problems to judge them by."""

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

import mklfeat as mf

M = 12
_random = np.random.default_rng(7)
X = _random.uniform(-1, 1, (M, 2))
BLOCKS = [_random.normal(size=(M, width)) for width in (2, 3, 1)]
_signal = BLOCKS[0] @ [1.0, -0.5] + 0.4 * _random.normal(size=M) + 0.3
TARGETS = {
    "real": _signal,
    "label": np.where(_signal + _random.normal(size=M) > 0, 1.0, -1.0),
    "count": _random.poisson(np.exp(_signal / 2)).astype(float),
    "positive": np.exp(_signal / 2),
}
COSTS = _random.uniform(0.5, 2, M)


def log_cosh(y, u):
    return cp.log_sum_exp(cp.vstack([y - u, u - y]), axis=0) - np.log(2)


def pseudo_huber(y, u):
    return cp.norm(cp.vstack([np.ones(len(y)), y - u]), axis=0) - 1


def expectile(y, u):
    return 0.8 * cp.square(cp.pos(y - u)) + 0.2 * cp.square(cp.neg(y - u))


def outliers(y, u):
    """Huber's loss with delta = 1/2, as a square loss after paying for an outlier."""
    shift = cp.Variable(len(y))
    return cp.square(y - u - shift) + cp.abs(shift)


def cvar(y, u):
    level = cp.Variable()
    return 3 * level + cp.sum(cp.pos(cp.abs(y - u) - level))


def spectral(y, u):
    return cp.sigma_max(cp.reshape(y - u, (3, 4), order="C"))


def geometric(y, u):
    return cp.sum_squares(y - u) - cp.geo_mean(u[:3] + 5, approx=False)


# name: (function, targets); the comments name the cones.
SEPARABLE = {
    "asymmetric": (lambda y, u: cp.maximum(2 * (y - u), u - y, 3 * (u - y) - 1), "real"),  # linear
    "costs": (lambda y, u: cp.multiply(COSTS, cp.abs(y - u)), "real"),
    "expectile": (expectile, "real"),  # second order
    "pseudo-huber": (pseudo_huber, "real"),
    "quartic": (lambda y, u: cp.power(y - u, 4), "real"),
    "exponential": (lambda y, u: cp.exp(-cp.multiply(y, u)), "label"),  # exponential
    "log-cosh": (log_cosh, "real"),
    "negative poisson": (lambda y, u: cp.exp(u) - cp.multiply(y, u) - 3, "count"),
    "gamma": (lambda y, u: cp.multiply(y, u + 4) - cp.log(u + 4), "positive"),
    "power": (lambda y, u: cp.power(cp.abs(y - u), 1.37, approx=False), "real"),  # power
    "active domain": (lambda y, u: cp.square(y - u) + cp.power(u + 0.5, 1.5), "real"),
    "constrained": (lambda y, u: (cp.square(y - u), [u >= -0.5, u <= 0.8]), "real"),
}
COUPLED = {
    "square root": (lambda y, u: cp.norm(y - u), "real"),
    "worst case": (lambda y, u: cp.max(cp.abs(y - u)), "real"),
    "cvar": (cvar, "real"),
    "soft maximum": (lambda y, u: cp.log_sum_exp(-cp.multiply(y, u)), "label"),
    "spectral": (spectral, "real"),  # semidefinite
    "p-norm": (lambda y, u: cp.pnorm(y - u, 2.7, approx=False), "real"),  # power
    "geometric": (geometric, "real"),  # power, in n dimensions
}
UNPROVABLE = {
    "latent": (outliers, "real"),
    "ordered": (lambda y, u: (cp.square(y - u), [cp.diff(u[:4]) >= 0]), "real"),
}
CASES = SEPARABLE | COUPLED | UNPROVABLE


def custom(name):
    """Return a case's loss and targets."""
    function, kind = CASES[name]
    return mf.losses.from_cvxpy(function, separable=name not in COUPLED), TARGETS[kind]


def by_hand(function, y, *, penalty=cp.square, mu=0.3, p=1, fit_intercept=False, blocks=BLOCKS):
    """Return the value of the feature problem, written in plain CVXPY."""
    w = [cp.Variable(block.shape[1]) for block in blocks]
    u = sum(block @ part for block, part in zip(blocks, w, strict=True))
    norm = cp.Variable(nonneg=True)
    constraints = [cp.norm(cp.hstack([cp.norm(part) for part in w]), p) <= norm]
    total = 0
    terms = function(y, u + cp.Variable() if fit_intercept else u), penalty(norm)
    for factor, term in zip((1, mu), terms, strict=True):
        cost, more = term if isinstance(term, tuple) else (term, [])
        total, constraints = total + factor * cp.sum(cost), constraints + more
    problem = cp.Problem(cp.Minimize(total), constraints)
    with np.errstate(invalid="ignore"):  # CVXPY may evaluate u^1.5 at -1e-12
        problem.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, max_step_fraction=0.9)
    assert problem.status == "optimal"
    return problem.solution.opt_val


def problem(y=TARGETS["real"], **options):
    """Return a problem on the three blocks of features."""
    return mf.Problem.from_features(BLOCKS, y, **options)


BUILT_IN = [
    (mf.losses.SquaredError(), "real"),
    (mf.losses.AbsoluteError(), "real"),
    (mf.losses.Huber(0.7), "real"),
    (mf.losses.EpsilonInsensitive(0.3), "real"),
    (mf.losses.Pinball(0.8), "real"),
    (mf.losses.Interpolation(), "real"),
    (mf.losses.Hinge(), "label"),
    (mf.losses.SquaredHinge(), "label"),
    (mf.losses.Logistic(), "label"),
    (mf.losses.Poisson(), "count"),
]


class Exponential(mf.losses.Loss):
    """The loss ``height * exp(-y u)`` with every formula, derived by hand."""

    def __init__(self, height=1.0):
        self.height = height

    def expression(self, y, u):
        return self.height * cp.exp(-cp.multiply(y, u))

    def value(self, y, u):
        with np.errstate(over="ignore"):
            return self.height * np.exp(-y * u)

    def derivative(self, y, u):
        return -y * self.value(y, u)

    def conjugate(self, y, v):
        return xlogy(-y * v, -y * v / self.height) + y * v

    def conjugate_domain(self, y):
        return np.where(y > 0, -np.inf, 0.0), np.where(y > 0, 0.0, np.inf)

    def conjugate_expression(self, y, v):
        return cp.kl_div(-cp.multiply(y, v), self.height) - self.height

    def conjugate_derivatives(self, y, v):
        return -y * np.log(-y * v / self.height), 1 / (-y * v)


def altered(base, **methods):
    """Return a subclass with some methods replaced."""
    return type("Altered", (base,), methods)
