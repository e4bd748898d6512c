"""The forward pass of a single row, in one routine: a call to a pass would outlast a small layer."""

from typing import Any, NamedTuple

from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import routine
from numbann.kernels.cpu.passes.block import Plan
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.one_row import RowLayer, write_row
from numbann.kernels.cpu.vector.simd import DOUBLE, INDEX, SINGLE, Pointer, Value, Variable, loop
from numbann.kernels.records import Bytes


class Vector(NamedTuple):
    """A caller's row, of float32 or float64."""

    at: Bytes
    stride: Integer  # in bytes
    itemsize: Integer


def apply(function: Any, z: Pointer, count: Any) -> None:
    """Call the routine of an activation or an output, if there is one."""
    with simd.when(function != 0):
        simd.call_at(function, Value(z.raw), count)


def write_forward_row(
    plan: Any, params: Pointer, x: Vector, out: Vector, values: Pointer, in_order: bool
) -> Value:
    poison = Variable(simd.constant(0, values.kind))
    for single in simd.either(x.itemsize == 4):
        for k in loop(0, plan.layers[0].fan_in):
            values[k] = value = (
                (x.at + k * x.stride).view(SINGLE if single else DOUBLE)[0].to(values.kind)
            )
            poison.value = simd.select(value * 0.0 != 0.0, value, poison.value)

    for index in loop(0, plan.depth):
        layer = plan.layers[index]
        z = values + layer.outputs
        inputs, weights = values + layer.inputs, params + layer.weights
        sizes = layer.fan_out, layer.fan_in, layer.fan_out
        write_row(RowLayer(z, inputs, weights, *sizes, plan.bias, layer.rectifies), in_order)
        apply(layer.activation, z, layer.fan_out)

    z = values + plan.layers[plan.depth - 1].outputs
    apply(plan.output, z, plan.n_outputs)
    for single in simd.either(out.itemsize == 4):
        kind = SINGLE if single else DOUBLE
        for k in loop(0, plan.n_outputs):
            (out.at + k * out.stride).view(kind)[0] = z[k].to(kind)
    return (poison.value != 0.0).to(INDEX)


@routine
def forward_row(plan: Plan, params: Pointer, x: Vector, out: Vector, values: Pointer) -> Value:
    """`values` has room for the plan's. Returns 1 if x is not finite, else 0."""
    return write_forward_row(plan, params, x, out, values, in_order=True)
