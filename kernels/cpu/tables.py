"""Operands as the kernels take them.

A kernel's job is declared in named tuples and passed as plain ones with the same fields, which take
a tenth of the time to make.
"""

from typing import Any

from numbann.kernels.operands import Data, Draws, Matrix, Sparse, key_words

NO_SOURCE = (None, 0, 0, 0)


def features(X: Matrix) -> tuple[Any, ...]:
    """A `passes.Features`."""
    if type(X) is Sparse:
        return NO_SOURCE, X.values, X.columns, X.starts
    size, (row_step, column_step) = X.itemsize, X.strides
    return (X, size, row_step // size, column_step // size), None, None, None


def table(data: Data | None) -> tuple[Any, ...]:
    """A `passes.Table`."""
    if data is None:
        return (NO_SOURCE, None, None, None), None, None, None, 0
    return features(data.X), data.y, data.weight, data.rows, data.size


def noise(draws: Draws | None) -> tuple[Any, ...]:
    """A `randomness.Noise`."""
    if draws is None:
        return None, None, 0, 0, 0, 0
    return draws.center, draws.scale, *key_words(draws.key), draws.normal, draws.mirrored
