"""Device code: the kernel that sums a gradient over many rows: the loss's, or `backward`'s.

The blocks take tiles of rows in turn. Each sums a few tiles in the model's dtype, and adds that to
its own totals in float64. `sums.add_chunks` then adds up the blocks' totals in their order.
"""

from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cuda.arguments import RealVector
from numbann.kernels.cuda.block import (
    Block,
    at,
    barrier,
    block_count,
    block_index,
    quads,
    shared_block,
    thread,
    wide_block,
)
from numbann.kernels.cuda.heads import output_gradient, read_logits, score_tile
from numbann.kernels.cuda.passes import (
    Dataset,
    Destination,
    Route,
    Tile,
    backward_pass,
    choose_range,
    forward_pass,
    no_dropout,
    propagate,
    store_tile,
)
from numbann.kernels.cuda.sums import add_threads, get_pair, put_pair
from numbann.kernels.cuda.table import Net, read_layer, read_net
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
    has_d_outputs: int  # `data.y` is a gradient at the outputs, and there is no loss
    d_inputs: Reals  # rows x inputs, which are then wanted too
    partials: Reals  # blocks x padded parameters
    totals: Doubles  # blocks x (padded parameters + 2): launches add a gradient, a loss and 0


def net_of(work: Differentiation) -> Net:
    return read_net(work.table, 0, work.loss_parameter)


def chain_tile(space: Any, net: Net, d_outputs: Reals, first: int, count: int) -> None:
    """Replace the logits by the last layer's deltas, which are 0 in the rows of padding."""
    for i in range(thread(), 4 * quads(count), THREADS):
        if i < count:
            logits, start = read_logits(space, net, i), (first + i) * net.n_outputs
            output_gradient(logits, net, d_outputs, start, 1, logits.start)
        else:
            for unit in range(net.n_outputs):
                space[at(net.outputs + unit * net.stride + i)] = real(0)


def input_gradient(space: Any, net: Net, d_inputs: Reals, first: int, count: int) -> None:
    """From the first layer's deltas, through the tile of the inputs. Starts with a barrier."""
    layer, tile = read_layer(net, 0), Tile(quads(count), net.stride, True)
    barrier()
    propagate(space, layer, tile, Route(layer.deltas, layer.inputs, False, 0))
    rows = Destination(d_inputs, first * net.n_inputs, net.n_inputs, 1)
    store_tile(space, net, layer.inputs, net.n_inputs, count, rows)


def add_tile(block: Block, work: Differentiation, first: int) -> None:
    """Add the rows from `first` on to the block's partial gradient, and to its losses."""
    count = min(net_of(work).tile, work.rows - first)
    choose_range(block, work.data, first, count)
    forward_pass(block, net_of(work), work.data, count, True, no_dropout())
    if work.has_d_outputs:
        chain_tile(block.space, net_of(work), work.data.y, first, count)
    else:
        score_tile(block, net_of(work), work.data, count, True, -1)
    net = net_of(work)
    backward_pass(block.space, net, count, work.partials, block_index() * net.size)
    if work.has_d_outputs:
        input_gradient(block.space, net_of(work), work.d_inputs, first, count)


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
