"""Targets that are rare, absurd, quiet or many."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from numbann import TabularClassifier, TabularRegressor
from numbann.tabular import recipe
from tests.nn.tabular.tables import rmse


@pytest.mark.filterwarnings("error")
def test_rare_claims_keep_their_total_and_intervals_stop_at_zero():
    draw = np.random.default_rng(0)
    X = draw.normal(size=(8000, 3))
    y = (draw.random(8000) < 0.004 * np.exp(X[:, 0])) * draw.lognormal(6, 1.5, 8000)
    model = TabularRegressor(random_state=0).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.01)
    assert model.predict_interval(X).min() == 0
    assert TabularRegressor(random_state=0).fit(X, y - 1).predict_interval(X).min() < -1


@pytest.mark.filterwarnings("error")
def test_a_small_segment_keeps_its_large_targets():
    draw = np.random.default_rng(0)
    is_fleet = np.arange(4000) < 15
    X = pd.DataFrame({"fleet": is_fleet, "age": draw.random(4000)})
    y = draw.uniform(1, 2, 4000) * np.where(is_fleet, 500, 1)
    predicted = TabularRegressor(random_state=0).fit(X, y).predict(X[:15])
    assert_allclose(predicted.mean(), y[:15].mean(), rtol=0.1)


@pytest.mark.parametrize(("count", "kind"), [(300, "total"), (15, "total"), (300, "code")])
def test_a_lone_absurd_target_is_pulled_in_and_named(count, kind):
    x = np.linspace(1, 10, count) ** 3
    y = np.insert(x, 7, x.sum() if kind == "total" else -99_999)
    with pytest.warns(UserWarning, match="position 7,"):
        model = TabularRegressor(random_state=0).fit(np.insert(x, 7, np.nan)[:, None], y)
    assert model.score(x[:, None], x) > 0.9


def test_the_total_of_a_few_ratings_is_pulled_in():
    ratings = np.arange(200.0) % 5 + 1
    X, y = np.append(ratings, np.nan)[:, None], np.append(ratings, ratings.sum())
    with pytest.warns(UserWarning, match="position 200,"):
        assert TabularRegressor(random_state=0).fit(X, y).score(X[:200], ratings) > 0.9


@pytest.mark.parametrize("odd", [[-9999] * 8, [99_999, 88_888], [900, 1100, 1300, 3300]])
def test_several_absurd_targets_are_named_and_count_in_full(odd):
    y = np.append(np.linspace(1, 10, 300), odd)
    with pytest.warns(UserWarning, match=f"in {len(odd)} of them.*position 300"):
        model = TabularRegressor(random_state=0, effort=0.1).fit(y[:, None], y)
    assert model.predict(y[:, None]).sum() == pytest.approx(y.sum(), rel=0.01)


def test_classes_that_differ_only_in_case_or_spaces_are_named():
    with pytest.warns(UserWarning, match="' late', 'Late'"):
        TabularClassifier(effort=0.1).fit(np.arange(30)[:, None], ["Late", " late", "paid"] * 10)


def test_labels_of_arrow_and_polars_keep_their_gaps_and_their_values():
    arrow, polars = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    X, model = np.arange(30)[:, None], TabularClassifier(effort=0.1)
    labels = arrow.table({"y": arrow.array(["a", "b", None] * 10).dictionary_encode()})
    for y in labels["y"], labels:
        with pytest.raises(ValueError, match=r"missing .* first at position 2"):
            model.fit(X, X[:, 0] % 2, groups=y)
    with pytest.raises(ValueError, match=r"missing .* first at position 2"):
        model.fit(X, labels["y"])
    assert model.fit(X, polars.Series([3, 4] * 15, dtype=polars.Int128)).classes_.tolist() == [3, 4]


def test_targets_for_another_model_are_refused():
    X = np.arange(200)[:, None]
    with pytest.raises(ValueError, match=r"only one row.*TabularRegressor"):
        TabularClassifier().fit(X, np.arange(200) % 190)
    with pytest.raises(ValueError, match="MultiOutputRegressor"):
        TabularRegressor().fit(X, np.ones((200, 3)))


def test_many_classes_take_little_memory_beyond_their_probabilities():
    y = np.arange(800) % 400
    model = TabularClassifier(random_state=0, effort=0.01).fit(np.arange(800)[:, None], y)
    tracemalloc.start()
    probabilities = model.predict_proba(np.arange(16_000)[:, None] % 800)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * probabilities.nbytes  # the members' logits at once would be 6 times as much
    assert_allclose(probabilities[-800:], probabilities[:800], atol=1e-6)


def test_it_keeps_up_with_a_linear_model_on_many_dense_columns(tmp_path):
    draw = np.random.default_rng(0)
    y = draw.integers(30, size=2500)
    X = 0.35 * draw.normal(size=(30, 120))[y] + draw.normal(size=(2500, 120))
    linear = LogisticRegression().fit(X[:600], y[:600]).score(X[600:], y[600:])
    model = TabularClassifier(random_state=0).fit(X[:600], y[:600])
    model.save(tmp_path / "model")
    assert TabularClassifier.load(tmp_path / "model").score(X[600:], y[600:]) > linear - 0.03
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_only_a_target_that_still_improves_trains_on(monkeypatch):
    draw = np.random.default_rng(0)
    X = draw.uniform(-2, 2, (4000, 3))
    quiet, noise = np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2], draw.normal(size=4000)

    def errors():
        models = [TabularRegressor(random_state=0).fit(X[:2000], y[:2000]) for y in (quiet, noise)]
        return [rmse(model, X[2000:], quiet[2000:]) for model in models]

    usual = errors()
    monkeypatch.setattr(recipe, "MOST_CYCLES", 1)
    of_one_cycle = errors()
    assert usual[0] < 0.95 * of_one_cycle[0] and usual[1] == of_one_cycle[1]
