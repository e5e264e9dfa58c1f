"""Kernels against scikit-learn's and against closed forms, and the inputs that they read."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import Log
from scipy import sparse
from sklearn.gaussian_process import kernels as peers
from sklearn.metrics.pairwise import linear_kernel, polynomial_kernel, rbf_kernel

import mklfeat as mf
from mklfeat._kernel_sets import predictors
from mklfeat.kernels import Categorical, Gaussian, Linear, Matern, Polynomial, Sobolev

X, Z = np.split(np.random.default_rng(0).normal(size=(19, 3)), [12])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(town=list("xyz") * 4)

PEERS = [
    (Gaussian(0.7), peers.RBF(0.7)),
    (Linear(), linear_kernel),
    (Polynomial(2), lambda x, z: polynomial_kernel(x, z, degree=2, gamma=1)),
    (Polynomial(3, 0.5), lambda x, z: polynomial_kernel(x, z, degree=3, gamma=1, coef0=0.5)),
    *[(Matern(1.3, nu), peers.Matern(1.3, nu=nu)) for nu in (0.5, 0.8, 1.5, 2.5, 4.0)],
    (Gaussian(2) + 3 * Matern(), peers.RBF(2) + 3 * peers.Matern()),
    (Gaussian(2) * Polynomial(1), peers.RBF(2) * peers.DotProduct(1)),
    (np.float64(2) * Linear() + rbf_kernel, lambda x, z: 2 * x @ z.T + rbf_kernel(x, z)),
    (sum([Linear(columns=0), Linear(columns=[1, -1])]), linear_kernel),
    (Gaussian(columns=[2, 0]), lambda x, z: peers.RBF()(x[:, [0, 2]], z[:, [0, 2]])),
]


@pytest.mark.parametrize(("kernel", "peer"), PEERS, ids=[repr(kernel) for kernel, _ in PEERS])
def test_values_are_scikit_learns(kernel, peer):
    assert kernel(Z, X) == pytest.approx(peer(Z, X), rel=1e-10)
    assert kernel(X) == pytest.approx(peer(X, X), rel=1e-10)


@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1.0, 1e4]))
def test_gram_matrices_are_positive_semidefinite(seed, unit):
    rows = unit * np.random.default_rng(seed).integers(-4, 5, (15, 2))
    bank = mf.kernels.anova(2, 2, categorical=[1])
    for kernel in [*(kernel for kernel, _ in PEERS[:9]), Sobolev(), Categorical(), *bank]:
        gram = kernel(rows)
        assert gram == pytest.approx(gram.T)
        assert np.linalg.eigvalsh(gram)[0] >= -1e-12 * gram.trace()


def test_categorical_is_one_where_all_columns_agree():
    old, new = [["a", 1], ["b", 1], ["a", 2]], [["a", 1], ["unseen", 1]]
    assert Categorical()(new, old).tolist() == [[1, 0, 0], [0, 0, 0]]
    assert Categorical(columns=1)(new, old).tolist() == [[1, 1, 0], [1, 1, 0]]


def test_standard_bank_is_simplemkls():
    expected = []
    for part in (X, *X.T[:, :, None]):
        expected += [peers.RBF(s)(part) for s in (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20)]
        expected += [part @ part.T, (part @ part.T + 1) ** 2, (part @ part.T + 1) ** 3]
    grams = [kernel(X) for kernel in mf.kernels.standard_bank(3)]
    assert np.array(grams) == pytest.approx(np.array(expected))


def test_frames_are_matched_by_name():
    kernel = Gaussian(columns=["c", "a"]) * Categorical(columns="town")
    same_town = np.equal.outer(np.arange(12) % 3, np.arange(12) % 3)
    expected = peers.RBF()(X[:, [0, 2]]) * same_town
    assert kernel(FRAME.iloc[:, ::-1], FRAME) == pytest.approx(expected)


def test_names_mention_the_columns():
    bank = [Gaussian(2, columns=[0, "c"]), Linear(columns=1, name="mine"), Categorical(columns=3)]
    names = mf.Problem(FRAME, X[:, 0], bank).solve().kernel_names
    assert names == ("Gaussian(length_scale=2) on a, c", "mine", "Categorical on town")


@pytest.mark.parametrize(
    "column",
    [
        [0, 1, 3],
        np.float32([0, 1, 3]),
        pd.Series([0, 1, 3], dtype="Int64"),
        pd.Series([0, 1, 3], dtype="category"),
        [Decimal(0), Decimal(1), Decimal(3)],
        sparse.csr_array([[0], [1], [3]]),
        pd.Series(pd.to_timedelta([0, 1, 3], unit="D")),
        pd.Series(pd.to_datetime([0, 1, 3], unit="D")),
        pd.Series(pd.to_datetime([0, 1, 3], unit="D", utc=True).tz_convert("Asia/Tokyo")),
        np.array([0, 1, 3], dtype="datetime64[D]"),
    ],
)
def test_numbers_and_dates_are_read_in_any_container(column):
    assert Linear()(column).tolist() == np.outer([0, 1, 3], [0, 1, 3]).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian(0), "length_scale must be a finite number above 0"),
        (lambda: Matern(nu=31), "Use Gaussian"),
        (lambda: Polynomial(1.5), "degree must be a whole number"),
        (lambda: Polynomial(offset=-1), "offset"),
        (lambda: -1 * Linear(), "factor must be a finite number above 0"),
        (lambda: Linear() + Gaussian, r"write Gaussian\(\)"),
        (lambda: Linear(columns=[True, False]), "columns must list"),
        (lambda: Linear(columns=3)(X), "asks for 3, but X has 3 columns"),
        (lambda: Linear(columns="d")(FRAME), r"asks for 'd'.*named \['a'"),
        (lambda: Linear()(FRAME), "'x' in row 0, column 'town'.*Categorical"),
        (lambda: Linear()(X[:, :2], X), r"shape \(k, 3\).*\(12, 2\)"),
        (lambda: Linear(columns=0)(FRAME[["a"]], FRAME), "lack the columns"),
        (lambda: Linear()(FRAME[["a", "a"]]), "repeated column names"),
        (lambda: Linear()([1.0, np.nan]), "nan in row 1"),
        (lambda: Linear()(pd.Series(pd.to_datetime([0, None]))), "nan in row 1"),
        (lambda: Linear()(np.ones((2, 2, 2))), "from_grams"),
        (lambda: Categorical()(["a", None]), "None in row 1"),
        (lambda: Categorical()(pd.Series(["a", None], dtype="string")), "<NA> in row 1"),
        (lambda: Categorical()([[1, 2], [3]]), "as many as the others"),
        (lambda: Categorical()(1j * X), "one real number"),
        (lambda: (Linear() + (lambda x, z: x))(X), r"must have shape \(12, 12\)"),
        (lambda: Sobolev([(0, 1), (0, 2)])(X), "2 pairs for 3 columns"),
        (lambda: mf.kernels.anova(200, 5), "more than 1,000,000 kernels"),
        (lambda: mf.kernels.anova(3, categorical=[3]), "below 3"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(mf.InputError, match=message):
        call()


def test_prediction_goes_in_chunks_through_active_kernels_only(monkeypatch):
    calls = Log()

    def watched(name, factor):
        return lambda x, z: calls.append((name, len(x))) or factor * rbf_kernel(x, z)

    solution = mf.Problem(X, X[:, 0], [watched("weak", 0.1), watched("strong", 1)]).solve()
    monkeypatch.setattr(predictors, "_CHUNK", 5 * len(X))
    calls.clear()

    expected = rbf_kernel(Z, X) @ np.linalg.solve(rbf_kernel(X) + np.eye(12), X[:, 0])
    assert solution.predict(Z) == pytest.approx(expected, abs=1e-6)
    watching = ("strong", 3)  # a few training rows, which show that the function has not changed
    assert calls == [watching, ("strong", 5), watching, ("strong", 2)]
    with pytest.raises(mf.InputError, match="nan in row 7"):
        solution.predict(np.vstack([Z, [0, np.nan, 0]]))
