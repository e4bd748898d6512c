"""Device code: the kernel for the derivatives of each row's outputs by its inputs.

The blocks take tiles of rows in turn. One forward pass leaves the slopes and the logits. Then a
pass for each input or for each output goes through the tiles that held the hidden layers' values,
and through the last layer's deltas.
"""

from typing import Any, NamedTuple

from numbann.kernels.cuda.arguments import RealVector
from numbann.kernels.cuda.block import (
    Block,
    at,
    barrier,
    block_count,
    block_index,
    divide,
    quads,
    shared_block,
    thread,
    wide_block,
)
from numbann.kernels.cuda.heads import output_gradient, read_logits
from numbann.kernels.cuda.passes import (
    Dataset,
    Destination,
    Route,
    Tile,
    choose_range,
    forward_pass,
    no_dropout,
    propagate,
    push_tangent,
    store_tile,
)
from numbann.kernels.cuda.table import Net, read_layer, read_net
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.primitives import real
from numbann.kernels.records import Indices, Reals


class Derivatives(NamedTuple):
    table: Indices  # of a layout that keeps the logits
    params: Reals  # padded
    forwards: int
    data: Dataset
    rows: int
    out: Reals  # rows x outputs x inputs


def net_of(work: Derivatives) -> Net:
    return read_net(work.table, 0, real(0))


def last_deltas(net: Net) -> int:
    return read_layer(net, net.depth - 1).deltas


def seed(space: Any, net: Net, to: int, units: int, count: int, chosen: int) -> None:
    """Fill a tile with 1 for the chosen unit, and 0 for the others. Starts with a barrier."""
    rows = 4 * quads(count)
    barrier()
    for task in range(thread(), 4 * quads(units) * rows, THREADS):
        unit, row = divide(task, rows)
        space[at(to + unit * net.stride + row)] = real(1) if unit == chosen else real(0)


def through_output(space: Any, net: Net, count: int) -> None:
    """Multiply the last layer's deltas by the output function's Jacobian. Starts with a barrier.

    That matrix is symmetric, so this serves both directions.
    """
    barrier()
    for i in range(thread(), count, THREADS):
        row = last_deltas(net) + i
        output_gradient(read_logits(space, net, i), net, space, row, net.stride, row)


def pass_forwards(space: Any, net: Net, count: int, chosen: int) -> None:
    """Leave the derivatives of all outputs by one input in the last layer's deltas."""
    tile = Tile(quads(count), net.stride, True)
    seed(space, net, net.size, net.n_inputs, count, chosen)
    for index in range(net.depth):
        layer, hidden = read_layer(net, index), index < net.depth - 1
        target = layer.outputs if hidden else layer.deltas
        barrier()
        push_tangent(space, layer, tile, Route(layer.inputs, target, hidden, layer.deltas))
    through_output(space, net, count)


def pass_backwards(space: Any, net: Net, count: int, chosen: int) -> None:
    """Leave the derivatives of one output by all inputs in the tile of the inputs."""
    tile = Tile(quads(count), net.stride, True)
    seed(space, net, last_deltas(net), net.n_outputs, count, chosen)
    through_output(space, net, count)
    for index in range(net.depth - 1, -1, -1):
        layer, slopes = read_layer(net, index), read_layer(net, max(0, index - 1)).deltas
        source = layer.outputs if index < net.depth - 1 else layer.deltas
        barrier()
        propagate(space, layer, tile, Route(source, layer.inputs, index > 0, slopes))


def differentiate_tile(block: Block, work: Derivatives, first: int) -> None:
    space, count = block.space, min(net_of(work).tile, work.rows - first)
    choose_range(block, work.data, first, count)
    forward_pass(block, net_of(work), work.data, count, True, no_dropout())
    for chosen in range(net_of(work).n_inputs if work.forwards else net_of(work).n_outputs):
        if work.forwards:
            pass_forwards(space, net_of(work), count, chosen)
        else:
            pass_backwards(space, net_of(work), count, chosen)
        net = net_of(work)
        size = net.n_outputs * net.n_inputs  # of one row's Jacobian
        if work.forwards:
            column = Destination(work.out, first * size + chosen, size, net.n_inputs)
            store_tile(space, net, last_deltas(net), net.n_outputs, count, column)
        else:
            line = Destination(work.out, first * size + chosen * net.n_inputs, size, 1)
            store_tile(space, net, net.size, net.n_inputs, count, line)


def jacobian(block: Block, work: Derivatives) -> None:
    for i in range(thread(), net_of(work).size, THREADS):
        block.space[at(i)] = work.params[i]
    first = block_index() * net_of(work).tile
    while first < work.rows:
        differentiate_tile(block, work, first)
        first += block_count() * net_of(work).tile


def jacobian_shared(work: Derivatives) -> None:
    """Kernel."""
    jacobian(shared_block(), work)


def jacobian_wide(work: Derivatives, scratch: RealVector, space: int) -> None:
    """Kernel."""
    jacobian(wide_block(scratch, space), work)
