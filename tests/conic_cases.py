"""Losses that need conic multipliers, as a researcher would write them."""

import cvxpy as cp
import numpy as np


def cvar(y, u):
    level = cp.Variable()
    return level + cp.sum(cp.pos(cp.abs(y - u) - level)) / (0.2 * len(y))


def outliers(y, u):
    outlier = cp.Variable(len(y))
    return cp.sum_squares(y - u - outlier) + cp.norm1(outlier)


def cox(y, u):
    """Two in three subjects have their event at the time y, and the rest are censored then."""
    events = [j for j in range(len(y)) if j % 3]
    return sum(cp.log_sum_exp(u[y >= y[j]]) - u[j] for j in events)


def cox_masked(y, u):
    """The same with a factor of 0 for the censored, whose cones then never bind."""
    risks = cp.hstack([cp.log_sum_exp(u[y >= time]) for time in y])
    return (np.arange(len(y)) % 3 > 0) @ (risks - u) / len(y)


def cox_cumulative(y, u):
    """The same in 2m cones: each risk set is the next one and one more subject."""
    order, risks = np.argsort(-y), cp.Variable(len(y))
    grown = cp.log_sum_exp(cp.vstack([risks[:-1], u[order[1:]]]), axis=0)
    return (order % 3 > 0) @ (risks - u[order]), [risks[0] >= u[order[0]], risks[1:] >= grown]


def concomitant(y, u):
    """Huber's loss with its scale estimated too."""
    scale, outlier = cp.Variable(nonneg=True), cp.Variable(len(y))
    return len(y) * scale + cp.quad_over_lin(y - u - outlier, scale) + 2.7 * cp.norm1(outlier)


def ranking(y, u):
    higher, lower = np.nonzero(y[:, None] > y)
    return cp.sum(cp.pos(1 - u[higher] + u[lower])) / len(y)


def monotone(y, u):
    return cp.sum_squares(y - u), [cp.diff(u[:6]) >= 0]


def ordinal(y, u, link=cp.pos, n_classes=4):
    """Thresholds between ordered classes. The last of ``n_classes > 4`` have no samples."""
    classes = np.searchsorted(np.quantile(y, [0.25, 0.5, 0.75]), y)
    cuts = cp.Variable(n_classes - 1)
    low, high = classes > 0, classes < n_classes - 1
    below = cp.sum(link(1 - u[low] + cuts[classes[low] - 1]))
    return below + cp.sum(link(1 + u[high] - cuts[classes[high]])), [cp.diff(cuts) >= 0]


def two_way(y, u):
    """Effects of two factors, of which only the sums are identified."""
    rows, columns, j = cp.Variable(3), cp.Variable(2), np.arange(len(y))
    return cp.norm1(y - u - rows[j % 3] - columns[j % 2])


def moments(y, u):
    """Residuals are tested against three instruments, so no float is a slope exactly."""
    instruments = np.cos(np.outer([1.0, 2.0, 3.0], np.arange(len(y))))
    return cp.norm(instruments @ (y - u))


def trend(y, u):
    drift = cp.Variable(len(y))
    return cp.norm1(y - u - drift) + 3 * cp.norm1(cp.diff(drift))


def as_matrix(y, u):
    return cp.reshape(y - u, (3, len(y) // 3), order="C")


LOSSES = {
    "square root": lambda y, u: cp.norm(y - u),
    "worst case": lambda y, u: cp.max(cp.abs(y - u)),
    "cvar": cvar,
    "largest": lambda y, u: cp.sum_largest(cp.abs(y - u), len(y) // 5),
    "outliers": outliers,
    "cox": cox,
    "cox masked": cox_masked,
    "cox cumulative": cox_cumulative,
    "concomitant": concomitant,
    "ranking": ranking,
    "monotone": monotone,
    "ordinal": ordinal,
    "empty class": lambda y, u: ordinal(y, u, cp.logistic, 5),
    "soft maximum": lambda y, u: cp.log_sum_exp(cp.hstack([y - u, u - y])),
    "spectral": lambda y, u: cp.sigma_max(as_matrix(y, u)),
    "nuclear": lambda y, u: cp.normNuc(as_matrix(y, u)),
    "p-norm": lambda y, u: cp.pnorm(y - u, 2.7, approx=False),
    "two way": two_way,
    "moments": moments,
    "trend": trend,
    "variance": lambda y, u: cp.sum_squares(y - u - cp.mean(y - u)),
    "correlated": lambda y, u: cp.quad_form(
        y - u, 0.5 ** np.abs(np.subtract.outer(*[np.arange(len(y))] * 2))
    ),
}
