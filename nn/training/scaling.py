"""The centre and the spread that a regressor takes out of its targets before it trains on them."""

from typing import NamedTuple, Self

import numpy as np

from numbann.kernels.model import Array, Model

ROBUST_LOSSES = ("absolute_error", "quantile")
BULK = 0.75  # the share of targets that sets a robust spread; the rest may be outliers
NORMAL_BULK = 1.1503  # that share of normal data lies within this many standard deviations
LARGEST_NORM = 4.0  # of one output's standardised weights and bias; new ones have about 1.4


def mean(y: Array, weight: Array | None) -> Array:
    """Each column's weighted mean, which is exact for a constant one."""
    origin = y[0 if weight is None else weight.argmax()].astype(np.float64)
    if weight is None:
        return np.asarray(origin + np.add.reduce(y - origin) / len(y))
    share = weight / weight.sum(dtype=np.float64)
    return np.asarray(origin + np.add.reduce(share[:, None] * (y - origin)))


def mean_and_deviation(y: Array, weight: Array | None) -> tuple[Array, Array]:
    """Each column's weighted mean and standard deviation. `hypot` lets no square overflow."""
    centre = mean(y, weight)
    share = 1 / len(y) if weight is None else weight[:, None] / weight.sum(dtype=np.float64)
    return centre, np.hypot.reduce((y - centre) * share**0.5)


def quantile(y: Array, weight: Array | None, share: float | Array) -> Array:
    """Each column's weighted quantile: the lowest value with that share at or below it."""
    if weight is None:  # a tenth of the time that `np.quantile` takes on few rows
        place = np.ceil(share * len(y)).astype(np.intp) - 1
        return np.asarray(np.partition(y, place, axis=0)[place])
    return np.asarray(np.quantile(y, share, axis=0, weights=weight, method="inverted_cdf"))


def median_and_spread(y: Array, weight: Array | None) -> tuple[Array, Array]:
    """As `mean_and_deviation` for normal data, but outliers move neither."""
    centre = quantile(y, weight, 0.5)
    deviations = np.abs(y - centre)
    spread = quantile(deviations, weight, BULK)
    for target in np.flatnonzero(quantile(deviations, weight, 0.5) == 0):
        # Most rows are at the median, as when most targets are 0, so the bulk may have no spread.
        # Go by the nearest of the others, or, in case all are outliers, by the mean deviation.
        column = deviations[:, [target]]
        others = (column[:, 0] > 0) * (1.0 if weight is None else weight)
        if others.any():
            least = min(quantile(column, others, 1 - BULK)[0], mean(column, weight)[0])
            spread[target] = max(spread[target], least)
    return centre, spread / NORMAL_BULK


def last_layer(model: Model, params: Array) -> Array:
    """A view of the last W with its b as one more row: (fan_in + 1) x targets."""
    return params[model.layers[-1].offset :].reshape(-1, model.sizes[-1])


class TargetScale(NamedTuple):
    """Training sees `(y - centre) / unit`. Between calls, the weights are in the user's units."""

    centre: Array  # one for each target
    unit: Array  # the spread, or 1 where that is 0
    spread: Array
    robust: bool

    @classmethod
    def from_spread(cls, centre: Array, spread: Array, robust: bool) -> Self:
        return cls(centre, spread + (spread == 0), spread, robust)

    @classmethod
    def of(cls, y: Array, weight: Array | None, robust: bool) -> Self:
        measure = median_and_spread if robust else mean_and_deviation
        return cls.from_spread(*measure(y, weight), robust)

    def standardise(self, layer: Array) -> Array:
        """Take a `last_layer` from the user's units to standardised targets, in place."""
        biases = layer[-1]
        biases -= self.centre
        layer /= self.unit
        return layer

    def take_over(self, old: "TargetScale", layer: Array, doubtful: Array | bool) -> Array:
        """`standardise` a layer that was trained under `old`. Returns how much its weights grow.

        A wrong scale leaves predictions that are too far out to train back. If that has happened
        to a `doubtful` target, it keeps its standardised weights, and moves with the scale.
        """
        before, after = (each.standardise(layer.astype(np.float64)) for each in (old, self))
        limit = np.maximum(LARGEST_NORM, 2 * np.hypot.reduce(before))
        wrong = doubtful & (np.hypot.reduce(after) > limit)
        layer[...] = np.where(wrong, before, after)
        return np.where(wrong, 1, old.unit / self.unit)

    @np.errstate(over="ignore")
    def restore(self, layer: Array) -> None:
        """The reverse of `standardise`."""
        layer *= self.unit
        biases = layer[-1]
        biases += self.centre
