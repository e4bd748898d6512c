"""What one cell of a table means, whichever library it comes from."""

import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

# The kinds of column. A numeral is a number that came as text, so other text may turn up there.
NUMBER, NUMERAL, DATE, CATEGORY = "number", "numeral", "date", "category"

NUMBERS = (float, int, Real, Decimal, np.bool_)
DATES, DURATIONS = (date, np.datetime64), (timedelta, np.timedelta64)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")  # as in 1,234.5
CODE = re.compile(r"0\d")  # no number starts so
TRUTH = {"true": 1.0, "false": 0.0}
# What people write for a missing number or date. In a category, each is a level like any other.
GAPS = {
    "?",
    "-",
    "--",
    ".",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "nat",
    "null",
    "none",
    "missing",
    "unknown",
}
FEW_CODES = 20  # up to this many whole numbers, all written as text, are a category


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or pd.isna(cell) is True


def is_gap(cell: Any) -> bool:
    return is_missing(cell) or (isinstance(cell, str) and cell.strip().lower() in GAPS)


def seconds(times: Any) -> Any:
    """NumPy's dates, counted from 1970, or its durations. NaT becomes NaN."""
    microseconds = times.astype(f"{times.dtype.char}8[us]")
    return np.where(np.isnat(times), np.nan, microseconds.astype(np.int64) / 1e6)


def as_number(cell: Any) -> float:
    """A duration counts in seconds."""
    if type(cell) is float:
        return cell
    if type(cell) is not int and is_gap(cell):
        return math.nan
    if isinstance(cell, DURATIONS):
        return cell.total_seconds() if isinstance(cell, timedelta) else float(seconds(cell))
    if isinstance(cell, str) and cell.lower() in TRUTH:
        return TRUTH[cell.lower()]
    if isinstance(cell, str) and GROUPED.fullmatch(cell.strip()):
        return float(cell.replace(",", ""))
    try:
        return float(cell)
    except OverflowError:
        return math.inf if cell > 0 else -math.inf


def as_numeral(cell: Any) -> float:
    """Text that is no number counts as missing, as an unseen level would."""
    try:
        return as_number(cell)
    except ValueError:
        return math.nan


def as_date(cell: Any) -> float:
    """Seconds since 1970. A time without a zone counts as UTC."""
    if is_gap(cell):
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
    """Of a column of Python objects with these values."""
    if all(is_missing(cell) or isinstance(cell, NUMBERS + DURATIONS) for cell in distinct):
        return NUMBER
    cells = [cell for cell in distinct if not is_gap(cell)]
    if cells and all(isinstance(cell, DATES) or ISO_DATE.match(str(cell)) for cell in cells):
        return DATE if all_read(as_date, cells) else CATEGORY
    if not cells or not all_read(as_number, cells):
        return CATEGORY
    if any(not isinstance(cell, str) or "." in cell for cell in cells):
        return NUMERAL
    are_codes = len(cells) <= FEW_CODES or any(map(CODE.match, cells))
    return CATEGORY if are_codes else NUMERAL
