"""Chooses the inputs for a table, and so makes its `Encoder`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.model import Array
from numbann.tabular import folds, statistics, targets
from numbann.tabular.cells import CATEGORY, DATE
from numbann.tabular.columns import Column
from numbann.tabular.encoding import (
    FARTHEST,
    LEVEL,
    LOOKUP,
    MISSING,
    RAMP,
    SMOOTH,
    Encoder,
    calendar,
)
from numbann.tabular.levels import UNSEEN, once_for_each_group
from numbann.tabular.statistics import LevelMeans, Levels
from numbann.tabular.targets import Task

SURVEY_ROWS = 50_000  # from which quantiles are taken
MOMENT_ROWS = 2048  # from which the inputs' means and variances are taken
SCREEN_ROWS, BINS = 10_000, 12  # for the effect of each feature on its own
LARGEST = 1e300  # a difference of two such numbers is finite
MARGIN = 0.1  # of a feature's range: how far beyond it a new value can still have an effect
FEWEST_LEVEL_ROWS = 3  # for a level to get an input of its own
FEW_LEVELS = 8  # up to here, a category needs no statistics
RECURRING_NAMES = 0.1  # a share of the rows, whose whole number another row has too
MOST_INPUTS = 500  # for each million rows, which is 2 GB
MOST_INPUTS_EVER = 1500

# The gain of each kind of input, in a feature whose own gain is 1.
SMOOTH_GAIN, MEAN_GAIN, RESIDUAL_GAIN, COUNT_GAIN = 1.4, 0.5, 0.5, 0.5


class Input(NamedTuple):
    """See `Encoder`."""

    kind: int
    feature: int
    gain: float
    start: float = 0.0
    slope: float = 0.0
    entries: Array | None = None  # of a lookup: for an unseen level, and then for each level
    of_rows: Array | None = None  # what the training rows get in the place of their entries


class Scaling(NamedTuple):
    low: float
    high: float
    center: float
    unit: float


AS_IT_IS = Scaling(UNSEEN, np.inf, 0.0, 1.0)


class Wishes(NamedTuple):
    """What each feature is to get."""

    gain: Array  # 0 leaves it out
    ramps: Array
    ramp_gain: float  # over the root of the number of ramps
    levels: int  # the most that get an input of their own


def lookup(feature: int, gain: float, means: LevelMeans) -> Input:
    entries = np.append(0.0, means.of_levels)
    return Input(LOOKUP, feature, gain, entries=entries, of_rows=means.of_rows)


class Number:
    """A survey of a feature that is a number."""

    def __init__(self, values: Array) -> None:
        finite = np.isfinite(values)
        self.has_missing = bool(np.isnan(values).any())
        present = (values if finite.all() else values[finite]).clip(-LARGEST, LARGEST)
        if not len(present):
            present = np.zeros(1)
        low, high = float(present.min()), float(present.max())
        # Rows are in random order, so the first are a fair sample. The extremes join them.
        sample = np.sort(present[:SURVEY_ROWS])
        sample[0], sample[-1] = low, high
        first, median, third = sample[np.array([1, 2, 3]) * len(sample) // 4].tolist()
        starts = np.flatnonzero(np.append(True, sample[1:] != sample[:-1]))
        self.counts, span = np.diff(starts, append=len(sample)), high - low
        unit = span if len(starts) == 2 else third - first or span / 2
        unit = unit or abs(median) or 1.0
        # An infinity among the training rows stands a margin beyond the other values.
        margin = MARGIN * (span or unit)
        low = max(low - margin, median - FARTHEST * unit)
        high = min(high + margin, median + FARTHEST * unit)
        self.scaling = Scaling(low, high, median, unit)
        self.distinct = ((sample[starts].clip(low, high) - median) / unit).astype(np.float32)
        self.varies = span > 0 or bool(np.isinf(values).any())

    def edges(self, ramps: int) -> Array:
        """Quantiles. No value counts for much, so a column that is mostly 0 keeps its detail."""
        chosen: Any = slice(None)
        if len(self.distinct) > ramps + 1:
            weight = np.minimum(self.counts, self.counts.sum() / ramps)
            weight = np.minimum(weight, weight.sum() / ramps)
            middles = np.cumsum(weight) - weight / 2
            chosen = middles[:-1].searchsorted(np.arange(ramps + 1) * (weight.sum() / ramps))
        return np.unique(self.distinct[chosen])

    def bins(self, values: Array) -> Array:
        """Missing values have the last."""
        low, high, center, unit = self.scaling
        z = ((values.clip(low, high) - center) / unit).astype(np.float32)
        return np.asarray(np.append(self.edges(BINS), np.inf).searchsorted(z))

    def inputs(self, feature: int, wishes: Wishes) -> Iterator[Input]:
        gain, ramps = wishes.gain[feature], int(wishes.ramps[feature])
        if self.has_missing:
            yield Input(MISSING, feature, gain)
        if self.varies:
            yield Input(SMOOTH, feature, gain * SMOOTH_GAIN)
        if len(self.distinct) > 2 and ramps > 1:
            edges = self.edges(ramps).astype(float)
            slopes = 1 / np.maximum(np.diff(edges), 1 / FARTHEST)
            gain *= wishes.ramp_gain / max(ramps, 8) ** 0.5
            for start, slope in zip(edges.tolist(), slopes.tolist(), strict=False):
                yield Input(RAMP, feature, gain, start, slope)


class Category:
    """A survey of a feature that is a category."""

    scaling = AS_IT_IS

    def __init__(self, values: Array, signals: Array, task: Task, fold: Array) -> None:
        """Where rows come in groups, a level counts once for each group that has it."""
        codes = values.astype(np.intp)
        counted = once_for_each_group(codes, task.group)
        self.counts, self.rows = np.bincount(counted[counted >= 0]), len(counted)
        # A level that only one group has, such as its ID, says nothing of new groups.
        self.is_telling = self.counts > (0 if task.group is None else 1)
        self.means: list[LevelMeans] = []
        if len(self.counts) > FEW_LEVELS and self.is_telling.any():
            levels = Levels(codes, task.weight, fold)
            for means in map(levels.means, signals):
                self.means.append(means._replace(of_levels=means.of_levels * self.is_telling))

    def bins(self, values: Array) -> Array:
        """Unseen levels have the first, with those that tell nothing."""
        bins = (values - UNSEEN).astype(np.intp)
        return np.where(np.append(False, self.is_telling)[bins], bins, 0)

    def inputs(self, feature: int, wishes: Wishes) -> Iterator[Input]:
        gain, counts = wishes.gain[feature], self.counts
        commonest = np.argsort(-counts, kind="stable")[: wishes.levels]
        for code in commonest.tolist():
            if FEWEST_LEVEL_ROWS <= counts[code] < self.rows:
                yield Input(LEVEL, feature, gain, code)
        for means in self.means:
            yield lookup(feature, gain * MEAN_GAIN, means)
        if len(counts) > wishes.levels:
            # An unseen level counts as the rarest one: the nets know no smaller count.
            logs = np.log(np.append(counts.min(), counts))
            deviation = np.sqrt(np.cov(logs[1:], fweights=counts, ddof=0))
            yield Input(LOOKUP, feature, gain * COUNT_GAIN / (deviation + 0.5), entries=logs)


def has_recurring_values(survey: Number | Category, values: Array) -> bool:
    """Whether a feature has many values, and enough rows at them to take their means."""
    counts = survey.counts
    if len(counts) <= FEW_LEVELS:
        return False
    if counts.mean() > 2:
        return True
    # Whole numbers may be names, so it is enough that some of them recur.
    sample = values[:MOMENT_ROWS]
    are_whole = isinstance(survey, Number) and np.array_equal(
        sample, sample.round(), equal_nan=True
    )
    return bool(are_whole and counts[counts > 1].sum() / counts.sum() > RECURRING_NAMES)


class Designer:
    """Surveys a table once, and then encodes it as often as it is asked to."""

    def __init__(
        self, columns: list[Column], values: Array, task: Task, generator: np.random.Generator
    ) -> None:
        self.values, self.weight, signals = values, task.weight, targets.signals(task)
        self.fold = folds.at_random(len(task.y), task.group, statistics.FOLDS, generator)
        self.dates = np.flatnonzero([column.kind == DATE for column in columns])
        self.features: list[Number | Category] = [
            Category(own, signals, task, self.fold) if column.kind == CATEGORY else Number(own)
            for column, own in zip(columns, values, strict=True)
        ]
        for date in self.dates:
            self.features += map(Number, calendar(values[date, None]))
        self.coded: dict[int, Array] = {}  # the known numbers of each column
        self.corrections: list[Input] = []

    def _features_with_values(self, rows: slice) -> Iterator[tuple[Number | Category, Array]]:
        values = self.values[:, rows]
        return zip(self.features, [*values, *calendar(values[self.dates])], strict=True)

    def screen(self, signals: Array) -> Array:
        """The share of the signals' variance that each feature explains on its own."""
        signals, pairs = signals[:, :SCREEN_ROWS], self._features_with_values(slice(SCREEN_ROWS))
        return np.array(
            [statistics.explained_share(each.bins(own), signals) for each, own in pairs]
        )

    def possible_ramps(self) -> Array:
        """For each feature."""
        counts = [len(each.distinct) if isinstance(each, Number) else 0 for each in self.features]
        return np.where(np.array(counts) > 2, np.array(counts) - 1, 0)

    def correct(self, residuals: Array) -> None:
        """Add the mean residual at each value of a column, wherever that foretells other rows'.

        This finds the numbers that are really names, such as a shop's, and the days of the year
        that are holidays.
        """
        for position, (survey, values) in enumerate(self._features_with_values(slice(None))):
            if not has_recurring_values(survey, values):
                continue
            is_number = isinstance(survey, Number)
            known, codes = np.unique(values, return_inverse=True) if is_number else (None, values)
            levels = Levels(codes.astype(np.intp), self.weight, self.fold)
            significant = [means for means in map(levels.means, residuals) if means.is_significant]
            feature = position
            if significant and known is not None:  # a number's codes are a feature of their own
                feature = len(self.features) + len(self.coded)
                self.coded[position] = known
            self.corrections += [lookup(feature, RESIDUAL_GAIN, means) for means in significant]

    def columns_of_names(self) -> set[int]:
        """The categories, and the numbers that `correct` has found to act as such."""
        categories = {k for k, each in enumerate(self.features) if isinstance(each, Category)}
        return categories | {k for k in self.coded if k < len(self.values)}  # no part of a date

    def _encoder(self, inputs: list[Input]) -> Encoder:
        """With means of 0."""
        scalings = [each.scaling for each in self.features] + [AS_IT_IS] * len(self.coded)
        low, high, center, unit = np.array(scalings).T.copy()
        entries = [each.entries for each in inputs if each.entries is not None]
        kind, feature, gain, start, slope = np.array([each[:5] for each in inputs], float).T.copy()
        start[kind == LOOKUP] = np.cumsum([0, *map(len, entries)])[:-1] - UNSEEN
        return Encoder(
            dates=self.dates,
            coded=np.array(list(self.coded), np.intp),
            known=np.concatenate([np.empty(0), *self.coded.values()]),
            known_stops=np.cumsum(list(map(len, self.coded.values())), dtype=np.intp),
            low=low,
            high=high,
            center=center,
            unit=unit,
            kind=kind.astype(np.intp),
            feature=feature.astype(np.intp),
            start=start,
            slope=slope.astype(np.float32),
            mean=np.zeros(len(inputs), np.float32),
            gain=gain.astype(np.float32),
            statistics=np.concatenate([np.empty(0), *entries], dtype=np.float32),
        )

    def encode(self, wishes: Wishes, variance: float) -> tuple[Encoder, Array]:
        """The encoder and the training table. The inputs' variances add up to near `variance`."""
        inputs = list(self.corrections)
        for feature in np.flatnonzero(wishes.gain).tolist():
            inputs += self.features[feature].inputs(feature, wishes)
        inputs = sorted(inputs, key=lambda each: each.kind) or [Input(MISSING, 0, 0.0)]
        encoder = self._encoder(inputs)
        sample = encoder.functions(self.values[:, :MOMENT_ROWS])
        mean, variances = sample.mean(axis=1), sample.var(axis=1) * encoder.gain**2

        most = min(MOST_INPUTS * 10**6 // self.values.shape[1], MOST_INPUTS_EVER)
        most = max(most, MOST_INPUTS, 2 * len(self.features))
        if len(inputs) > most:
            kept = np.sort(np.argsort(-variances, kind="stable")[:most])
            inputs, mean, variances = [inputs[k] for k in kept], mean[kept], variances[kept]
            encoder = self._encoder(inputs)
        growth = (variance / max(float(variances.sum()), 0.1)) ** 0.35
        encoder = replace(encoder, mean=mean, gain=encoder.gain * np.float32(growth))

        table = encoder.encode(self.values)
        for k, each in enumerate(inputs):
            if each.of_rows is not None:
                table[:, k] = (each.of_rows - mean[k]) * encoder.gain[k]
        return encoder, table
