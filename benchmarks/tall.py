"""Many rows through ``Problem(X, y, kernels)``, where the kernels are kept as factors."""

from functools import partial

import mklfeat as mf
from benchmarks import measure, problems
from benchmarks.measure import Row, faster, growth, seconds, shown

N_KERNELS = 20
LOSSES = {"square": mf.losses.SquaredError(), "logistic": mf.losses.Logistic()}


def additive(m, loss):
    X, y = problems.regression(m, d=N_KERNELS)
    kernels = [mf.kernels.Gaussian(1.0, columns=j) for j in range(N_KERNELS)]
    return X, y if loss == "square" else problems.labels(y), kernels


def certified(build, *arguments, loss):
    solution = build(*arguments, loss=LOSSES[loss], fit_intercept=True).solve()
    assert solution.status == "optimal", solution
    assert solution.certified, solution
    return solution


def once(m, loss):
    """Return the time to build and solve, and the peak memory of the process."""
    duration, _ = seconds(partial(certified, mf.Problem, *additive(m, loss), loss=loss), 1)
    return duration, measure.peak_bytes()


def tall(sizes=(12_500, 25_000, 100_000), formed=2000):
    for loss in LOSSES:
        times, peaks = zip(*(measure.in_new_process(once, m, loss) for m in sizes), strict=True)
        yield Row(
            f"{sizes[-1]:,} rows, {N_KERNELS} Gaussians on one column each, {loss} loss",
            shown(times[-1]),
            "peak of the process",
            f"{peaks[-1] / 2**30:.2f} GiB",
            "under 3 GiB",
            peaks[-1] < 3 * 2**30,
        )
        yield growth(f"the same, from {sizes[0]:,} rows up", sizes, times)

    X, y, kernels = additive(formed, "square")
    theirs, reference = seconds(
        lambda: certified(mf.Problem.from_grams, problems.gram_stack(X, kernels), y, loss="square"),
        1,
    )
    ours, found = seconds(partial(certified, mf.Problem, X, y, kernels, loss="square"), 3)
    assert abs(found.objective / reference.objective - 1) < 1e-6, (found, reference)
    yield faster(f"{formed:,} rows, the same kernels, square loss", ours, "`from_grams`", theirs, 1)
