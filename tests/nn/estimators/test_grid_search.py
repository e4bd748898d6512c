"""`MLPGridSearchCV` against `GridSearchCV`."""

import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from numbann import MLPClassifier, MLPGridSearchCV, MLPRegressor
from numbann.estimators import waves
from numbann.estimators.folds import take_rows

X, y = load_wine(return_X_y=True, as_frame=True)
MLP = MLPClassifier(8, max_iter=15, learning_rate_init=0.02, random_state=0)
PIPELINE = Pipeline([("scale", StandardScaler()), ("pca", PCA(3)), ("mlp", MLP)])
GRID = {"mlp__alpha": [0, 3], "pca__n_components": [2, 5]}
weight = np.linspace(0.5, 2, len(y))


def whole_pipeline(pipeline, X, y):
    return {"right": pipeline.score(X, y), "width": pipeline["pca"].n_components_}


CASES = {
    "pipeline": (PIPELINE, GRID, {"return_train_score": True}, {}),
    "steps": (
        PIPELINE,
        [{"scale": [MinMaxScaler(), "passthrough"]}, {"mlp": [MLP], "mlp__tol": [0, 1]}],
        {},
        {},
    ),
    "only step": (Pipeline([("mlp", MLP)]), {"mlp__alpha": [0, 3]}, {"refit": False}, {}),
    "metrics": (
        PIPELINE,
        GRID,
        {"scoring": ["accuracy", "neg_log_loss"], "refit": "neg_log_loss"},
        {},
    ),
    "function": (PIPELINE, GRID, {"scoring": whole_pipeline, "refit": "width"}, {}),
    "groups": (
        PIPELINE,
        GRID,
        {"cv": GroupKFold(3), "refit": lambda results: 1},
        {
            "groups": np.arange(len(y)) % 7,
            "mlp__sample_weight": weight,
            "scale__sample_weight": weight,
        },
    ),
    "only groups": (PIPELINE, GRID, {"cv": GroupKFold(3)}, {"groups": np.arange(len(y)) % 7}),
    "scorers": (
        PIPELINE,
        {"mlp__hidden_layer_sizes": [(3,), (4,)], "pca__whiten": [True], "mlp__solver": ["sgd"]},
        {"scoring": {"a": make_scorer(accuracy_score), "b": "f1_macro"}, "refit": "b"},
        {},
    ),
    "unweighted": (MLP, [{"alpha": [0, 0.5]}, {"batch_size": [9, "auto"]}], {}, {}),
    "bare": (
        MLPRegressor(max_iter=9, random_state=0),
        {"hidden_layer_sizes": [(3,), (4, 2)], "solver": ["adam", "lbfgs"]},
        {"scoring": "neg_mean_absolute_error"},
        {"sample_weight": weight},
    ),
}


def assert_same_search(ours, theirs):
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    for key, expected in theirs.cv_results_.items():
        if key.startswith("param_"):
            assert ours.cv_results_[key].dtype == expected.dtype
            assert ours.cv_results_[key].tolist() == expected.tolist()
        elif key.endswith("_time") or key == "params":
            assert len(ours.cv_results_[key]) == len(expected)
        else:
            np.testing.assert_array_equal(ours.cv_results_[key], expected, err_msg=key)
    public = [{key for key in vars(each) if key.endswith("_")} for each in (ours, theirs)]
    assert public[0] == public[1]
    assert (ours.best_index_, ours.best_params_) == (theirs.best_index_, theirs.best_params_)
    if ours.refit:
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("case", CASES)
def test_results_equal_those_of_grid_search(case):
    estimator, grid, settings, params = CASES[case]
    searches = (kind(estimator, grid, **settings) for kind in (MLPGridSearchCV, GridSearchCV))
    assert_same_search(*(search.fit(X, y, **params) for search in searches))


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"groups", "bare"}))
@pytest.mark.parametrize("form", [lambda data: data, np.asarray, lambda data: data.values.tolist()])
def test_usual_searches_are_not_handed_over(monkeypatch, case, form):
    estimator, grid, settings, params = CASES[case]
    monkeypatch.setattr(GridSearchCV, "fit", None)
    MLPGridSearchCV(estimator, grid, **settings).fit(form(X), form(y), **params)


def test_a_failure_does_not_use_up_a_generator_of_splits():
    search = MLPGridSearchCV(MLP, {"alpha": [0, -1]}, cv=KFold(2).split(X))
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        assert search.fit(X, y).best_params_ == {"alpha": 0}


@pytest.mark.parametrize("grid", [{"mlp__alpha": [0, -1]}, {"pca__n_components": [2, 99]}])
def test_failed_fits_get_the_error_score(grid):
    settings = {"error_score": -1, "scoring": ["accuracy", "f1_macro"], "refit": "accuracy"}
    searches = []
    for kind in (MLPGridSearchCV, GridSearchCV):
        with pytest.warns(FitFailedWarning, match="5 fits failed"):
            searches.append(kind(PIPELINE, grid, **settings).fit(X, y))
    assert_same_search(*searches)
    with pytest.raises(ValueError, match=r"alpha|n_components"):
        MLPGridSearchCV(PIPELINE, grid, error_score="raise").fit(X, y)


def test_earlier_steps_fit_once_for_each_fold_and_setting(monkeypatch):
    sizes, fit = [], StandardScaler.fit
    monkeypatch.setattr(
        StandardScaler, "fit", lambda self, X, y: sizes.append(len(X)) or fit(self, X)
    )
    MLPGridSearchCV(PIPELINE, GRID, cv=2, refit=False).fit(X, y)
    assert sizes == [len(X) // 2] * 4


def test_other_estimators_are_refused():
    with pytest.raises(TypeError, match="Pipeline that ends in one"):
        MLPGridSearchCV(Ridge(), {"alpha": [1]}).fit(X, y)


class Halved(TransformerMixin, BaseEstimator):
    """It has no state, so it never counts as fitted."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X / 2


class Backwards(Pipeline):
    def fit(self, X, y):
        return super().fit(X, y[::-1])


class FailsOnFewRows(Halved):
    def transform(self, X):
        if len(X) < 36:
            raise ValueError("too few rows")
        return X


@pytest.mark.filterwarnings("ignore:Scoring failed")
@pytest.mark.parametrize(
    ("pipeline", "scoring"),
    [
        (Pipeline([("scale", StandardScaler()), ("halve", Halved()), ("mlp", MLP)]), None),
        (Backwards([("scale", StandardScaler()), ("mlp", MLP)]), None),
        (
            Pipeline([("scale", StandardScaler(copy=False)), ("mlp", MLP)]),
            make_scorer(accuracy_score),
        ),
        (Pipeline([("fail", FailsOnFewRows()), ("mlp", MLP)]), None),
    ],
    ids=["stateless", "subclass", "in place", "fails in scoring"],
)
def test_unusual_pipelines(pipeline, scoring):
    settings = {"scoring": scoring, "refit": False, "error_score": -1}
    kinds = MLPGridSearchCV, GridSearchCV
    searches = (kind(pipeline, {"mlp__alpha": [0, 3]}, **settings) for kind in kinds)
    assert_same_search(*(search.fit(X.to_numpy(copy=True), y.to_numpy()) for search in searches))


def test_routed_metadata_goes_where_it_was_requested():
    with config_context(enable_metadata_routing=True):
        scale = StandardScaler().set_fit_request(sample_weight=True)
        mlp = clone(MLP).set_fit_request(sample_weight=False)
        pipeline, kinds = (
            Pipeline([("scale", scale), ("mlp", mlp)]),
            (MLPGridSearchCV, GridSearchCV),
        )
        scoring = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        searches = (kind(pipeline, {"mlp__alpha": [0, 3]}, scoring=scoring) for kind in kinds)
        ours, theirs = (search.fit(X, y, sample_weight=weight**8) for search in searches)
        assert_same_search(ours, theirs)
        assert ours.best_score_ > 0.5


def test_models_and_folds_are_freed_wave_by_wave(monkeypatch):
    seen, held, prepare, solve = [], [], waves.prepare, waves.solve

    def noted(estimator, dataset):
        seen.append((weakref.ref(estimator), weakref.ref(dataset)))
        return prepare(estimator, dataset)

    def watched(fittings):
        held.append([len({id(ref()) for ref in refs if ref()}) for refs in zip(*seen, strict=True)])
        solve(fittings)

    monkeypatch.setattr(waves, "prepare", noted)
    monkeypatch.setattr(waves, "solve", watched)
    monkeypatch.setattr(waves, "MEMBER_BYTES", waves.WAVE_BYTES // 3)
    assert_same_search(
        *(kind(PIPELINE, GRID).fit(X, y) for kind in (MLPGridSearchCV, GridSearchCV))
    )
    assert held == [[3, 2]] * 6 + [[2, 1]]


@pytest.mark.parametrize("seed", [None, np.random.RandomState(0)])
def test_workers_give_the_local_result(dask_cluster, seed):
    steps = [
        ("scale", StandardScaler()),
        ("mix", GaussianRandomProjection(4, random_state=seed)),
        ("mlp", clone(MLP).set_params(random_state=seed)),
    ]
    searches = []
    for n_jobs in (1, 2):
        np.random.seed(0)
        search = MLPGridSearchCV(
            Pipeline(steps), {"mlp__alpha": [0, 3]}, scoring="neg_log_loss", cv=3, n_jobs=n_jobs
        )
        with parallel_config(backend="dask"):
            searches.append(search.fit(X, y))
    assert_same_search(*searches)


@pytest.mark.parametrize(
    "form", [sparse.csr_array, pd.DataFrame, pl.DataFrame, lambda X: pa.table(pd.DataFrame(X))]
)
def test_rows_are_taken_from_any_table(form):
    values, rows = X.to_numpy(), np.array([5, 0, 170])
    taken = take_rows(form(values), rows)
    assert type(taken) is type(form(values))
    np.testing.assert_array_equal(
        taken.toarray() if sparse.issparse(taken) else taken, values[rows]
    )
