"""What all cells have in common, whichever library they come from: gaps, text and time."""

import unicodedata
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

NUMBER, DATE, CATEGORY = "number", "date", "category"  # the kinds of column

STRAY_SHARE = 0.05  # "nearly all" of a column leaves this share of its rows or distinct cells

DATES, DURATIONS = (date, np.datetime64), (timedelta, np.timedelta64)
# What `pandas.read_csv` takes for a missing value, in any column.
NULLS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
# What people write for a missing number or date. In a category, each is a level like any other.
GAPS = NULLS | {"?", "-", "--", ".", "nat", "n.a.", "missing", "unknown"}
# Dashes and apostrophes become ASCII's. The zero-width space and the marks of direction and of
# byte order cannot be seen, and are dropped.
PUNCTUATION = str.maketrans("\u2212\u2013\u2014\u2019", "---'", "\u200b\u200e\u200f\ufeff")


def tidy(text: str) -> str:
    """In lower case, with plain digits and single spaces, and no space or quote at its ends."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(PUNCTUATION)
    return " ".join(text.casefold().split()).strip("\"' ")


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return str.__str__(cell)  # `str` would give the name of an enum's member
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    hash(cell)  # a container raises
    return str(cell)


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or pd.isna(cell) is True


def is_gap(cell: Any) -> bool:
    return tidy(cell) in GAPS if isinstance(cell, str) else is_missing(cell)


def seconds(times: Any) -> Any:
    """NumPy's dates, counted from 1970, or its durations. NaT becomes NaN."""
    microseconds = times.astype(f"{times.dtype.char}8[us]")
    return np.where(np.isnat(times), np.nan, microseconds.astype(np.int64) / 1e6)


def duration_seconds(cell: Any) -> float:
    return cell.total_seconds() if isinstance(cell, timedelta) else float(seconds(cell))
