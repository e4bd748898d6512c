"""From the values of a table's columns to the inputs of the nets.

A feature is one number for each row: a column's value, a part of a date, or the code of a number
that also acts as a category. Each input is a simple function of one feature.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from numbann.kernels.model import Array
from numbann.tabular.columns import UNSEEN

# The kinds of input, in the order that they have in a row. With z for the scaled feature:
SMOOTH = 0  # z, bent so that it stays within REACH
RAMP = 1  # 0 up to z = `start`, then rising at `slope` until it is 1
LEVEL = 2  # whether z is `start`
MISSING = 3  # whether the feature is missing; z is then 0
LOOKUP = 4  # the entry of `statistics` at `start` + z

REACH = 3.0
FARTHEST = 1e15  # of z, whose square must be a float32
DAY = 86_400.0  # seconds
YEAR = 365.2425 * DAY
PERIODS = np.array([DAY, 7 * DAY, YEAR])  # of the parts of a date
CHUNK_VALUES = 2**17  # inputs of the rows that are encoded at a time, which stay in cache


def calendar(seconds: Array) -> Array:
    """For dates x rows: the time of day, the day of the week and the day of the year of each."""
    parts: Array = seconds[:, None] % PERIODS[:, None]
    parts[:, 1:] = np.floor(parts[:, 1:] / DAY)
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
    coded: Array  # which columns' numbers get codes
    known: Array  # those columns' distinct numbers, one column after the other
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
        return [prefix + field.name for field in fields(cls)]

    def parts(self, prefix: str = "") -> dict[str, Array]:
        return {prefix + name: getattr(self, name) for name in self.part_names()}

    @classmethod
    def from_parts(
        cls, parts: Mapping[str, Any], columns: int, inputs: int, prefix: str = ""
    ) -> "Encoder":
        """Raises unless the stored encoder gives that many inputs from that many columns."""
        encoder = cls(*(parts[name] for name in cls.part_names(prefix)))
        row = np.full((columns, 1), UNSEEN)
        if len(encoder.kind) != inputs or encoder.encode(row).size != inputs:
            raise ValueError("its encoder does not fit its layers")
        return encoder

    def column_of_each_input(self, columns: int) -> Array:
        owners = np.concatenate([np.arange(columns), self.dates.repeat(len(PERIODS)), self.coded])
        return np.asarray(owners[self.feature])

    def _scaled_features(self, values: Array) -> Array:
        """z, features x rows."""
        features = [values]
        if len(self.dates):
            features.append(calendar(values[self.dates]))
        features += [codes_of(values[column], known)[None] for column, known in self._known]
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
