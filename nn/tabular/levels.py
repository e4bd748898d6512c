"""The levels of a category, and which of them a cell is, in any batch, library or dtype."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from numbann.checks.frames import EXACT_INTEGERS
from numbann.kernels.model import Array
from numbann.tabular import cells, times
from numbann.tabular.numerals import TRUTH

UNSEEN = -1.0  # the code of a level that training did not have
WHOLE = re.compile(r"([-+]?\d{1,40})(\.0*)?")  # 40 digits hold 128 bits
FRACTION = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")


def duration_name(seconds: float) -> str:
    return f"{round(seconds * 1e6)} microseconds"


def date_name(seconds: float) -> str:
    return f"{seconds} seconds"


def name_of(cell: Any) -> str:
    """The name of a cell's level, which is empty for a missing value. Model files hold these.

    7, 7.0 and "7" are one level, since a reader of files may give any of them for the same cell.
    """
    if cells.is_missing(cell):
        return ""
    if isinstance(cell, str):
        return cells.as_text(cell)
    if isinstance(cell, cells.DATES):
        return date_name(times.date_seconds(cell))
    if isinstance(cell, cells.DURATIONS):
        return duration_name(cells.duration_seconds(cell))
    if isinstance(cell, float | np.floating | Decimal) and float(cell).is_integer():
        return str(int(cell))
    return cells.as_text(cell)


def meaning(name: str) -> str:
    """What is left of a name once its spelling is gone: "01" is "1", and "Good " is "good"."""
    text = cells.tidy(name)
    if text in cells.NULLS:
        return ""
    if text in TRUTH:
        return name_of(TRUTH[text])
    if text[0].isalpha():
        return text
    if whole := WHOLE.fullmatch(text):
        return str(int(whole[1]))
    if FRACTION.fullmatch(text):
        number = float(text)  # a fraction may have been held as a float32
        return name_of(number if number.is_integer() else np.float32(number))
    with suppress(ValueError):
        if times.ISO_DATE.match(text):
            return date_name(times.Dates().read(text))
        if times.DURATION.fullmatch(text):
            return duration_name(times.Durations().read(text))
    return text


def rounded(name: str) -> str:
    """A long ID as it is in a column of floats, where pandas puts it if the column has a gap."""
    is_long = len(name) >= len(str(EXACT_INTEGERS)) and WHOLE.fullmatch(name)
    return name_of(float(name)) if is_long else name


def once_for_each_group(codes: Array, group: Array | None) -> Array:
    """The codes, without those that repeat one within a group."""
    if group is None:
        return codes
    pairs = codes * (group.max(initial=0) + 1) + group
    return np.asarray(codes[np.unique(pairs, return_index=True)[1]])


@dataclass(frozen=True)
class Vocabulary:
    """A cell is the level of its own name, or else the only level that has its meaning."""

    kind: ClassVar[str] = cells.CATEGORY

    levels: list[str]  # sorted
    novelty: float = 1.0  # the chance that a new row's level is unseen
    by_meaning: bool = True  # False in models that were stored before levels were matched so

    def describe(self) -> str:
        count = len(set(self.levels) - {""})
        return f"{count:,} levels" if count > 1 else "1 level" if count else ""

    @cached_property
    def codes(self) -> dict[str, float]:
        return {level: float(code) for code, level in enumerate(self.levels)}

    def _codes_by(self, keys_of: Callable[[str], Iterable[str]]) -> dict[str, float]:
        """A key that several levels have stands for none of them."""
        codes: dict[str, float] = {}
        for level, code in self.codes.items():
            for key in keys_of(level):
                codes[key] = UNSEEN if key in codes else code
        return codes

    @cached_property
    def _codes_by_stripped_name(self) -> dict[str, float]:
        return self._codes_by(lambda level: [level.strip()])

    @cached_property
    def _codes_by_meaning(self) -> dict[str, float]:
        return self._codes_by(lambda level: {meaning(level), rounded(level)})

    def read(self, cell: Any) -> float:
        """The level's index, or UNSEEN."""
        name = cell if type(cell) is str and cell in self.codes else name_of(cell)
        if (code := self.codes.get(name)) is not None:
            return code
        if not self.by_meaning:
            return self._read_as_older_models(cell, name)
        if (code := self._codes_by_stripped_name.get(name.strip())) is not None:
            return code
        return self._codes_by_meaning.get(meaning(name), self.codes.get(rounded(name), UNSEEN))

    def _read_as_older_models(self, cell: Any, name: str) -> float:
        """For a cell whose name is no level. They named some durations by their text."""
        if isinstance(cell, str):
            return UNSEEN
        other_name = str(cell) if isinstance(cell, cells.DURATIONS) else rounded(name)
        return self.codes.get(other_name, UNSEEN)
