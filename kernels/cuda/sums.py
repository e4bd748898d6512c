"""Device code: sums over rows, in float64 and in an order that the problem's shape fixes."""

from typing import Any

import numpy as np

from numbann.kernels.cuda.block import ADDERS, Block, barrier, block_index, thread
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.primitives import Real, real
from numbann.kernels.records import Doubles

Pair = tuple[Any, Any]  # a loss, and a tally of rows right or of squares


def add_row(totals: Pair, loss: Real, tally: Real, weight: Real) -> Pair:
    """A row of no weight counts for nothing, even if its loss is not finite."""
    if weight > real(0):
        return totals[0] + np.float64(weight * loss), totals[1] + np.float64(weight * tally)
    return totals


def add_pairs(values: Any, start: int, count: int, stride: int) -> Pair:
    first = second = 0.0
    for i in range(count):
        first += values[2 * (start + i * stride)]
        second += values[2 * (start + i * stride) + 1]
    return first, second


def get_pair(values: Any, index: int) -> Pair:
    return values[2 * index], values[2 * index + 1]


def put_pair(values: Any, index: int, pair: Pair) -> None:
    values[2 * index], values[2 * index + 1] = pair


def add_threads(block: Block, totals: Pair) -> Pair:
    """The sum over the block, which thread 0 alone gets. Has barriers."""
    t, adders = thread(), min(ADDERS, THREADS // 2)
    put_pair(block.sums, t, totals)
    barrier()
    if t < adders:
        put_pair(block.sums, THREADS + t, add_pairs(block.sums, t, THREADS // adders, adders))
    barrier()
    return add_pairs(block.sums, THREADS, adders, 1) if t == 0 else (0.0, 0.0)


def add_blocks(block: Block, values: Any, start: int, count: int) -> Pair:
    """The sum of pairs that other blocks have left, which thread 0 alone gets. Has barriers."""
    own = (count - thread() + THREADS - 1) // THREADS
    return add_threads(block, add_pairs(values, start + thread(), own, THREADS))


def add_chunks(sums: Doubles, out: Doubles, pairs: int, chunks: int) -> None:
    """Kernel: from chunks x pairs x 2 to pairs x 2. A thread takes one pair."""
    pair = block_index() * THREADS + thread()
    if pair < pairs:
        put_pair(out, pair, add_pairs(sums, pair, chunks, pairs))
