"""The backward pass of a single row, in one routine: a call would outlast a small layer.

The plan has the units in the lanes. The row's deltas follow the block's values, and are laid out as
those are.
"""

from typing import Any

from numbann.kernels import formulas
from numbann.kernels.cpu.compiling.routines import routine
from numbann.kernels.cpu.passes.block import NOWHERE, Plan
from numbann.kernels.cpu.passes.few_rows import Strided, elements, read_rows, write_affine
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.elementary import bound
from numbann.kernels.cpu.vector.simd import Pointer, Value, Variable, constant, loop
from numbann.kernels.cpu.vector.tiles import lane_sums


def dots_at_once(values: Pointer) -> int:
    """As many as `lane_sums` takes, unless a layer's padding has no room for them."""
    return min(4, values.lanes)


@routine
def forward_with_slopes(plan: Plan, params: Pointer, x: Strided, values: Pointer) -> None:
    read_rows(plan, x, [0], values)
    for index in loop(0, plan.depth):
        layer = plan.layers[index]
        write_affine(plan, layer, params, values, rows=1, in_order=False)
        with simd.when(simd.index(layer.activation) != 0):  # the arguments of `activate`
            z, slopes, one = values + layer.outputs, values + layer.slopes, simd.index(1)
            view = Value(z.raw), one, simd.index(plan.row_stride)
            simd.call_at(simd.index(layer.activation), *view, Value(slopes.raw), layer.fan_out, one)


def propagate(layer: Any, w: Pointer, deltas: Pointer) -> None:
    """Write W @ delta in the place of the layer's inputs."""
    kind, lanes, delta = w.kind, w.lanes, deltas + layer.outputs
    fan_in, fan_out = layer.fan_in, layer.fan_out
    dots = dots_at_once(w)
    for first in loop(0, fan_in, dots):  # lines past the last repeat it
        lines = [w + simd.minimum(first + k, fan_in - 1) * fan_out for k in range(dots)]
        sums = [Variable(constant(0, kind, lanes)) for _ in lines]
        for offset, _, mask in simd.vectors(fan_out, lanes):
            factor = (delta + offset).load(lanes, mask)
            for total, line in zip(sums, lines, strict=True):
                total.value += (line + offset).load(lanes, mask) * factor
        (deltas + layer.inputs + first).store(lane_sums([total.value for total in sums]))


def apply_slopes(layer: Any, values: Pointer, deltas: Pointer) -> None:
    dots = dots_at_once(values)
    for way in simd.branches(layer.slopes != NOWHERE, layer.rectifies != 0):
        for offset in loop(0, layer.fan_out, dots) if way < 2 else ():  # as they were stored
            gate = (values + (layer.outputs if way else layer.slopes) + offset).load(dots)
            slope = bound(values.kind, formulas.relu_slope)(gate, gate) if way else gate
            delta = deltas + layer.outputs + offset
            delta.store(delta.load(dots) * slope)


def weight_gradient(plan: Any, layer: Any, x: Pointer, delta: Pointer, gradient: Pointer) -> None:
    """Each line is stored in whole vectors, whose excess the next line overwrites."""
    lanes, fan_out, last_vector = x.lanes, layer.fan_out, plan.n_params - x.lanes
    x[layer.fan_in] = constant(1, x.kind)  # the input of the bias
    for unit in loop(0, layer.fan_in + plan.bias):
        start, factor = layer.weights + unit * fan_out, x[unit]
        for offset in loop(0, fan_out, lanes):
            at, products = start + offset, (delta + offset).load(lanes) * factor
            for has_room in simd.either(at <= last_vector):
                mask = None if has_room else simd.first_lanes(fan_out - offset, lanes)
                (gradient + at).store(products, mask)


@routine
def backward_row(
    plan: Plan, params: Pointer, values: Pointer, gradient: Pointer, d_inputs: Strided
) -> None:
    """After `forward_with_slopes`, from the last layer's delta. `gradient` is apart from params."""
    deltas = values + plan.n_values
    for done in loop(0, plan.depth):
        index = plan.depth - 1 - done
        layer = plan.layers[index]
        propagate(layer, params + layer.weights, deltas)
        with simd.when(index > 0):
            apply_slopes(plan.layers[index - 1], values, deltas)
    for index in loop(0, plan.depth):
        layer = plan.layers[index]
        weight_gradient(plan, layer, values + layer.inputs, deltas + layer.outputs, gradient)
    for _, column, at in elements(d_inputs, [0], plan.layers[0].fan_in):
        at.store(deltas[column].to(at.kind))


@routine
def read_row(to: Pointer, stride: Value, source: Strided, count: Value) -> None:
    for _, column, at in elements(source, [0], count):
        to[stride * column] = at[0].to(to.kind)
