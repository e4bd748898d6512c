"""Reads a table whose columns are known, as one matrix of floats, and reports what it cannot."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy.sparse import issparse
from scipy.special import bdtrc

from numbann.checks import frames
from numbann.checks.frames import NUMERIC, is_frame
from numbann.kernels.model import Array
from numbann.tabular import cells
from numbann.tabular.levels import UNSEEN, Vocabulary
from numbann.tabular.messages import blame, example, warn_of_column
from numbann.tabular.numerals import COMMA, MARKS, Numerals, are_shares, has_lost_thousands
from numbann.tabular.times import Dates, Durations

FEW_ROWS = 8  # up to here, reading cell by cell is quicker than reading column by column
FIRST_CELLS = 1000  # that show whether a column has changed its scale
SURPRISING = 0.01  # unseen levels get a warning if so many had less than this chance

Spelling = Numerals | Durations | Dates
# The types of array that each spelling takes whole, without looking at their cells.
NATIVE_KINDS = {Numerals: NUMERIC, Durations: "m", Dates: "M", Vocabulary: ""}
# Given the chance, pandas makes a fraction of 1.234, and a spreadsheet makes 0.12 of 12%.
RESCALED_BY_READERS = Numerals(COMMA), *(Numerals(mark, "%") for mark in MARKS)


def as_table(X: Any) -> Any:
    """A frame as it is, and anything else as a matrix."""
    if issparse(X):
        raise TypeError("X is sparse, and the tabular models need a dense table: use X.toarray()")
    if hasattr(type(X), "collect"):
        raise TypeError("X is a lazy frame: pass X.collect()")
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    elif isinstance(X, np.ndarray) and X.dtype.names:
        X = pd.DataFrame(X)
    elif isinstance(X, list | tuple):
        are_series = all(map(frames.is_pandas, X))
        is_records = len(X) > 0 and (are_series or isinstance(X[0], dict))
        # As objects, numbers beside text stay numbers, and long IDs beside a gap stay exact.
        X = pd.DataFrame(X, dtype=object) if is_records else np.array(X, object)
    elif not is_frame(X):
        X = np.asarray(X)
    shape = X.shape
    if len(shape) != 2:
        raise ValueError(
            f"X must be a table, rows x columns, but has the shape {shape}. Reshape your data: "
            "one row of a frame is X.iloc[[i]], and of an array X[[i]]."
        )
    if 0 in shape:
        lack = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"X has 0 {lack} (shape={shape}) while a minimum of 1 is required.")
    return X


def distinct_values(values: Any) -> tuple[Array, Any]:
    """`pd.factorize`. Among nothing but strings, pandas 2 would end each at its first NUL."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "OU":
        return pd.factorize(values)  # type: ignore[no-any-return]
    indices, distinct = pd.factorize(np.append(values.astype(object, copy=False), [None]))
    return indices[:-1], distinct.astype(values.dtype, copy=False)


def factorize(values: Any) -> tuple[Array, list[Any]]:
    """Each row's index into a list of the distinct cells, whose last is None if any is missing."""
    try:
        indices, distinct = distinct_values(values)
    except TypeError:
        raise TypeError(
            "each cell of this argument must be a string, a date or a number, and not a container"
        ) from None
    found = list(distinct) if distinct.dtype.kind in "mM" else distinct.tolist()
    return indices, [*found, None] if indices.min() < 0 else found


def with_native_floats(values: Any) -> Any:
    """An array of Python's floats as one of NumPy's, and other values as they are."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if values.dtype.kind == "O" and infer_dtype(values) == "floating":
        return np.where(pd.isna(values), np.nan, values).astype(float)
    return values


class Reading(NamedTuple):
    """Of a column's distinct cells."""

    numbers: Array
    is_stray: Array  # whether the cell cannot be read, and so counts as missing

    @classmethod
    def of(cls, distinct: Sequence[Any], spelling: Spelling) -> "Reading":
        numbers, is_stray = [], np.zeros(len(distinct), bool)
        for k, cell in enumerate(distinct):
            try:
                numbers.append(spelling.read(cell))
            except ValueError:
                numbers.append(np.nan)
                is_stray[k] = True
        return cls(np.array(numbers, float), is_stray)


def about_strays(spelling: Spelling, distinct: Sequence[Any], is_stray: Array, rows: Array) -> str:
    """The warning, if any. `rows` has each row's index into the distinct cells."""
    if not is_stray.any():
        return ""
    how = f" ({spelling.describe()})" if spelling.describe() else ""
    return (
        f"holds {spelling.noun}{how}, but {is_stray[rows].sum():,} of its {len(rows):,} values "
        f"cannot be read so, such as {example(distinct, is_stray)}. They count as missing."
    )


def about_scale(
    spelling: Spelling | Vocabulary, given: Sequence[Any] | Array, numbers: Array
) -> str:
    """The warning, if a reader of files seems to have scaled some of these cells its own way."""
    if spelling not in RESCALED_BY_READERS:
        return ""
    given, numbers = given[:FIRST_CELLS], numbers[:FIRST_CELLS]
    if spelling == Numerals(COMMA):
        is_parsed = np.array([not isinstance(cell, str) for cell in given])
        warning = (
            "had decimal commas in training, and now has fractions of three decimals. If their "
            'points mark thousands, read the file with pandas.read_csv(thousands=".", decimal=",").'
        )
        return warning if has_lost_thousands(numbers[is_parsed]) else ""
    is_bare = np.array(["%" not in cells.tidy(cells.as_text(cell)) for cell in given])
    warning = (
        "holds percentages, but its numbers without a % are all at most 1. They count as written, "
        "so 0.12 is 0.12%. If it means 12%, multiply them by 100."
    )
    return warning if are_shares(numbers[is_bare]) else ""


def about_unseen(vocabulary: Vocabulary, distinct: Sequence[Any], codes: Array, rows: Array) -> str:
    """The warning, if most rows have unseen levels though training gave no reason to expect it."""
    if vocabulary.novelty > 0.5 or UNSEEN not in codes:
        return ""
    is_present = ~np.fromiter(map(cells.is_missing, distinct), bool)
    is_unseen = is_present & (codes == UNSEEN)
    unseen, present = is_unseen[rows].sum(), is_present[rows].sum()
    if 2 * unseen <= present or bdtrc(unseen - 1, present, vocabulary.novelty) > SURPRISING:
        return ""
    return (
        f"has levels that training did not have in {unseen:,} of its {len(rows):,} rows, such as "
        f"{example(distinct, is_unseen)}. They count as an average level."
    )


@dataclass(frozen=True)
class Column:
    """A number or a date reads as a float, NaN if it is missing, and a level as its index."""

    spelling: Spelling | Vocabulary
    unused: str = ""  # why its training values can say nothing, if so

    @property
    def kind(self) -> str:
        return self.spelling.kind

    def read(self, values: Any) -> tuple[Any, str]:
        """The floats for `frames.cells_of` a column, and a warning that may be empty."""
        spelling, values = self.spelling, with_native_floats(values)
        if isinstance(values, np.ndarray) and values.dtype.kind in NATIVE_KINDS[type(spelling)]:
            numbers = cells.seconds(values) if values.dtype.kind in "mM" else values
            return numbers, about_scale(spelling, numbers, numbers)
        rows, distinct = factorize(values)
        if isinstance(spelling, Vocabulary):
            numbers = np.fromiter(map(spelling.read, distinct), float)
            return numbers[rows], about_unseen(spelling, distinct, numbers, rows)
        numbers, is_stray = Reading.of(distinct, spelling)
        strays = about_strays(spelling, distinct, is_stray, rows)
        return numbers[rows], strays or about_scale(spelling, distinct, numbers)


class Reader:
    """Reads tables that have these columns, in this order."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns
        self.cell_readers = [column.spelling.read for column in columns]
        self.vocabularies = [  # of the categories whose unseen levels may need a warning
            (k, column.spelling)
            for k, column in enumerate(columns)
            if isinstance(column.spelling, Vocabulary) and not column.unused
        ]
        self.rescalable = [
            (k, column.spelling)
            for k, column in enumerate(columns)
            if column.spelling in RESCALED_BY_READERS and not column.unused
        ]
        are_numbers = all(isinstance(column.spelling, Numerals) for column in columns)
        self.plain_numbers = are_numbers and not self.rescalable

    def read(self, table: Any) -> Array:
        """Columns x rows."""
        if isinstance(table, np.ndarray) and self.plain_numbers and table.dtype.kind in NUMERIC:
            return np.asarray(table.T, float)
        if len(table) <= FEW_ROWS and (is_frame(table) or table.dtype.kind == "O"):
            try:
                return self._read_cells(table)
            except frames.READ_ERRORS:
                pass  # the loop below knows what to say about the column
        values = np.empty((len(self.columns), len(table)))
        for k, series in enumerate(frames.columns_of(table)):
            try:
                values[k], warning = self.columns[k].read(frames.cells_of(series))
            except frames.READ_ERRORS as error:
                raise blame(table, k, error) from None
            warn_of_column(table, k, "" if self.columns[k].unused else warning)
        return values

    def _read_cells(self, table: Any) -> Array:
        rows = frames.rows_of(table)
        numbers = [list(map(operator.call, self.cell_readers, row)) for row in rows]
        values = np.array(numbers).T
        for k, spelling in self.rescalable:
            warn_of_column(table, k, about_scale(spelling, [row[k] for row in rows], values[k]))
        if any(UNSEEN in row for row in numbers):
            for k, vocabulary in self.vocabularies:
                if any(row[k] == UNSEEN for row in numbers):
                    own = [row[k] for row in rows]
                    warning = about_unseen(vocabulary, own, values[k], np.arange(len(rows)))
                    warn_of_column(table, k, warning)
        return values


# In a model file.
SPELLINGS = {"numerals": Numerals, "durations": Durations, "dates": Dates, "levels": Vocabulary}


def plain_columns(columns: list[Column]) -> list[dict[str, Any]]:
    """As values that JSON can hold."""
    names = {spelling: name for name, spelling in SPELLINGS.items()}
    return [
        {
            "spelling": names[type(column.spelling)],
            "settings": {f.name: getattr(column.spelling, f.name) for f in fields(column.spelling)},
            "unused": column.unused,
        }
        for column in columns
    ]


def column_from(plain: Mapping[str, Any] | Sequence[Any]) -> Column:
    """The reverse of `plain_columns`. Older files have only a kind and levels for each column."""
    if isinstance(plain, Mapping):
        return Column(SPELLINGS[plain["spelling"]](**plain["settings"]), plain["unused"])
    kind, levels = plain
    if kind == cells.CATEGORY:
        return Column(Vocabulary(levels, by_meaning=False))
    return Column(Dates() if kind == cells.DATE else Numerals())


def report(columns: list[Column], names: list[str] | None, used: Array) -> pd.DataFrame:
    """A row for each column. `used` has the positions of those that the nets get."""
    rows = [
        (column.kind, column.spelling.describe(), column.unused or "no effect was found")
        for column in columns
    ]
    index = pd.RangeIndex(len(columns)) if names is None else pd.Index(names, dtype=object)
    frame = pd.DataFrame(rows, index.rename("column"), ["kind", "spelling", "unused"], object)
    frame.iloc[used, -1] = ""
    return frame
