"""Rows that are not independent: copies, counts, groups and periods."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss

from numbann import TabularClassifier, TabularRegressor
from numbann.tabular import recipe, rows
from tests.nn.tabular.tables import coverage, mixed, rmse


def noisy(count, seed=0):
    """Its best R² is 0.5."""
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(count, 6)).round(1)
    return X, X[:, 0] + draw.normal(size=count)


def visits(patients, seed=0):
    """Eight rows for each patient, whose height gives them away and whose luck is the same."""
    draw = np.random.default_rng(seed)
    patient = np.arange(patients).repeat(8)
    height, dose, luck = draw.normal(size=(3, patients))[:, patient]
    X = pd.DataFrame({"height": height, "dose": dose, "pulse": draw.normal(size=len(patient))})
    return X, dose + luck + 0.1 * draw.normal(size=len(patient)), patient + 1000 * seed


@pytest.mark.parametrize("copies", [2, 50])
def test_copies_change_neither_the_score_nor_the_intervals(copies):
    X, y = noisy(300)
    model = TabularRegressor(random_state=0).fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert 0.35 < model.oof_score_ < 0.55
    assert 0.86 < coverage(model, *noisy(3000, seed=1)) < 0.95


@pytest.mark.filterwarnings("error")
def test_a_warning_for_copies_that_a_row_number_hides():
    X, y = noisy(300)
    model, copied = TabularRegressor(effort=0.1), np.r_[:300, :100]
    with pytest.warns(UserWarning, match="Column 6 .* 100 rows"):
        model.fit(np.column_stack([X[copied], np.arange(400)]), y[copied])
    measured = np.random.default_rng(1).normal(size=300)
    with pytest.warns(UserWarning, match="Column 1 .* 100 rows"):
        model.fit(np.column_stack([measured[copied], np.arange(400)]), y[copied] > 0)
    model.fit(np.column_stack([X[:, :2] > 0, np.arange(300)]), y > 0)  # equal by chance


@pytest.mark.filterwarnings("error")
def test_a_warning_for_validation_rows_that_training_has_too():
    X, y = noisy(300)
    model = TabularRegressor(effort=0.1)
    with pytest.warns(UserWarning, match="50 of the 100 rows of X_val"):
        model.fit(X[:250], y[:250], X_val=X[200:], y_val=y[200:])
    model.fit(X[:200] > 0, y[:200] > 0, X_val=X[200:] > 0, y_val=y[200:] > 0)  # equal by chance


def test_copies_give_the_model_of_weights():
    X, y = noisy(300)
    counts = np.where(y > 1.5, 9, 1)
    copied = TabularClassifier(random_state=0).fit(X.repeat(counts, 0), y.repeat(counts) > 1.5)
    weighted = TabularClassifier(random_state=0).fit(X, y > 1.5, counts)
    assert_allclose(copied.predict_proba(X), weighted.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("unit", [1, 10**7])
def test_counts_give_the_model_of_the_rows(unit):
    X = pd.DataFrame({"plan": list("aabbcc"), "price": [5, 5, 9, 9, 7, 7]})
    y, counts = np.tile([0, 1], 3), np.array([901, 99, 500, 500, 200, 800])
    model = TabularClassifier(random_state=0).fit(X, y, unit * counts)
    assert_allclose(model.predict_proba(X[::2])[:, 1], [0.1, 0.5, 0.8], atol=0.03)
    if unit == 1:
        of_rows = TabularClassifier(random_state=0).fit(
            X.loc[X.index.repeat(counts)], y.repeat(counts)
        )
        assert_allclose(of_rows.predict_proba(X), model.predict_proba(X), atol=1e-3)


def training_rows(X, y, weight=None):
    weight = np.ones(len(y)) if weight is None else weight
    given = rows.Given(X.T.astype(float), y, weight, weight, None)
    return len(rows.arrange(given, np.ones(X.shape[1], bool), are_classes=True).source)


def test_rows_that_are_equal_by_chance_stay_apart_but_not_their_copies():
    draw = np.random.default_rng(0)
    X, y = draw.integers(4, size=(1000, 5)), (draw.random(1000) < 0.1).astype(int)
    assert training_rows(X, y) == 1000
    assert training_rows(X.repeat(3, axis=0), y.repeat(3)) == 1000
    assert training_rows(X, y, draw.integers(500, 900, 1000).astype(float)) == 1000  # a survey's
    oversampled = np.append(np.arange(1000), draw.choice(np.flatnonzero(y), 800))
    assert 980 < training_rows(X[oversampled], y[oversampled]) < 1030


def test_a_default_row_that_fills_the_table_does_not_spoil_the_rest():
    X, y = noisy(500)
    model = TabularRegressor(random_state=0)
    model.fit(np.vstack([X, np.zeros((1000, 6))]), np.append(y, np.full(1000, -2)))
    assert model.predict(np.zeros((1, 6))) == pytest.approx(-2, abs=0.1)
    assert model.oof_score_ > 0.6


def test_a_target_that_the_level_decides_is_learnt():
    level = np.arange(4000) % 80
    y = np.random.default_rng(0).normal(size=80)[level]
    X = pd.DataFrame({"level": level}).astype("category")
    assert TabularRegressor(random_state=0).fit(X, y).oof_score_ > 0.99


@pytest.mark.parametrize("has_id", [False, True])
def test_with_groups_the_score_and_the_intervals_hold_for_new_groups(has_id):
    (X, y, patient), (X_new, y_new, new_patient) = visits(200), visits(500, seed=1)
    if has_id:
        X["id"], X_new["id"] = pd.Categorical(patient), pd.Categorical(new_patient)
    model = TabularRegressor(random_state=0).fit(X, y, groups=[f"no. {k}" for k in patient])
    assert 0.3 < model.oof_score_ < 0.6 and model.score(X_new, y_new) > 0.4  # 0.5 is the best
    assert 0.85 < coverage(model, X_new, y_new) < 0.96


def test_no_fold_of_a_fit_cuts_a_group(monkeypatch):
    X, y, patient = visits(40)
    honest_training, cuts = recipe.train_members, []

    def watched_training(X, task, plan, *arguments):
        ensemble, fold = honest_training(X, task, plan, *arguments)
        cuts.append(plan.probes + len(set(zip(task.group, fold, strict=True))) - 40)
        return ensemble, fold

    monkeypatch.setattr(recipe, "train_members", watched_training)
    model = TabularRegressor(random_state=0).fit(X, y, groups=patient)
    assert len(cuts) >= 3 and not any(cuts)
    backwards = TabularRegressor(random_state=0).fit(X[::-1], y[::-1], groups=patient[::-1])
    assert_array_equal(backwards.predict(X), model.predict(X))


def test_undeclared_groups_serve_both_known_and_new_ones(tmp_path):
    (X, y, _), (X_new, y_new, _) = visits(200), visits(500, seed=1)
    model = TabularClassifier(random_state=0).fit(X[::2], y[::2] > 0)
    assert log_loss(y_new > 0, model.predict_proba(X_new)) < 0.56  # a constant has 0.69
    assert log_loss(y[1::2] > 0, model.predict_proba(X[1::2])) < 0.4

    both = pd.concat([X[:5], X_new[:5]])
    expected = np.vstack([model.predict_proba(X[:5]), model.predict_proba(X_new[:5])])
    model.save(tmp_path / "model")
    for each in (
        model,
        TabularClassifier.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_allclose(each.predict_proba(both), expected, atol=1e-6)


def test_a_new_level_is_not_taken_for_one_far_rarer_than_any_known():
    draw = np.random.default_rng(0)
    school = np.repeat(np.arange(100), draw.integers(30, 50, 100))
    y = np.bincount(school)[school] / 15 + draw.normal(size=len(school))
    model = TabularRegressor(random_state=0).fit(
        pd.DataFrame({"school": pd.Categorical(school)}), y
    )
    new = model.predict(pd.DataFrame({"school": [100]}))
    assert 1.7 < new[0] < 3.3  # the known schools' means are from 2 to 3.3


def test_intervals_hold_for_new_undeclared_groups():
    model = TabularRegressor(random_state=0).fit(*visits(200)[:2])
    assert 0.85 < coverage(model, *visits(500, seed=1)[:2]) < 0.96


def test_validation_rows_decide_the_intervals():
    X, y = noisy(3000)
    y[1000:] += 2 * np.random.default_rng(1).normal(size=2000)
    model = TabularRegressor(random_state=0)
    model.fit(X[:1000], y[:1000], X_val=X[1000:2000], y_val=y[1000:2000])
    assert 0.87 < coverage(model, X[2000:], y[2000:]) < 0.93


def test_validation_rows_decide_the_calibration():
    draw = np.random.default_rng(0)
    X = draw.normal(size=(4000, 2))
    truth = expit(X[:, 0] * np.where(np.arange(4000) < 2000, 3, 1))
    y = np.where(draw.random(4000) < truth, "yes", "no")
    model = TabularClassifier(random_state=0)
    model.fit(X[:2000], y[:2000], X_val=X[2000:], y_val=y[2000:])
    assert np.abs(model.predict_proba(X[2000:])[:, 1] - truth[2000:]).mean() < 0.04


def test_validation_rows_decide_the_stopping():
    X = np.random.default_rng(0).uniform(-2, 2, (1500, 2))
    fine_detail = np.sin(4 * X[:, 0] * X[:, 1])  # which holds only in the training period
    model = TabularRegressor(random_state=0)
    model.fit(X[:1000], (X[:, 0] + fine_detail)[:1000], X_val=X[1000:], y_val=X[1000:, 0])
    assert rmse(model, X[1000:], X[1000:, 0]) < 0.5 * fine_detail.std()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [1, 2]}, "one label for each of the 30 rows"),
        ({"groups": ["a"] * 30}, "only 1 group"),
        ({"groups": [None, *range(29)]}, "groups is missing.*position 0"),
        ({"X_val": mixed(5)[0]}, "together"),
        ({"X_val": mixed(5)[0], "y_val": [0]}, "each of the 5 rows of X_val"),
        ({"X_val": mixed(5)[0].drop(columns="size"), "y_val": [0] * 5}, "X_val.*'size'"),
        ({"X_val": mixed(5)[0], "y_val": [0, 1, 7, 0, 1]}, "y_val has classes that y lacks: 7"),
    ],
)
def test_bad_groups_and_validation_rows_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        TabularClassifier().fit(mixed(30)[0], [0, 1] * 15, **arguments)
