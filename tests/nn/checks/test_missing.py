"""A missing value is refused however it is held, and is never read as a number."""

import datetime

import numpy as np
import pandas as pd
import pytest

from numbann import MLPClassifier, MLPRegressor, Network
from numbann.checks import arrays, frames

pytestmark = pytest.mark.filterwarnings("error")

# Each gives a column of zeros and ones from a list, in which None is missing.
COLUMNS = {
    "categories": pd.Categorical,
    "int8 categories": lambda values: pd.Categorical(values, pd.Index([0, 1], "int8")),
    "boolean categories": lambda values: pd.Categorical(values).rename_categories([False, True]),
    "nullable categories": lambda values: pd.Categorical(pd.array(values, "Int64")),
    "objects": lambda values: np.array([pd.NA if v is None else v for v in values], object),
    "NaT": lambda values: np.array([pd.NaT if v is None else v for v in values], object),
    **{
        dtype: lambda values, dtype=dtype: pd.array(values, "Int64").astype(dtype)
        for dtype in ("Int64", "UInt8", "Float32", "boolean", "int64[pyarrow]", "bool[pyarrow]")
    },
}
LENGTHS = [4, frames.LONG_FRAME + 2]


def column(kind, rows, missing):
    if "pyarrow" in kind:
        pytest.importorskip("pyarrow")
    values = [0, 1] * (rows // 2)
    return pd.Series(COLUMNS[kind]([*values[:-1], None] if missing else values))


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("rows", LENGTHS)
@pytest.mark.parametrize("beside", [None, "same", "int64", "uint8", "bool", "float32"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_missing_value_of_pandas_is_nan(kind, beside, rows, missing):
    series, expected = column(kind, rows, missing), np.arange(rows) % 2.0
    frame = series.to_frame("a")
    if beside is not None:
        frame["b"] = series if beside == "same" else expected.astype(beside)
    expected[-1] = np.nan if missing else 1
    np.testing.assert_array_equal(arrays.numeric(series, "y"), expected)
    np.testing.assert_array_equal(arrays.numeric(frame, "X")[:, 0], expected)


def assert_refused_everywhere(series, frame_of):
    """`series` has a missing value, and `frame_of` puts columns side by side."""
    net, rows = Network([1, 2], backend="numpy"), len(series)
    X, y = np.ones((rows, 1)), np.zeros(rows)
    wide = Network([2, 2], bias=False, backend="numpy")
    calls = [
        ("X", lambda: net.predict(frame_of(series))),
        ("X", lambda: wide.fit(frame_of(series, np.arange(rows)), y)),
        ("X", lambda: Network([rows, 2], backend="numpy").forward(series)),
        ("y", lambda: net.score(X, series)),
        ("y", lambda: net.score(X, frame_of(series))),
        ("sample_weight", lambda: net.score(X, y, series)),
        ("candidates", lambda: net.evaluate(frame_of(*[series] * 4), X, y)),
        ("candidates", lambda: net.search(X, y, candidates=frame_of(*[series] * 4))),
    ]
    for name, call in calls:
        with pytest.raises(ValueError, match=f"^{name} contains NaN"):
            call()


def named(columns):
    return {f"x{k}": each for k, each in enumerate(columns)}


@pytest.mark.parametrize("rows", LENGTHS)
@pytest.mark.parametrize("kind", COLUMNS)
def test_pandas(kind, rows):
    assert_refused_everywhere(column(kind, rows, True), lambda *parts: pd.DataFrame(named(parts)))


@pytest.mark.parametrize("first", [1, 1.0, True, None])
def test_polars(first):
    polars = pytest.importorskip("polars")
    series = polars.Series([first, None])
    assert_refused_everywhere(series, lambda *parts: polars.DataFrame(named(parts)))


@pytest.mark.parametrize("encoded", [False, True])
@pytest.mark.parametrize("first", [1, 1.0, True])
def test_arrow(first, encoded):
    arrow = pytest.importorskip("pyarrow")
    series = arrow.chunked_array([[first, None]])
    series = series.dictionary_encode() if encoded else series
    assert_refused_everywhere(series, lambda *parts: arrow.table(named(parts)))


@pytest.mark.parametrize(
    "row",
    [
        [np.datetime64("NaT", "s"), 1.0],
        [np.timedelta64("NaT", "s"), 1.0],
        [pd.NaT, 1],
        [pd.NA, 1],
        np.ma.masked_equal([0, 1], 1),
    ],
    ids=repr,
)
def test_a_list_of_rows(row):
    with pytest.raises((TypeError, ValueError), match=r"^X contains .*missing"):
        Network([2, 2], backend="numpy").forward([[0, 1], row])


def test_a_candidate_with_a_floats_nan_is_still_scored_in_a_frame():
    net, candidates = Network([1, 2], backend="numpy"), pd.DataFrame([[np.nan] * 4, [1.0] * 4])
    assert net.search([[1.0]], [0], candidates=candidates).index == 1


@pytest.mark.parametrize("rows", LENGTHS)
def test_categories_that_are_not_numbers_are_refused(rows):
    for categories in pd.cut(np.arange(rows), 2), pd.Categorical(["1", "2"] * (rows // 2)):
        with pytest.raises(TypeError, match=r"^X contains (text|.*non-number)"):
            arrays.numeric(pd.DataFrame({"a": categories, "b": 1}), "X")


def assert_estimators_refuse(table, error, message):
    """As X, to fit and to predict, and as y. It has two rows and two columns."""
    fitted = MLPRegressor(hidden_layer_sizes=2, backend="numpy").partial_fit(np.eye(2), [0, 1])
    calls = [
        ("X", lambda: MLPClassifier(backend="numpy").fit(table, [0, 1])),
        ("X", lambda: fitted.predict(table)),
        ("y", lambda: MLPRegressor(backend="numpy").fit(np.eye(2), table)),
    ]
    for name, call in calls:
        with pytest.raises(error, match=f"^{name} contains {message}"):
            call()


@pytest.mark.parametrize("number", [1, 1.5])
@pytest.mark.parametrize(
    "time",
    [
        datetime.date(2020, 1, 1),
        datetime.datetime(2020, 1, 1),
        datetime.timedelta(1),
        datetime.time(),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("library", "maker"), [("polars", "DataFrame"), ("pyarrow", "table")])
def test_a_time_beside_numbers_is_refused(library, maker, time, number):
    table = getattr(pytest.importorskip(library), maker)({"a": [time] * 2, "b": [number] * 2})
    net = Network([2, 2], backend="numpy")
    with pytest.raises(TypeError, match=r"^X contains dates or times"):
        net.forward(table)
    assert_estimators_refuse(table, TypeError, "dates or times")

    net = Network([1, 2], backend="numpy")
    net.feature_names = ["b"]  # a column that is not read may hold anything
    np.testing.assert_array_equal(net.forward(table), net.forward([[number]] * 2))


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[s]"])
def test_the_estimators_refuse_times_of_numpy_and_pandas(dtype):
    times = np.eye(2, dtype=int).astype(dtype)
    for table in times, pd.DataFrame({"a": times[0], "b": 1.5}):
        assert_estimators_refuse(table, TypeError, "dates or times")
    times[0, 0] = "NaT"
    assert_estimators_refuse(times, ValueError, "NaN or another missing")
    with pytest.raises(ValueError, match=r"^y contains NaN or another missing"):
        MLPRegressor(backend="numpy").fit(np.eye(2), times[0])


def test_the_estimators_refuse_what_would_hide_a_missing_value():
    arrow, polars = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    categories = arrow.chunked_array([[1, None]]).dictionary_encode()
    for table in arrow.table({"a": categories, "b": [1, 2]}), [np.ma.masked_equal([0, 1], 1)] * 2:
        assert_estimators_refuse(table, ValueError, "NaN or another missing")
    for labels in categories, polars.Series(["a", None]), np.array(["a", None]):
        with pytest.raises(ValueError, match=r"^y contains NaN or another missing"):
            MLPClassifier(backend="numpy").fit(np.eye(2), labels)
