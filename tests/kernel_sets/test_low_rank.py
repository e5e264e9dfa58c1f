"""Built-in kernels kept as factors, against the same kernels as Gram matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mklfeat as mf
from mklfeat._kernel_sets import factoring, holding
from mklfeat._kernel_sets.low_rank import LowRank
from mklfeat.estimators._default_bank import default_bank
from mklfeat.kernels import Categorical, Gaussian, Linear, Matern, Polynomial, Sobolev, anova
from mklfeat.kernels._rows import Rows

M = 160


def sample(m, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": random.normal(size=m),
            "b": random.uniform(10, 13, m),
            "steps": random.integers(0, 7, m).astype(float),
            "site": random.choice(["east", "north", "west"], m),
        }
    )
    y = np.sin(2 * X.a) + (X.b - 11) ** 2 / 3 + (X.site == "west") + 0.3 * random.normal(size=m)
    return X, y.to_numpy()


X, Y = sample(M)
NEW = sample(30, seed=1)[0]
SMOOTH = [Gaussian(1.0, columns="a"), Gaussian(2.0, columns="b"), Categorical(columns="site")]
ROUGH = Matern(0.5, nu=0.5, columns="a")
KERNELS = {
    "gaussian": Gaussian(0.7, columns="a"),
    "nearly constant": Gaussian(1e6, columns="a"),
    "two columns": Gaussian(30.0, columns=["a", "b"]),
    "bessel": Matern(100.0, nu=7.3, columns="a"),
    "polynomial": Polynomial(2, columns=["a", "b"]),
    "linear": Linear(columns=["a", "b", "steps"]),
    "zero at some rows": Polynomial(2, offset=0, columns="steps"),
    "sobolev": Sobolev(columns="steps"),
    "effect": anova(4)[3],
    "combination": 1e9 * Gaussian(9.0, columns="b") * SMOOTH[2] + Linear(columns="a"),
    "standardised linear": default_bank(Rows.read(X), np.zeros(len(X)))[0],
    "whitened linear": default_bank(Rows.read(X), np.zeros(len(X)))[1],
    "standardised gaussian": default_bank(Rows.read(X), np.zeros(len(X)))[-3],
}


@pytest.fixture
def few_rows(monkeypatch):
    """Factor on so few rows that the matrices are cheap to compare with."""
    monkeypatch.setattr(factoring, "LEAST_ROWS", M // 2)
    monkeypatch.setattr(factoring, "_ROWS_PER_COLUMN", 4)


def factored(problem):
    return sorted(problem._kernel_set.kernel_list.pivots)


def both(kernels, y=Y, **options):
    grams = [kernel(X) for kernel in kernels]
    return mf.Problem(X, y, kernels, **options), mf.Problem.from_grams(grams, y, **options)


def assert_agree(solution, reference, kernels):
    assert solution.status == reference.status == "optimal"
    assert solution.certified
    assert solution.feature_coef is None
    assert solution.lower_bound <= reference.objective
    assert reference.lower_bound <= solution.objective
    assert solution.predict(X) == pytest.approx(solution.fitted_values, abs=1e-8)
    expected = reference.predict([kernel(NEW, X) for kernel in kernels])
    assert solution.predict(NEW) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_is_factored_and_predicts_from_its_pivots(few_rows, name):
    kernels = [KERNELS[name]]
    problem, formed = both([*kernels, SMOOTH[0]], mu=1e-3, p=2, normalize="trace")
    assert factored(problem) == [0, 1]
    assert_agree(pickle.loads(pickle.dumps(problem.solve())), formed.solve(), [*kernels, SMOOTH[0]])


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(list(KERNELS)), st.booleans())
def test_the_slack_bounds_every_entry_of_the_remainder(seed, name, normalize):
    inputs = sample(800, seed)[0]
    factor = factoring.factor(KERNELS[name]._fitted(rows := Rows.read(inputs)), rows, normalize)
    some = np.random.default_rng(seed).permutation(800)[:100]
    gram, columns = factor.kernel(inputs.iloc[some], inputs), factor.rows.astype(np.longdouble)
    assert (
        np.abs(gram - columns[:, some].T @ columns) <= np.outer(factor.slack[some], factor.slack)
    ).all()
    assert np.sum(factor.slack**2) <= 1e-11 * np.sum(factor.rows**2)


@pytest.mark.parametrize("kernels", [SMOOTH, [SMOOTH[0], ROUGH, *SMOOTH[1:]]], ids=["all", "mixed"])
@pytest.mark.parametrize(
    "options",
    [
        {"fit_intercept": True},
        {"loss": mf.losses.Hinge(), "p": 1.5, "mu": 0.1},
        {"loss": mf.losses.Logistic(), "penalty": mf.penalties.Norm(), "mu": 0.3},
    ],
    ids=["square", "hinge", "logistic"],
)
def test_factors_give_the_answer_of_the_matrices(few_rows, kernels, options):
    problem, formed = both(kernels, np.sign(Y - 1) if "loss" in options else Y, **options)
    assert factored(problem) == [r for r, kernel in enumerate(kernels) if kernel is not ROUGH]
    assert_agree(problem.solve(), formed.solve(), kernels)


@pytest.mark.parametrize("weights", [[0.5, 0, 0.2, 0.3], [0.5, 0.1, 0.2, 0], [0, 2, 0, 0]])
def test_a_fixed_combination(few_rows, weights):
    kernels = [SMOOTH[0], ROUGH, *SMOOTH[1:]]
    fixed = [
        problem.fix_kernel(weights).replace(normalize="trace", mu=0.01) for problem in both(kernels)
    ]
    assert_agree(fixed[0].solve(), fixed[1].solve(), kernels)


@pytest.mark.filterwarnings("ignore:The best mu")
def test_verify_a_path_and_folds_take_factors(few_rows):
    problem, formed = both(SMOOTH)
    report = problem.verify()
    assert report
    assert report.V_Phi == pytest.approx(formed.solve().objective, rel=1e-6)
    ours, theirs = (p.path([10, 1, 0.1]).solutions[-1] for p in (problem, formed))
    assert_agree(ours, theirs, SMOOTH)
    scores = [p.cross_validate([1, 0.1], cv=2).scores for p in (problem, formed)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)


@pytest.mark.parametrize("kernels", [SMOOTH, [ROUGH, *SMOOTH]], ids=["all", "mixed"])
def test_several_outputs(few_rows, kernels):
    problem, formed = both(kernels, np.c_[Y, X.a**2], fit_intercept=True)
    assert_agree(problem.solve(), formed.solve(), kernels)


def test_both_bounds_hold_for_the_kernels_when_the_factors_are_coarse(few_rows, monkeypatch):
    monkeypatch.setattr(factoring, "_FLOOR", 1e-4)
    monkeypatch.setattr(LowRank, "unabridged", lambda self: None)
    problem, formed = both(SMOOTH[:2], mu=0.01)
    with pytest.warns(mf.ConvergenceWarning):
        solution = problem.solve(solver="newton")
    gram = sum(w * kernel(X) for w, kernel in zip(solution.kernel_weights, SMOOTH, strict=False))
    fitted = gram @ solution.dual_coef
    assert np.abs(fitted - solution.fitted_values).max() > 1e-3  # so the remainder is felt
    assert np.sum((Y - fitted) ** 2) + 0.01 * solution.dual_coef @ fitted <= solution.objective
    assert solution.lower_bound <= formed.solve().objective

    matrices = problem._kernel_set.kernel_list.matrices
    bare = mf.Problem.from_features(
        [block.T for block in matrices.split(matrices.rows)], Y, mu=0.01
    )
    assert bare.solve().lower_bound > formed.solve().objective  # false, were nothing charged


@pytest.mark.parametrize("kernels", [SMOOTH, [*SMOOTH, 1e-9 * ROUGH]], ids=["all", "mixed"])
def test_the_matrices_are_visited_where_the_remainder_would_cost_the_status(few_rows, kernels):
    problem, formed = both(kernels, Y + 100, mu=1e-7, fit_intercept=True)
    solution = problem.solve(solver="newton")
    assert solution.status == formed.solve().status == "optimal"
    answer = {"kernel_weights": solution.kernel_weights, "dual_coef": solution.dual_coef}
    judged = formed.certify(**answer, intercept=solution.intercept)
    assert solution.objective == pytest.approx(judged.objective, rel=1e-7)


@pytest.mark.parametrize(
    ("kernels", "penalty", "mu"),
    [(SMOOTH[:2], mf.penalties.Norm(), 3e-4), (SMOOTH[2:], mf.penalties.SquaredNorm(), 3e-7)],
)
def test_the_dual_point_is_restored_only_if_the_remainder_shrank_it(few_rows, kernels, penalty, mu):
    problem, formed = both(kernels, penalty=penalty, mu=mu)
    solution = problem.solve(solver="newton")
    assert solution.status == "optimal"
    assert solution.lower_bound <= formed.solve(solver="newton").objective


def test_a_users_function_is_formed_and_checked(few_rows):
    def indefinite(A, B):  # its remainder after one column has a zero diagonal
        return 1.0 + np.not_equal.outer(A[:, 0], B[:, 0])

    for kernel in (indefinite, Gaussian() * indefinite):
        with pytest.raises(mf.InputError, match="not positive semidefinite"):
            mf.Problem(X[["a"]], Y, [Gaussian(), kernel])


def test_a_zero_kernel_and_a_bad_entry(few_rows):
    solution = mf.Problem(X.assign(b=0.0), Y, [Linear(columns="b"), SMOOTH[0]], p=2).solve()
    assert solution.predict(X) == pytest.approx(solution.fitted_values, abs=1e-9)
    with pytest.raises(mf.InputError, match="nan in row 77, column 'a'"):
        mf.Problem(X.assign(a=X.a.mask(X.index == 77)), Y, SMOOTH)


def test_rows_whose_matrix_no_machine_holds():
    x = np.random.default_rng(0).integers(0, 3, 400_000)
    y = x**2.0
    solution = mf.Problem(x, y, [Gaussian()], mu=100).solve()
    # Each of the three values is one sample, weighted by its count.
    gram, counts = Gaussian()([0, 1, 2]), np.bincount(x)
    coef = np.linalg.solve(gram + np.diag(100 / counts), [0, 1, 4])
    assert solution.status == "optimal"
    assert solution.lower_bound <= 100 * coef @ [0, 1, 4] <= solution.objective
    assert np.abs(solution.predict(x) - (gram @ coef)[x]).max() < 1e-6
    with pytest.raises(mf.InputError, match="Gram matri"):
        mf.Problem(np.arange(400_000), y, [Gaussian(1e5), Matern()])


def test_kernels_too_large_together_are_factored_on_few_rows(monkeypatch):
    kernels = [Gaussian(1e6, columns="a"), Categorical(columns="site")]
    whole = mf.Problem(X, np.sin(X["a"]), kernels)
    monkeypatch.setattr(holding, "_MOST_BYTES", 8 * M**2)
    problem = whole.replace(kernels=kernels)
    assert factored(problem)
    assert not factored(whole)
    assert problem.solve().objective == pytest.approx(whole.solve().objective)
