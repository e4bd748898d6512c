"""A missing value is refused however it is held, and is never read as a number."""

import numpy as np
import pandas as pd
import pytest

from numbann import inputs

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
LENGTHS = [4, inputs.LONG_FRAME + 2]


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
    np.testing.assert_array_equal(inputs.numeric(series, "y"), expected)
    np.testing.assert_array_equal(inputs.numeric(frame, "X")[:, 0], expected)
