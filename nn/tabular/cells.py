"""What one cell of a table means, whichever library it comes from."""

import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

NUMBER, DATE, CATEGORY = "number", "date", "category"  # the kinds of column

NUMBERS = (float, int, Real, Decimal, np.bool_)
DATES, DURATIONS = (date, np.datetime64), (timedelta, np.timedelta64)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
TRUTH = {"true": 1.0, "false": 0.0}


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or pd.isna(cell) is True


def seconds(times: Any) -> Any:
    """NumPy's dates, counted from 1970, or its durations. NaT becomes NaN."""
    microseconds = times.astype(f"{times.dtype.char}8[us]")
    return np.where(np.isnat(times), np.nan, microseconds.astype(np.int64) / 1e6)


def as_number(cell: Any) -> float:
    """A duration counts in seconds."""
    if type(cell) is float:
        return cell
    if type(cell) is not int and is_missing(cell):
        return math.nan
    if isinstance(cell, DURATIONS):
        return cell.total_seconds() if isinstance(cell, timedelta) else float(seconds(cell))
    if isinstance(cell, str) and cell.lower() in TRUTH:
        return TRUTH[cell.lower()]
    try:
        return float(cell)
    except OverflowError:
        return math.inf if cell > 0 else -math.inf


def as_date(cell: Any) -> float:
    """Seconds since 1970. A time without a zone counts as UTC."""
    if is_missing(cell):
        return math.nan
    if isinstance(cell, np.datetime64):
        return float(seconds(cell))
    if isinstance(cell, pd.Timestamp):
        return float(seconds(cell.to_datetime64()))
    if not isinstance(cell, datetime):
        cell = datetime.fromisoformat(cell.isoformat() if isinstance(cell, date) else cell)
    elapsed: timedelta = cell.replace(tzinfo=cell.tzinfo or UTC) - EPOCH
    return elapsed.total_seconds()


def as_level(cell: Any) -> str:
    """The name of a category's level, which is empty for a missing value.

    7, 7.0 and "7" are one level, since a reader of files may give any of them for the same cell.
    """
    if is_missing(cell):
        return ""
    if isinstance(cell, str):
        return str.__str__(cell)
    if isinstance(cell, DATES):
        return f"{as_date(cell)} seconds"
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, float | np.floating | Decimal) and float(cell).is_integer():
        return str(int(cell))
    return str(cell)


def all_read(convert: Any, cells: list[Any]) -> bool:
    try:
        for cell in cells:
            convert(cell)
    except (TypeError, ValueError):
        return False
    return True


def kind_of(distinct: list[Any]) -> str:
    """Of a column of Python objects with these values.

    Whole numbers that are all written as text are a category, because codes look like that.
    """
    cells = [cell for cell in distinct if not is_missing(cell)]
    if all(isinstance(cell, NUMBERS + DURATIONS) for cell in cells):
        return NUMBER
    if all(isinstance(cell, DATES) or ISO_DATE.match(str(cell)) for cell in cells):
        return DATE if all_read(as_date, cells) else CATEGORY
    has_number = any(not isinstance(cell, str) or "." in cell for cell in cells)
    return NUMBER if has_number and all_read(as_number, cells) else CATEGORY
