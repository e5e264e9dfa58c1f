"""The problems that the speed benchmarks solve."""

import numpy as np

from benchmarks import keel
from mklfeat import kernels


def regression(m, d=10, seed=0):
    """Return standard normal inputs and a noisy additive function of three of them."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(m, d))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 - X[:, 2] + 0.3 * random.normal(size=m)


def labels(y):
    return np.where(y > np.median(y), 1.0, -1.0)


def gaussians(n, d=10, seed=0):
    """Return n Gaussian kernels, each on three random columns, of length scale 0.5 to 5."""
    random = np.random.default_rng(seed)
    return [
        kernels.Gaussian(scale, columns=random.choice(d, 3, replace=False))
        for scale in np.geomspace(0.5, 5, n)
    ]


def gram_stack(X, bank):
    stack = np.empty((len(bank), len(X), len(X)))
    for gram, kernel in zip(stack, bank, strict=True):
        gram[...] = kernel(X)
    return stack


def sample(name, rows):
    """Return a seeded sample of a data set, standardised, and its labels."""
    X, y = keel.load(name)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    X, y = np.asarray(X, dtype=float)[chosen], y[chosen]
    X = X[:, X.std(axis=0) > 0]
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def simplemkl(name, rows):
    """Return the standard bank's unit-trace Grams on a seeded training set, and its labels."""
    X, y = sample(name, rows)
    stack = gram_stack(X, kernels.standard_bank(X.shape[1]))
    return stack / np.einsum("rii->r", stack)[:, None, None], y


def factors(grams):
    """Return F with F F' = G for each Gram matrix, at its numerical rank."""
    blocks = []
    for gram in grams:
        values, vectors = np.linalg.eigh(gram)
        kept = values > len(gram) * np.finfo(float).eps * values[-1]
        blocks.append(vectors[:, kept] * np.sqrt(values[kept]))
    return blocks


def tall(m, n=40, k=5, seed=0):
    """Return n blocks of k correlated features, and a target that ten of them explain."""
    random = np.random.default_rng(seed)
    shared = random.normal(size=(m, 1))
    blocks = [random.normal(size=(m, k)) + 0.5 * shared for _ in range(n)]
    signal = sum(block @ random.normal(size=k) for block in blocks[:10])
    return blocks, signal + 3 * random.normal(size=m)
