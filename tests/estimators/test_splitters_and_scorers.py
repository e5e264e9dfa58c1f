"""The CV estimators treat splitters, scorers and metadata as scikit-learn's own do."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    LeavePGroupsOut,
    StratifiedGroupKFold,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mklfeat as mf
from mklfeat.estimators import MKLClassifierCV, MKLRegressor, MKLRegressorCV

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (30, 2))
Y = np.sin(3 * X[:, 0]) + RANDOM.normal(size=30) / 5
WEIGHTS, GROUPS = RANDOM.uniform(1, 3, 30), np.arange(30) % 3
KERNELS, MUS = [mf.kernels.Gaussian(0.5)], [30, 0.1]

pytestmark = pytest.mark.filterwarnings("ignore:The best mu")


def search(cv=3, **options):
    return MKLRegressorCV(MUS, cv, kernels=KERNELS, **options)


def assert_scores_of_a_grid_search(model, plain, inputs=X, **metadata):
    peer = GridSearchCV(plain, {"mu": MUS}, cv=model.cv, scoring=model.scoring, refit=False)
    results = peer.fit(inputs, Y, **metadata).cv_results_
    expected = [results[f"split{fold}_test_score"] for fold in range(peer.n_splits_)]
    np.testing.assert_allclose(-model.fit(inputs, Y, **metadata).cv_result_.scores, expected, 1e-5)


def test_a_splitter_gets_the_frame_with_its_index():
    class ByMonth(KFold):
        def split(self, X, y=None, groups=None):
            return LeaveOneGroupOut().split(X, y, X.index.month)

    frame = pd.DataFrame(X, pd.date_range("2020-01-20", periods=30), ["a", "b"])
    assert_scores_of_a_grid_search(search(ByMonth(2), scoring="r2"), MKLRegressor(KERNELS), frame)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        model = search(GroupKFold(3), scoring="r2")
        assert_scores_of_a_grid_search(model, MKLRegressor(KERNELS), groups=GROUPS)


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_are_routed_through_a_pipeline(cv):
    expected = search(LeaveOneGroupOut()).fit(X, Y, groups=GROUPS).cv_result_.scores
    with sklearn.config_context(enable_metadata_routing=True):
        found = make_pipeline(FunctionTransformer(), search(cv)).fit(X, Y, groups=GROUPS)[-1]
    np.testing.assert_allclose(np.sort(found.cv_result_.scores, 0), np.sort(expected, 0))


@pytest.mark.parametrize("request_", [True, False, "costs"])
def test_a_scorer_gets_the_metadata_that_it_requests(request_):
    metadata = {"sample_weight": WEIGHTS} | ({"costs": 1 + GROUPS} if request_ == "costs" else {})
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False)
        plain = MKLRegressor(KERNELS).set_fit_request(sample_weight=True)
        with pytest.raises(UnsetMetadataPassedError):
            search(scoring=scorer).fit(X, Y, WEIGHTS)
        model = search(KFold(2), scoring=scorer.set_score_request(sample_weight=request_))
        assert_scores_of_a_grid_search(model, plain, **metadata)


def test_unknown_metadata_is_refused():
    with pytest.raises(mf.InputError, match="no argument 'costs'"):
        search().fit(X, Y, costs=GROUPS)


@pytest.mark.parametrize("scoring", ["neg_max_error", lambda m, X, y: -abs(m.predict(X) - y).max()])
def test_a_scorer_without_weights_goes_on_with_a_warning(scoring):
    with pytest.warns(UserWarning, match="takes no sample_weight") as caught:
        model = search(KFold(2), scoring=scoring).fit(X, Y, WEIGHTS)
    assert caught[0].filename == __file__
    fit = MKLRegressor(KERNELS, mu=0.1).fit(X[15:], Y[15:], WEIGHTS[15:])
    assert model.cv_result_.scores[0, 1] == pytest.approx(abs(fit.predict(X) - Y)[:15].max())


def test_a_generator_of_splits_and_the_configuration_reach_other_processes():
    def scorer(model, X, y):
        return model.score(X, y) * (sklearn.get_config()["working_memory"] == 77)

    with sklearn.config_context(working_memory=77):
        found = search(KFold(2).split(X), scoring=scorer, n_jobs=2).fit(X, Y)
    expected = search(KFold(2), scoring="r2").fit(X, Y)
    np.testing.assert_allclose(found.cv_result_.scores, expected.cv_result_.scores)


@pytest.mark.parametrize("n_rare", [1, 2])
def test_the_log_loss_of_a_rare_class_is_the_multinomial_loss(n_rare):
    labels = np.where(np.arange(30) < n_rare, "rare", np.where(Y > 0, "high", "low"))
    own, named = (
        MKLClassifierCV(MUS, 3, kernels=KERNELS, loss="multinomial", scoring=scoring).fit(X, labels)
        for scoring in (None, "neg_log_loss")
    )
    np.testing.assert_allclose(named.cv_result_.scores, own.cv_result_.scores)


def test_if_no_score_depends_on_mu_the_rule_of_thumb_decides():
    model = MKLRegressorCV([1e4, 1, 1e-4], LeaveOneOut(), scoring="explained_variance")
    with pytest.warns(UserWarning, match="same at every mu"):
        assert model.fit(X[:8], Y[:8]).mu_ == 1


@pytest.mark.parametrize(
    "cv",
    [
        GroupKFold(2, shuffle=True, random_state=1),
        StratifiedGroupKFold(2),
        GroupShuffleSplit(2, test_size=1, random_state=0),
        LeaveOneGroupOut(),
        LeavePGroupsOut(2),
    ],
)
def test_a_model_is_saved_with_its_group_splitter(cv, tmp_path):
    mf.save(MKLClassifierCV([1], cv, kernels=KERNELS).fit(X, Y > 0, groups=GROUPS), tmp_path / "m")
    assert repr(mf.load(tmp_path / "m").cv) == repr(cv)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_the_rarer_class_is_learned(loss):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2200, 6))
    labels = inputs[:, :4].sum(axis=1) / 2 + 0.6 * random.normal(size=2200) > 1.15
    model = MKLClassifierCV(np.geomspace(300, 0.3, 7), 3, loss=loss).fit(inputs[:200], labels[:200])
    assert model.score(inputs[200:], labels[200:]) > np.mean(~labels[200:]) + 0.01
