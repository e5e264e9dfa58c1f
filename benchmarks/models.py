"""The rows of the speed table for several outputs, the multinomial loss and the CV estimators."""

import warnings

import cvxpy as cp
import numpy as np
from sklearn.model_selection import GridSearchCV, check_cv

import mklfeat as mf
from benchmarks.measure import at_most, faster, seconds, solved
from mklfeat.estimators import MKLClassifier, MKLClassifierCV, MKLRegressor, MKLRegressorCV

N_INPUTS = 10
#: Two widths on each input.
KERNELS = [mf.kernels.Gaussian(s, columns=j) for j in range(N_INPUTS) for s in (0.3, 1.0)]


def simulated(m, n_outputs):
    """Return inputs, and noisy outputs that mix the same four functions of them."""
    random = np.random.default_rng(0)
    X = random.normal(size=(m, N_INPUTS))
    effects = np.column_stack([np.sin(3 * X[:, 0]), X[:, 1], np.abs(X[:, 2]), np.cos(X[:, 3])])
    return X, effects @ random.normal(size=(4, n_outputs)) + random.normal(size=(m, n_outputs))


def outputs(m=500, n_outputs=40):
    X, Y = simulated(m, n_outputs)
    many, one = (
        seconds(lambda y=y: solved(mf.Problem(X, y, KERNELS, fit_intercept=True), 1e-6))[0]
        for y in (Y, Y[:, 0])
    )
    work = f"{n_outputs} outputs, m = {m}, 20 Gaussians, square loss"
    yield at_most(work, many, "one output", one, 6)


def multinomial_by_hand(X, one_hot):
    """Solve the feature side as a user would write it, on each kernel's square root."""
    blocks = []
    for kernel in KERNELS:
        values, vectors = np.linalg.eigh(kernel(X))
        kept = values > 1e-10 * values[-1]
        blocks.append(vectors[:, kept] * np.sqrt(values[kept]))
    ws = [cp.Variable((block.shape[1], one_hot.shape[1])) for block in blocks]
    intercept, u = cp.Variable((1, one_hot.shape[1])), cp.Variable(one_hot.shape)
    fitted = np.ones((len(X), 1)) @ intercept + sum(map(cp.matmul, blocks, ws))
    loss = cp.sum(cp.log_sum_exp(u, axis=1)) - cp.sum(cp.multiply(one_hot, u))
    penalty = cp.square(sum(cp.norm(w, "fro") for w in ws))
    return cp.Problem(cp.Minimize(loss + penalty), [u == fitted]).solve(cp.CLARABEL)


def multinomial(m=200, n_classes=4):
    X, scores = simulated(m, n_classes)
    one_hot = np.eye(n_classes)[(scores - scores.mean(axis=0)).argmax(axis=1)]
    theirs, value = seconds(lambda: multinomial_by_hand(X, one_hot), 1)
    options = {"loss": mf.losses.Multinomial(), "fit_intercept": True}
    ours, solution = seconds(
        lambda: solved(mf.Problem(X, one_hot, KERNELS, **options), 1e-6, value)
    )
    assert solution.certified
    work = f"Multinomial loss, {n_classes} classes, m = {m}, 20 Gaussians"
    yield faster(work, ours, "hand-written CVXPY", theirs, 10)


def cv_estimators(m=500):
    X, Y = simulated(m, 1)
    mus, y = np.geomspace(1e2, 1e-2, 20), Y[:, 0]
    # A label near the boundary may fall either way within tol, so accuracy gets one label's slack.
    for searching, plain, targets, scoring, slack in [
        (MKLRegressorCV, MKLRegressor, y, "r2", 1e-3),
        (MKLClassifierCV, MKLClassifier, y > np.median(y), "accuracy", 1.01 / m),
    ]:
        cv = check_cv(5, targets, classifier=plain is MKLClassifier)
        model, peer = (
            searching(mus, cv, loss=plain().loss, scoring=scoring),
            GridSearchCV(plain(), {"mu": mus}, cv=cv, scoring=scoring),
        )
        with warnings.catch_warnings():
            warnings.simplefilter("error", mf.ConvergenceWarning)
            ours = seconds(lambda model=model, y=targets: model.fit(X, y), 3)[0]
            theirs = seconds(lambda peer=peer, y=targets: peer.fit(X, y), 1)[0]
        found = -model.cv_result_.scores.mean(axis=0)
        np.testing.assert_allclose(found, peer.cv_results_["mean_test_score"], rtol=0, atol=slack)
        work = f"`{searching.__name__}`, m = {m}, 5 folds, 20 values of mu"
        yield faster(work, ours, "`GridSearchCV`", theirs, 3)
