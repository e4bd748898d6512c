"""From the loss back to the gradient of the parameters.

A layer's delta is the gradient of the loss at its z. It takes the place of the layer's outputs.
"""

from typing import Any

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.passes.block import NOWHERE, Block, Dense, locate, logits_of, units_at
from numbann.kernels.cpu.passes.forward import forward_layers, load_inputs, load_targets, write_rows
from numbann.kernels.cpu.passes.workers import as_reals
from numbann.kernels.cpu.vector.activations import clear_weightless
from numbann.kernels.cpu.vector.copying import Rows, copy_exactly, fill, load_rows
from numbann.kernels.cpu.vector.heads import logit_gradient
from numbann.kernels.cpu.vector.tiles import (
    ADD,
    GATE,
    RELU_GATE,
    STORE,
    Product,
    View,
    multiply,
    multiply_by_dots,
)
from numbann.kernels.records import Doubles, Reals

# A layer with more inputs than this, and a vector and a half of outputs, repays a transpose of its
# delta: no sum of its weight gradient then runs across the lanes.
TRANSPOSE_INPUTS = 8
LONGEST_SUM = 64  # blocks that float32 adds up well; a longer sum is given a total
SPILL_BLOCKS = 16  # whose gradients add up in float32 before they join a total in float64


@inlined
def loss_gradient(block: Block) -> float:
    """After the forward pass: leave the last layer's delta, and return the weighted loss."""
    plan, logits = block.plan, logits_of(block)
    y_is_delta = plan.y == plan.z and not bool(block.weight)
    loss: float = 0.0 if y_is_delta else logit_gradient(plan.loss_gradient, logits)
    if not plan.rows_in_lanes:
        last = units_at(block, plan.layers[plan.depth - 1].outputs)
        copy_exactly(last, View(logits.z, logits.stride, 1), logits.outputs, logits.rows)
    return loss


@inlined
def weight_gradient(block: Block, layer: Dense, out: Reals, fresh: bool) -> None:
    """The gradient of W and b in one product: [inputs; ones] (units x rows) @ delta.T."""
    plan, rows = block.plan, block.count
    x, delta = units_at(block, layer.inputs), units_at(block, layer.outputs)
    m, n = layer.fan_in + plan.bias, layer.fan_out
    fill(x.at + layer.fan_in * plan.unit_stride, plan.row_stride, rows, 1.0)
    by_row = View(delta.at, plan.row_stride, plan.unit_stride)
    if plan.rows_in_lanes and m > TRANSPOSE_INPUTS and 2 * n > 3 * plan.row_multiple:
        by_row = View(block.values + plan.spare, plan.spare_stride, 1)
        load_rows(by_row, delta, Rows(None, 0, n, 0), rows)
    finish = STORE if fresh else ADD
    product = Product(View(out, n, 1), x, by_row, m, n, rows, View(None, 0, 1), finish, None)
    if by_row.column_stride == 1:
        multiply(product)
    else:
        multiply_by_dots(product)


@inlined
def add_sparse_rows(block: Block, values: Any, out: Any) -> None:
    """Each nonzero value adds a multiple of its row's delta to one row of W's gradient."""
    plan, layer = block.plan, block.plan.layers[0]
    fan_out = layer.fan_out
    bias = out + layer.fan_in * fan_out
    for k in range(block.count):
        row = block.order[block.first + k] if block.order else block.first + k
        delta = block.values + (layer.outputs + k * plan.row_stride)
        for unit in range(fan_out * plan.bias):
            bias[unit] += delta[unit]
        for entry in range(block.starts[row], block.starts[row + 1]):
            value, w_row = values[entry], out + block.columns[entry] * fan_out
            for unit in range(fan_out):
                w_row[unit] += value * delta[unit]


@by_address
def sparse_weight_gradient(block: Block, out: Reals, total: Doubles, fresh: bool) -> None:
    """The first layer's gradient. Rows add up one by one, so they go straight into any `total`."""
    if total:
        add_sparse_rows(block, as_reals(block.X), total)
        return
    layer = block.plan.layers[0]
    if fresh:
        for k in range((layer.fan_in + block.plan.bias) * layer.fan_out):
            out[k] = 0
    add_sparse_rows(block, as_reals(block.X), out)


@by_address
def propagate(block: Block, index: int, first_unit: int, units: int) -> None:
    """Replace a layer's inputs by the delta of the layer before: W @ delta, times the slopes.

    Outside the given range of units, the delta counts as 0. From the first layer, the result is the
    gradient at the rows of X.
    """
    plan, layer = block.plan, block.plan.layers[index]
    x = units_at(block, layer.inputs)
    delta = units_at(block, layer.outputs + first_unit * plan.unit_stride)
    finish, gate = STORE, x.at
    if index > 0:
        before = plan.layers[index - 1]
        if before.slopes != NOWHERE:
            finish, gate = GATE, block.values + before.slopes
        elif before.rectifies:
            finish = RELU_GATE
    w = View(locate(block, layer.weights) + first_unit, layer.fan_out, 1)
    rows = (block.count + plan.row_multiple - 1) & -plan.row_multiple
    product = Product(x, w, delta, layer.fan_in, rows, units, View(None, 1, 0), finish, gate)
    if plan.rows_in_lanes or layer.fan_out == 1:
        multiply(product)
    else:
        multiply_by_dots(product)


@inlined
def backward_pass(block: Block, gradient: Reals, total: Doubles, fresh: bool) -> None:
    """From the last layer's delta, add to `gradient`, or if it is `fresh`, write it."""
    for index in range(block.plan.depth - 1, -1, -1):
        layer = block.plan.layers[index]
        if index == 0 and block.is_sparse:
            sparse_weight_gradient(block, gradient, total, fresh)
        else:
            weight_gradient(block, layer, gradient + layer.weights, fresh)
        if index > 0 or block.d_inputs:
            propagate(block, index, 0, layer.fan_out)
    if block.d_inputs:
        inputs = block.plan.layers[0].fan_in
        out = block.d_inputs + block.first * inputs
        write_rows(units_at(block, 0), inputs, block.count, out, inputs)


@inlined
def sum_gradient(
    block: Block, start: int, stop: int, gradient: Reals, total: Doubles, fresh: bool
) -> float:
    """Add the gradient of a range of rows, or if `fresh`, write it. Returns their weighted loss.

    The sum is in `gradient`. Float32 would lose a long one, and so is given a `total` in float64
    for it: `gradient` is then only scratch.
    """
    plan, first_layer = block.plan, block.plan.layers[0]
    if total and fresh:
        for k in range(plan.n_params):
            total[k] = 0
    spilled_from = block.is_sparse * (first_layer.fan_in + plan.bias) * first_layer.fan_out
    loss, blocks = 0.0, 0 if fresh or total else 1  # that `gradient` holds
    while start < stop:
        load_inputs(block, start, stop)
        start += block.count
        load_targets(block)
        if block.weight and not block.is_sparse:
            weight = block.values + plan.weight
            clear_weightless(units_at(block, 0), weight, first_layer.fan_in, block.count)
        forward_layers(block, plan.derivative_depth)
        loss += loss_gradient(block)
        backward_pass(block, gradient, total, blocks == 0)
        blocks += 1
        if total and (blocks == SPILL_BLOCKS or start == stop):
            for k in range(spilled_from, plan.n_params):
                total[k] += gradient[k]
            blocks = 0
    return loss
