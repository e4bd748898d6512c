"""From the values of a table's columns to the inputs of the nets.

A feature is one number for each row: a column's value, a part of a date, or the code of a number
that also acts as a category. Each input is a simple function of one feature.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from numbann.kernels.model import Array
from numbann.tabular.levels import UNSEEN

# The kinds of input, in the order that they have in a row. With z for the scaled feature:
SMOOTH = 0  # z, bent so that it stays within REACH
RAMP = 1  # 0 up to z = `start`, then rising at `slope` until it is 1
LEVEL = 2  # whether z is `start`
MISSING = 3  # whether the feature is missing; z is then 0
LOOKUP = 4  # the entry of `statistics` at `start` + z

REACH = 3.0
FARTHEST = 1e15  # of z, whose square must be a float32
DAY = 86_400.0  # seconds
DAYS_IN_400_YEARS = 146_097
PERIODS = DAY * np.array([[1], [7], [DAYS_IN_400_YEARS]])  # of the parts of a date
MEAN_PERIODS = DAY * np.array([[1], [7], [365.2425]])  # see `Encoder.mean_years`
CHUNK_VALUES = 2**17  # inputs of the rows that are encoded at a time, which stay in cache


@cache
def days_of_the_year() -> Array:
    """For each day of 400 years from 1970 on, after which the calendar repeats, and then NaN.

    Days count from 0 as in a leap year, so that a date has the same number in every year.
    """
    dates = np.arange(DAYS_IN_400_YEARS).astype("M8[D]")
    months = dates.astype("M8[M]")
    month_in_2000 = np.datetime64("2000-01") + (months - dates.astype("M8[Y]"))
    days = (month_in_2000 - np.datetime64("2000-01-01")) + (dates - months)
    return np.append(days.astype(np.float32), np.float32("nan"))


def calendar(seconds: Array, mean_years: bool = False) -> Array:
    """For dates x rows: the time of day, the day of the week and the day of the year of each."""
    parts: Array = seconds[:, None] % (MEAN_PERIODS if mean_years else PERIODS)
    parts[:, 1:] = np.floor(parts[:, 1:] / DAY)
    if not mean_years:
        day = np.fmin(parts[:, 2], DAYS_IN_400_YEARS)  # a missing date gets the last entry
        parts[:, 2] = days_of_the_year().take(day.astype(np.intp))
    return parts.reshape(-1, seconds.shape[1])


def bent(z: Array) -> Array:
    """Near z around 0, and always within REACH."""
    return np.asarray(z / np.sqrt(1 + z * z / REACH**2))


def codes_of(numbers: Array, known: Array) -> Array:
    """Each number's index in `known`, which is sorted."""
    nearest = np.minimum(known.searchsorted(numbers), len(known) - 1)
    return np.where(known[nearest] == numbers, nearest, UNSEEN)


@dataclass(frozen=True)
class Encoder:
    """Its fields are all arrays, so that a file can hold them."""

    # The features are the columns, then the parts of the dates, then the codes of numbers.
    dates: Array  # which columns are dates
    coded: Array  # which of the columns and the parts of dates get codes
    known: Array  # their distinct numbers, one feature after the other
    known_stops: Array
    # For each feature, z = (clip(feature, low, high) - center) / unit.
    low: Array
    high: Array
    center: Array
    unit: Array
    # For each input. It ends as (its function - mean) * gain.
    kind: Array
    feature: Array
    start: Array
    slope: Array
    mean: Array
    gain: Array
    statistics: Array
    # Older models count the day of the year in years of one mean length, so it drifts.
    mean_years: Array = field(default_factory=lambda: np.array(False))

    @cached_property
    def _kinds(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.kind.searchsorted(range(LOOKUP + 2)))]

    @cached_property
    def _known(self) -> list[tuple[int, Array]]:
        return list(zip(self.coded, np.split(self.known, self.known_stops)[:-1], strict=True))

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        """As z is, and for the lookups as indices."""
        lookups = self.start[self._kinds[LOOKUP], None]
        return self.start.astype(np.float32)[:, None], lookups.astype(np.intp)

    @classmethod
    def part_names(cls, prefix: str = "") -> list[str]:
        """Of the fields, in a file."""
        return [prefix + each.name for each in fields(cls)]

    def parts(self, prefix: str = "") -> dict[str, Array]:
        return {prefix + name: getattr(self, name) for name in self.part_names()}

    @classmethod
    def from_parts(
        cls, parts: Mapping[str, Any], columns: int, inputs: int, prefix: str = ""
    ) -> "Encoder":
        """Raises unless the stored encoder gives that many inputs from that many columns."""
        parts = {f"{prefix}mean_years": np.array(True), **parts}
        encoder = cls(*(parts[name] for name in cls.part_names(prefix)))
        row = np.full((columns, 1), UNSEEN)
        if len(encoder.kind) != inputs or encoder.encode(row).size != inputs:
            raise ValueError("its encoder does not fit its layers")
        return encoder

    def column_of_each_input(self, columns: int) -> Array:
        owners = np.concatenate([np.arange(columns), self.dates.repeat(len(PERIODS))])
        return np.asarray(np.append(owners, owners[self.coded])[self.feature])

    def _scaled_features(self, values: Array) -> Array:
        """z, features x rows."""
        if len(self.dates):
            values = np.concatenate([values, calendar(values[self.dates], bool(self.mean_years))])
        features = [values, *(codes_of(values[k], known)[None] for k, known in self._known)]
        z = np.concatenate(features).T  # a copy
        np.minimum(np.maximum(z, self.low, out=z), self.high, out=z)
        z -= self.center
        z /= self.unit
        return z.T.astype(np.float32, order="C")

    def functions(self, values: Array) -> Array:
        """Inputs x rows, before their means and gains."""
        z = self._scaled_features(values)
        missing = np.isnan(z)
        z[missing] = 0
        inputs, (start, first_entry) = z.take(self.feature, axis=0), self._starts
        smooth, ramps, levels, flags, lookups = self._kinds

        inputs[smooth] = bent(inputs[smooth])
        part = inputs[ramps]
        part -= start[ramps]
        part *= self.slope[ramps, None]
        part.clip(0, 1, out=part)
        inputs[levels] = inputs[levels] == start[levels]
        inputs[flags] = missing.take(self.feature[flags], axis=0)
        inputs[lookups] = self.statistics[first_entry + inputs[lookups].astype(np.intp)]
        return inputs

    def encode(self, values: Array) -> Array:
        """From columns x rows to rows x inputs."""
        rows, width = values.shape[1], len(self.kind)
        table = np.empty((rows, width), np.float32)
        step = CHUNK_VALUES // width + 1
        for first in range(0, rows, step):
            chunk = table[first : first + step]
            np.subtract(self.functions(values[:, first : first + step]).T, self.mean, out=chunk)
            chunk *= self.gain
        return table
