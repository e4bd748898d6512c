"""What the kernels take and give. Every array is C-ordered and has been checked by the caller."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.model import Array, Model

MAX_ROWS = 2**31 - 1  # an order of the rows is int32

# An ndarray of the model's dtype, what `Backend.borrow` returned, or for X also a `Sparse`.
Matrix = Any


class Sparse(NamedTuple):
    """A matrix in compressed sparse rows."""

    values: Array
    columns: Array  # int32
    starts: Array  # int64, one more than the rows
    shape: tuple[int, int]


def row_range(X: Matrix, rows: slice) -> Matrix:
    """Consecutive rows of a dense or a sparse X, with no copy of their values."""
    if type(X) is not Sparse:
        return X[rows]
    first, stop, _ = rows.indices(X.shape[0])
    starts = X.starts[first : stop + 1]
    stored = slice(starts[0], starts[-1])
    shape = stop - first, X.shape[1]
    return Sparse(X.values[stored], X.columns[stored], starts - starts[0], shape)


class Data(NamedTuple):
    """Rows with their targets."""

    X: Matrix
    y: Array  # the model's dtype, rows x `target_columns`; for softmax a column of class indices
    weight: Array | None = None  # the model's dtype
    rows: Array | None = None  # int32: use only these rows, in this order. For training alone.

    @property
    def size(self) -> int:
        return self.X.shape[0] if self.rows is None else len(self.rows)

    @property
    def total_weight(self) -> float:
        if self.weight is None:
            return self.size
        weight = self.weight if self.rows is None else self.weight[self.rows]
        return float(weight.sum(dtype=np.float64))


@dataclass(slots=True)
class Draws:
    """Candidates that are never stored: number i is `center + scale * noise(key, i)`.

    The noise is standard normal, or uniform between 0 and 1. In a mirrored set, candidate 0 is the
    center, and candidates 2k - 1 and 2k add and subtract noise(key, k).
    """

    center: Array
    scale: Array
    key: int  # 64 bits
    start: int
    count: int
    normal: bool = False
    mirrored: bool = False
    picks: Array | None = None  # int64: the candidates are `start + picks`, and not consecutive

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, part: slice | Array) -> "Draws":
        """As of a matrix of the candidates. Only a backend that has a `screen` takes positions."""
        start, picks = self.start, None
        if self.picks is None and isinstance(part, slice):
            first, stop, _ = part.indices(self.count)
            start, count = start + first, stop - first
        else:
            picks = np.asarray(part) if self.picks is None else self.picks[part]
            count = len(picks)
        kind = self.normal, self.mirrored
        return Draws(self.center, self.scale, self.key, start, count, *kind, picks)


class Scores(NamedTuple):
    """The mean loss and the accuracy of each candidate, in float64."""

    loss: Array
    accuracy: Array

    @classmethod
    def from_sums(cls, model: Model, data: Data, loss: Array, right: Array) -> "Scores":
        """Means from weighted sums over rows. A regression or a NaN loss has no accuracy."""
        total = data.total_weight
        accuracy = right / (total if model.classifies else np.nan)
        accuracy[loss != loss] = np.nan
        return cls(loss / total, accuracy)


def key_words(key: int) -> tuple[int, int]:
    """The low and the high half of a 64-bit key."""
    return key & 0xFFFFFFFF, key >> 32


def extremes(array: Array) -> tuple[float, float]:
    """The lowest and the highest value, both NaN if there is one."""
    if array.size < 4096:  # these start sooner, but may copy the array
        return array.item(array.argmin()), array.item(array.argmax())
    return float(array.min()), float(array.max())
