"""Problems and estimators, with lambdas in them, travel to other processes."""

import pickle
from os import getpid

import cvxpy as cp
import joblib
import numpy as np
import pytest
from datasets import prostate
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

import mklfeat as mf
from mklfeat.estimators import MKLRegressor

X, y = prostate(step=4)
MUS = [0.1, 10.0]
WITH_LAMBDAS = {
    "kernels": [lambda x, z: x @ z.T, mf.kernels.Gaussian(2.0) * (lambda x, z: 1 + x @ z.T)],
    "loss": mf.losses.from_cvxpy(lambda y, u: cp.huber(y - u)),
    "fit_intercept": True,
}
CUBE = mf.penalties.from_cvxpy(lambda norm: norm**3)
FAMILY = mf.kernels.Family(lambda s: mf.kernels.Gaussian(s), (1, 10), resolution=16)


@pytest.fixture(scope="module", params=["loky", "dask"])
def backend(request, tmp_path_factory):
    if request.param == "loky":
        yield "loky"
        return
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,  # with one, joblib would not use the cluster at all
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        Client(cluster),
    ):
        yield "dask"


def test_a_sweep_runs_in_other_processes(backend):
    problem = mf.Problem(X, y, **WITH_LAMBDAS)
    solve = joblib.delayed(lambda mu: (getpid(), problem.replace(mu=mu).solve()))
    with joblib.parallel_config(backend=backend):
        results = joblib.Parallel(n_jobs=2)(solve(mu) for mu in MUS)

    for mu, (process, solution) in zip(MUS, results, strict=True):
        here = problem.replace(mu=mu).solve()
        assert process != getpid()
        assert solution.objective == pytest.approx(here.objective, rel=1e-6)
        assert solution.predict(X) == pytest.approx(here.fitted_values, rel=1e-4)


def test_a_search_gives_the_serial_scores(backend):
    def scores(n_jobs):
        model = MKLRegressor(WITH_LAMBDAS["kernels"])
        search = GridSearchCV(model, {"mu": MUS}, cv=2, n_jobs=n_jobs, refit=False)
        return search.fit(X, y).cv_results_["mean_test_score"]

    with joblib.parallel_config(backend=backend):
        parallel = scores(2)
    assert parallel == pytest.approx(scores(1), rel=1e-4)


@pytest.mark.filterwarnings("ignore:The best mu")
def test_folds_give_the_serial_scores(backend):
    problem = mf.Problem(X, y, **WITH_LAMBDAS)
    model = mf.estimators.MKLRegressorCV(MUS, 2, kernels=WITH_LAMBDAS["kernels"], scoring="r2")

    def scores(n_jobs):
        own = problem.cross_validate(MUS, 2, lambda y, u: np.std(y - u), n_jobs, progress=True)
        return np.array([own.scores, model.set_params(n_jobs=n_jobs).fit(X, y).cv_result_.scores])

    with joblib.parallel_config(backend=backend):
        parallel = scores(2)
        processes = problem.cross_validate(MUS, 2, lambda y, u: getpid(), n_jobs=2).scores
    assert parallel == pytest.approx(scores(1), rel=1e-4)
    assert getpid() not in processes


@pytest.mark.parametrize("options", [WITH_LAMBDAS, {"kernels": FAMILY}, {"penalty": CUBE}])
def test_plain_pickle_carries_estimators_before_and_after_fitting(options):
    model = pickle.loads(pickle.dumps(MKLRegressor(**options))).fit(X, y)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert model.predict(X) == pytest.approx(model.solution_.fitted_values)
