"""The mean of a target at each level of a category, as an input that does not give a row away."""

from typing import NamedTuple

import numpy as np

from numbann.kernels.model import Array

FOLDS = 10
SHRINKAGE_RANGE = 1.0, 100.0  # in rows of the overall mean that are added to each level
SIGNIFICANT = 4.0  # standard errors


class LevelMeans(NamedTuple):
    """Both have a deviation of at most 1."""

    of_levels: Array  # for new rows
    of_rows: Array  # for the training rows: each is from the folds that the row is not in
    is_significant: bool


def shrinkage(sums: Array, counts: Array, squares: float) -> float:
    """The variance within levels over that between them, by an analysis of variance."""
    rows, levels = counts.sum(), np.count_nonzero(counts)
    explained = np.sum(sums[counts > 0] ** 2 / counts[counts > 0])
    within = (squares - explained) / max(rows - levels, 1)
    between = (explained - (levels - 1) * within) / max(rows - np.sum(counts**2) / rows, 1)
    return float(np.clip(within / max(between, 1e-12), *SHRINKAGE_RANGE))


def explained_share(bins: Array, signals: Array) -> float:
    """The share of the signals' variance that the bins explain, beyond what chance may."""
    counts = np.bincount(bins)
    centred, used = signals - signals.mean(axis=1, keepdims=True), counts > 0
    between = sum(np.sum(np.bincount(bins, each)[used] ** 2 / counts[used]) for each in centred)
    freedom = np.count_nonzero(used) - 1
    chance = (freedom + SIGNIFICANT * np.sqrt(2 * freedom)) / len(bins)
    return float(max(0.0, between / (np.sum(centred**2) or 1.0) - chance))


class Levels:
    """The rows of one category, in folds."""

    def __init__(self, codes: Array, weight: Array | None, fold: Array) -> None:
        self.size, self.weight = int(codes.max()) + 1, 1.0 if weight is None else weight
        self.cell = fold * self.size + codes
        self.counts = self._sums(weight)

    def _sums(self, values: Array | None) -> Array:
        """Folds x levels."""
        return np.bincount(self.cell, values, FOLDS * self.size).reshape(FOLDS, self.size)

    def means(self, signal: Array) -> LevelMeans:
        signal = signal - np.mean(signal * self.weight)
        weighted = signal * self.weight
        sums, counts = self._sums(weighted), self.counts
        level_sums, level_counts = sums.sum(axis=0), counts.sum(axis=0)
        padded = level_counts + shrinkage(level_sums, level_counts, np.sum(weighted * signal))
        of_rows = ((level_sums - sums) / (padded - counts)).take(self.cell)
        # Each pair of rows is in the sum twice, which doubles its variance.
        agreement = of_rows * weighted
        is_significant = agreement.sum() > SIGNIFICANT * np.sqrt(2 * np.sum(agreement**2))
        unit = of_rows.std() + 0.1 * signal.std() + 1e-9  # means that hardly differ stay small
        of_rows = (of_rows / unit).astype(np.float32)
        return LevelMeans(level_sums / padded / unit, of_rows, bool(is_significant))
