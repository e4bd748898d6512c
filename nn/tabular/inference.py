"""Learns from a training table what each column is, and how it is spelt.

A column is what nearly all of its cells are. Each spelling that a sample of the cells suggests is
tried, and the one that reads the most wins. A column that none reads is a category.
"""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numbann.checks import frames
from numbann.checks.frames import EXACT_INTEGERS, NUMERIC, labels_of, listing
from numbann.kernels.model import Array
from numbann.tabular import cells, levels, numerals, times
from numbann.tabular.cells import STRAY_SHARE
from numbann.tabular.columns import (
    Column,
    Reading,
    Spelling,
    about_scale,
    about_strays,
    factorize,
    with_native_floats,
)
from numbann.tabular.levels import UNSEEN, Vocabulary
from numbann.tabular.messages import blame, example, warn, warn_of_column
from numbann.tabular.numerals import Numerals
from numbann.tabular.times import Dates, Durations

SAMPLE = 100  # distinct cells on which spellings are tried first
WORTH_TRYING = 0.3  # of the sample: well below the half of the distinct cells that must be read
FEW_CODES = 20  # up to this many whole numbers, all written as text, are a category
TYPO_SHARE = 0.01  # of the rows; so few numbers with a leading zero do not make a column of codes
FEWEST_IDS = 9  # fewer levels may all differ by chance
HARDLY_RECUR = 0.1  # from this novelty on, a category is a poor stand-in for numbers
DIGIT_SHARE, LONGEST_DATE = 0.25, 50  # of a text's characters; a sentence may hold a number too

SPREADSHEET_ERROR = re.compile(r"#[^\W\d].*[!?]|#+|err:\d+")  # such as #DIV/0! and #NAME?
CODE = re.compile(r"[-+<>]?[0-9]+[a-z+]?|true|false", re.IGNORECASE)  # such as 7, 2A and 5+
# No quantity has a leading zero, or more digits than a float holds.
ONLY_A_CODE = re.compile(rf"0\d+[a-z]?|\d{{{len(str(EXACT_INTEGERS))},}}", re.IGNORECASE)
# Digits around a mark, as in 1.5, 1/2, 1:30 and 5'11, in 5 ft 11, or among signs, as in ~150.
LIKE_A_NUMBER = re.compile(r"\d[.,\u066b:/']\d|^\d+ ?[a-z]+ \d|^[^\w#]*\d+\W*$")
IP_ADDRESS = re.compile(r"\d+(\.\d+){3}")
NEVER_REPEATS = "no value repeats"
LOST_THOUSANDS = (
    "has fractions of three decimals, while other columns have decimal commas. If its points mark "
    'thousands, read the file with pandas.read_csv(thousands=".", decimal=",").'
)


class Learnt(NamedTuple):
    column: Column
    values: Any  # as the column reads its training rows
    warnings: tuple[str, ...] = ()


class Cells:
    """The distinct cells of a column of text or other Python objects."""

    def __init__(self, values: Any) -> None:
        self.rows, self.distinct = factorize(values)

    @cached_property
    def counts(self) -> Array:
        """The number of rows of each cell that is not missing."""
        return np.bincount(self.rows + 1)[1:]  # a missing value has the index -1

    @cached_property
    def sample(self) -> list[Any]:
        """The same for any order of the rows."""
        return sample_of(sorted(self.distinct, key=cells.as_text))

    @cached_property
    def texts(self) -> list[str]:
        return tidy_texts(self.sample)

    @cached_property
    def trials(self) -> dict[Spelling, Reading]:
        """The spellings that the sample suggests, the likeliest first, and how each reads it."""
        if not suggested_by(tidy_texts(self.distinct[:: len(self.distinct) // SAMPLE + 1])):
            return {}  # a column of words need not be sorted
        is_duration = [isinstance(cell, cells.DURATIONS) for cell in self.sample]
        spellings = [Durations()] if is_duration and all(is_duration) else suggested_by(self.texts)
        return {spelling: Reading.of(self.sample, spelling) for spelling in spellings}


def is_error(cell: Any) -> bool:
    return isinstance(cell, str) and bool(SPREADSHEET_ERROR.fullmatch(cells.tidy(cell)))


def sample_of(distinct: list[Any]) -> list[Any]:
    """With no gaps and no errors, which say nothing about the rest."""
    step = len(distinct) // SAMPLE + 1
    return [cell for cell in distinct[::step] if not (cells.is_gap(cell) or is_error(cell))]


def tidy_texts(sample: list[Any]) -> list[str]:
    return [cells.tidy(cells.as_text(cell)) for cell in sample]


def suggested_by(texts: list[str]) -> list[Spelling]:
    return [*numerals.candidates(texts), *times.candidates(texts)]


def alike(one: Reading, other: Reading) -> bool:
    return np.array_equal(one.numbers, other.numbers, equal_nan=True)


def best_readings(column: Cells) -> dict[Spelling, Reading]:
    """Of all the cells, by the spellings that leave the fewest strays."""
    trials = column.trials
    fewest = min((trial.is_stray.mean() for trial in trials.values()), default=1.0)
    if 1 - fewest < WORTH_TRYING:
        return {}
    readings: dict[Spelling, Reading] = {}
    for spelling, trial in trials.items():
        adds_nothing = any(
            alike(trial, trials[earlier]) and not reading.is_stray.any()
            for earlier, reading in readings.items()
        )
        if trial.is_stray.mean() == fewest and not adds_nothing:
            readings[spelling] = Reading.of(column.distinct, spelling)
    fewest = min(reading.is_stray.sum() for reading in readings.values())
    return {each: reading for each, reading in readings.items() if reading.is_stray.sum() == fewest}


def reads_nearly_all(column: Cells, reading: Reading) -> bool:
    """Gaps and a spreadsheet's errors do not count. One stray is allowed in the shortest table."""
    strays = [k for k in np.flatnonzero(reading.is_stray) if not is_error(column.distinct[k])]
    read = np.flatnonzero(~np.isnan(reading.numbers))
    if len(strays) <= STRAY_SHARE * (len(read) + len(strays)):
        return True
    stray_rows, read_rows = column.counts[strays].sum(), column.counts[read].sum()
    return len(strays) < len(read) and stray_rows <= max(1, STRAY_SHARE * (read_rows + stray_rows))


def are_codes(column: Cells) -> bool:
    """Whether these numbers are names, such as postcodes."""
    if not all(isinstance(cell, str) for cell in column.sample):
        return False
    if any("." in text for text in column.texts):
        return False
    texts = [cell.strip() if isinstance(cell, str) else "" for cell in column.distinct]
    only_codes = np.flatnonzero([bool(ONLY_A_CODE.fullmatch(text)) for text in texts])
    if column.counts[only_codes].sum() > TYPO_SHARE * column.counts.sum():
        return True
    present = [text for text in texts if not cells.is_gap(text)]
    if len(present) > FEW_CODES or not all(map(CODE.fullmatch, present)):
        return False
    # A reader of files gives whole numbers as text if they were meant so, or if a gap is written
    # as a word. One such word is a missing number, but two kinds of gap are two levels.
    gaps = {levels.name_of(cell) for cell in column.distinct if cells.is_gap(cell)}
    return len(gaps) != 1 or gaps == {""} or not all(map(levels.WHOLE.fullmatch, present))


def about_doubt(column: Cells, readings: dict[Spelling, Reading]) -> str:
    """The warning, if another spelling reads as many cells as the first but gives other values."""
    (spelling, reading), *others = readings.items()
    rivals = [other for rival, other in others if type(rival) is type(spelling)]
    rival = next((other for other in rivals if not alike(reading, other)), None)
    if rival is None:
        return ""
    differs = ~np.isnan(reading.numbers) & (reading.numbers != rival.numbers)
    cell = example(column.distinct, differs)
    if isinstance(spelling, Dates):
        return (
            f"has dates whose day and month cannot be told apart, such as {cell}. They are read "
            f"{spelling.order}. To choose, convert the column with pandas.to_datetime(format=...)."
        )
    if isinstance(spelling, Durations):
        # If all the cells have one colon, the choice only scales the column.
        has_longer_cells = np.any(reading.numbers[~differs] > 0)
        warning = (
            f"has durations that may be hours and minutes or minutes and seconds, such as {cell}. "
            "They are read as hours and minutes. To choose, write all as hours:minutes:seconds."
        )
        return warning if has_longer_cells else ""
    # If all the cells have the mark, it only scales the column. A comma before three digits is
    # the usual mark of thousands.
    if "." in cell and numerals.mixes_points_with_whole_numbers(column.texts):
        return (
            f"has numbers whose point may mark thousands or decimals, such as {cell}, which is "
            f"read as {reading.numbers[differs.argmax()]:g}. To choose, read the file with "
            "pandas.read_csv(thousands=..., decimal=...)."
        )
    return ""


def looks_measured(text: str) -> bool:
    """Whether a tidy text looks like a number, a duration or a date, in whatever spelling."""
    quantity = numerals.split(text)
    if quantity is not None and numerals.MULTIPLE.fullmatch(quantity.unit):
        return True
    if times.LIKE_A_DATE.search(text) and len(text) <= LONGEST_DATE:
        return True
    has_many_digits = sum(map(str.isdigit, text)) >= DIGIT_SHARE * len(text)
    return has_many_digits and bool(LIKE_A_NUMBER.search(text)) and not IP_ADDRESS.fullmatch(text)


def about_lost_order(column: Cells, has_category_dtype: bool) -> str:
    """The warning for a category of what seem to be numbers or dates.

    A net can still learn levels that recur. Of the others it loses everything.
    """
    if novelty(column.rows[column.rows >= 0]) <= HARDLY_RECUR or not column.texts:
        return ""
    strays = [trial.is_stray for trial in column.trials.values()]
    is_stray = np.array(strays or [np.ones(len(column.texts), bool)])  # spellings x cells
    is_measured = ~is_stray.all(axis=0) | np.array(list(map(looks_measured, column.texts)))
    is_code = np.array([bool(CODE.fullmatch(text.removesuffix(".0"))) for text in column.texts])
    only_codes = np.mean(is_measured & ~is_code) <= STRAY_SHARE  # such as the numbers of tickets
    fewest_strays = is_stray[is_stray.sum(axis=1).argmin()]
    if is_measured.mean() <= 0.5 or only_codes or not (has_category_dtype or fewest_strays.any()):
        return ""
    cell = example(column.sample, fewest_strays)
    reason = f"no one spelling reads them all, and the best fails on {cell}"
    return (
        "is taken as a category, though most of its values look like numbers or dates: "
        f"{'it has the dtype of one' if has_category_dtype else reason}. "
        "Convert it, or list it in categorical_features."
    )


def novelty(codes: Array, group: Array | None = None) -> float:
    """The chance that a new row's level is unseen: the share of rows whose level is unique.

    If rows come in groups, it is the share of rows whose level only one group has.
    """
    owners = np.bincount(levels.once_for_each_group(codes, group))
    return float(np.bincount(codes)[owners == 1].sum() / max(len(codes), 1))


def with_novelty(column: Column, values: Array, group: Array | None) -> Column:
    """`values` are those of the rows to train on, in which copies have become one row."""
    vocabulary = column.spelling
    if not isinstance(vocabulary, Vocabulary) or column.unused:
        return column
    is_present = values != vocabulary.read(None)
    share = novelty(
        values[is_present].astype(np.intp), None if group is None else group[is_present]
    )
    return Column(replace(vocabulary, novelty=share))


def learn_category(column: Cells, *warnings: str) -> Learnt:
    names = list(map(levels.name_of, column.distinct))
    known = set(names)
    if len(known - {""}) == np.count_nonzero(column.rows >= 0) >= FEWEST_IDS:
        only_gaps = Column(Vocabulary([""]), NEVER_REPEATS)
        return Learnt(only_gaps, np.where(column.rows < 0, 0.0, UNSEEN), warnings)
    vocabulary = Vocabulary(sorted(known))
    codes = np.fromiter(map(vocabulary.codes.get, names), float)
    return Learnt(Column(vocabulary), codes[column.rows], warnings)


def learn_column(values: Any, is_listed: bool, has_category_dtype: bool) -> Learnt:
    """`values` are from `frames.cells_of`. `is_listed` is whether `categorical_features` has it."""
    values = with_native_floats(values)
    is_typed = isinstance(values, np.ndarray) and values.dtype.kind in NUMERIC + "mM"
    if is_typed and not (is_listed or has_category_dtype):
        typed = Column({"M": Dates, "m": Durations}.get(values.dtype.kind, Numerals)())
        return Learnt(typed, typed.read(values)[0])

    column = Cells(values)
    if is_listed:
        return learn_category(column)
    readings = {} if has_category_dtype else best_readings(column)
    spelling = next(iter(readings), None)
    if spelling is None or not reads_nearly_all(column, readings[spelling]):
        return learn_category(column, about_lost_order(column, has_category_dtype))
    if isinstance(spelling, Numerals) and are_codes(column):
        return learn_category(column)
    numbers, is_stray = readings[spelling]
    strays = about_strays(spelling, column.distinct, is_stray, column.rows)
    warnings = (
        strays,
        about_doubt(column, readings),
        about_scale(spelling, column.distinct, numbers),
    )
    return Learnt(Column(spelling), numbers[column.rows], warnings)


def warn_of_lost_thousands(table: Any, columns: list[Column], values: Array) -> None:
    """By default pandas reads 1.234 as a fraction, also in a file that has decimal commas."""
    if any(getattr(column.spelling, "decimal", None) == numerals.COMMA for column in columns):
        for k, column in enumerate(columns):
            if column.spelling == Numerals() and numerals.has_lost_thousands(values[k]):
                warn_of_column(table, k, LOST_THOUSANDS)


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
            column, values[k], warnings = learn_column(
                frames.cells_of(series)[taken], k in categorical, frames.is_categorical(series)
            )
        except frames.READ_ERRORS as error:
            raise blame(table, k, error) from None
        if is_empty(column, values[k]):
            # A category takes anything that the column may hold later.
            column, values[k] = Column(Vocabulary([]), "it is empty"), UNSEEN
        elif not column.unused and is_constant(values[k]):
            column = Column(column.spelling, "it is constant")
        columns.append(column)
        for warning in warnings:
            warn_of_column(table, k, warning)
    warn_of_lost_thousands(table, columns, values)
    return columns, values


def warn_if_only_unread_text(columns: list[Column]) -> None:
    """As in a file that was read with the wrong separator."""
    reasons = {column.unused for column in columns}
    if NEVER_REPEATS in reasons and all(reasons):
        warn("No column of X can be used, so all rows get the same prediction: see columns_.")


def is_constant(values: Array) -> bool:
    return bool(values[0] == values[-1] and np.all(values == values[0]))


def is_empty(column: Column, values: Array) -> bool:
    if isinstance(column.spelling, Vocabulary):
        return column.spelling.levels == [""] and not column.unused
    return bool(np.isnan(values[0]) and np.isnan(values).all())
