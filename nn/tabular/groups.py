"""Finds groups of rows that nobody declared, such as the visits of one patient.

Nets learn to recognise a group by the columns that stay the same within it: its key. That helps
with more rows of a known group, and misleads on a new one. A fit cannot know which of the two will
come, so it trains a second model for rows whose key is new.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from numbann.kernels.model import Array
from numbann.tabular.rows import canonical, fingerprints

FEWEST_GROUPS = 20  # fewer are the levels of an ordinary category
FEWEST_VALUES = 10  # of a column from which the search for a key starts
MOST_STARTS = 30  # columns from which it starts, those with the most values first
MOST_STEPS = 3  # in which a search adds a column to its key
MOST_PAIRS = 1000  # of rows, which show what stays the same within a group
# The share of the rows that must have another in their group. Among many lone rows, a short key
# may be a coincidence, so it needs more.
GROUPED_SHARE, SHORT_KEY_SHARE, SHORT_KEY = 0.5, 0.7, 3
# Two rows of a group agree in a column: 0 as often as any two rows, and 1 always.
RELATED, CONSTANT = 0.1, 0.95
VARYING = 0.9  # a column in which any two rows agree more often than this tells no groups apart
LEAST_LIKENESS = 0.3  # of the targets in a group; below it, recognising a group gains little


def as_bytes(values: Array) -> Array:
    """One item for each row, which can be sorted and compared. `values` is columns x rows."""
    rows = np.ascontiguousarray(canonical(values).T)
    return rows.view(f"V{rows.itemsize * len(values)}")[:, 0]


class Key:
    """The columns that tell groups apart, and their values in each of the training groups."""

    def __init__(self, columns: Array, known: Array) -> None:
        """`known` is those columns x groups."""
        self.columns, self.known = columns, known
        self._sorted = np.sort(as_bytes(known))

    @classmethod
    def checked(cls, columns: list[int], known: Array, width: int) -> "Key":
        """From a file, for a table of `width` columns."""
        if known.ndim != 2 or len(known) != len(columns) or not set(columns) <= set(range(width)):
            raise ValueError("its groups do not fit its columns")
        return cls(np.array(columns), known)

    def is_new(self, values: Array) -> Array:
        """For each row. `values` is all columns x rows."""
        keys = as_bytes(values[self.columns])
        nearest = self._sorted.take(self._sorted.searchsorted(keys), mode="clip")
        return np.asarray(nearest != keys)


def group_by(values: Array) -> Array:
    """An index for each row, which rows with equal values share."""
    return np.asarray(pd.factorize(fingerprints(values))[0])


def grouped_share(group: Array) -> float:
    return float(np.mean(np.bincount(group)[group] > 1))


def agreement(values: Array, first: Array, second: Array) -> Array:
    """For each column, the share of these pairs of rows that are equal in it."""
    left, right = values[:, first[:MOST_PAIRS]], values[:, second[:MOST_PAIRS]]
    return np.asarray(np.mean((left == right) | (np.isnan(left) & np.isnan(right)), axis=1))


def pairs_within(group: Array) -> tuple[Array, Array]:
    """Each row with the next one of its group, in the order of the rows."""
    order = np.argsort(group, kind="stable")
    is_pair = group[order[1:]] == group[order[:-1]]
    first, second = order[:-1][is_pair], order[1:][is_pair]
    by_row = np.argsort(first)
    return first[by_row], second[by_row]


def grow_key(values: Array, start: int, chance: Array) -> list[int]:
    """Add to one column those that go with it, until they settle another or no more go with them.

    `chance` is each column's agreement between any two rows. There may be no such key.
    """
    key = [start]
    for _ in range(MOST_STEPS + 1):
        group = group_by(values[key])
        if grouped_share(group) < GROUPED_SHARE:
            break
        gained = agreement(values, *pairs_within(group)) - chance
        kappa = np.where(chance < VARYING, gained / (1 - np.minimum(chance, VARYING)), 0)
        kappa[key] = 0
        if not RELATED <= kappa.max() < CONSTANT:
            return key + np.flatnonzero(kappa >= CONSTANT).tolist()
        key.append(int(kappa.argmax()))
    return []


def likeness(group: Array, signals: Array) -> float:
    """The correlation between the targets of two rows of one group."""
    first, second = pairs_within(group)
    differences = np.sum((signals[:, first] - signals[:, second]) ** 2) / len(first)
    variance = signals.var(axis=1).sum()
    return float(1 - differences / (2 * variance)) if variance else 0.0


class Hidden(NamedTuple):
    key: Key
    group: Array  # of each training row


def find_hidden(values: Array, signals: Array, names: Collection[int]) -> Hidden | None:
    """Groups whose targets are alike, if there are any. The rows must be in random order.

    A key of one column must be among `names`: a mere number is alike where its effect is smooth.
    Of several keys, the longest is the least likely to be a coincidence.
    """
    rows = np.arange(values.shape[1])
    fewest_groups = max(FEWEST_GROUPS, len(rows) ** 0.5)  # more groups than rows in each
    chance = agreement(values, rows[:-1], rows[1:])
    distinct = np.array([len(pd.unique(column)) for column in values])
    may_recur = distinct <= len(rows) * (1 - GROUPED_SHARE / 2)
    starts = [k for k in np.argsort(-distinct, kind="stable").tolist() if may_recur[k]]
    best, found = (0, 0.0), None
    for start in starts[:MOST_STARTS]:
        if distinct[start] < FEWEST_VALUES:
            break
        key = grow_key(values, start, chance)
        if not key or (len(key) == 1 and start not in names):
            continue
        group = group_by(values[key])
        least_share = SHORT_KEY_SHARE if len(key) <= SHORT_KEY else GROUPED_SHARE
        if group.max() + 1 < fewest_groups or grouped_share(group) < least_share:
            continue
        alike = likeness(group, signals)
        if alike > LEAST_LIKENESS and (len(key), alike) > best:
            known = values[key][:, np.unique(group, return_index=True)[1]]
            best, found = (len(key), alike), Hidden(Key(np.array(key), known), group)
    return found
