"""What a released numbann has pickled opens, predicts the same and goes on training."""

import pickle
from pathlib import Path

import numpy as np
import pytest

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
