"""The regressor's target scale: robust under a robust loss, and running under `partial_fit`."""

import copy
import warnings

import numpy as np
import pytest
from sklearn.metrics import r2_score

from numbann import MLPRegressor
from numbann.estimators.stochastic import follow_scale
from numbann.kernels import open_backend
from numbann.kernels.operands import Data
from numbann.training.scaling import last_layer, median_and_spread, quantile

X, TEST = np.random.default_rng(0).standard_normal((2, 2000, 5))
y, TRUTH = (3 * x[0] + 2 * np.sin(2 * x[1]) + x[2] * x[3] for x in (X.T, TEST.T))

each_loss = pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])


def regressor(loss="absolute_error", **settings):
    quick = {"hidden_layer_sizes": 32, "learning_rate_init": 0.01, "max_iter": 60}
    return MLPRegressor(loss, **quick | {"random_state": 0} | settings)


def spoilt(values, count, outlier):
    return np.where(np.arange(len(values)) % (len(values) // count) == 3, outlier, values)


def error(model, truth=TRUTH):
    return np.abs(model.predict(TEST) - truth).mean(axis=0)


@pytest.fixture
def no_false_warning():
    warnings.filterwarnings("error", ".*constant prediction")


@pytest.mark.parametrize(("count", "outlier"), [(2, 9999), (2, -1e15), (250, 9999)])
@pytest.mark.parametrize("settings", [{}, {"dtype": "float32"}, {"early_stopping": True}])
def test_outliers_spoil_no_robust_fit(count, outlier, settings, no_false_warning):
    assert error(regressor(**settings).fit(X, spoilt(y, count, outlier))) < 0.4


def test_outliers_give_no_false_warning_without_a_scale(no_false_warning):
    assert error(regressor(scale_target=False).fit(X, spoilt(y, 2, 1e9))) < 0.4


def test_outliers_hide_no_true_warning():
    with pytest.warns(match="no better than a constant"):
        regressor().fit(np.ones_like(X), spoilt(y, 2, 1e9))


def test_each_target_has_its_own_robust_scale(no_false_warning):
    """The second is 0 in most rows, so its median absolute deviation is 0 too."""
    targets = np.column_stack([spoilt(1e-3 * y, 2, 9999), spoilt(1e4 * (y - 3).clip(0), 20, 1e12)])
    truth = np.column_stack([1e-3 * TRUTH, 1e4 * (TRUTH - 3).clip(0)])
    of_a_constant = np.abs(truth - np.median(truth, axis=0)).mean(axis=0)
    assert (error(regressor().fit(X, targets), truth) < [0.1, 0.7] * of_a_constant).all()


def test_the_robust_spread_of_normal_data_is_its_deviation():
    centre, spread = median_and_spread(7 + 3 * X, None)
    np.testing.assert_allclose([centre, spread], [[7] * 5, [3] * 5], rtol=0.06)


@pytest.mark.parametrize("zeros", [1100, 1499, 1501, 1900])
def test_mostly_zero_targets_have_a_spread(zeros):
    values = np.concatenate([np.zeros(zeros), np.linspace(0, 1e6, 2000 - zeros)])[:, None]
    assert 0.1 < median_and_spread(values, None)[1] / values.std() < 2


@pytest.mark.parametrize("values", [X[:41], X[:40], (X[:40] > 1) * X[:40], X[:1]])
def test_robust_weights_count_as_repeated_rows(values):
    weight = (1 + np.arange(len(values))) % 4
    repeated = values.repeat(weight, axis=0)
    np.testing.assert_allclose(median_and_spread(values, weight), median_and_spread(repeated, None))
    np.testing.assert_array_equal(quantile(values, weight, 0.9), quantile(repeated, None, 0.9))


@each_loss
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_targets_of_no_weight_have_no_effect(loss, method):
    weight = np.arange(2000) % 3 == 0
    models = [regressor(loss, dtype="float32", max_iter=3) for _ in range(2)]
    for model, targets in zip(models, (y / 9, np.where(weight, y / 9, 3e38)), strict=True):
        for _ in range(2):
            getattr(model, method)(X, targets, weight)
    np.testing.assert_array_equal(*(model.predict(TEST) for model in models))


def test_a_warm_start_under_a_robust_loss_takes_a_robust_scale():
    targets = spoilt(y, 2, 9999)
    model = regressor("squared_error", warm_start=True).fit(X, targets)
    model.set_params(loss="absolute_error", max_iter=200).fit(X, targets)
    assert model.loss_ > 2  # the outliers' share, in units of the other targets' spread
    assert error(model) < 0.6


def stream(model, targets, passes=10, size=100):
    for start in [*range(0, len(X), size)] * passes:
        model.partial_fit(X[start : start + size], targets[start : start + size])
    return model


def test_a_stream_of_large_targets_is_learnt_by_default():
    model = stream(MLPRegressor(random_state=0), 2e5 + 1e4 * y, passes=30)
    assert model.score(TEST, 2e5 + 1e4 * TRUTH) > 0.9


FIRST_BATCHES = {
    "one row": lambda targets: targets[:1],
    "two rows": lambda targets: targets[:2],
    "a wild row": lambda targets: targets[:1] + 1e4 * targets.std(),
    "constant": lambda targets: np.full(100, targets[0]),
    "zeros": lambda targets: np.zeros(100),
    "narrow": lambda targets: targets.mean() + 1e-3 * (targets[:100] - targets.mean()),
}


@each_loss
@pytest.mark.parametrize("first", FIRST_BATCHES)
@pytest.mark.parametrize(("offset", "factor"), [(2e5, 1e4), (2e5, 1), (0, 1e-6)])
def test_a_first_batch_that_says_little_does_no_harm(loss, first, offset, factor):
    targets = offset + factor * y
    batch = FIRST_BATCHES[first](targets)
    model = stream(regressor(loss).partial_fit(X[: len(batch)], batch), targets)
    assert model.score(TEST, offset + factor * TRUTH) > 0.93


@each_loss
def test_a_stream_of_single_rows(loss):
    model = stream(regressor(loss, learning_rate_init=0.002), 5e-6 + 1e-6 * y, passes=1, size=1)
    assert model.score(TEST, 5e-6 + 1e-6 * TRUTH) > 0.7


@each_loss
def test_drifting_targets_are_followed(loss):
    model = regressor(loss)
    for level in [*np.linspace(0, 5e4, 10), 5e4, 5e4]:
        stream(model, level + 1e3 * y, passes=1)
    assert r2_score(5e4 + 1e3 * TRUTH, model.predict(TEST)) > 0.85


def test_outliers_spoil_no_robust_stream():
    assert error(stream(regressor(), spoilt(y, 100, 9999))) < 0.5


@each_loss
@pytest.mark.parametrize("first_rows", [1, 100])
def test_predictions_do_not_jump_when_the_scale_moves(loss, first_rows):
    targets = 2e5 + 50 * np.column_stack([y, y**2])
    model = regressor(loss).partial_fit(X[:first_rows], targets[:first_rows])
    before, unit = model.predict(TEST), model._internals.scale.unit
    model.set_params(learning_rate_init=1e-15).partial_fit(X, 100 * targets - 99 * 2e5)
    assert (model._internals.scale.unit > 10 * unit).all()
    np.testing.assert_allclose(model.predict(TEST), before, rtol=1e-12)


def test_assigned_weights_outlast_a_guessed_scale():
    source = regressor("squared_error").fit(X, 1e-3 * y)
    model = regressor("squared_error", learning_rate_init=1e-15).partial_fit(X[:1], [0.0])
    model.coefs_, model.intercepts_ = copy.deepcopy((source.coefs_, source.intercepts_))
    np.testing.assert_allclose(model.partial_fit(X, 1e-3 * y).predict(TEST), source.predict(TEST))


def test_the_running_scale_is_that_of_all_the_rows():
    targets, weight = np.sort(2e5 + y), np.linspace(0.1, 3, 2000)
    model, (values, weights) = regressor("squared_error"), np.empty((2, 20))
    for rows in np.split(np.arange(1000), 50):
        values[:], weights[:] = targets[rows], weight[rows]  # a loader that reuses its arrays
        model.partial_fit(X[rows], values, weights)
    scale = model.partial_fit(X[1000:], targets[1000:], weight[1000:])._internals.scale
    np.testing.assert_allclose(scale.centre, np.average(targets, weights=weight), rtol=1e-13)
    np.testing.assert_allclose(scale.spread**2, np.cov(targets, aweights=weight, ddof=0))


@each_loss
def test_the_moments_follow_the_scale_as_the_gradient_does(loss):
    network = regressor(loss, max_iter=1).fit(X, y).network_
    model, growth, grown = network.model, np.array([0.2]), network.params.copy()
    last_layer(model, grown)[...] *= growth
    before, after = (
        open_backend("numpy", model).gradient(params, Data(X, targets[:, None]))[1]
        for params, targets in ((network.params, y), (grown, growth * y))
    )
    moments = np.stack([before, before**2])
    moments = follow_scale(moments, model, growth)
    np.testing.assert_allclose(moments, [after, after**2], atol=1e-12)
