"""What the two models learn, and how they behave as estimators."""

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.compose import ColumnTransformer
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from numbann import TabularClassifier, TabularRegressor, progress
from numbann.data import load_titanic_frame
from numbann.tabular import recipe
from tests.nn.tabular.tables import mixed, rmse


@parametrize_with_checks([TabularClassifier(effort=0.2), TabularRegressor(effort=0.2)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_raw_titanic_table_in_a_pipeline():
    front = ColumnTransformer([("id", "drop", ["PassengerId"])], remainder="passthrough")
    model = make_pipeline(front.set_output(transform="pandas"), TabularClassifier(random_state=0))
    assert cross_val_score(model, *load_titanic_frame(), cv=3).mean() > 0.79


def test_it_learns_from_text_missing_values_and_weekdays(host_backend):
    model = TabularRegressor(random_state=0, backend=host_backend, effort=0.5).fit(*mixed())
    assert rmse(model, *mixed(seed=1)) < 0.35  # the noise is 0.2, and the target's deviation 1.7


def test_importances_are_by_column(regressor, classifier):
    for model in (regressor, classifier):
        shares = model.feature_importances_
        assert shares.shape == (6,) and shares.sum() == pytest.approx(1)
        assert shares[:3].min() > 0.1 and 0 <= shares[3:].min() <= shares[3:].max() < 0.02


def test_out_of_fold_attributes_follow_the_given_rows(regressor, classifier):
    X, y = mixed()
    assert regressor.oof_score_ == pytest.approx(r2_score(y, regressor.oof_prediction_))
    assert 0.9 < regressor.oof_score_ < regressor.score(X, y)
    assert classifier.oof_score_ == np.mean(classifier.oof_prediction_ == (y > 1.5)) > 0.85
    assert_allclose(classifier.oof_proba_.sum(axis=1), 1)


@pytest.mark.parametrize("confidence", [0.5, 1, 2])
def test_probabilities_are_calibrated(monkeypatch, confidence):
    """Members are nearly calibrated as they come, so some are made too timid or too sure."""
    honest_training = recipe.train_members

    def distorted_training(X, task, plan, *arguments):
        ensemble, fold = honest_training(X, task, plan, *arguments)
        if plan is not recipe.PILOT:
            ensemble.params[:, ensemble.model.layers[-1].offset :] *= confidence
        return ensemble, fold

    monkeypatch.setattr(recipe, "train_members", distorted_training)
    draw = np.random.default_rng(0)
    X = draw.normal(size=(8000, 5))
    truth = expit(2 * X[:, 0] + X[:, 1] * X[:, 2])
    model = TabularClassifier(random_state=0).fit(X[:4000], draw.random(4000) < truth[:4000])
    predicted, truth = model.predict_proba(X[4000:])[:, 1], truth[4000:]
    for rows in np.array_split(np.argsort(predicted), 8):
        assert abs(predicted[rows].mean() - truth[rows].mean()) < 0.04


def test_intervals_cover_and_follow_the_noise():
    draw = np.random.default_rng(0)
    X = draw.normal(size=(6000, 4))
    noisy = X[:, 1] > 0
    y = X[:, 0] + np.where(noisy, 1.0, 0.2) * draw.normal(size=6000)
    model = TabularRegressor(random_state=0).fit(X[:3000], y[:3000])
    X, y, noisy = X[3000:], y[3000:], noisy[3000:]
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X, coverage).T
        held = (low <= y) & (y <= high)
        assert abs(held.mean() - coverage) < 0.03
        assert abs(held[noisy].mean() - held[~noisy].mean()) < 0.1
        assert (high - low)[noisy].mean() > 3 * (high - low)[~noisy].mean()
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)


@pytest.mark.filterwarnings("error")
def test_twenty_rows_and_a_class_of_one():
    x = np.linspace(-1, 1, 20)[:, None]
    model = TabularRegressor(random_state=0).fit(x, 3 * x[:, 0])
    assert rmse(model, x * 0.9, 2.7 * x[:, 0]) < 0.4
    assert np.isfinite(model.predict_interval(x, 0.9)).all()
    assert np.isinf(model.predict_interval(x, 0.99)).all()
    labels = ["low"] * 10 + ["high"] * 9 + ["odd"]
    model = TabularClassifier(random_state=0).fit(x, labels)
    assert model.predict([[-0.7], [0.5]]).tolist() == ["low", "high"]
    assert model.predict_proba(x).shape == (20, 3)


@pytest.mark.filterwarnings("error")
def test_with_nothing_to_learn_it_gives_the_average():
    X = pd.DataFrame({"same": [1] * 60})
    model = TabularClassifier(random_state=0).fit(X, [0, 0, 1] * 20)
    assert_allclose(model.predict_proba(X)[0], [2 / 3, 1 / 3], atol=0.05)
    model = TabularRegressor(random_state=0).fit(mixed(60)[0], [7.0] * 60)
    assert_array_equal(model.predict(mixed(9)[0]), 7)
    assert_array_equal(model.predict_interval(mixed(9)[0]), 7)


@pytest.mark.parametrize("dtype", ["string", "category", object, "boolean", "Int64", float])
def test_labels_come_back_as_they_were_given(dtype, classifier):
    X, y = mixed()
    labels = pd.Series(y > 1.5).astype(dtype)
    model = TabularClassifier(random_state=0).fit(X, labels)
    assert model.classes_.tolist() == sorted(set(labels))
    assert_array_equal(model.predict_proba(X), classifier.predict_proba(X))
    assert model.score(X, labels.tolist()) > 0.9


def test_rows_of_weight_zero_have_no_effect(regressor):
    X, y = mixed()
    junk = mixed(50, seed=2)[0].assign(size=1e30, colour="mauve")
    weight = np.repeat([0, 5], [50, 400])
    model = TabularRegressor(random_state=0).fit(pd.concat([junk, X]), [1e30] * 50 + [*y], weight)
    assert_array_equal(model.predict(X), regressor.predict(X))
    assert_array_equal(model.oof_prediction_[50:], regressor.oof_prediction_)


def test_weights_shift_the_probabilities():
    X, y = np.random.default_rng(0).normal(size=(600, 2)), np.array(["a", "a", "b"] * 200)

    def chance_of_b(weight=None, **parameters):
        model = TabularClassifier(random_state=0, **parameters).fit(X, y, weight)
        return model.predict_proba(X)[:, 1].mean()

    assert chance_of_b() == pytest.approx(1 / 3, abs=0.04)
    assert chance_of_b(class_weight="balanced") == pytest.approx(1 / 2, abs=0.04)
    assert chance_of_b(class_weight={"b": 8}) == pytest.approx(0.8, abs=0.04)
    assert chance_of_b(np.where(y == "b", 8, 1)) == pytest.approx(0.8, abs=0.04)
    with pytest.raises(ValueError, match="lacks: 'B'"):
        chance_of_b(class_weight={"B": 8})


def test_copies_of_a_row_do_not_flatter_the_score():
    draw = np.random.default_rng(0)
    X, y = draw.normal(size=(150, 8)), draw.normal(size=150)
    assert TabularRegressor(random_state=0).fit(X.repeat(4, axis=0), y.repeat(4)).oof_score_ < 0.15


def test_a_small_table_of_noise_has_no_out_of_fold_score():
    draw = np.random.default_rng(0)
    tables = [(draw.normal(size=(100, 8)), draw.normal(size=100)) for _ in range(5)]
    scores = [TabularRegressor(random_state=0).fit(*table).oof_score_ for table in tables]
    assert np.mean(scores) < 0.03


def test_intervals_of_a_target_without_noise_are_not_too_wide():
    X = np.random.default_rng(0).uniform(-2, 2, (6000, 3))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + X[:, 2]
    model = TabularRegressor(random_state=0).fit(X[:2000], y[:2000])
    low, high = model.predict_interval(X[2000:]).T
    assert 0.86 < np.mean((low <= y[2000:]) & (y[2000:] <= high)) < 0.95


def test_neither_threads_nor_the_order_of_rows_change_a_bit(regressor):
    X, y = mixed()
    threads = numba.get_num_threads()
    model = TabularRegressor(random_state=0, n_jobs=1).fit(X[::-1], y[::-1])
    assert numba.get_num_threads() == threads
    assert_array_equal(model.predict_interval(X), regressor.predict_interval(X))
    assert (TabularRegressor(random_state=1).fit(X, y).predict(X) != model.predict(X)).any()


def test_progress_rises_and_ctrl_c_keeps_the_earlier_model(monkeypatch):
    X, y = mixed()
    reports = []
    monkeypatch.setattr(progress.Monitor, "stops_at", lambda _, done, loss: reports.append(done))
    model = TabularRegressor(random_state=0).fit(X, y)
    assert reports == sorted(reports) and reports[0] < 50 and reports[-1] == 100

    def interrupt(_, done, loss):
        if done > 50:
            raise KeyboardInterrupt

    before = model.predict(X)
    monkeypatch.setattr(progress.Monitor, "stops_at", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[["size"]], 100 * y)
    assert_array_equal(model.predict(X), before)
