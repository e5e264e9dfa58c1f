"""A model's file holds no column that the model does not read, and it predicts as before."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mklfeat as mf
from mklfeat import kernels

DOSE, AGE, SALARY = np.random.default_rng(0).uniform(1, 2, (3, 20))
NAMES = [f"Surname {number}" for number in range(20)]
FRAME = pd.DataFrame({"name": NAMES, "dose": DOSE, "salary": SALARY, "age": AGE})
Y = np.sin(6 * DOSE) + AGE
PAIR = [kernels.Gaussian(0.3, columns="dose"), kernels.Linear(columns=-1)]


def solved(*chosen):
    return mf.Problem(FRAME, Y, list(chosen), mu=0.1).solve()


def proved(problem):
    return problem.prove(problem.solve())


MODELS = {
    "a list": lambda: solved(*PAIR),
    "linear alone": lambda: solved(PAIR[1]),
    "a sum and a product": lambda: solved(2 * PAIR[0] * PAIR[1] + kernels.Sobolev(columns=1)),
    "a kernel of weight zero": lambda: solved(*PAIR, 1e-9 * kernels.Categorical(columns="name")),
    "a family": lambda: solved(kernels.GaussianFamily((0.1, 1), columns="dose"), PAIR[1]),
    "a fixed kernel": lambda: mf.Problem(FRAME, Y, PAIR).fix_kernel([0.5, 0.5]).solve(),
    "a regressor": lambda: mf.estimators.MKLRegressor(kernels=PAIR).fit(FRAME, Y),
    "a search": lambda: mf.estimators.MKLRegressorCV(kernels=PAIR, mus=[0.1, 1], cv=2).fit(
        FRAME, Y
    ),
    "three classes": lambda: mf.estimators.MKLClassifier(kernels=PAIR).fit(
        FRAME, np.arange(20) % 3
    ),
    "a proof": lambda: proved(mf.Problem(FRAME, Y, PAIR)),
    "a proof on a fixed kernel": lambda: proved(mf.Problem(FRAME, Y, PAIR).fix_kernel([0.5, 0.5])),
}


@pytest.mark.filterwarnings("ignore:The best mu")
@pytest.mark.parametrize("name", MODELS)
def test_unread_columns_are_left_out(name, tmp_path):
    model = MODELS[name]()
    mf.save(model, path := tmp_path / "model.npz")
    assert b"Surname" not in path.read_bytes()
    assert SALARY[0].tobytes() not in path.read_bytes()
    before, after = (getattr(each, "solution", each) for each in (model, mf.load(path)))
    assert np.array_equal(after.predict(FRAME), before.predict(FRAME))


def test_a_users_kernel_may_read_any_column(tmp_path):
    def faint(X, Z):
        return 1e-9 * np.equal.outer(X[:, 0], Z[:, 0])

    solution = solved(*PAIR, faint)
    assert solution.kernel_weights[-1] == 0
    mf.save(solution, path := tmp_path / "model.npz")
    assert np.array_equal(mf.load(path, {"faint": faint}).predict(FRAME), solution.predict(FRAME))
    with pytest.raises(mf.InputError, match="other values"):
        mf.load(path, {"faint": lambda X, Z: 2 * faint(X, Z)})


def test_a_problem_keeps_its_columns_for_other_kernels(tmp_path):
    mf.save(mf.Problem(FRAME, Y, PAIR), path := tmp_path / "problem.npz")
    ridge = mf.load(path).replace(kernels=[kernels.Linear(columns="salary")]).solve()
    assert ridge.objective == pytest.approx(Y @ Y - (SALARY @ Y) ** 2 / (SALARY @ SALARY + 1))


@pytest.mark.filterwarnings("ignore:The best mu")
@pytest.mark.parametrize("name", [name for name in MODELS if "proof" not in name])
def test_a_pickle_leaves_them_out_too(name):
    model = MODELS[name]()
    pickled = pickle.dumps(model)
    assert b"Surname" not in pickled
    assert SALARY[0].tobytes() not in pickled
    assert np.array_equal(pickle.loads(pickled).predict(FRAME), model.predict(FRAME))
