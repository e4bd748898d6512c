"""The first tabular models in format version 2, which every later release must open.

Each was fitted on `mixed(250)` with effort=0.1. Never write these files again.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

from numbann import TabularClassifier, TabularRegressor
from tests.nn.tabular.tables import mixed

FOLDER = Path(__file__).parent / "released"
MODELS = {
    "regressor": (TabularRegressor, "predict_interval"),
    "classifier": (TabularClassifier, "predict_proba"),
}


@pytest.mark.parametrize("suffix", [".npz", ".pickle"])
@pytest.mark.parametrize("name", MODELS)
def test_it_opens_and_predicts_the_same(name, suffix):
    (kind, method), path = MODELS[name], FOLDER / (name + suffix)
    model = kind.load(path) if suffix == ".npz" else pickle.loads(path.read_bytes())
    with np.load(FOLDER / "expected.npz") as expected:
        predicted = getattr(model, method)(mixed(20, seed=1)[0])
        np.testing.assert_allclose(predicted, expected[name], atol=1e-4)
