"""Where the estimators differ from scikit-learn's on purpose."""

import copy
import warnings

import numpy as np
import pytest
from scipy import optimize
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from numbann import MLPClassifier, MLPRegressor
from numbann.kernels.cpu.host.trainer import CpuTrainer


def regressor(**settings):
    return MLPRegressor(**{"hidden_layer_sizes": 8, "random_state": 0} | settings)


def classifier(**settings):
    return MLPClassifier(**{"hidden_layer_sizes": 8, "random_state": 0} | settings)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize(("factor", "offset"), [(1e-3, 0), (5e4, 3e5), (1e200, 0)])
def test_the_targets_units_do_not_matter(X, y, loss, factor, offset):
    plain, scaled = regressor(loss=loss).fit(X, y), regressor(loss=loss).fit(X, y * factor + offset)
    np.testing.assert_allclose((scaled.predict(X) - offset) / factor, plain.predict(X), atol=1e-8)
    np.testing.assert_allclose(scaled.loss_curve_, plain.loss_curve_)


def test_the_scale_is_weighted_and_survives_more_training(X, y):
    weight = np.arange(60) < 30
    wild = np.where(weight, y, 1e6)
    model, expected = (regressor().fit(X, each, weight) for each in (1000 * wild, y))
    for each, target in ((model, 1000 * y), (expected, y)):
        each.partial_fit(X[:5], target[:5]).set_params(warm_start=True).fit(X[:9], target[:9])
    np.testing.assert_allclose(model.predict(X), 1000 * expected.predict(X), atol=1e-5)


def test_a_constant_target_is_not_scaled(X):
    assert regressor(max_iter=500).fit(X, np.full(60, 0.1)).predict(X).std() > 1e-6


@pytest.mark.parametrize("early_stopping", [False, True])
def test_patience_starts_afresh_in_a_warm_start(X, y, early_stopping):
    model = regressor(warm_start=True, learning_rate_init=0.05, early_stopping=early_stopping)
    assert model.fit(X, y).fit(X, -y).score(X, -y) > 0.95


@pytest.mark.parametrize(
    "settings", [{}, {"solver": "sgd", "momentum": 0, "learning_rate": "adaptive"}]
)
def test_partial_fit_takes_a_new_rate(X, y, settings):
    model = regressor(**settings).partial_fit(X, y)
    before = model.network_.params.copy()
    model.set_params(learning_rate_init=1e-12).partial_fit(X, y)
    assert 0 < np.abs(model.network_.params - before).max() < 1e-10


def test_partial_fit_takes_a_new_solver(X, y):
    model = (
        regressor(solver="lbfgs", max_iter=2).fit(X, y).set_params(solver="adam").partial_fit(X, y)
    )
    fresh = copy.deepcopy(model)
    fresh._internals = fresh._internals._replace(optimizer=None)
    for each in (model, fresh):
        each.set_params(solver="sgd").partial_fit(X, y)
    np.testing.assert_array_equal(model.predict(X), fresh.predict(X))


DIVERGING = {"solver": "sgd", "activation": "identity", "learning_rate_init": 5}


def test_divergence_is_an_error(X, y):
    model = regressor(**DIVERGING)
    with pytest.raises(ValueError, match=r"epoch \d.*learning rate.*scale"):
        model.fit(X, y)
    assert np.isfinite(model.loss_curve_[:-1]).all()


def test_divergence_under_early_stopping_keeps_the_best(X, y):
    with pytest.warns(ConvergenceWarning, match=r"diverged.*learning rate.*scale"):
        model = regressor(early_stopping=True, **DIVERGING).fit(X, y)
    *finite, last = model.validation_scores_
    assert np.isnan(last) and np.isfinite(finite).all()
    assert model.best_validation_score_ == max(finite)
    best = regressor(early_stopping=True, max_iter=1 + int(np.argmax(finite)), **DIVERGING).fit(
        X, y
    )
    np.testing.assert_array_equal(model.predict(X), best.predict(X))


def test_ctrl_c_reaches_the_caller_and_leaves_whole_weights(X, y, monkeypatch):
    advance = CpuTrainer.advance

    def interrupted(self, rows):
        advance(self, 3 * len(X))
        raise KeyboardInterrupt

    expected, model = regressor(max_iter=3).fit(X, 50 * y), regressor()
    monkeypatch.setattr(CpuTrainer, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cross_val_score(regressor(), X, y)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, 50 * y)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))


def test_partial_fit_goes_on_after_early_stopping(X, y):
    model = regressor(early_stopping=True).fit(X, y).set_params(early_stopping=False)
    epochs = len(model.loss_curve_)
    assert len(model.partial_fit(X, y).loss_curve_) == epochs + 1
    assert model.best_loss_ == model.loss_


def test_a_batch_without_weight_is_harmless():
    X = np.random.RandomState(0).randn(201, 2)
    y = X[:, 0] - X[:, 1]
    assert (
        BaggingRegressor(regressor(learning_rate_init=0.01), random_state=0).fit(X, y).score(X, y)
        > 0.95
    )


def test_weights_count_in_batches_of_one():
    X, y = np.ones((2, 1)), np.array([0.0, 1.0])
    model = regressor(batch_size=1, alpha=0, solver="sgd", tol=0, max_iter=500).fit(X, y, [1, 1000])
    assert model.predict(X)[0] == pytest.approx(1000 / 1001, abs=0.005)


def test_the_l2_term_divides_by_the_mean_weight(X, y):
    weighted = regressor(alpha=5.0, batch_size=7).fit(X, y, np.full(60, 10.0))
    np.testing.assert_allclose(
        weighted.loss_curve_, regressor(alpha=0.5, batch_size=7).fit(X, y).loss_curve_
    )


def test_lbfgs_gets_the_gradient_of_its_loss(X, y, monkeypatch):
    errors = []

    def checked(function, start, **settings):
        errors.append(
            optimize.check_grad(lambda x: function(x)[0], lambda x: function(x)[1], start)
        )
        return optimize.minimize(function, start, **settings)

    monkeypatch.setattr("numbann.estimators.lbfgs.minimize", checked)
    regressor(solver="lbfgs", activation="tanh", alpha=3).fit(X, np.column_stack([y, -y, 2 * y]))
    assert errors[0] < 1e-5


def test_early_stopping_on_the_loss_finds_a_rare_class():
    X = np.random.RandomState(0).randn(400, 2)
    y = X[:, 0] > 1.6
    model = MLPClassifier(early_stopping=True, early_stopping_metric="loss", random_state=0).fit(
        X, y
    )
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.98
    assert (
        model.best_validation_score_
        == model.validation_scores_[np.argmin(model.validation_loss_curve_)]
    )


def test_a_model_no_better_than_a_constant_warns(X, y):
    x = np.linspace(0, 1, 200)[:, None]
    with pytest.warns(ConvergenceWarning, match="no better than a constant"):
        classifier(hidden_layer_sizes=(10, 10), activation="logistic").fit(
            x, abs(x[:, 0] - 0.5) < 0.15
        )
    for loss in ("squared_error", "absolute_error", "poisson"):
        with pytest.warns(ConvergenceWarning, match="no better than a constant"):
            regressor(loss=loss, solver="lbfgs").fit(np.ones((60, 1)), np.exp(y))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*constant prediction")
        classifier().fit(X, np.zeros(60))
        regressor().fit(X, np.full(60, 0.1))
        classifier(learning_rate_init=0.01).fit(X, y > 0)


def test_poisson_refuses_a_negative_target(X, y):
    with pytest.raises(ValueError, match="target y contains the negative target"):
        regressor(loss="poisson").fit(X, y)


def test_a_refused_fit_leaves_the_old_model(X, y):
    model = classifier().fit(X, y > 0)
    expected = model.predict_proba(X)
    for bad in ({"X": X[:, :1], "y": y}, {"X": X[:, :1], "y": y > 0, "sample_weight": -y}):
        with pytest.raises(ValueError):
            model.fit(**bad)
        np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_partial_fit_under_warm_start_may_miss_classes(X, y):
    model = classifier(warm_start=True).partial_fit(X, y > 0, classes=[False, True])
    assert model.partial_fit(X[:1], [True]).t_ == 61


def test_log_probabilities_are_finite_where_probabilities_round_to_zero(X, y):
    for labels in (y > 0, np.digitize(y, [-1, 1])):
        model = classifier().fit(X, labels)
        assert not model.predict_proba(1e5 * X).all()
        assert np.isfinite(model.predict_log_proba(1e5 * X)).all()
        np.testing.assert_allclose(
            np.exp(model.predict_log_proba(1e5 * X)), model.predict_proba(1e5 * X)
        )


@pytest.mark.parametrize("label", ["only", 7])
@pytest.mark.parametrize("streamed", [False, True])
def test_one_class_has_one_probability(X, label, streamed):
    y = np.full(60, label)
    model = classifier().partial_fit(X, y, classes=[label]) if streamed else classifier().fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(1e5 * X), np.ones((60, 1)), strict=True)
    np.testing.assert_array_equal(model.predict_log_proba(X), np.zeros((60, 1)), strict=True)
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("tol", [0, 1e-14])
def test_a_tiny_tol_takes_lbfgs_past_scipys_ftol(X, tol):
    exact = X @ np.arange(X.shape[1])
    settings = {"solver": "lbfgs", "alpha": 0, "max_iter": 1000, "activation": "identity"}
    assert regressor(tol=tol, **settings).fit(X, exact).loss_ < 1e-14
