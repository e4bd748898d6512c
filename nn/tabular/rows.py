"""The order of the training rows, which follows from their contents alone."""

import numpy as np
from pandas.util import hash_array

from numbann.kernels.model import Array

MOST_COPIES = 8
MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses nothing


def fingerprints(values: Array, y: Array) -> Array:
    """A hash of each row, from its columns' values and its target."""
    hashes = hash_array(y)
    for column in values:
        hashes *= MIXER
        hashes += hash_array(np.where(np.isnan(column), np.nan, column + 0.0))  # one NaN, one 0
    return np.asarray(hashes)


def arrange(values: Array, y: Array) -> tuple[Array, Array]:
    """The rows to train on, in an order that looks random, and each given row's place among them.

    Rows that are copies of each other become one, since a copy in another fold would give a row
    away. Rows that merely happen to be equal, as they do among a few categories, stay apart.
    """
    hashes = fingerprints(values, y)
    order = np.argsort(hashes, kind="stable")
    is_first = np.append(True, np.diff(hashes[order]) != 0)
    distinct = order[is_first]
    copies = np.diff(np.flatnonzero(is_first), append=len(order)).max()
    are_copies = 1 < copies <= MOST_COPIES <= len(distinct) and any(
        len(np.unique(column[distinct])) == len(distinct) for column in values
    )
    if not are_copies and copies > 1:  # scatter the equal rows
        order = order[np.random.default_rng(0).permutation(len(order))]
    place = np.empty(len(order), np.intp)
    place[order] = np.cumsum(is_first) - 1 if are_copies else np.arange(len(order))
    return distinct if are_copies else order, place
