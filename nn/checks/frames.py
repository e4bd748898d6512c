"""Reads the frames of pandas, polars and Arrow, and matches their columns to a model's.

They are known by their attributes, so none of these libraries is imported.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from numbann.checks.arguments import entries
from numbann.kernels.interface import NonFiniteError

LISTED = 10  # names in a message
NUMERIC = "biuf"
LONG_FRAME = 1000  # rows; in a shorter frame, reading the dtypes outlasts converting the values
# The names of the dtypes of dates, times and durations, in NumPy, pandas, polars and Arrow.
TIME_DTYPE = re.compile("(dictionary<values=)?(date|time|duration)", re.IGNORECASE)
DTYPE_WITH_NAN = re.compile(r"float\d+|Sparse.*")  # of pandas
EXACT_INTEGERS = 2**53  # a float holds every whole number up to here
READ_ERRORS = TypeError, ValueError, NotImplementedError  # the last is for Arrow's rarer types
CATEGORICAL_DTYPES = "category", "dictionary", "Categorical", "Enum"  # how their names start
# Types of Arrow and polars that NumPy would misread, or cannot read at all.
ONLY_AS_OBJECTS = "dictionary", "string_view", "binary_view", "Int128", "UInt128", "List", "Struct"

Method = TypeVar("Method", bound=Callable[..., Any])


def is_pandas(X: Any) -> bool:
    """Whether it is a frame or a Series of pandas."""
    return hasattr(type(X), "iloc")


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns")


def is_arrow_table(X: Any) -> bool:
    return hasattr(type(X), "column_names")


def dtype_name(column: Any) -> str:
    """Of a column of pandas, polars or Arrow, or else empty."""
    dtype = getattr(column, "dtype", getattr(column, "type", None))  # Arrow says `type`
    return "" if isinstance(dtype, np.dtype) else str(dtype)


def is_categorical(column: Any) -> bool:
    return dtype_name(column).startswith(CATEGORICAL_DTYPES)


def has_missing(X: Any) -> bool:
    """Whether a frame or a column has a missing value, other than NaN in a dtype that has it."""
    if is_arrow_table(X):
        return any(map(has_missing, X.columns))
    if not is_pandas(X):
        count = X.null_count if hasattr(type(X), "null_count") else 0
        return bool(np.any(count() if callable(count) else count))  # polars has a method
    dtypes = set(X.dtypes) if X.ndim == 2 else {X.dtype}
    floats = {dtype for dtype in dtypes if DTYPE_WITH_NAN.fullmatch(dtype.name)}
    if floats == dtypes:
        return False
    others = X.loc[:, [dtype not in floats for dtype in X.dtypes]] if floats else X
    return bool(np.asarray(others.isna()).any())


def refuse_times(X: Any, name: str) -> None:
    """Beside numbers, polars and scikit-learn would read a time as a count of some unit."""
    dtypes = X.schema.types if is_arrow_table(X) else getattr(X, "dtypes", ())
    for dtype in set(dtypes) if is_frame(X) else [getattr(X, "dtype", None)]:
        if TIME_DTYPE.match(str(dtype)):
            raise TypeError(f"{name} contains dates or times ({dtype}); it must be numeric")


def holds_numbers(dtype: Any) -> bool:
    """Whether a pandas dtype is numeric, or has categories that are."""
    dtype = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    return dtype.kind is not None and dtype.kind in NUMERIC  # intervals have no kind


def from_pandas(table: Any) -> Any:
    """The values of a frame or a Series, with NaN for each missing number."""
    if table.ndim == 2 and len(table) > LONG_FRAME:
        dtypes = set(table.dtypes)
        if all(map(holds_numbers, dtypes)):
            if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
                return table.to_numpy()  # with no copy
            # Left to itself, a frame that mixes numbers and booleans goes by way of Python objects.
            return table.to_numpy(np.float64, na_value=np.nan)
    with np.errstate(invalid="ignore"):
        values = table.to_numpy()
    if values.dtype.kind in "biu" and table.ndim == 2:
        # pandas has cast any missing category of integers or booleans to an arbitrary one.
        return table.to_numpy(np.float64)
    if values.dtype.kind == "O" and not set(map(type, values.flat)) <= {bool, int, float}:
        return np.where(table.isna().to_numpy(bool), np.nan, values)
    return values


def values_of(X: Any, name: str) -> Any:
    """A frame or a column, in a form from which NumPy reads no missing value as a number."""
    if is_pandas(X):
        return from_pandas(X)
    if type(X).__module__.startswith("pyarrow") and has_missing(X):
        raise missing(name)  # Arrow would give a missing category as the first one
    if is_frame(X):
        refuse_times(X, name)
    return X


def missing(name: str) -> NonFiniteError:
    return NonFiniteError(f"{name} contains NaN or another missing value")


def columns_of(table: Any) -> list[Any]:
    """Each column of a frame or a matrix, as its library has it."""
    if is_pandas(table):
        return [column for _, column in table.items()]
    return [table[label] for label in labels_of(table)] if is_frame(table) else list(table.T)


def cells_of(column: Any) -> Any:
    """A NumPy array, or else pandas' own array of text or categories, which factorises faster."""
    if is_pandas(column):
        family = type(column.dtype).__name__
        if family in ("CategoricalDtype", "StringDtype"):
            return column.array
        if family == "DatetimeTZDtype":
            column = column.dt.tz_convert(None)  # to UTC
        elif family == "ArrowDtype":
            column = column.array.__arrow_array__()
    name = dtype_name(column)
    if name.startswith(ONLY_AS_OBJECTS):
        return objects_of(column)
    values = column.to_numpy() if is_pandas(column) else np.asarray(column)
    were_integers = values.dtype.kind == "f" and "int" in name.lower()  # and have a gap
    are_rounded = were_integers and (np.abs(values) >= EXACT_INTEGERS).any()
    return objects_of(column) if are_rounded else values


def objects_of(column: Any) -> Any:
    items = column.to_pylist() if hasattr(type(column), "to_pylist") else column.to_list()
    return np.fromiter(items, object)


def rows_of(table: Any) -> Any:
    """The rows of a frame, or of a matrix of objects, as sequences of Python objects."""
    if is_pandas(table):
        if len(table.columns) == 1:  # alone, a category of integers would go by way of floats
            table = table.astype(object) if is_categorical(table.iloc[:, 0]) else table
        return table.to_numpy(object).tolist()
    if is_arrow_table(table):
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return table.rows() if is_frame(table) else table.tolist()


def row_chunks(table: Any, size: int) -> Iterator[Any]:
    """Consecutive rows by position. Without `iloc`, pandas 2 slices a float index by label."""
    rows = getattr(table, "iloc", table)
    return (rows[start : start + size] for start in range(0, len(table), size))


def pandas_index(X: Any) -> Any:
    """The labels of a pandas frame's columns, or of a row that is a Series; else None."""
    if not is_pandas(X):
        return None
    return X.columns if X.ndim == 2 else X.index


def labels_of(X: Any) -> list[Any]:
    """The label of each column. An array has none."""
    if is_pandas(X):
        return list(pandas_index(X).tolist())
    if is_arrow_table(X):  # whose `columns` are the values
        return list(X.column_names)
    return list(X.columns) if is_frame(X) else []


def chosen_labels(frame: Any) -> list[Any] | None:
    """Those of a pandas frame, or None if pandas has numbered its columns itself."""
    index = frame.columns
    return None if type(index).__name__ == "RangeIndex" else index.tolist()


def as_name(label: Any) -> str:
    """`str` alone would give a text enum member's own name, and not its text."""
    return str.__str__(label) if isinstance(label, str) else str(label)


def text_labels(X: Any) -> list[str]:
    return [label if type(label) is str else as_name(label) for label in labels_of(X)]


def names_of(X: Any) -> list[str] | None:
    """The labels as names, or None if they are only 0, 1, 2 and so on, or there are none."""
    labels = labels_of(X)
    # Types are tested first because pandas' NA, which can be a label, cannot be compared.
    are_integers = all(type(label) is int or isinstance(label, np.integer) for label in labels)
    return None if are_integers and labels == list(range(len(labels))) else text_labels(X)


def has_labelled_parts(X: Any) -> bool:
    """Whether X is a list with Series for rows, or with such lists or frames for members."""
    if not isinstance(X, (list, tuple)) or not X or isinstance(X[0], (float, int)):
        return False
    labelled = (hasattr(kind, "iloc") or hasattr(kind, "columns") for kind in set(map(type, X)))
    return any(labelled) or has_labelled_parts(X[0])


def take(X: Any, positions: list[int]) -> Any:
    """These columns of a frame, or entries of a row."""
    if is_pandas(X):
        return X.take(positions, axis=X.ndim - 1)
    return X.select(positions) if is_arrow_table(X) else X[:, positions]


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:LISTED]))
    return shown if len(names) <= LISTED else f"{shown} and {len(names) - LISTED:,} more"


def refuse_duplicates(names: Sequence[str], owner: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{owner} has duplicate names, which are ambiguous: {listing(repeated)}")


class Columns:
    """A different string for each of a model's columns: its name, or else its position."""

    def __init__(self, value: Any, inputs: int) -> None:
        self.are_named = value is not None
        given = entries(value if self.are_named else list(map(str, range(inputs))), inputs)
        if given is None or not all(isinstance(name, str) for name in given):
            raise TypeError("feature_names must be a list of strings, or None")
        if len(given) != inputs:
            count = len(given) if len(given) < inputs else "more"
            raise ValueError(f"feature_names needs a name for each of {inputs} inputs, not {count}")
        self.names = tuple(map(as_name, given))
        refuse_duplicates(self.names, "feature_names")
        # The last pandas index and its `_positions`. Reading one is as slow as predicting a row.
        self._last: tuple[Any, list[int] | None] = None, None

    def select(self, X: Any, owner: str = "X") -> Any:
        """X with the named columns, in order. Without labels, X as it is."""
        if type(X) is np.ndarray:
            return X
        if isinstance(X, (list, tuple)):
            return [self.select(part, owner) for part in X] if has_labelled_parts(X) else X
        index, (last_index, positions) = pandas_index(X), self._last
        if index is None or not index.is_(last_index):
            positions = self._positions(X, owner)
            self._last = index, positions
        return X if positions is None else take(X, positions)

    def _positions(self, X: Any, owner: str) -> list[int] | None:
        """None if X is to be read as it is."""
        labels = text_labels(X)
        if not labels or tuple(labels) == self.names:
            return None
        position = {label: k for k, label in enumerate(labels)}
        if absent := [name for name in self.names if name not in position]:
            if not self.are_named or names_of(X) is None:
                return None
            raise ValueError(
                f"{owner} is missing columns that the model needs: {listing(absent)}. To take "
                "columns by position, pass an array."
            )
        if len(position) < len(labels):
            needed = set(self.names)
            refuse_duplicates([label for label in labels if label in needed], owner)
        return [position[name] for name in self.names]


def names_to_learn(X: Any) -> list[str] | None:
    """Those of a frame, or of the first row in a list that has any."""
    return next(filter(None, map(names_of, X)), None) if has_labelled_parts(X) else names_of(X)


def learns_names(method: Method) -> Method:
    """Let a training method give a network that has no `feature_names` those of its X.

    They are set first, for the validation set and the callback, and taken back after an error.
    After Ctrl-C they stay, as do the parameters that were learnt from those columns.
    """

    @wraps(method)
    def learn(network: Any, X: Any = None, *others: Any, **settings: Any) -> Any:
        if type(X) is np.ndarray or network.feature_names is not None:
            return method(network, X, *others, **settings)
        names = names_to_learn(X)
        if names is not None and len(names) == network.sizes[0]:
            refuse_duplicates(names, "X")
            network.feature_names = names
        try:
            return method(network, X, *others, **settings)
        except Exception:
            network.feature_names = None
            raise

    return cast(Method, learn)
