"""What a released numbann has pickled opens, predicts the same and goes on training."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import numbann
from tests.nn.pickles.make import examples, go_on, outputs

FOLDER = Path(__file__).parent
NAMES = ["network", "classifier", "multilabel", "regressor", "streamed", "grid_search"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("pickled_again", [False, True])
def test_first_release(name, pickled_again):
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    if pickled_again:
        model = pickle.loads(pickle.dumps(model))
    X, y = examples(name)
    tolerance = 1e-5 if name == "network" else 1e-10  # only the network is float32
    with np.load(FOLDER / "expected.npz") as expected:
        np.testing.assert_allclose(outputs(model, X), expected[name], tolerance)
        later = outputs(go_on(model, X, y), X)
        np.testing.assert_allclose(later, expected[f"{name}_later"], tolerance)


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("numbann"):
            assert name in numbann.__all__ and not module.startswith("numbann.estimators")
        return super().find_class(module, name)


@pytest.mark.parametrize("name", NAMES)
def test_a_new_pickle_names_only_public_classes(name):
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    X, _ = examples(name)
    again = PublicOnly(io.BytesIO(pickle.dumps(model))).load()
    np.testing.assert_array_equal(outputs(again, X), outputs(model, X))


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_a_stream_goes_on_from_a_pickle(loss):
    X, y = examples("regressor")
    model, again = (numbann.MLPRegressor(loss, 4, random_state=0) for _ in range(2))
    for start in [*range(0, 60, 3)] * 2:
        rows = slice(start, start + 3)
        model.partial_fit(X[rows], y[rows])
        again = PublicOnly(io.BytesIO(pickle.dumps(again.partial_fit(X[rows], y[rows])))).load()
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


def test_an_old_estimator_gives_its_network_the_column_names():
    model = pickle.loads((FOLDER / "classifier.pickle").read_bytes())
    assert model.network_.feature_names == ("a", "b", "c")


def test_settings_and_results_that_a_network_of_0_2_0_was_given():
    net = pickle.loads(Path(__file__).with_name("network_with_settings.pickle").read_bytes())
    assert net.settings == [
        numbann.SGD(0.1, momentum=0.5),
        numbann.Adam(numbann.Cosine(0.01), l2=0.1),
        numbann.Uniform(-2, 1),
        numbann.Normal(0, 3),
    ]
    searched, evolved, history = net.results
    assert searched.loss == searched.improvements.loss[-1] >= evolved.loss >= history.loss[-1]


def test_public_classes_are_pickled_by_the_packages_own_name():
    classes = [each for name in numbann.__all__ if isinstance(each := getattr(numbann, name), type)]
    assert {each.__module__ for each in classes} == {"numbann"}
