"""The rows that a fit trains on, which follow from the given rows' contents alone.

Equal rows are of two kinds. Copies of one observation must become one weighted row, or a copy in
another fold would give it away. But among a few categories, separate observations are equal by
chance. Those must stay apart, or one fold would take all that is known about their levels.

So equal rows are first merged and counted, and then cut into as many observations as they seem to
be. Repeating a row and giving its count as a weight therefore come to the same.

A profile is a distinct row of X. One profile may occur with several targets.
"""

from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from numbann.kernels.model import Array

MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses nothing
MOST_COPIES = 20  # of a whole table; a larger factor in all counts means round numbers
FEW_VALUES = 20  # so few profiles, or values of a column, may be all that there are
MIXED_SHARE = 0.1  # of the repeated profiles; if more have several targets, repeats are chance
COMMON_TARGET = 0.02  # a share of the rows; a rarer number hardly recurs by chance
FULL_GRID = 0.5  # if this share of the possible profiles occurs, they must recur by chance
# Among mostly single rows, one that recurs this often, and makes this share of the table, is a
# default such as that of the idle accounts. Nobody oversamples a single row so much.
DEFAULT_COUNT, DEFAULT_SHARE = 50, 0.02
LARGEST_COUNT = 2**40  # millions of them still add up to an int64
MOST_OBSERVATIONS = 100_000  # beyond this many, a training row stands for several
FEWEST_PIECES = 12  # that a count is still cut into then, so that every fold gets some


class Rows(NamedTuple):
    """The training rows, in an order that looks random."""

    source: Array  # for each, a given row that has its contents
    weight: Array
    place: Array  # for each given row, a training row that stands for it


def canonical(values: Array) -> Array:
    """With one bit pattern for NaN, and one for 0."""
    return np.where(np.isnan(values), np.nan, values + 0.0)


def fingerprints(values: Array, labels: Array | None = None) -> Array:
    """A hash of each row, from its label and its values, which are columns x rows."""
    hashes = np.zeros(values.shape[1], np.uint64) if labels is None else hash_array(labels)
    for column in values:
        hashes *= MIXER
        hashes += hash_array(canonical(column))
    return np.asarray(hashes)


def codes_and_counts(values: Array) -> tuple[Array, Array]:
    """Each element's index among the distinct values, and how often each of those occurs."""
    return np.unique(values, return_inverse=True, return_counts=True)[1:]


def fills_grid(profiles: Array, is_category: Array) -> bool:
    """Whether most combinations of the columns' values occur. `profiles` is columns x profiles."""
    combinations = 1
    for column, has_levels in zip(profiles, is_category, strict=True):
        distinct = len(np.unique(column))
        is_measured = not has_levels and distinct == len(column) > FEW_VALUES
        combinations *= distinct
        if is_measured or combinations * FULL_GRID > len(column):
            return False
    return True


def without_copying(counts: Array, target: Array, are_classes: bool) -> Array:
    """The counts as they were before the whole table was repeated, or a class was oversampled."""
    factor = np.gcd.reduce(counts)
    if factor <= MOST_COPIES:
        counts = counts // factor
    if not are_classes:
        return counts
    classes, sizes = codes_and_counts(target)
    typical = np.array([np.median(counts[classes == each]) for each in range(len(sizes))])
    # By chance, the class that has the most profiles would also be the one that repeats most.
    oversampling = np.maximum(typical / typical[sizes.argmax()], 1)
    return np.asarray(np.maximum(np.round(counts / oversampling[classes]), 1), np.int64)


class Distinct(NamedTuple):
    """The distinct rows of a table."""

    values: Array  # columns x rows
    target: Array
    profile: Array  # the index of each one's
    counts: Array


def observations(rows: Distinct, is_category: Array, are_classes: bool) -> Array:
    """How many separate observations each distinct row stands for."""
    _, first, targets_of_profile = np.unique(rows.profile, return_index=True, return_counts=True)
    if len(first) <= FEW_VALUES and rows.counts.mean() >= len(first):
        return rows.counts
    counts = without_copying(rows.counts, rows.target, are_classes)
    # Copies have the same target, so a profile with several has been observed several times.
    is_mixed = targets_of_profile > 1
    is_repeated = np.bincount(rows.profile, counts) > 1
    if is_mixed.sum() > MIXED_SHARE * is_repeated.sum():
        by_chance = np.ones(len(counts), bool)
    elif fills_grid(rows.values[:, first], is_category):
        return counts
    else:
        by_chance = is_mixed[rows.profile]
    if not are_classes:
        target, sizes = codes_and_counts(rows.target)
        by_chance &= sizes[target] > max(1, COMMON_TARGET * len(target))
    if np.median(counts) == 1:
        by_chance |= counts > max(DEFAULT_COUNT, DEFAULT_SHARE * counts.sum())
    return np.where(by_chance, counts, 1)


def affordable(pieces: Array) -> Array:
    """Counts may add up to billions."""
    share = min(1.0, MOST_OBSERVATIONS / pieces.sum(dtype=float))
    return np.minimum(pieces, np.maximum(np.ceil(share * pieces), FEWEST_PIECES)).astype(np.intp)


def counts_of(merged: Array, sample_weight: Array, profiles: int) -> Array:
    """How often each distinct row occurs. `merged` has each given row's index among them.

    Whole weights are counts if the table is a summary. One that still has equal rows is not, unless
    it has very few profiles: its weights are more likely a survey's.
    """
    repeats = np.bincount(merged)
    is_summary = repeats.max() == 1 or profiles <= FEW_VALUES
    are_whole = sample_weight.max() < LARGEST_COUNT and not (sample_weight % 1).any()
    if is_summary and are_whole:
        return np.bincount(merged, sample_weight).astype(np.int64)
    return repeats


class Given(NamedTuple):
    """The rows that `fit` was given, without those of weight 0."""

    values: Array  # columns x rows
    target: Array  # a number, or the index of a class
    sample_weight: Array  # as it was given
    weight: Array  # which includes the class's
    group: Array | None  # an index


def arrange(given: Given, is_category: Array, are_classes: bool) -> Rows:
    """`is_category` has a flag for each column."""
    hashes = fingerprints(given.values, given.target)
    if given.group is not None:
        hashes = hashes * MIXER + hash_array(given.group)
    _, first, merged = np.unique(hashes, return_index=True, return_inverse=True)
    whole = Rows(first, np.bincount(merged, given.weight), merged)
    may_repeat = len(first) < len(merged) or given.sample_weight.max() > 1
    if given.group is not None or not may_repeat:  # a group's rows share a fold in any case
        return whole

    values = given.values[:, first]
    profile, sizes = codes_and_counts(fingerprints(values))
    counts = counts_of(merged, given.sample_weight, len(sizes))
    distinct = Distinct(values, given.target[first], profile, counts)
    pieces = affordable(observations(distinct, is_category, are_classes))
    return whole if pieces.max() == 1 else cut(whole, pieces)


def cut(whole: Rows, pieces: Array) -> Rows:
    """Share each row's weight among so many equal rows, and scatter those."""
    first, weight, merged = whole
    owner = np.repeat(np.arange(len(first)), pieces)
    order = np.random.default_rng(0).permutation(len(owner))
    # The given rows take turns among the pieces of their distinct row.
    turn = np.argsort(np.argsort(merged, kind="stable")) % pieces[merged]
    piece = (np.cumsum(pieces) - pieces)[merged] + turn
    return Rows(first[owner[order]], (weight / pieces)[owner[order]], np.argsort(order)[piece])
