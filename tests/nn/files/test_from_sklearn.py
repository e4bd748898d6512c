import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

import numbann
from numbann import Network
from tests.problems import DTYPES, assert_close, python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
SMALL = {"hidden_layer_sizes": (6, 5), "max_iter": 9, "learning_rate_init": 0.05, "random_state": 0}
TEXT = np.array(["z", "x", "y"])[np.digitize(X[:, 0], [-0.5, 0.5])]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("y", [X[:, 0], X[:, :2]], ids=["one target", "two"])
def test_a_regressor(y, activation, dtype, host_backend):
    rows = X.astype(dtype)
    mlp = MLPRegressor(activation=activation, **SMALL).fit(rows, y.astype(dtype))
    net = Network.from_sklearn(mlp, host_backend)
    assert (net.dtype, net.backend, net.feature_names) == (dtype, host_backend, None)
    assert_close(net.predict(rows), mlp.predict(rows), dtype)


@pytest.mark.skipif("loss" not in MLPRegressor().get_params(), reason="needs scikit-learn 1.7")
def test_a_poisson_regressor():
    mlp = MLPRegressor(loss="poisson", **SMALL).fit(X, np.exp(X[:, 0]))
    net = Network.from_sklearn(mlp)
    assert (net.output, net.loss) == ("exp", "poisson")
    assert_close(net.predict(X), mlp.predict(X), "float64")


@pytest.mark.parametrize(("y", "columns"), [(TEXT, 3), (np.where(TEXT == "x", 7, -2), 1)])
def test_a_classifier_predicts_indices_of_its_classes(y, columns):
    mlp = MLPClassifier(**SMALL).fit(X, y)
    net = Network.from_sklearn(mlp)
    assert_close(net.forward(X), mlp.predict_proba(X)[:, -columns:], "float64")
    np.testing.assert_array_equal(mlp.classes_[net.predict(X)], mlp.predict(X))


def test_a_multilabel_classifier():
    mlp = MLPClassifier(**SMALL).fit(X, X > 0)
    net = Network.from_sklearn(mlp)
    assert_close(net.forward(X), mlp.predict_proba(X), "float64")
    np.testing.assert_array_equal(net.predict(X), mlp.predict(X))


@pytest.mark.parametrize("kind", [MLPRegressor, numbann.MLPRegressor])
@pytest.mark.parametrize("output", ["identity", "relu", "tanh", "logistic"])
def test_a_copy_has_the_column_names_and_any_edited_output(kind, output):
    mlp = kind(**SMALL).fit(FRAME, X[:, :2])
    mlp.out_activation_ = output
    net, expected = Network.from_sklearn(mlp), mlp.predict(FRAME)
    mlp.coefs_[0][...] = 0
    assert_close(net.forward(FRAME[["c", "a", "b"]]), expected, "float64")


def test_no_hidden_layer():
    mlp = MLPRegressor(**SMALL | {"hidden_layer_sizes": ()}).fit(X, X[:, 0])
    assert_close(Network.from_sklearn(mlp).predict(X), mlp.predict(X), "float64")


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier, numbann.MLPClassifier])
def test_an_unfitted_estimator_is_refused(kind):
    with pytest.raises(NotFittedError):
        Network.from_sklearn(kind())


def test_a_pipeline_and_broken_weights_are_refused():
    mlp = MLPRegressor(**SMALL).fit(X, X[:, 0])
    with pytest.raises(TypeError, match=r"not Pipeline.*last step"):
        Network.from_sklearn(make_pipeline(mlp))
    mlp.coefs_[1][0, 0] = np.nan
    with pytest.raises(ValueError, match="a layer contains NaN"):
        Network.from_sklearn(mlp)


def test_pytorch_is_never_imported():
    code = """
        import sys, numbann
        try:
            numbann.Network.from_torch("model.pt")
        except TypeError as error:
            print(error, "torch" in sys.modules)
    """
    assert python("-c", code) == "module must be a torch.nn.Sequential, not str False\n"
