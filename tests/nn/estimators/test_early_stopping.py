"""Early stopping while accuracy has yet to beat a constant guess's."""

import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from numbann import MLPClassifier
from numbann.estimators.stochastic import guess_accuracy
from numbann.kernels.operands import Data
from numbann.kernels.steps import RUNNING, VALIDATION_SCORE, Settings, State, close_epoch

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 8))
RISK = 0.5 * X[:, :2] + rng.normal(size=(3000, 2))
IS_RARE = np.quantile(RISK, 0.95) < RISK
TARGETS = {
    "binary": IS_RARE[:, 0],
    "multiclass": np.where(IS_RARE[:, 0], 1, 2 * IS_RARE[:, 1]),
    "multilabel": IS_RARE.astype(int),
}


@pytest.mark.parametrize("given", ["nothing", "weights", "X_val"])
@pytest.mark.parametrize("target", TARGETS)
def test_a_rare_class_is_learnt(host_backend, target, given):
    y, settings = TARGETS[target], {"backend": host_backend, "dtype": "float32", "random_state": 0}
    extras = {
        "nothing": {},
        "weights": {"sample_weight": 0.1 + np.arange(2500) % 7},
        "X_val": {"X_val": X[:500], "y_val": y[:500]},
    }[given]
    model, by_loss = (
        MLPClassifier(32, early_stopping=True, early_stopping_metric=metric, **settings)
        for metric in ("score", "loss")
    )
    for each in model, by_loss:
        each.fit(X[500:], y[500:], **extras)
    assert model.n_iter_ == by_loss.n_iter_
    assert model.best_validation_score_ == by_loss.best_validation_score_
    np.testing.assert_array_equal(model.network_.params, by_loss.network_.params)
    chance = model.predict_proba(X)[:, 0 if target == "multilabel" else 1]
    assert roc_auc_score(IS_RARE[:, 0], chance) > 0.65


def test_a_guess_is_the_heaviest_answer_among_the_rows_in_use():
    labels = np.array([[1, 0, 1], [0, 1, 1], [1, 0, 1], [0, 0, 0], [1, 0, 0]], float)
    weight, rows = np.array([1, 3, 1, 4, 1.0]), np.array([0, 1, 2])
    assert guess_accuracy(Data(labels, labels)) == 2 / 5
    assert guess_accuracy(Data(labels, labels, weight)) == 4 / 10
    assert guess_accuracy(Data(labels, labels, weight, rows)) == 3 / 5
    assert guess_accuracy(Data(labels, np.array([[2], [0], [2], [2], [1.0]]))) == 3 / 5


def best_and_last_epoch(scores, losses, guess):
    rules = {"watch": VALIDATION_SCORE, "patience": 2, "tol": 0.05, "guess_score": guess}
    settings, state, best = Settings(epochs=99, rows=1, validation_weight=1, **rules), State(), None
    for score, loss in zip(scores, losses, strict=True):
        if state.status == RUNNING and close_epoch(settings, state, np.empty(4), loss, score):
            best = state.epoch
    return best, state.epoch


@pytest.mark.parametrize(
    ("scores", "losses", "expected", "by_score_alone"),
    [
        ([0.5] * 7, [9, 8, 7, 6, 7, 7, 7], (4, 6), (1, 3)),
        # A late, narrow win over the guess does not end the run at once.
        ([0.5, 0.5, 0.5, 0.51, 0.5, 0.5, 0.5], [9, 8, 7, 6, 5, 4, 3], (4, 5), (1, 3)),
        # A score that passes the guess in time goes as scikit-learn's, whatever the loss does.
        ([0.1, 0.3, 0.5, 0.7, 0.5, 0.5, 0.5], [1, 2, 3, 4, 3, 2, 1], (4, 6), (4, 6)),
        ([0.49, 0.5, 0.51, 0.9, 0.9, 0.9, 0.9], [9, 8, 7, 6, 5, 4, 3], (3, 3), (3, 3)),
    ],
)
def test_the_rule(scores, losses, expected, by_score_alone):
    assert best_and_last_epoch(scores, losses, 0.5) == expected
    assert best_and_last_epoch(scores, losses, -math.inf) == by_score_alone
