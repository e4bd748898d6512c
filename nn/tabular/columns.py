"""A table's columns: their names and kinds, and their values as one matrix of floats."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from numbann.checks import frames
from numbann.checks.frames import is_frame, labels_of, listing
from numbann.kernels.model import Array
from numbann.tabular import cells
from numbann.tabular.cells import CATEGORY, DATE, NUMBER, NUMERAL

FEW_ROWS = 8  # up to here, reading cell by cell is quicker than reading column by column
UNSEEN = -1.0  # the code of a level that training did not have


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
        X = pd.DataFrame(X) if is_records else np.array(X, object)  # numbers beside text stay so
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


@dataclass
class Column:
    """A number or a date reads as a float, NaN if it is missing, and a level as its index."""

    kind: str
    levels: list[str] = field(default_factory=list)  # sorted

    @cached_property
    def codes(self) -> dict[str, float]:
        return {level: float(code) for code, level in enumerate(self.levels)}

    def code_of(self, cell: Any) -> float:
        return self.codes.get(cells.as_level(cell), UNSEEN)

    @property
    def read_cell(self) -> Callable[[Any], float]:
        if self.kind == CATEGORY:
            return self.code_of
        return {NUMBER: cells.as_number, NUMERAL: cells.as_numeral, DATE: cells.as_date}[self.kind]

    def read(self, values: Any) -> Any:
        """`values` are from `frames.cells_of`."""
        if isinstance(values, np.ndarray):
            if values.dtype.kind == "c":
                raise ValueError("Complex data not supported")
            if self.kind in (NUMBER, NUMERAL) and values.dtype.kind in "biuf":
                return values
            if (self.kind, values.dtype.kind) in ((DATE, "M"), (NUMBER, "m")):
                return cells.seconds(values)
        indices, distinct = factorize(values)
        return np.fromiter(map(self.read_cell, distinct), float)[indices]


def learn_column(values: Any, is_category: bool) -> tuple[Column, Any]:
    """The column that these values make, and what it reads them as."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufcmM" and not is_category:
        column = Column(DATE if values.dtype.kind == "M" else NUMBER)
        return column, column.read(values)
    indices, distinct = factorize(values)
    if not is_category and (kind := cells.kind_of(distinct)) != CATEGORY:
        column = Column(kind)
        return column, np.fromiter(map(column.read_cell, distinct), float)[indices]
    names = list(map(cells.as_level, distinct))
    if len(set(names) - {""}) == np.count_nonzero(indices >= 0) > FEW_ROWS:
        return Column(CATEGORY, [""]), np.where(indices < 0, 0.0, UNSEEN)  # an ID says nothing
    column = Column(CATEGORY, sorted(set(names)))
    return column, np.fromiter(map(column.codes.get, names), float)[indices]


def blame(table: Any, position: int, error: Exception) -> Exception:
    name = labels_of(table)[position] if is_frame(table) else position
    return type(error)(f"Column {name!r} of X cannot be read: {error}")


def categorical_positions(given: Any, table: Any) -> set[int]:
    """Of `categorical_features`: names, positions, or a truth value for each column."""
    if given is None:
        return set()
    if isinstance(given, str) or not np.iterable(given):
        raise TypeError(f"categorical_features must be a list of names or positions, not {given!r}")
    entries, width = list(given), table.shape[1]
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != width:
            raise ValueError(f"categorical_features has {len(entries)} flags for {width} columns")
        return set(np.flatnonzero(entries).tolist())
    position: dict[Any, int] = {k: k % width for k in range(-width, width)}
    position |= {label: k for k, label in enumerate(labels_of(table)) if isinstance(label, str)}
    if unknown := [entry for entry in entries if entry not in position]:
        raise ValueError(f"categorical_features lists columns that X lacks: {listing(unknown)}")
    return {position[entry] for entry in entries}


def learn_columns(table: Any, categorical: set[int], rows: Array) -> tuple[list[Column], Array]:
    """The columns of these rows of the table, and their values, columns x rows."""
    columns, values = [], np.empty((table.shape[1], len(rows)))
    taken = slice(None) if len(rows) == len(table) else rows
    for k, series in enumerate(frames.columns_of(table)):
        try:
            is_category = k in categorical or frames.is_categorical(series)
            column, values[k] = learn_column(frames.cells_of(series)[taken], is_category)
        except (TypeError, ValueError) as error:
            raise blame(table, k, error) from None
        if column.kind != CATEGORY and np.isnan(values[k]).all():
            column = Column(CATEGORY)  # which takes anything that it may hold later
            values[k] = UNSEEN
        columns.append(column)
    return columns, values


class Reader:
    """Reads tables that have these columns, in this order."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns
        self.cell_readers = [column.read_cell for column in columns]
        self.all_numbers = all(column.kind == NUMBER for column in columns)

    def read(self, table: Any) -> Array:
        """Columns x rows."""
        is_array = isinstance(table, np.ndarray)
        if is_array and self.all_numbers and table.dtype.kind in "biuf":
            return np.asarray(table.T, float)
        if not is_array and len(table) <= FEW_ROWS:
            try:
                return self.read_cells(frames.rows_of(table))
            except (TypeError, ValueError):
                pass  # the loop below names the column
        values = np.empty((len(self.columns), len(table)))
        for k, series in enumerate(frames.columns_of(table)):
            try:
                values[k] = self.columns[k].read(frames.cells_of(series))
            except (TypeError, ValueError) as error:
                raise blame(table, k, error) from None
        return values

    def read_cells(self, rows: Any) -> Array:
        readers = self.cell_readers
        return np.array([list(map(operator.call, readers, row)) for row in rows]).T
