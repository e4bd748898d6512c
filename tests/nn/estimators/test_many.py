import weakref

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge

from numbann import MLPClassifier, MLPRegressor, fit_many
from numbann.estimators import waves

rng = np.random.RandomState(0)
X = pd.DataFrame(rng.randn(600, 5), columns=list("abcde"))
y = np.digitize(X.a + X.b * X.c, [-0.5, 0.5])
ROWS = [None, np.arange(0, 600, 2), None, rng.randint(600, size=300), y < 2, None, None]


def members(**common):
    common["max_iter"] = 12
    return [
        MLPClassifier((64, 64), random_state=0, batch_size=300, **common),
        MLPClassifier(3, "tanh", solver="sgd", random_state=1, batch_size=3, **common),
        MLPClassifier(random_state=2, early_stopping=True, tol=1, n_iter_no_change=2, **common),
        MLPRegressor(random_state=np.random.RandomState(3), dropout=0.2, dtype="float32", **common),
        MLPClassifier(random_state=4, class_weight="balanced", **common),
        MLPRegressor("poisson", 5, solver="lbfgs", random_state=5, **common),
        MLPClassifier((64, 64), random_state=6, **common),
    ]


def assert_as_own_fits(fitted, **common):
    for member, alone, rows in zip(fitted, members(**common), ROWS, strict=True):
        rows = slice(None) if rows is None else rows
        alone.fit(X.iloc[rows], y[rows])
        np.testing.assert_array_equal(member.network_.params, alone.network_.params)
        np.testing.assert_array_equal(member.predict(X), alone.predict(X))
        assert (member.loss_, member.n_iter_) == (alone.loss_, alone.n_iter_)
        assert list(member.feature_names_in_) == list("abcde")


@pytest.fixture(params=[waves.WAVE_BYTES, 2**17, 1], ids=["one wave", "some", "one member each"])
def any_waves(request, monkeypatch):
    monkeypatch.setattr(waves, "WAVE_BYTES", request.param)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_each_member_ends_as_its_own_fit_would(backend, any_waves):
    estimators = members(backend=backend)
    assert fit_many(estimators, X, y, ROWS) == estimators
    assert_as_own_fits(estimators, backend=backend)
    assert estimators[2].n_iter_ < 12


def test_a_cluster_gives_the_local_result(dask_cluster):
    with parallel_config(backend="dask"):
        assert_as_own_fits(fit_many(members(), X, y, ROWS, n_jobs=2))


def test_a_member_that_diverges_spoils_no_other():
    good = MLPRegressor(random_state=0, max_iter=30)
    bad = MLPRegressor(activation="identity", solver="sgd", learning_rate_init=50, random_state=0)
    with pytest.warns(FitFailedWarning, match=r"estimators\[0\] failed: .*diverged"):
        fit_many([bad, good], X, y)
    assert np.isnan(bad.loss_)
    np.testing.assert_array_equal(good.predict(X), clone(good).fit(X, y).predict(X))


def test_unseeded_members_differ_and_follow_the_global_seed():
    losses = []
    for _ in range(2):
        np.random.seed(0)
        losses.append(
            [m.loss_ for m in fit_many([MLPRegressor(max_iter=2) for _ in range(2)], X, y)]
        )
    assert losses[0] == losses[1] and losses[0][0] != losses[0][1]


class Subclass(MLPRegressor):
    def fit(self, X, y):
        return super().fit(X, -y)


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("kind", [MLPRegressor, Subclass])
@pytest.mark.parametrize("shared", [None, "RandomState"])
def test_workers_draw_from_a_stream_as_one_process_does(dask_cluster, count, kind, shared):
    results = []
    for n_jobs in (None, 2):
        np.random.seed(0)
        stream = shared and np.random.RandomState(0)
        estimators = [
            kind(hidden_layer_sizes=3, max_iter=2, random_state=stream) for _ in range(count)
        ]
        estimators.append(MLPRegressor(max_iter=1, random_state=1))
        with parallel_config(backend="dask", n_jobs=1):
            fit_many(estimators, X, y, n_jobs=n_jobs)
        assert all(each.random_state is stream for each in estimators[:-1])
        results.append([*(each.loss_ for each in estimators), (stream or np.random).rand()])
    assert results[0] == results[1]
    assert len(set(results[0])) == count + 2


def test_members_with_the_same_rows_share_them_and_a_wave_frees_them(monkeypatch):
    copies, held, solve = [], [], waves.solve

    def watched(fittings):
        assert len({id(each.problem.data.X) for each in fittings}) == 1
        copies.append(weakref.ref(fittings[0].problem.data.X))
        held.append(sum(copy() is not None for copy in copies))
        solve(fittings)

    monkeypatch.setattr(waves, "solve", watched)
    monkeypatch.setattr(waves, "MEMBER_BYTES", waves.WAVE_BYTES // 2)
    rows = [each for each in (np.arange(k, 600) for k in range(4)) for _ in range(2)]
    fit_many([MLPRegressor(max_iter=1) for _ in rows], X, y, rows)
    assert held == [1] * 4


@pytest.mark.parametrize("warm_start", [False, True])
def test_bad_input_changes_no_member(any_waves, warm_start):
    first = MLPClassifier(max_iter=2, warm_start=warm_start).fit(X, y)
    expected = first.predict_proba(X)
    for others, rows, error, message in [
        ([MLPClassifier(alpha=-1)], None, ValueError, "alpha"),
        ([MLPClassifier(class_weight={0: -1})], None, ValueError, "negative weight"),
        ([MLPClassifier()], [None, [600]], ValueError, "rows does not fit"),
        ([Ridge()], None, TypeError, "Ridge"),
        ([first], None, ValueError, "twice"),
        ([], [None, None], ValueError, "2 entries for 1"),
        ([], [[600]], ValueError, "rows does not fit"),
        ([], [[0.5]], ValueError, "row indices"),
    ]:
        with pytest.raises(error, match=message):
            fit_many([first, *others], X, y, rows)
        np.testing.assert_array_equal(first.predict_proba(X), expected)
        assert len(first.loss_curve_) == 2


def test_ctrl_c_leaves_a_member_that_has_not_started_as_it_was(monkeypatch):
    fitted = MLPRegressor(solver="lbfgs", max_iter=5).fit(X, y)
    expected = fitted.predict(X)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("numbann.estimators.lbfgs.minimize", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit_many([clone(fitted), fitted], X, -y)
    np.testing.assert_array_equal(fitted.predict(X), expected)
