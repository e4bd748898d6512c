"""The derivatives of a block's outputs by its inputs, from the slopes of the forward pass.

There is one pass forwards for each input, or one backwards for each output. The output function's
Jacobian is symmetric, so `loss_gradient` applies it in either direction.
"""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.passes.backward import loss_gradient, propagate
from numbann.kernels.cpu.passes.block import NOWHERE, Block, units_at
from numbann.kernels.cpu.passes.forward import write_rows
from numbann.kernels.cpu.vector.copying import copy_exactly, fill
from numbann.kernels.cpu.vector.heads import pad_weights
from numbann.kernels.cpu.vector.tiles import GATE, STORE, Product, View, multiply
from numbann.kernels.records import Reals


@inlined
def head_lines(block: Block, offset: int) -> View:
    return View(block.values + offset, block.plan.head_stride, 1)


@inlined
def select_output(block: Block, output: int) -> None:
    """Make the head's y the gradient of one output: 1 at that output, and 0 at the others."""
    plan = block.plan
    for unit in range(plan.n_outputs):
        fill(block.values + (plan.y + unit * plan.head_stride), 1, block.count, unit == output)


@by_address
def through_output(block: Block) -> None:
    """From the head's y, through the output function's Jacobian, to the last layer's outputs."""
    plan = block.plan
    copy_exactly(
        head_lines(block, plan.z), head_lines(block, plan.saved_z), plan.n_outputs, block.count
    )
    loss_gradient(block)


@inlined
def push_tangent(block: Block, by_input: int) -> None:
    """Replace each layer's outputs by their derivatives by one input."""
    plan = block.plan
    rows = (block.count + plan.row_multiple - 1) & -plan.row_multiple
    for index in range(plan.depth):
        layer = plan.layers[index]
        first_row, fan_in = (by_input, 1) if index == 0 else (0, layer.fan_in)  # of W
        w = View(block.params + (layer.weights + first_row * layer.fan_out), 1, layer.fan_out)
        x, h = units_at(block, layer.inputs), units_at(block, layer.outputs)
        finish, slopes = STORE if layer.slopes == NOWHERE else GATE, block.values + layer.slopes
        multiply(Product(h, w, x, layer.fan_out, rows, fan_in, View(None, 1, 0), finish, slopes))


@inlined
def write_forwards(block: Block, out: Reals) -> None:
    plan, rows = block.plan, block.count
    inputs, outputs = plan.layers[0].fan_in, plan.n_outputs
    last = units_at(block, plan.layers[plan.depth - 1].outputs)
    fill(block.values, plan.row_stride, rows, 1.0)
    for by_input in range(inputs):
        push_tangent(block, by_input)
        if plan.output:
            copy_exactly(head_lines(block, plan.y), last, outputs, rows)
            through_output(block)
        copy_exactly(View(out + by_input, inputs, outputs * inputs), last, outputs, rows)


@inlined
def write_backwards(block: Block, out: Reals) -> None:
    plan, rows, top = block.plan, block.count, block.plan.depth - 1
    inputs, outputs = plan.layers[0].fan_in, plan.n_outputs
    for output in range(outputs):
        if plan.output:
            select_output(block, output)
            through_output(block)
            propagate(block, top, 0, outputs)
        else:
            delta = block.values + (plan.layers[top].outputs + output * plan.unit_stride)
            fill(delta, plan.row_stride, rows, 1.0)
            propagate(block, top, output, 1)
        for index in range(top - 1, -1, -1):
            propagate(block, index, 0, plan.layers[index].fan_out)
        write_rows(block, 0, inputs, out + output * inputs, outputs * inputs)


@by_address
def write_jacobian(block: Block, out: Reals) -> None:
    """After the forward pass: write rows x outputs x inputs."""
    plan = block.plan
    if plan.output:
        copy_exactly(
            head_lines(block, plan.saved_z), head_lines(block, plan.z), plan.n_outputs, block.count
        )
        pad_weights(block.values + plan.weight, False, block.count)
    if plan.goes_forwards:
        write_forwards(block, out)
    else:
        write_backwards(block, out)
