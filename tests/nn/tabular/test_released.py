"""The first tabular models in format version 2, which every later release must open.

Each was fitted on `mixed(250)` with effort=0.1. Never write these files again.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from numbann import TabularClassifier, TabularRegressor
from tests.nn.tabular.tables import mixed, respelt, spelt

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


@pytest.mark.filterwarnings("error")
def test_it_keeps_its_own_calendar_and_its_exact_levels(tmp_path):
    """Fitted on `spelt(250)`. Its day of the year drifts, and to it "GOOD" is not "Good"."""
    X, expected = spelt(20, seed=1)[0], np.load(FOLDER / "spelt_expected.npy")
    X = pd.concat([X, respelt(X)])
    opened = TabularRegressor.load(FOLDER / "spelt.npz")
    opened.save(tmp_path / "again")
    copies = TabularRegressor.load(tmp_path / "again"), pickle.loads(pickle.dumps(opened))
    for model in opened, *copies:
        np.testing.assert_allclose(model.predict_interval(X), expected, atol=1e-4)
        np.testing.assert_allclose(model.predict_interval(X[-3:]), expected[-3:], atol=1e-4)
        assert model.columns_["kind"].tolist() == [*["category"] * 3, "number", "date"]
