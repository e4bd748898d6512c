"""The running scale of a regressor that `partial_fit` has started."""

import math
from typing import NamedTuple, Self

import numpy as np

from numbann.kernels.model import Array
from numbann.training.scaling import TargetScale, quantile

FEW_ROWS = 16  # fewer targets than this say little about their scale
SAMPLE_ROWS = 256  # the quantiles that stand for a stream's past under a robust loss
# Moving the scale outlasts training on a small batch. So batches wait, until they are a tenth of
# the stream or this many rows, or until a target is this many spreads from the centre.
WAITING_SHARE, WAITING_ROWS, SURPRISE = 0.1, 2048, 8.0

Batch = tuple[Array, Array | None]  # targets, and the weights of their rows


class Stream(NamedTuple):
    """The targets seen so far, as far as their `TargetScale` does not tell."""

    rows: int  # that the scale describes
    weight: float  # of those rows
    sample: Batch | None  # stands for those rows, if the scale is robust
    waiting: tuple[Batch, ...] = ()
    waiting_rows: int = 0

    @classmethod
    def of(cls, y: Array, weight: Array | None, robust: bool) -> Self:
        total = float(len(y) if weight is None else weight.sum())
        return cls(len(y), total, shortened([(y, weight)]) if robust else None)


def joined(batches: list[Batch]) -> tuple[Array, Array]:
    weights = [np.ones(len(y)) if weight is None else weight for y, weight in batches]
    return np.concatenate([y for y, _ in batches]), np.concatenate(weights)


def shortened(batches: list[Batch]) -> Batch:
    """The batches as one. If that is long, evenly spaced quantiles that share its weight."""
    y, weight = joined(batches)
    if len(y) <= 2 * SAMPLE_ROWS:
        return y, weight
    shares = (np.arange(SAMPLE_ROWS) + 0.5) / SAMPLE_ROWS
    return quantile(y, weight, shares), np.full(SAMPLE_ROWS, weight.sum() / SAMPLE_ROWS)


def can_wait(scale: TargetScale, stream: Stream, y: Array) -> bool:
    if stream.waiting_rows + len(y) > min(WAITING_SHARE * stream.rows, WAITING_ROWS):
        return False
    if scale.robust:  # its loss is made for surprises
        return 0 not in scale.spread.tolist()
    return not np.count_nonzero(np.abs(y - scale.centre) > SURPRISE * scale.spread)


def merged(scale: TargetScale, stream: Stream, batch: Batch) -> tuple[TargetScale, Stream]:
    """The scale and the stream with the waiting batches and this one taken in."""
    y, weight = joined([*stream.waiting, batch])
    rows, total = stream.rows + len(y), stream.weight + float(weight.sum())
    if stream.sample is not None:
        sample = shortened([stream.sample, (y, weight)])
        return TargetScale.of(*sample, robust=True), Stream(rows, total, sample)
    added = TargetScale.of(y, weight, robust=False)
    old, new, gap = stream.weight / total, 1 - stream.weight / total, added.centre - scale.centre
    within = np.hypot(math.sqrt(old) * scale.spread, math.sqrt(new) * added.spread)
    spread = np.hypot(within, math.sqrt(old * new) * gap)
    moved = TargetScale.from_spread(scale.centre + new * gap, spread, robust=False)
    return moved, Stream(rows, total, None)


def follow(
    scale: TargetScale, stream: Stream, y: Array, weight: Array | None, layer: Array
) -> tuple[TargetScale, Stream, Array | None]:
    """Take in a batch, and standardise a `last_layer` in place so that it predicts as before.

    If the scale has moved, also returns the factor by which each target's weights have grown.
    """
    if can_wait(scale, stream, y):
        batch = y.copy(), None if weight is None else weight.copy()  # the caller may refill them
        waiting, waiting_rows = (*stream.waiting, batch), stream.waiting_rows + len(y)
        scale.standardise(layer)
        return scale, Stream(stream.rows, stream.weight, stream.sample, waiting, waiting_rows), None

    guessed = (scale.spread == 0) | (stream.rows < FEW_ROWS)
    if guessed.all() and len(y) >= FEW_ROWS and np.ptp(y, axis=0).any():  # forget the guess
        moved, stream = TargetScale.of(y, weight, scale.robust), Stream.of(y, weight, scale.robust)
    else:
        moved, stream = merged(scale, stream, (y, weight))
    return moved, stream, moved.take_over(scale, layer, doubtful=guessed)
