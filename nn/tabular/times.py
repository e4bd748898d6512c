"""How a column spells its dates or its durations. Both are read as seconds."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from numbann.tabular import cells

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
LAST_DAYS = 28, 29, 30, 31  # of a month
FIRST_SHORT_YEAR = 69  # as in POSIX, 69 is 1969 and 68 is 2068
CLOSE_YEARS = 10  # two years of one column that are nearer than this are not a century apart

# pandas makes a date of almost anything, such as "7" or "may", and swaps a day and a month that do
# not fit. So it gets only text of these forms, with the year in full and numbers in ISO's order.
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
MONTH = rf"(?P<month>(?:{MONTHS})[a-z]*)\.?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
YEAR, LONG_YEAR = r"(?P<year>\d{4}|\d\d)", r"(?P<year>\d{4})"
MARK, SPACE = r" ?[-/.年月년월] ?", r"[-/.,' ]*"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?|\d\d? ?[ap]\.?m\.?"
ZONE_NAME = r"(?: ?\(?(?:z|utc|[a-z]{2,3}t|[a-z]+/[a-z_/]+)\)?)?"  # ignored: CST is ambiguous
ZONE = rf"{ZONE_NAME} ?(?P<zone>[-+][\d:]+)?{ZONE_NAME}"
TIME = rf"[.日일]?(?:(?: ?[-,] | |t|:| at )(?P<clock>{CLOCK}){ZONE})?"
IN_ANY_ORDER = rf"(?P<first>\d\d?){MARK}(?P<second>\d\d?){MARK}{YEAR}"
DATE_FORMS = [
    re.compile(WEEKDAY + form + TIME)
    for form in (
        IN_ANY_ORDER,
        rf"{LONG_YEAR}{MARK}(?P<month>\d\d?){MARK}{DAY}",
        rf"{DAY}(?: of)?{SPACE}{MONTH}{SPACE}{YEAR}",
        rf"{MONTH}{SPACE}{DAY}[-/.,' ]+{YEAR}",
        rf"{LONG_YEAR}{SPACE}{MONTH}{SPACE}{DAY}",
        rf"{LONG_YEAR}[-/年](?P<month>\d\d?)月?",
        rf"(?P<month>\d\d?)[-/]{LONG_YEAR}",
        rf"{MONTH}{SPACE}{LONG_YEAR}",
        rf"{MONTH}-{YEAR}",  # as Excel writes a month
        rf"{LONG_YEAR}{SPACE}{MONTH}",
        rf"{LONG_YEAR}{SPACE}q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4]){SPACE}{LONG_YEAR}",
    )
]
DATE_FORMS.append(re.compile(rf"{WEEKDAY}{MONTH} {DAY}{TIME} {LONG_YEAR}"))  # as C's ctime
# What looks like a date, in any language. It only decides whether there is a warning.
LIKE_A_DATE = re.compile(
    rf"""\b\d\d?\W+(\d\d?|(de\ )?[^\W\d]{{3,}})\W+(de\ )?(19|20)\d\d\b  # 31 März 1988
    |\b(19|20)\d\d\D\d\d?\D\d\d?(?!\d)  # 1988 12 31
    |\b({MONTHS})\W*\d|\d\W*({MONTHS})\b  # Dec 88
    """,
    re.VERBOSE,
)
FIRST_WORD = re.compile(rf"-?{WEEKDAY}(q?\d|{MONTH})")  # of every date and duration
# As pandas and Python write a duration, or a time of day. 59:30 is neither.
DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? ?\+?)?"
    r"(?:(?P<hours>\d+(?=:\d\d:)|[01]?\d|2[0-4])(?::(?P<minutes>[0-5]\d)|(?= ?[ap]))"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?:(?P<half>[ap])\.?m\.?)?)?"
)
MINUTES_AND_SECONDS = re.compile(r"(?P<minutes>\d+):(?P<seconds>[0-5]\d(?:\.\d+)?)")
UNITS = {"days": "d|days?", "hours": "h|hrs?|hours?", "minutes": "m|mins?|minutes?"}
UNITS["seconds"] = "s|secs?|seconds?"
WITH_UNITS = re.compile(  # as in 1h 30m
    "".join(rf"(?:(?P<{unit}>\d+(?:\.\d+)?) ?(?:{names}),? ?)?" for unit, names in UNITS.items())
)


def date_seconds(cell: Any) -> float:
    """Since 1970. A time without a zone counts as UTC."""
    if isinstance(cell, np.datetime64):
        return float(cells.seconds(cell))
    if isinstance(cell, pd.Timestamp):
        return float(cells.seconds(cell.to_datetime64()))
    if not isinstance(cell, datetime):
        cell = datetime(cell.year, cell.month, cell.day)
    return float((cell.replace(tzinfo=cell.tzinfo or UTC) - EPOCH).total_seconds())


def match_date(text: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(text) for form in DATE_FORMS)), None)


@dataclass(frozen=True)
class Dates:
    """Any spelling of a date is read, but 01/02/2024 only if the column has an order."""

    kind: ClassVar[str] = cells.DATE
    noun: ClassVar[str] = "dates"

    order: str = ""
    first_short_year: int = FIRST_SHORT_YEAR  # two digits from here on are a year before 2000

    def describe(self) -> str:
        is_usual = self.first_short_year == FIRST_SHORT_YEAR
        century = "" if is_usual else f"years from {1900 + self.first_short_year}"
        return ", ".join(filter(None, [self.order, century]))

    def read(self, cell: Any) -> float:
        """NaN for a gap. Raises ValueError for anything else that is no date in this spelling."""
        if cells.is_missing(cell):
            return math.nan
        if isinstance(cell, date | np.datetime64):
            return date_seconds(cell)
        text = cells.as_text(cell)
        try:
            return date_seconds(datetime.fromisoformat(text))
        except ValueError:
            text = cells.tidy(text)
        return math.nan if text in cells.GAPS else date_seconds(pd.Timestamp(self.rewrite(text)))

    def rewrite(self, text: str) -> str:
        """A tidy text, in a form that has only one meaning."""
        if not (match := match_date(text)):
            raise ValueError(text)
        part = match.groupdict("")
        if "first" in part:
            day, month, year = self.in_order(part["first"], part["second"], part["year"])
        elif "quarter" in part:
            day, month, year = "1", str(3 * int(part["quarter"]) - 2), part["year"]
        else:
            day, month, year = part.get("day", "1"), part["month"], part["year"]
        if len(year) == 2:
            year = ("19" if int(year) >= self.first_short_year else "20") + year
        if month.isdigit():
            written = date(int(year), int(month), int(day)).isoformat()
        else:
            written = f"{day} {month} {year}"
        clock = part["clock"].replace(".m", "m").rstrip(".")  # from a.m. to am
        return f"{written} {clock}{part['zone']}".rstrip()

    def in_order(self, first: str, second: str, last: str) -> tuple[str, str, str]:
        """The day, the month and the year."""
        if self.order == YEAR_FIRST:
            return last, second, first
        if self.order:
            return (first, second, last) if self.order == DAY_FIRST else (second, first, last)
        month, day = sorted([first, second], key=int)
        if int(month) < int(day) <= 12 or len(last) < 4:
            raise ValueError("it may be either of two dates")
        return day, month, last


@dataclass(frozen=True)
class Durations:
    """Such as "3 days 04:00:00". A time of day is the duration since midnight."""

    kind: ClassVar[str] = cells.NUMBER
    noun: ClassVar[str] = "durations"

    short_is_minutes: bool = False  # whether 12:30 has minutes and seconds, or hours and minutes

    def describe(self) -> str:
        return "minutes and seconds" if self.short_is_minutes else "duration or time of day"

    def read(self, cell: Any) -> float:
        """NaN for a gap. Raises ValueError for anything else that is no duration."""
        if cells.is_gap(cell):
            return math.nan
        if isinstance(cell, cells.DURATIONS):
            return cells.duration_seconds(cell)
        text = cells.tidy(cells.as_text(cell))
        match = MINUTES_AND_SECONDS.fullmatch(text) if self.short_is_minutes else None
        if not (match := match or DURATION.fullmatch(text) or WITH_UNITS.fullmatch(text)):
            raise ValueError(cell)
        part = match.groupdict()
        days, hours, minutes, seconds = (float(part.get(unit) or 0) for unit in UNITS)
        if half := part.get("half"):
            hours = hours % 12 + 12 * (half == "p")
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def first_short_year(years: set[int]) -> int:
    """The usual one, unless these years of two digits run across it, as years of birth do.

    Then the century turns in the middle of the longest stretch without any.
    """
    ordered = sorted(years, key=lambda year: (year - FIRST_SHORT_YEAR) % 100)
    if len(years) < 2 or (ordered[0] - ordered[-1]) % 100 > CLOSE_YEARS:
        return FIRST_SHORT_YEAR
    length, last = max(((later - year) % 100, year) for year, later in pairwise(ordered))
    return (last + (length + 1) // 2) % 100 if length > CLOSE_YEARS else FIRST_SHORT_YEAR


def dates_in(order: str, texts: list[str]) -> Dates:
    """The spelling of these tidy texts, if their numbers have this order."""
    parts = [match.groupdict() for match in map(match_date, texts) if match]
    years = [part.get("first", "") if order == YEAR_FIRST else part["year"] for part in parts]
    return Dates(order, first_short_year({int(year) for year in years if len(year) == 2}))


def candidates(texts: list[str]) -> list[Dates | Durations]:
    """The spellings that these tidy texts suggest, the likeliest first."""
    if not any(map(FIRST_WORD.match, texts)):
        return []
    matches = [match for match in map(DATE_FORMS[0].fullmatch, texts) if match]
    if not matches:
        durations = [Durations()]
        if any(map(MINUTES_AND_SECONDS.fullmatch, texts)):
            durations.append(Durations(short_is_minutes=True))
        return [dates_in("", texts), *durations]
    firsts, seconds, lasts = (
        {int(match[name]) for match in matches} for name in ("first", "second", "year")
    )
    # Where every number could be a month, the dates are mostly one fixed day of each month.
    has_fixed_day = min(len(firsts), len(seconds)) == 1
    has_points = "." in matches[0].string[: matches[0].start("second")]
    is_day_first = len(firsts) == 1 if has_fixed_day else has_points
    orders = [DAY_FIRST, MONTH_FIRST] if is_day_first else [MONTH_FIRST, DAY_FIRST]
    ends_like_days = min(lasts) >= 1 and max(lasts) in LAST_DAYS
    if ends_like_days and (len(lasts) > len(firsts) or not 1 <= min(firsts) <= max(firsts) <= 31):
        orders.insert(0, YEAR_FIRST)
    return [dates_in(order, texts) for order in orders]
