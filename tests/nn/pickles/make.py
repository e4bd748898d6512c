"""Made the pickles beside it, under commit 4f6198d and scikit-learn 1.9. Never make them again.

`expected.npz` has what that release predicted, before and after one more step of training.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from numbann import MLPClassifier, MLPGridSearchCV, MLPRegressor, Network

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
frame = pd.DataFrame(X, columns=["a", "b", "c"])
index = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
labels = np.array(["low", "middle", "high"])[index]
flags = (X[:, :2] > 0).astype(int)
values = 1000 + 50 * X[:, 0] + 20 * X[:, 1] ** 2


def examples(name):
    """The X and y of the pickle with this name."""
    return {
        "network": (X, index),
        "classifier": (frame, labels),
        "multilabel": (X, flags),
        "regressor": (X, values),
        "streamed": (X, X[:, 0] - X[:, 1]),
        "grid_search": (X, labels),
    }[name]


def outputs(model, X):
    if isinstance(model, Network):
        return model.forward(X)
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def go_on(model, X, y):
    """Train a little more, and return the model that has learnt."""
    if isinstance(model, Network):
        model.fit(X, y, epochs=1, batch_size=16)
        return model
    return getattr(model, "best_estimator_", model).partial_fit(X, y)


if __name__ == "__main__":
    small = {"hidden_layer_sizes": (4,), "max_iter": 20, "batch_size": 16, "random_state": 0}
    models = {
        "network": Network([3, 4, 3], "tanh", random_state=0),
        "classifier": MLPClassifier(**small),
        "multilabel": MLPClassifier(**small, solver="sgd", learning_rate="invscaling"),
        "regressor": MLPRegressor(**small),
        "streamed": MLPRegressor(**small),
        "grid_search": MLPGridSearchCV(MLPClassifier(**small), {"alpha": [1e-4, 1]}, cv=2),
    }
    folder, expected = Path(__file__).parent, {}
    for name, model in models.items():
        rows, y = examples(name)
        (model.partial_fit if name == "streamed" else model.fit)(rows, y)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = outputs(model, rows)
        expected[f"{name}_later"] = outputs(go_on(model, rows, y), rows)
    np.savez(folder / "expected.npz", **expected)
