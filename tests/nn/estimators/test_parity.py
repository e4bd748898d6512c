"""The same `random_state` gives scikit-learn's model."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn import neural_network
from sklearn.base import is_classifier

import numbann

rng = np.random.RandomState(0)
X = rng.randn(450, 7)
Z = X @ rng.randn(7, 3) / 3
TARGETS = {
    "binary": ("MLPClassifier", np.where(Z[:, 0] > 0, "yes", "no"), {}),
    "multiclass": ("MLPClassifier", Z.argmax(axis=1) * 5, {}),
    "multilabel": ("MLPClassifier", (Z > 0).astype(int), {}),
    "regression": ("MLPRegressor", Z[:, 0], {}),
    "multioutput": ("MLPRegressor", Z, {}),
    "poisson": ("MLPRegressor", rng.poisson(np.exp(Z[:, :2] / 2)), {"loss": "poisson"}),
}
SETTINGS = {
    "adam": {},
    "sgd": {"solver": "sgd", "activation": "tanh"},
    "plain": {"solver": "sgd", "nesterovs_momentum": False, "shuffle": False, "alpha": 0.5},
    "invscaling": {"solver": "sgd", "learning_rate": "invscaling", "activation": "identity"},
    "adaptive": {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 2},
    "stalls": {"activation": "logistic", "tol": 0.01, "n_iter_no_change": 3, "batch_size": 7},
    "early": {"early_stopping": True, "tol": 0.02, "n_iter_no_change": 4},
}


def skip_before(minor, lacking):
    if int(sklearn.__version__.split(".")[1]) < minor:
        pytest.skip(f"this scikit-learn has no {lacking} to compare with")


def pair(target, **settings):
    name, y, extra = TARGETS[target]
    settings = {"hidden_layer_sizes": (17, 9), "max_iter": 20, "random_state": 3} | extra | settings
    unscaled = {"scale_target": False} if name == "MLPRegressor" else {}
    return (
        getattr(numbann, name)(**settings, **unscaled),
        getattr(neural_network, name)(**settings),
        y,
    )


def assert_same_model(ours, theirs):
    for a, b in zip(
        ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-8)
    for name, expected in vars(theirs).items():
        if name.endswith("_") and name not in ("coefs_", "intercepts_"):
            if np.asarray(expected).dtype.kind == "f":
                np.testing.assert_allclose(getattr(ours, name), expected, 1e-8, err_msg=name)
            else:
                np.testing.assert_array_equal(getattr(ours, name), expected, err_msg=name)
    for method in ("predict_proba", "predict_log_proba", "predict"):
        if hasattr(theirs, method):
            actual, expected = getattr(ours, method)(X), getattr(theirs, method)(X)
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8)
            else:
                np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("target", TARGETS)
def test_fit(target, settings):
    if target == "poisson":
        skip_before(7, "Poisson loss")
    if (target, settings) == ("binary", "early"):
        skip_before(9, "early stopping on text labels")
    ours, theirs, y = pair(target, **SETTINGS[settings])
    if settings == "early" and is_classifier(ours):  # to beat a constant guess within its patience
        ours.learning_rate_init = theirs.learning_rate_init = 0.02
    assert_same_model(ours.fit(X, y), theirs.fit(X, y))


@pytest.mark.parametrize("settings", ["adam", "invscaling"])
@pytest.mark.parametrize("target", ["multiclass", "multioutput"])
@pytest.mark.parametrize("start_with_fit", [False, True])
def test_partial_fit(target, settings, start_with_fit):
    ours, theirs, y = pair(target, batch_size=16, **SETTINGS[settings])
    extra = {"classes": np.unique(y)} if target == "multiclass" else {}
    for each in (ours, theirs):
        if start_with_fit:
            each.fit(X, y)
        for start in range(0, 400, 50):
            each.partial_fit(X[start : start + 50], y[start : start + 50], **extra)
    assert_same_model(ours, theirs)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_sparse_input(backend):
    ours, theirs, y = pair("multiclass", early_stopping=True)
    table = sparse.csc_array(X * (X > 0.5))
    assert_same_model(ours.set_params(backend=backend).fit(table, y), theirs.fit(table, y))
    np.testing.assert_allclose(ours.predict_proba(table), theirs.predict_proba(table), atol=1e-8)


def test_a_generator_is_left_where_scikit_learn_leaves_it():
    ours, theirs, y = pair("binary", random_state=None, **SETTINGS["stalls"])
    draws = []
    for each in (ours, theirs):
        np.random.seed(5)
        each.fit(X, y)
        draws.append(np.random.rand())
    assert_same_model(ours, theirs)
    assert draws[0] == draws[1]


def test_lbfgs_takes_the_same_first_steps():
    ours, theirs, y = pair("multiclass", solver="lbfgs", max_iter=5, alpha=0.3)
    assert_same_model(ours.fit(X, y), theirs.fit(X, y))


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_constructor_parameters_and_defaults(name):
    if name == "MLPRegressor":
        skip_before(7, "loss parameter")
    ours, theirs = (
        inspect.signature(getattr(each, name)).parameters for each in (numbann, neural_network)
    )
    for parameter in theirs.values():
        assert (ours[parameter.name].default, ours[parameter.name].kind) == (
            parameter.default,
            parameter.kind,
        )
    positional = [key for key, value in theirs.items() if value.kind != value.KEYWORD_ONLY]
    assert list(ours)[: len(positional)] == positional


@pytest.mark.parametrize("function", ["identity", "logistic", "tanh", "relu", "exp", "softmax"])
@pytest.mark.parametrize(
    "target", ["binary", "multiclass", "multilabel", "regression", "multioutput"]
)
@pytest.mark.filterwarnings("ignore:.* encountered in log")
def test_an_edited_out_activation(target, function):
    if function == "exp":
        skip_before(7, "exp output")
    ours, theirs, y = pair(target, learning_rate_init=0.01, max_iter=3)
    ours.fit(X, y), theirs.fit(X, y)
    hidden = ours.embed(X)
    ours.out_activation_ = theirs.out_activation_ = function
    if function == "softmax" and ours.n_outputs_ == 1:
        with pytest.raises(ValueError, match="softmax' needs 2 or more outputs"):
            ours.predict(X)
        return
    for each in (ours, pickle.loads(pickle.dumps(ours))):
        assert_same_model(each, theirs)
        np.testing.assert_array_equal(each.embed(X), hidden)
