"""The derivatives of a block's outputs by its inputs, from the slopes of the forward pass.

There is one pass forwards for each input, or one backwards for each output. The plan makes any
output function but softmax the last layer's activation. A softmax's Jacobian is symmetric, so the
same routine applies it in either direction.

A pass may give each row too few neighbouring values of the result to write in vectors. Several
passes then gather in the block's spare room.
"""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.passes.backward import propagate
from numbann.kernels.cpu.passes.block import NOWHERE, Block, head_lines, locate, logits_of, units_at
from numbann.kernels.cpu.passes.forward import forward_layers, write_rows
from numbann.kernels.cpu.vector.copying import copy_exactly, fill
from numbann.kernels.cpu.vector.heads import apply_output, through_softmax
from numbann.kernels.cpu.vector.tiles import GATE, STORE, Product, View, multiply
from numbann.kernels.records import Reals


@inlined
def select_output(block: Block, lines: int, output: int) -> None:
    """Make the head's lines at this place the gradient of one output: 1 there, and 0 elsewhere."""
    plan = block.plan
    for unit in range(plan.n_outputs):
        fill(block.values + (lines + unit * plan.head_stride), 1, block.count, unit == output)


@inlined
def push_tangent(block: Block, by_input: int) -> None:
    """Replace each layer's outputs by their derivatives by one input."""
    plan = block.plan
    rows = (block.count + plan.row_multiple - 1) & -plan.row_multiple
    for index in range(plan.depth):
        layer = plan.layers[index]
        first_row, fan_in = (by_input, 1) if index == 0 else (0, layer.fan_in)  # of W
        w = View(locate(block, layer.weights) + first_row * layer.fan_out, 1, layer.fan_out)
        x, h = units_at(block, layer.inputs), units_at(block, layer.outputs)
        finish, slopes = STORE if layer.slopes == NOWHERE else GATE, block.values + layer.slopes
        multiply(Product(h, w, x, layer.fan_out, rows, fan_in, View(None, 1, 0), finish, slopes))


@inlined
def pass_forwards(block: Block, by_input: int) -> View:
    """Returns the outputs' derivatives by one input, outputs x rows."""
    plan = block.plan
    push_tangent(block, by_input)
    last = units_at(block, plan.layers[plan.depth - 1].outputs)
    if not plan.output:
        return last
    z = head_lines(block, plan.z)
    if not plan.rows_in_lanes:
        copy_exactly(z, last, plan.n_outputs, block.count)
    through_softmax(logits_of(block))
    return z


@inlined
def pass_backwards(block: Block, output: int) -> View:
    """Returns one output's derivatives by the inputs, inputs x rows."""
    plan, rows, top = block.plan, block.count, block.plan.depth - 1
    last = plan.layers[top]
    if plan.output:
        select_output(block, plan.z, output)
        through_softmax(logits_of(block))
        if not plan.rows_in_lanes:
            z = head_lines(block, plan.z)
            copy_exactly(units_at(block, last.outputs), z, plan.n_outputs, rows)
        propagate(block, top, 0, plan.n_outputs)
    else:
        delta = units_at(block, last.outputs + output * plan.unit_stride)
        if last.slopes == NOWHERE:
            fill(delta.at, plan.row_stride, rows, 1.0)
        else:
            copy_exactly(delta, units_at(block, last.slopes + output * plan.unit_stride), 1, rows)
        propagate(block, top, output, 1)
    for index in range(top - 1, -1, -1):
        propagate(block, index, 0, plan.layers[index].fan_out)
    return units_at(block, 0)


@inlined
def write_forwards(block: Block, out: Reals) -> None:
    plan, rows = block.plan, block.count
    inputs, outputs, line = plan.layers[0].fan_in, plan.n_outputs, plan.unit_stride
    fill(block.values, plan.row_stride, rows, 1.0)
    for first in range(0, inputs, plan.passes_at_once):
        passes = min(plan.passes_at_once, inputs - first)
        for k in range(passes):
            to = View(block.values + (plan.spare + k * line), passes * line, 1)
            if not plan.rows_in_lanes:
                to = View(out + first, inputs, outputs * inputs)
            copy_exactly(to, pass_forwards(block, first + k), outputs, rows)
        if plan.rows_in_lanes:
            # The gathered lines are outputs x passes. With all the inputs, they are whole rows.
            stretch = outputs * inputs if passes == inputs else passes
            for done in range(0, outputs * passes, stretch):
                gathered, start = units_at(block, plan.spare + done * line), done // passes * inputs
                write_rows(gathered, stretch, rows, out + (start + first), outputs * inputs)


@inlined
def write_backwards(block: Block, out: Reals) -> None:
    plan, rows = block.plan, block.count
    inputs, outputs = plan.layers[0].fan_in, plan.n_outputs
    for first in range(0, outputs, plan.passes_at_once):
        passes = min(plan.passes_at_once, outputs - first)
        for k in range(passes):
            derivatives = pass_backwards(block, first + k)
            if passes > 1:
                to = units_at(block, plan.spare + k * inputs * plan.unit_stride)
                copy_exactly(to, derivatives, inputs, rows)
        gathered = units_at(block, plan.spare if passes > 1 else 0)
        write_rows(gathered, passes * inputs, rows, out + first * inputs, outputs * inputs)


@by_address
def write_jacobian(block: Block, out: Reals) -> None:
    """From the loaded rows, write rows x outputs x inputs."""
    plan = block.plan
    forward_layers(block, plan.derivative_depth)
    if plan.output:
        apply_output(plan.output, logits_of(block))
        probabilities = head_lines(block, plan.z)
        copy_exactly(head_lines(block, plan.y), probabilities, plan.n_outputs, block.count)
    if plan.goes_forwards:
        write_forwards(block, out)
    else:
        write_backwards(block, out)
