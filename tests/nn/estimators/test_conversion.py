"""skl2onnx converts the estimators, and ONNX Runtime then gives their predictions."""

from functools import partial

import numpy as np
import onnx
import pandas as pd
import pytest
from onnxruntime import InferenceSession
from skl2onnx import to_onnx
from sklearn import neural_network
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from numbann import MLPClassifier, MLPRegressor
from numbann.kernels.formulas import ACTIVATIONS

X = np.random.RandomState(0).randn(60, 3).astype(np.float32)
index = np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5])
SMALL = {
    "hidden_layer_sizes": (6, 5),
    "max_iter": 15,
    "learning_rate_init": 0.03,
    "random_state": 0,
}
LABELS = {
    "integers": 2**40 * index - 3,
    "unsigned": index.astype(np.uint8),
    "floats": 2.0 * index,
    "booleans": index > 0,
    "text": np.array(["a", "é", "c"])[index],
    "objects": np.array(["no", "yes"], object)[index % 2],
    "one class": np.full(60, 4),
    "multilabel": (X > 0).astype(int),
    "two labels": (X[:, :2] > 0).astype(int),
}

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def run(model, X, **options):
    """The converted model's outputs, by name."""
    proto = to_onnx(model, X[:1], options=options or None)
    onnx.checker.check_model(proto, full_check=True)
    session = InferenceSession(proto.SerializeToString())
    feed = {"X": X} if isinstance(X, np.ndarray) else {name: X[[name]].to_numpy() for name in X}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_close(actual, expected, dtype):
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    tolerance = 1e-5 if dtype == np.float32 else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@each_dtype
@pytest.mark.parametrize("labels", LABELS)
def test_labels_and_probabilities(labels, dtype):
    rows = X.astype(dtype)
    model = make_pipeline(StandardScaler(), MLPClassifier(**SMALL)).fit(rows, LABELS[labels])
    plain, zipped = run(model, rows, zipmap=False), run(model, rows)
    for predicted in (plain["label"], zipped["output_label"]):
        np.testing.assert_array_equal(predicted, model.predict(rows))
    assert_close(plain["probabilities"], model.predict_proba(rows), dtype)
    by_class = [[row[each] for each in model.classes_] for row in zipped["output_probability"]]
    np.testing.assert_allclose(by_class, model.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize("y", [5 * index, LABELS["text"]], ids=["integers", "text"])
@pytest.mark.parametrize(
    "options",
    [{}, {"zipmap": False}, {"zipmap": "columns"}, {"zipmap": False, "output_class_labels": True}],
)
def test_options_give_the_outputs_of_scikit_learns_class(y, options):
    class Unseen(MLPClassifier):
        """skl2onnx meets a class for the first time by another way than later."""

    model = Unseen(**SMALL).fit(X, y)
    expected = run(neural_network.MLPClassifier(**SMALL).fit(X, y), X, **options)
    for _ in range(2):
        outputs = run(model, X, **options)
        assert list(outputs) == list(expected)
        for name, values in outputs.items():
            ours, theirs = pd.DataFrame(values), pd.DataFrame(expected[name])
            pd.testing.assert_frame_equal(ours, theirs, check_exact=False, atol=1e-4)


def test_class_indices_in_the_place_of_labels():
    model = MLPClassifier(**SMALL).fit(X, LABELS["text"])
    indices = run(model, X, zipmap=False, nocl=True)["label"]
    np.testing.assert_array_equal(model.classes_[indices], model.predict(X))


@each_dtype
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "quantile", "poisson"])
@pytest.mark.parametrize("targets", [1, 2])
def test_regression(loss, targets, dtype):
    rows, y = X.astype(dtype), np.exp(X[:, :targets]).squeeze()
    model = make_pipeline(StandardScaler(), MLPRegressor(loss, **SMALL)).fit(rows, y)
    assert_close(run(model, rows)["variable"], model.predict(rows).reshape(60, -1), dtype)


@each_dtype
@pytest.mark.parametrize("activation", ["logistic", *ACTIVATIONS])
def test_activations(activation, dtype):
    rows = X.astype(dtype)
    model = MLPRegressor(activation=activation, **SMALL).fit(rows, X[:, :2])
    assert_close(run(model, rows)["variable"], model.predict(rows), dtype)


def test_a_frame_and_an_edited_output():
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    model = MLPRegressor(**SMALL).fit(table, X[:, :2])
    model.out_activation_ = "tanh"
    assert_close(run(model, table)["variable"], model.predict(table), np.float32)


@pytest.mark.parametrize("zipmap", [True, False])
def test_a_grid_search(zipmap):
    search = GridSearchCV(MLPClassifier(**SMALL), {"alpha": [0, 1]}, cv=2).fit(X, index)
    labels, probabilities = run(search, X, zipmap=zipmap).values()
    np.testing.assert_array_equal(labels, search.predict(X))
    np.testing.assert_allclose(pd.DataFrame(probabilities), search.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "ensemble"),
    [
        (MLPRegressor, VotingRegressor),
        (MLPClassifier, partial(VotingClassifier, voting="soft", flatten_transform=False)),
    ],
)
def test_several_models_in_one_graph(kind, ensemble):
    kind().onnx_parser()
    members = [(name, kind(activation=name, **SMALL)) for name in ("relu", "tanh")]
    model = ensemble(members).fit(X, index)
    predicted, *_ = run(model, X).values()
    np.testing.assert_allclose(predicted.ravel(), model.predict(X), atol=1e-5)
