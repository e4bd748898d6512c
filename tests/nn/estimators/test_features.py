"""What the estimators add, and their place among scikit-learn's tools."""

import copy
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from numbann import MLPClassifier, MLPRegressor, fit_many

SMALL = {"hidden_layer_sizes": 8, "random_state": 0, "learning_rate_init": 0.02}


def by_hand(model, X):
    (w0, w1), (b0, b1) = model.coefs_, model.intercepts_
    return (np.maximum(X @ w0 + b0, 0) @ w1 + b1)[:, 0]


@pytest.mark.parametrize(
    "duplicate", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_coefs_are_the_model(X, y, duplicate):
    model = duplicate(MLPRegressor(**SMALL).fit(X, 100 * y + 7))
    np.testing.assert_allclose(model.predict(X), by_hand(model, X))
    edits = [
        lambda: model.coefs_[0].__imul__(2),
        lambda: model.intercepts_.__setitem__(1, np.array([5.0])),
        lambda: vars(model).update(  # prune to three units
            coefs_=[model.coefs_[0][:, :3], model.coefs_[1][:3]],
            intercepts_=[model.intercepts_[0][:3], model.intercepts_[1]],
        ),
    ]
    for edit in edits:
        before = model.predict(X)
        edit()
        expected = by_hand(model, X)
        np.testing.assert_allclose(duplicate(model).predict(X), expected)
        np.testing.assert_allclose(model.network_.forward(X)[:, 0], expected)
        assert not np.allclose(expected, before)
    model.intercepts_[0] = np.zeros(4)
    with pytest.raises(ValueError, match=r"intercepts_ must have shape \(3,\)"):
        model.predict(X)


def test_training_goes_on_from_assigned_weights(X, y):
    source, model = MLPRegressor(**SMALL).fit(X, y), MLPRegressor(**SMALL).partial_fit(X, y)
    expected = source.predict(X)
    model.coefs_, model.intercepts_ = source.coefs_, source.intercepts_
    assert model.set_params(learning_rate_init=1e-5).partial_fit(X, y).score(X, y) > 0.99
    np.testing.assert_array_equal(source.predict(X), expected)


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 5, "usual": 0.5}])
def test_class_weight_is_a_sample_weight(X, y, class_weight):
    labels = np.where(y > 1.5, "rare", "usual")
    rare = labels == "rare"
    weight = (
        np.where(rare, 5, 0.5)
        if class_weight != "balanced"
        else 30 / np.where(rare, rare.sum(), (~rare).sum())
    )
    model = MLPClassifier(class_weight=class_weight, **SMALL).fit(X, labels)
    np.testing.assert_allclose(
        model.loss_curve_, MLPClassifier(**SMALL).fit(X, labels, weight).loss_curve_
    )


def test_dropout_acts_in_training_alone(X, y):
    plain, dropped = (MLPRegressor(dropout=rate, **SMALL).fit(X, y) for rate in (0, 0.3))
    assert dropped.loss_ > 3 * plain.loss_
    np.testing.assert_allclose(dropped.predict(X), by_hand(dropped, X))
    assert dropped.score(X, y) > 0.85


def test_absolute_error_ignores_outliers(X, y):
    spoilt = y + 30 * (np.arange(60) % 12 == 0)
    robust, plain = (
        MLPRegressor(loss, **SMALL).fit(X, spoilt) for loss in ("absolute_error", "squared_error")
    )
    assert robust.score(X, y) > 0.9 > plain.score(X, y)


def test_a_validation_set_of_ones_own(X, y):
    labels = np.where(y > 0, "a", "b")
    model = MLPClassifier(early_stopping=True, early_stopping_metric="loss", **SMALL)
    model.fit(X[:40], labels[:40], X_val=X[40:], y_val=labels[40:])
    assert model.t_ == 40 * model.n_iter_
    assert min(model.validation_loss_curve_) == pytest.approx(
        log_loss(labels[40:], model.predict_proba(X[40:]))
    )
    assert model.best_validation_score_ == model.score(X[40:], labels[40:])

    regressor = MLPRegressor(**SMALL).fit(X[:40], 9 * y[:40], X_val=X[40:], y_val=9 * y[40:])
    assert regressor.validation_scores_[-1] == pytest.approx(regressor.score(X[40:], 9 * y[40:]))
    with pytest.raises(ValueError, match="both X_val and y_val"):
        regressor.fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="target y_val must have shape"):
        regressor.fit(X, y, X_val=X, y_val=X)
    with pytest.raises(ValueError, match="label columns"):
        model.fit(X, labels, X_val=X, y_val=X > 0)
    with pytest.raises(ValueError, match="a column for each label"):
        model.fit(X, X > 0, X_val=X, y_val=y > 0)


@pytest.mark.parametrize("activation", ["leaky_relu", "selu", "silu"])
def test_further_activations_and_embed(X, y, activation):
    model = MLPRegressor(activation=activation, **SMALL).fit(X, y)
    assert model.score(X, y) > 0.95
    np.testing.assert_allclose(
        model.embed(X) @ model.coefs_[1][:, 0] + model.intercepts_[1], model.predict(X)
    )


def test_dtype_and_backend(X, y):
    model = MLPRegressor(dtype="float32", **SMALL).fit(X, y)
    assert model.coefs_[0].dtype == model.predict(X).dtype == np.float32
    assert model.set_params(backend="numpy").network_.backend == "numpy"
    with pytest.raises(NotFittedError):
        MLPRegressor().embed(X)


def test_column_names_are_checked(X, y):
    table = pd.DataFrame(X, columns=["a", "b"])
    model = MLPRegressor(**SMALL).fit(table, y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["b", "a"]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)


def test_the_network_has_the_column_names(X, y):
    table = pd.DataFrame(X, columns=["a", "b"])
    fitted = [
        MLPRegressor(**SMALL).fit(table, y),
        MLPRegressor(**SMALL).partial_fit(table, y),
        *fit_many([MLPRegressor(**SMALL), MLPRegressor(solver="lbfgs", **SMALL)], table, y),
    ]
    fitted[1].coefs_ = [each.copy() for each in fitted[1].coefs_]
    for model in (*fitted, pickle.loads(pickle.dumps(fitted[0]))):
        assert model.network_.feature_names == ("a", "b")
        swapped = model.network_.predict(table[["b", "a"]])
        np.testing.assert_array_equal(swapped, model.predict(table))
    assert fitted[0].fit(X, y).network_.feature_names is None


@pytest.mark.parametrize("layers", [(8,), [8, 4], 8])
def test_layers_in_the_place_of_the_loss_are_named(X, y, layers):
    for model in (MLPRegressor(layers), MLPRegressor(layers, "tanh")):
        with pytest.raises(ValueError, match=re.escape(f"hidden_layer_sizes={layers}")):
            model.fit(X, y)


PANDAS_TYPES = ["category", "Int64", "Float32", "boolean", object]


def flags(values, dtype, missing=False):
    """0 and 1 in a column of the dtype."""
    column = pd.Series((values > 0).astype(int)).astype(dtype)
    if missing:
        column.iloc[3] = pd.NA if dtype is object else None
    return column


@pytest.mark.parametrize("dtype", PANDAS_TYPES)
@pytest.mark.parametrize("copies", [1, 20])
def test_pandas_features_are_read_as_numbers_or_as_missing(X, y, dtype, copies):
    X, y = np.tile(X, (copies, 1)), np.tile(y, copies)
    clean, typed, spoilt = (
        pd.DataFrame({"a": flags(X[:, 0], *kind), "b": flags(X[:, 1], int)})
        for kind in ([float], [dtype], [dtype, True])
    )
    model, expected = (MLPRegressor(max_iter=2, **SMALL).fit(each, y) for each in (typed, clean))
    np.testing.assert_array_equal(model.predict(typed), expected.predict(clean))
    for call in (
        lambda: model.fit(spoilt, y),
        lambda: model.fit(typed, y, X_val=spoilt, y_val=y),
        lambda: model.partial_fit(spoilt, y),
        lambda: model.predict(spoilt),
        lambda: model.embed(spoilt),
        lambda: fit_many([model], spoilt, y),
    ):
        with pytest.raises(ValueError, match="X contains NaN"):
            call()


def test_masked_values_and_missing_times_are_refused(X, y):
    times = pd.DataFrame({"wait": pd.to_timedelta(np.where(y > 1, np.nan, y), "s")})
    for rows, targets in [(np.ma.masked_less(X, 0), y), (X, np.ma.masked_less(y, 0)), (times, y)]:
        with pytest.raises(ValueError, match="missing value"):
            MLPRegressor().fit(rows, targets)


@pytest.mark.parametrize("dtype", PANDAS_TYPES[:-1])
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize("columns", [1, 2])
def test_pandas_targets_are_read_as_numbers_or_as_missing(X, dtype, kind, columns):
    clean, typed, spoilt = (
        pd.concat([flags(X[:, 0], *how), flags(X[:, 1], int)][:columns], axis=1).squeeze()
        for how in ([int], [dtype], [dtype, True])
    )
    model, expected = (kind(max_iter=2, **SMALL).fit(X, each) for each in (typed, clean))
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    assert model.score(X, typed) == expected.score(X, clean)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(X, spoilt)


def test_sparse_input_is_never_made_dense():
    table = sparse.random_array((4000, 50_000), density=2e-4, format="csr", rng=0)
    labels = np.arange(4000) % 3
    MLPClassifier(2, max_iter=1).fit(table[:9], labels[:9]).predict(table[:9])  # compile
    tracemalloc.start()
    MLPClassifier(2, max_iter=1, early_stopping=True).fit(table, labels).predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 50_000 * 8 / 4  # a quarter of one dense batch


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": -1},
        {"activation": "mish"},
        {"hidden_layer_sizes": (4, 0)},
        {"batch_size": 2.5},
        {"dtype": int},
        {"alpha": [1]},
        {"shuffle": 1},
        {"max_iter": 1.0},
    ],
)
def test_a_bad_parameter_is_named(X, y, bad):
    model = MLPRegressor(max_iter=1).fit(X, y).set_params(**bad)
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.fit(X, y)


def test_pipelines_searches_and_calibration(X, y):
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**SMALL))
    grid = {"mlpclassifier__alpha": [1e-4, 1e3]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=3).fit(X, y > 0)
    assert search.best_params_ == {"mlpclassifier__alpha": 1e-4}
    assert CalibratedClassifierCV(pipeline, cv=3).fit(X, y > 0).score(X, y > 0) > 0.9


def test_assigned_arrays_stay_the_model(X, y):
    model = MLPRegressor(**SMALL).fit(X, y)
    own, held = model.coefs_[0].copy(), model.intercepts_
    model.coefs_[0] = own
    for value in (0.0, 1.0, 2.0):
        own[:], held[1] = value, np.array([value])
        np.testing.assert_allclose(model.predict(X), by_hand(model, X))
        assert model.coefs_[0] is own and model.intercepts_ is held


def test_out_activation_can_be_changed_for_logits(X, y):
    model = MLPClassifier(**SMALL).fit(X, np.digitize(y, [-1, 1]))
    expected, model.out_activation_ = model.predict_proba(X), "identity"
    np.testing.assert_allclose(special.softmax(model.predict_proba(X), axis=1), expected)


def test_a_subclass_keeps_its_attributes_and_its_fit(X, y):
    class Shifted(MLPRegressor):
        def fit(self, X, y):
            self.shift_ = y.mean()
            return super().fit(X, y - self.shift_)

        def predict(self, X):
            return super().predict(X) + self.shift_

    expected = Shifted(**SMALL).fit(X, y + 100).predict(X)
    np.testing.assert_allclose(expected, y + 100, atol=0.5)
    np.testing.assert_array_equal(fit_many([Shifted(**SMALL)], X, y + 100)[0].predict(X), expected)


def test_early_stopping_on_one_validation_row_watches_the_loss(X, y):
    models = [
        MLPRegressor(early_stopping=True, early_stopping_metric=metric, **SMALL)
        for metric in ("score", "loss")
    ]
    np.testing.assert_array_equal(
        *(m.fit(X, y, X_val=X[:1], y_val=y[:1]).predict(X) for m in models)
    )


def test_targets_that_float32_cannot_resolve_warn(X, y):
    with pytest.warns(UserWarning, match="float64"):
        MLPRegressor(dtype="float32", **SMALL).fit(X, y + 1e8)


def test_multilabel_partial_fit_takes_its_targets_as_classes(X):
    model = MLPClassifier(verbose=np.False_, momentum=np.int64(1), n_iter_no_change=np.int8(127))
    assert model.partial_fit(X, X > 0, classes=X > 0).partial_fit(X, X > 0, classes=X > 0).t_ == 120
