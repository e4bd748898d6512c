"""Device code: the forward and the backward pass of a block over one tile of rows."""

from typing import Any, NamedTuple

from numbann.kernels.cuda.block import REAL, Block, at, barrier, cuda, divide, quads, thread
from numbann.kernels.cuda.dispatch import IDENTITY, RELU, unit_activation, unit_slope
from numbann.kernels.cuda.table import Dense, Net, read_layer
from numbann.kernels.cuda.tiles import Operand, clear, is_thin, multiply, task_count, task_place
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.formulas import relu, relu_slope
from numbann.kernels.generator import is_kept
from numbann.kernels.primitives import Real, Word, real, word
from numbann.kernels.records import Reals

PADDING = -1  # for a row's number: its inputs are zeros, and it has no weight


class Dataset(NamedTuple):
    """Three arrays and where it starts in each. Without weights, `weight_at` is -1."""

    X: Reals
    y: Reals
    weight: Reals
    x_at: int
    y_at: int
    weight_at: int


class Tile(NamedTuple):
    """Its rows are padded to whole quads."""

    quads: int
    stride: int
    training: bool  # keep the slopes


class Route(NamedTuple):
    """The offsets of the tiles that take a derivative through one layer."""

    source: int
    target: int
    has_slopes: bool
    slopes: int


class Destination(NamedTuple):
    """Where a tile's values go in global memory."""

    values: Reals
    start: int
    row_stride: int
    unit_stride: int


class Dropout(NamedTuple):
    threshold: Word  # 0 for no dropout
    key: Word
    first_row: int  # the tile's, in its batch
    scale: Real


def no_dropout() -> Dropout:
    return Dropout(word(0), word(0), 0, real(1))


def row_weight(data: Dataset, row: int) -> Real:
    return real(1) if data.weight_at < 0 else data.weight[data.weight_at + row]


def choose_row(block: Block, data: Dataset, i: int, row: int) -> None:
    """A row of no weight becomes padding. Its activations could overflow, and 0 * inf is NaN."""
    block.chosen[i] = row if row_weight(data, row) > real(0) else PADDING


def choose_range(block: Block, data: Dataset, first: int, count: int) -> None:
    for i in range(thread(), count, THREADS):
        choose_row(block, data, i, first + i)


def chosen_row(block: Block, i: int, count: int) -> Any:
    return block.chosen[i] if i < count else PADDING


def load_inputs(block: Block, net: Net, data: Dataset, count: int) -> None:
    """Transpose the chosen rows of X into the first tile. Neighbours read along a row."""
    width = 4 * quads(net.n_inputs)
    shift = 2 if width == 4 else 3
    for task in range(thread(), 4 * quads(count) << shift, THREADS):
        row = task >> shift
        chosen = chosen_row(block, row, count)
        start = data.x_at + chosen * net.n_inputs
        for unit in range(task - (row << shift), width, 8):
            value = data.X[start + unit] if chosen != PADDING and unit < net.n_inputs else real(0)
            block.space[at(net.size + unit * net.stride + row)] = value


def store_tile(space: Any, net: Net, source: int, units: int, count: int, to: Destination) -> None:
    """Copy `count` rows of the tile at `source`. Starts with a barrier."""
    barrier()
    for task in range(thread(), count * units, THREADS):
        row, unit = divide(task, units)
        place = to.start + row * to.row_stride + unit * to.unit_stride
        to.values[place] = space[at(source + unit * net.stride + row)]


def affine(space: Any, layer: Dense, tile: Tile, rectify: bool, span: int) -> None:
    """W.T @ x + b, and ReLU with it if that is all that is left to do."""
    sums = cuda.local.array((4, 4), REAL)
    n_quads, lanes = quads(layer.fan_out), tile.quads * (4 // span)
    for task in range(thread(), task_count(n_quads, lanes), THREADS):
        quad, lane = task_place(task, n_quads, lanes)
        if quad < n_quads:
            unit, row = 4 * quad, span * lane
            for i in range(4):
                for j in range(span):
                    sums[i, j] = space[at(layer.biases + unit + i)]
            weights = Operand(layer.weights + unit, 1, layer.stride)
            inputs = Operand(layer.inputs + row, 1, tile.stride)
            multiply(sums, span, space, weights, inputs, quads(layer.fan_in))
            for i in range(4):
                start = (unit + i) * tile.stride + row
                for j in range(span):  # padding stays 0, even beside an infinite input
                    z = sums[i, j] if unit + i < layer.fan_out else real(0)
                    sums[i, j] = z
                    space[at(layer.outputs + start + j)] = relu(z) if rectify else z
                if tile.training and layer.deltas != layer.outputs:
                    for j in range(span):
                        z = sums[i, j]
                        space[at(layer.deltas + start + j)] = relu_slope(z, relu(z))


def activate(space: Any, layer: Dense, tile: Tile, dropout: Dropout) -> None:
    """Any activation, with its slope and dropout."""
    for task in range(thread(), layer.fan_out * 4 * tile.quads, THREADS):
        unit, row = divide(task, 4 * tile.quads)
        place = unit * tile.stride + row
        z = space[at(layer.outputs + place)]
        a = unit_activation(layer.activation, z)
        if tile.training:
            gain = unit_slope(layer.activation, z, a)
            if dropout.threshold:
                numbers = word(dropout.first_row + row), word(layer.first_unit + unit)
                kept = is_kept(dropout.key, numbers[0], numbers[1], dropout.threshold)
                scale = dropout.scale if kept else real(0)
                a, gain = a * scale, gain * scale
            space[at(layer.deltas + place)] = gain
        space[at(layer.outputs + place)] = a


def forward_pass(
    block: Block, net: Net, data: Dataset, count: int, training: bool, drop: Dropout
) -> None:
    """From `block.chosen` to the last layer's values. Starts and ends with a barrier."""
    space, tile = block.space, Tile(quads(count), net.stride, training)
    barrier()
    load_inputs(block, net, data, count)
    barrier()
    for index in range(net.depth):
        layer = read_layer(net, index)
        rectify = layer.activation == RELU and not drop.threshold
        if is_thin(quads(layer.fan_out), tile.quads):
            affine(space, layer, tile, rectify, 1)
        else:
            affine(space, layer, tile, rectify, 4)
        barrier()
        needed = index < net.depth - 1 if training else layer.activation != IDENTITY
        if needed and not rectify:
            activate(space, layer, tile, drop)
            barrier()


def weight_gradient(space: Any, layer: Dense, tile: Tile, out: Any, to: int, span: int) -> None:
    """Add x @ delta.T. A thread's columns lie `lanes` apart, so neighbours use other banks."""
    sums = cuda.local.array((4, 4), REAL)
    n_quads, lanes = quads(layer.fan_in), quads(layer.fan_out) * (4 // span)
    for task in range(thread(), task_count(n_quads, lanes), THREADS):
        quad, lane = task_place(task, n_quads, lanes)
        if quad < n_quads:
            clear(sums, span)
            inputs = Operand(layer.inputs + 4 * quad * tile.stride, tile.stride, 1)
            deltas = Operand(layer.deltas + lane * tile.stride, lanes * tile.stride, 1)
            multiply(sums, span, space, inputs, deltas, tile.quads)
            start = layer.weights + 4 * quad * layer.stride + lane
            for i in range(4):  # all loads before any store, or each would wait for the last
                for j in range(span):
                    sums[i, j] += out[to + word(start + i * layer.stride + j * lanes)]
            for i in range(4):
                for j in range(span):
                    out[to + word(start + i * layer.stride + j * lanes)] = sums[i, j]


def bias_gradient(space: Any, layer: Dense, tile: Tile, out: Any, to: int) -> None:
    for unit in range(THREADS - 1 - thread(), layer.fan_out, THREADS):  # the last have least to do
        total = real(0)
        for quad in range(tile.quads):
            for j in range(4):
                total += space[at(layer.deltas + unit * tile.stride + 4 * quad + j)]
        out[to + layer.biases + unit] += total


def carry(space: Any, weights: Operand, units: int, terms: int, tile: Tile, route: Route) -> None:
    """The product of a matrix of units x terms with one tile, times the slopes, into another."""
    sums = cuda.local.array((4, 4), REAL)
    n_quads = quads(units)
    for task in range(thread(), task_count(n_quads, tile.quads), THREADS):
        quad, lane = task_place(task, n_quads, tile.quads)
        if quad < n_quads:
            clear(sums, 4)
            first = weights.start + 4 * quad * weights.line_stride
            lines = Operand(first, weights.line_stride, weights.term_stride)
            rows = Operand(route.source + 4 * lane, 1, tile.stride)
            multiply(sums, 4, space, lines, rows, quads(terms))
            for i in range(4):
                start = (4 * quad + i) * tile.stride + 4 * lane
                if route.has_slopes:
                    for j in range(4):
                        sums[i, j] *= space[at(route.slopes + start + j)]
                for j in range(4):
                    space[at(route.target + start + j)] = sums[i, j]


def propagate(space: Any, layer: Dense, tile: Tile, route: Route) -> None:
    """W @ delta, back to the layer's inputs."""
    carry(space, Operand(layer.weights, layer.stride, 1), layer.fan_in, layer.fan_out, tile, route)


def push_tangent(space: Any, layer: Dense, tile: Tile, route: Route) -> None:
    """W.T @ tangent, on to the layer's units."""
    carry(space, Operand(layer.weights, 1, layer.stride), layer.fan_out, layer.fan_in, tile, route)


def backward_pass(space: Any, net: Net, count: int, out: Any, to: int) -> None:
    """From the last layer's deltas, add the gradient to `out[to:]`. Starts with a barrier.

    Every layer's deltas stay in its tile, the first layer's too.
    """
    tile = Tile(quads(count), net.stride, True)
    for index in range(net.depth - 1, -1, -1):
        layer = read_layer(net, index)
        barrier()
        if index:
            slopes = read_layer(net, index - 1).deltas
            propagate(space, layer, tile, Route(layer.deltas, slopes, True, slopes))
        if is_thin(quads(layer.fan_in), quads(layer.fan_out)):
            weight_gradient(space, layer, tile, out, to, 1)
        else:
            weight_gradient(space, layer, tile, out, to, 4)
        if layer.bias:
            bias_gradient(space, layer, tile, out, to)
