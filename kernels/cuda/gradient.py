"""Device code: the kernel that sums the loss and its gradient over many rows.

The blocks take tiles of rows in turn. Each sums a few tiles in the model's dtype, and adds that to
its own totals in float64. `sums.add_chunks` then adds up the blocks' totals in their order.
"""

from typing import NamedTuple

import numpy as np

from numbann.kernels.cuda.arguments import RealVector
from numbann.kernels.cuda.block import (
    Block,
    at,
    barrier,
    block_count,
    block_index,
    shared_block,
    thread,
    wide_block,
)
from numbann.kernels.cuda.heads import score_tile
from numbann.kernels.cuda.passes import (
    Dataset,
    backward_pass,
    choose_range,
    forward_pass,
    no_dropout,
)
from numbann.kernels.cuda.sums import add_threads, get_pair, put_pair
from numbann.kernels.cuda.table import Net, read_net
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.primitives import real
from numbann.kernels.records import Doubles, Indices, Reals

PARTIAL_TILES = 8  # in a partial sum: so few that its rounding is no more than a tile's own


class Differentiation(NamedTuple):
    table: Indices
    loss_parameter: float
    params: Reals  # padded
    data: Dataset
    rows: int
    partials: Reals  # blocks x padded parameters
    totals: Doubles  # blocks x (padded parameters + 2): launches add a gradient, a loss and 0


def net_of(work: Differentiation) -> Net:
    return read_net(work.table, 0, work.loss_parameter)


def add_tile(block: Block, work: Differentiation, first: int) -> None:
    """Add the rows from `first` on to the block's partial gradient, and to its losses."""
    count = min(net_of(work).tile, work.rows - first)
    choose_range(block, work.data, first, count)
    forward_pass(block, net_of(work), work.data, count, True, no_dropout())
    score_tile(block, net_of(work), work.data, count, True, -1)
    net = net_of(work)
    backward_pass(block.space, net, count, work.partials, block_index() * net.size)


def flush_partial(work: Differentiation) -> None:
    """Move the block's partial gradient into its totals. Starts with a barrier."""
    size = net_of(work).size
    partial, total = block_index() * size, block_index() * (size + 2)
    barrier()
    for i in range(thread(), size, THREADS):
        work.totals[total + i] += np.float64(work.partials[partial + i])
        work.partials[partial + i] = real(0)


def gradient(block: Block, work: Differentiation) -> None:
    net = net_of(work)
    for i in range(thread(), net.size, THREADS):
        block.space[at(i)] = work.params[i]
        work.partials[block_index() * net.size + i] = real(0)
    put_pair(block.sums, thread(), (0.0, 0.0))
    tiles, first = 0, block_index() * net.tile
    while first < work.rows:
        add_tile(block, work, first)
        tiles += 1
        first += block_count() * net_of(work).tile
        if tiles == PARTIAL_TILES or first >= work.rows:
            flush_partial(work)
            tiles = 0
    loss, _ = add_threads(block, get_pair(block.sums, thread()))
    if thread() == 0:
        size = net_of(work).size
        work.totals[block_index() * (size + 2) + size] += loss


def gradient_shared(work: Differentiation) -> None:
    """Kernel."""
    gradient(shared_block(), work)


def gradient_wide(work: Differentiation, scratch: RealVector, space: int) -> None:
    """Kernel."""
    gradient(wide_block(scratch, space), work)
