"""Deals the training rows into folds."""

import numpy as np

from numbann.kernels.model import Array


def deal(order: Array, folds: int, generator: np.random.Generator) -> Array:
    """A fold for each item, such that every stretch of `order` is spread evenly over the folds."""
    items, folds = len(order), min(folds, len(order))
    rounds = np.tile(np.arange(folds), (items // folds + 1, 1))
    fold = np.empty(items, np.int32)
    fold[order] = generator.permuted(rounds, axis=1).ravel()[:items]
    return fold


def stratified(y: Array, group: Array | None, folds: int, generator: np.random.Generator) -> Array:
    """Each row's fold. Every fold gets its share of each class, or of each range of a number.

    A group stays whole, and counts by its mean target.
    """
    if group is not None:
        means = np.bincount(group, y) / np.bincount(group)
        return np.asarray(stratified(means, None, folds, generator)[group])
    shuffled = generator.permutation(len(y))
    return deal(shuffled[np.argsort(y[shuffled], kind="stable")], folds, generator)


def at_random(rows: int, group: Array | None, folds: int, generator: np.random.Generator) -> Array:
    """Each row's fold. A group stays whole."""
    if group is not None:
        return np.asarray(at_random(group.max() + 1, None, folds, generator)[group])
    return np.asarray(generator.permutation(rows) % folds)
