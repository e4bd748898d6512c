"""Device code: the forward and the backward pass of a block over one tile of rows."""

from typing import Any, NamedTuple

from numbann.kernels.cuda.arguments import Reals
from numbann.kernels.cuda.block import REAL, Block, at, barrier, cuda, divide, quads, thread
from numbann.kernels.cuda.dispatch import activate, slope
from numbann.kernels.cuda.table import Dense, Net, read_layer
from numbann.kernels.cuda.tiles import Operand, clear, is_thin, multiply, task_count, task_place
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.formulas import IDENTITY, RELU, relu, relu_slope
from numbann.kernels.generator import is_kept
from numbann.kernels.primitives import Real, Word, real, word


class Rows(NamedTuple):
    """A data set: three arrays and where it starts in each. Without weights, `weight_at` is -1."""

    X: Reals
    y: Reals
    weight: Reals
    x_at: int
    y_at: int
    weight_at: int


class Tile(NamedTuple):
    """Its rows are padded to whole quads."""

    quads: int
    pitch: int
    training: bool  # keep the slopes


class Dropout(NamedTuple):
    threshold: Word  # 0 for no dropout
    key: Word
    first_row: int  # the tile's, in its batch
    scale: Real


def load_inputs(block: Block, net: Net, data: Rows, count: int) -> None:
    """Transpose the chosen rows of X into the first tile. Neighbours read along a row."""
    width = 4 * quads(net.n_inputs)
    shift = 2 if width == 4 else 3
    for task in range(thread(), 4 * quads(count) << shift, THREADS):
        row = task >> shift
        start = data.x_at + block.chosen[min(row, count - 1)] * net.n_inputs
        for unit in range(task - (row << shift), width, 8):
            value = data.X[start + unit] if row < count and unit < net.n_inputs else real(0)
            block.space[at(net.size + unit * net.pitch + row)] = value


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
            weights = Operand(layer.weights + unit, 1, layer.pitch)
            inputs = Operand(layer.inputs + row, 1, tile.pitch)
            multiply(sums, span, space, weights, inputs, quads(layer.fan_in))
            for i in range(4):
                start = (unit + i) * tile.pitch + row
                for j in range(span):  # padding stays 0, even beside an infinite input
                    z = sums[i, j] if unit + i < layer.fan_out else real(0)
                    sums[i, j] = z
                    space[at(layer.outputs + start + j)] = relu(z) if rectify else z
                if tile.training and layer.deltas != layer.outputs:
                    for j in range(span):
                        z = sums[i, j]
                        space[at(layer.deltas + start + j)] = relu_slope(z, relu(z))


def activate_layer(space: Any, layer: Dense, tile: Tile, dropout: Dropout) -> None:
    """Any activation, with its slope and dropout."""
    for task in range(thread(), layer.fan_out * 4 * tile.quads, THREADS):
        unit, row = divide(task, 4 * tile.quads)
        place = unit * tile.pitch + row
        z = space[at(layer.outputs + place)]
        a = activate(layer.activation, z)
        if tile.training:
            gain = slope(layer.activation, z, a)
            if dropout.threshold:
                numbers = word(dropout.first_row + row), word(layer.first_unit + unit)
                kept = is_kept(dropout.key, numbers[0], numbers[1], dropout.threshold)
                scale = dropout.scale if kept else real(0)
                a, gain = a * scale, gain * scale
            space[at(layer.deltas + place)] = gain
        space[at(layer.outputs + place)] = a


def forward(block: Block, net: Net, data: Rows, count: int, training: bool, drop: Dropout) -> None:
    """From `block.chosen` to the last layer's values. Starts and ends with a barrier."""
    space, tile = block.space, Tile(quads(count), net.pitch, training)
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
            activate_layer(space, layer, tile, drop)
            barrier()


def add_weight_gradient(space: Any, layer: Dense, tile: Tile, out: Any, to: int, span: int) -> None:
    """x @ delta.T. A thread's columns lie `lanes` apart, so that neighbours use other banks."""
    sums = cuda.local.array((4, 4), REAL)
    n_quads, lanes = quads(layer.fan_in), quads(layer.fan_out) * (4 // span)
    for task in range(thread(), task_count(n_quads, lanes), THREADS):
        quad, lane = task_place(task, n_quads, lanes)
        if quad < n_quads:
            clear(sums, span)
            inputs = Operand(layer.inputs + 4 * quad * tile.pitch, tile.pitch, 1)
            deltas = Operand(layer.deltas + lane * tile.pitch, lanes * tile.pitch, 1)
            multiply(sums, span, space, inputs, deltas, tile.quads)
            start = layer.weights + 4 * quad * layer.pitch + lane
            for i in range(4):  # all loads before any store, or each would wait for the last
                for j in range(span):
                    sums[i, j] += out[to + word(start + i * layer.pitch + j * lanes)]
            for i in range(4):
                for j in range(span):
                    out[to + word(start + i * layer.pitch + j * lanes)] = sums[i, j]


def add_bias_gradient(space: Any, layer: Dense, tile: Tile, out: Any, to: int) -> None:
    for unit in range(THREADS - 1 - thread(), layer.fan_out, THREADS):  # the last have least to do
        total = real(0)
        for quad in range(tile.quads):
            for j in range(4):
                total += space[at(layer.deltas + unit * tile.pitch + 4 * quad + j)]
        out[to + layer.biases + unit] += total


def propagate(space: Any, layer: Dense, tile: Tile, slopes: int) -> None:
    """Multiply the slopes of the layer before by W @ delta."""
    sums = cuda.local.array((4, 4), REAL)
    n_quads = quads(layer.fan_in)
    for task in range(thread(), task_count(n_quads, tile.quads), THREADS):
        quad, lane = task_place(task, n_quads, tile.quads)
        if quad < n_quads:
            clear(sums, 4)
            weights = Operand(layer.weights + 4 * quad * layer.pitch, layer.pitch, 1)
            deltas = Operand(layer.deltas + 4 * lane, 1, tile.pitch)
            multiply(sums, 4, space, weights, deltas, quads(layer.fan_out))
            for i in range(4):
                start = slopes + (4 * quad + i) * tile.pitch + 4 * lane
                for j in range(4):
                    sums[i, j] *= space[at(start + j)]
                for j in range(4):
                    space[at(start + j)] = sums[i, j]


def backward(space: Any, net: Net, count: int, out: Any, to: int) -> None:
    """From the last layer's deltas, add the gradient to `out[to:]`. Starts with a barrier."""
    tile = Tile(quads(count), net.pitch, True)
    for index in range(net.depth - 1, -1, -1):
        layer = read_layer(net, index)
        barrier()
        if index:
            propagate(space, layer, tile, read_layer(net, index - 1).deltas)
        if is_thin(quads(layer.fan_in), quads(layer.fan_out)):
            add_weight_gradient(space, layer, tile, out, to, 1)
        else:
            add_weight_gradient(space, layer, tile, out, to, 4)
        if layer.bias:
            add_bias_gradient(space, layer, tile, out, to)
