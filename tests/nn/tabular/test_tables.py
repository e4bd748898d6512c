"""Tables as people have them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from numbann import TabularClassifier, TabularRegressor
from tests.nn.tabular.tables import mixed, rmse


def fitted(X, y, **parameters):
    return TabularRegressor(random_state=0, **parameters).fit(X, y)


def in_polars(X, **types):
    polars = pytest.importorskip("polars")
    casts = {name: getattr(polars, kind) for name, kind in types.items()}
    return polars.from_pandas(X).cast(casts)


def in_arrow(X):
    return pytest.importorskip("pyarrow").Table.from_pandas(X)


def arrow_backed(X):
    return in_arrow(X).to_pandas(types_mapper=pd.ArrowDtype)


def zoned(X):
    return X.assign(day=X["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))


def categorical(X):
    return X.astype({"colour": "category", "shop": "category"})


FORMS = {
    "nullable": lambda X: X.convert_dtypes(),
    "objects": lambda X: X.astype(object),
    "categorical": categorical,
    "zoned": zoned,
    "nanoseconds": lambda X: X.astype({"day": "M8[ns]"}),
    "python dates": lambda X: X.assign(day=X["day"].dt.date),
    "dates as text": lambda X: X.assign(day=X["day"].dt.strftime("%Y-%m-%d")),
    "numbers as text": lambda X: X.assign(size=[repr(x) if x == x else " " for x in X["size"]]),
    "decimals": lambda X: X.assign(count=[Decimal(k) for k in X["count"]]),
    "float index": lambda X: X.set_axis(np.linspace(9, 0, len(X))),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "records": lambda X: X.to_dict("records"),
    "arrow types": arrow_backed,
    "arrow types, zoned": lambda X: arrow_backed(zoned(X)),
    "arrow types, dates": lambda X: arrow_backed(X.assign(day=X["day"].dt.date)),
    "arrow types, dictionary": lambda X: arrow_backed(categorical(X)),
    "arrow": in_arrow,
    "arrow, dictionary": lambda X: in_arrow(categorical(X)),
    "polars": in_polars,
    "polars, zoned": lambda X: in_polars(zoned(X)),
    "polars, cast": lambda X: in_polars(X, shop="Categorical", day="Date", count="Int8"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_a_table_gives_the_same_model(form, regressor):
    X, y = mixed()
    expected = regressor.predict(X)
    assert_array_equal(regressor.predict(form(X)), expected)
    assert_array_equal(fitted(form(X), y).predict(X), expected)
    for rows in ([0], X.index[X["size"].isna()][:2], X.index[X["shop"].isna()][:1]):
        assert_allclose(regressor.predict(form(X.iloc[rows])), expected[rows], atol=1e-5)


@pytest.mark.parametrize("form", [pd.DataFrame.convert_dtypes, arrow_backed, in_polars, in_arrow])
def test_every_type_may_have_missing_values(form):
    X, y = mixed()
    X = X.assign(wait=X["day"] - X["day"].min()).astype({"flag": object})
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.1).astype({"flag": "boolean"})
    model = fitted(X, y)
    assert_array_equal(fitted(form(X), y).predict(form(X)), model.predict(X))
    holes = X[X.isna().any(axis=1)].iloc[[*range(8)]]
    assert_allclose(model.predict(form(holes)), model.predict(X)[holes.index], atol=1e-5)


def test_a_masked_array_has_missing_values():
    X, y = mixed()
    numbers = X[["size", "count"]].to_numpy()
    masked = np.ma.array(np.nan_to_num(numbers, nan=7), mask=np.isnan(numbers))
    assert_array_equal(fitted(masked, y).predict(masked), fitted(numbers, y).predict(numbers))


def test_useless_columns_do_no_harm_and_have_no_importance():
    def padded(X):
        names = [f"row {k}" for k in range(len(X))]
        return X.assign(id=names, same=1.5, word="a", empty=np.nan, none=None, never=pd.NaT)

    (X, y), (X_test, y_test) = mixed(), mixed(seed=1)
    model = fitted(padded(X), y)
    assert rmse(model, padded(X_test), y_test) < 0.35
    assert not model.feature_importances_[6:].any()
    filled = padded(X_test).assign(empty="text at last", same=-1e9)
    assert_array_equal(model.predict(filled), model.predict(padded(X_test)))


@pytest.mark.parametrize("as_given", [lambda codes: codes.astype(str), lambda codes: codes])
def test_a_category_with_thousands_of_levels(as_given):
    draw = np.random.default_rng(0)
    effect, codes = draw.normal(size=2000), draw.integers(2000, size=12_000)
    X, y = pd.DataFrame({"shop": as_given(codes)}), effect[codes] + 0.3 * draw.normal(size=12_000)
    model = fitted(X[:10_000], y[:10_000])
    assert rmse(model, X[10_000:], y[10_000:]) < 0.42
    assert model.oof_score_ < 1 - 0.3**2 / y.var()  # no row has seen its own target


def wavy(rows=1200):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"x": draw.integers(-3000, 3000, rows), "z": draw.normal(size=rows)})
    return X, X["x"].to_numpy() / 1000 + np.sin(3 * X["z"].to_numpy())


@pytest.mark.parametrize("form", ["{}", "{:,}", " {:,.2f} "])
@pytest.mark.parametrize("gap", ["?", "N/A", ""])
def test_numbers_written_as_text_give_the_same_model(form, gap):
    X, y = wavy(300)
    lacking = np.arange(300) % 20 == 0
    text = X.assign(x=np.where(lacking, gap, X["x"].map(form.format)))
    clean = X.assign(x=X["x"].mask(lacking))
    model = fitted(text, y)
    assert_array_equal(model.predict(text), fitted(clean, y).predict(clean))
    with pytest.warns(UserWarning, match="Column 'x'.*'ask'"):
        asked = model.predict(text.assign(x="ask"))
    assert_array_equal(asked, model.predict(clean.assign(x=np.nan)))


def test_a_wave_is_found_among_hundreds_of_idle_columns():
    X, y = wavy()
    X = np.column_stack([X, np.random.default_rng(1).normal(size=(1200, 200))])
    assert rmse(TabularRegressor(random_state=0).fit(X[:1000], y[:1000]), X[1000:], y[1000:]) < 0.3


def test_two_absurd_targets_do_not_spoil_the_rest():
    X, y = wavy()
    spoilt = np.append([9999, 9999], y[2:1000])
    model = TabularRegressor(random_state=0).fit(X[:1000], spoilt)
    assert np.median(np.abs(model.predict(X[1000:]) - y[1000:])) < 0.2


def test_columns_match_by_name(regressor):
    X, _ = mixed()
    shuffled = X[X.columns[::-1]].assign(extra=[[1]] * len(X))
    assert_array_equal(regressor.predict(shuffled), regressor.predict(X))
    with pytest.raises(ValueError, match=r"missing columns.*'size', 'shop'"):
        regressor.predict(X.drop(columns=["shop", "size"]))
    with pytest.raises(ValueError, match=r"duplicate.*'size'"):
        regressor.predict(pd.concat([X, X["size"]], axis=1))
    with pytest.raises(ValueError, match="X has 5 features"):
        regressor.predict(X.to_numpy()[:, :5])


def test_labels_that_are_not_text_match_too():
    X, y = mixed()
    X.columns = [2020, 2021, 7, 0, 1, 5]
    model = fitted(X, y)
    assert_array_equal(model.predict(X[X.columns[::-1]]), model.predict(X))


def test_a_list_of_series_matches_by_label(regressor):
    X = mixed(seed=1)[0].iloc[:20]
    rows = [row[::-1] if k % 2 == 0 else row for k, row in X.iterrows()]
    assert_array_equal(regressor.predict(rows), regressor.predict(X))


@pytest.mark.parametrize("rows", [1, 50])
def test_surprises_at_prediction_give_sensible_answers(regressor, rows):
    X = mixed(seed=1)[0].iloc[:rows]

    def mean(**changes):
        return regressor.predict(X.assign(**changes)).mean()

    assert mean(colour="red") < mean(colour=None) < mean(colour="blue")
    for colour in ("mauve", 3.5):
        with pytest.warns(UserWarning, match=f"Column 'colour'.*'{colour}'"):
            assert mean(colour="red") < mean(colour=colour) < mean(colour="blue")
    assert abs(mean(count=np.nan, flag=None) - mean()) < 0.3
    assert mean(size=np.inf) == mean(size=1e308) == mean(size=1e6) > mean(size=1)
    assert mean(size=-np.inf) == mean(size=-(10**400)) < mean(size=-1)
    with pytest.warns(UserWarning, match=r"Column 'size'.*'large'"):
        assert mean(size="large") == mean(size=np.nan)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-300, 1e295])
def test_units_do_not_matter(unit):
    (X, y), (X_test, y_test) = mixed(), mixed(seed=1)
    X, X_test = (each.assign(size=each["size"] * unit) for each in (X, X_test))
    X.loc[:3, "size"] = [np.inf, -np.inf, 1.7e308, -1.7e308]
    model = fitted(X, y * unit)
    assert np.median(np.abs(model.predict(X_test) / unit - y_test)) < 0.3
    assert model.oof_score_ > 0.8


@pytest.mark.parametrize("listed", [["count"], [4], [-2], np.arange(6) == 4])
def test_categorical_features(listed):
    X, y = mixed()
    expected = fitted(X.astype({"count": str}), y).predict(X)
    model = fitted(X, y, categorical_features=listed)
    assert_array_equal(model.predict(X.astype({"count": float})), expected)


def test_bad_input_is_named():
    X, y = mixed(30)
    with pytest.raises(ValueError, match="lacks: 'cuont'"):
        fitted(X, y, categorical_features=["cuont"])
    with pytest.raises(TypeError, match="Column 'tags'"):
        fitted(X.assign(tags=[["a"]] * 30), y)
    with pytest.raises(ValueError, match="duplicate"):
        fitted(X[["size", "size"]], y)
    with pytest.raises(ValueError, match="each of the 30 rows"):
        fitted(X, y[1:])
    with pytest.raises(ValueError, match="TabularClassifier"):
        fitted(X, X["colour"])
    with pytest.raises(ValueError, match="TabularRegressor"):
        TabularClassifier().fit(X, y)
    with pytest.raises(ValueError, match="effort"):
        fitted(X, y, effort=0)


@pytest.mark.parametrize("dtype", [float, "Int64", object, "string", "category", "boolean"])
@pytest.mark.parametrize("kind", [TabularClassifier, TabularRegressor])
def test_a_missing_target_is_named(kind, dtype):
    y = pd.Series([0, 1, 0, None, 1], name="price").astype(dtype)
    with pytest.raises(ValueError, match=r"'price'.*missing.*position 3"):
        kind().fit(mixed(5)[0], y)
