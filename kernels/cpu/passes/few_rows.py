"""The forward pass of very few rows, in one routine: a call would outlast a small layer."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import family
from numbann.kernels.cpu.passes.block import Plan
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.few_rows import RowLayer, Weights, write_layer
from numbann.kernels.cpu.vector.simd import DOUBLE, INDEX, SINGLE, Pointer, Value, Variable, loop
from numbann.kernels.records import Bytes


class Strided(NamedTuple):
    """A caller's rows, of float32 or float64. Strides are in bytes."""

    at: Bytes
    row_stride: Integer
    column_stride: Integer
    itemsize: Integer


def elements(array: Strided, rows: list[Any], columns: Any) -> Iterator[tuple[int, Value, Pointer]]:
    """Each element of these rows: its row's place in the list, its column, and its address."""
    starts = [array.at + array.row_stride * row for row in rows]
    for single in simd.either(array.itemsize == 4):
        for column in loop(0, columns):
            for place, start in enumerate(starts):
                at = start + column * array.column_stride
                yield place, column, at.view(SINGLE if single else DOUBLE)


def apply(function: Any, z: Pointer, count: Any) -> None:
    """Call the routine of an activation or an output, if there is one."""
    with simd.when(function != 0):
        simd.call_at(function, Value(z.raw), count)


def write_forward(
    plan: Any,
    params: Pointer,
    X: Strided,
    out: Strided,
    rows: list[Any],
    values: Pointer,
    in_order: bool,
) -> Value:
    """Returns 1 if a value of X is not finite, else 0."""
    faulty, stride = Variable(simd.constant(0, simd.FLAG)), plan.row_stride
    for place, column, at in elements(X, rows, plan.layers[0].fan_in):
        values[stride * place + column] = value = at[0].to(values.kind)
        faulty.value |= ~(abs(value) < math.inf)

    for index in loop(0, plan.depth):
        layer = plan.layers[index]
        z, x, w = values + layer.outputs, values + layer.inputs, params + layer.weights
        weights = Weights(w, layer.fan_in, layer.fan_out, plan.bias)
        write_layer(RowLayer(z, x, stride, weights, layer.rectifies), len(rows), in_order)
        for place in range(len(rows)):
            apply(layer.activation, z + stride * place, layer.fan_out)

    z = values + plan.layers[plan.depth - 1].outputs
    for place in range(len(rows)):
        apply(plan.output, z + stride * place, plan.n_outputs)
    for place, column, at in elements(out, rows, plan.n_outputs):
        at.store(z[stride * place + column].to(at.kind))
    return faulty.value.to(INDEX)


@family
def forward_few(
    capacity: str,
    plan: Plan,
    params: Pointer,
    X: Strided,
    out: Strided,
    count: Value,
    values: Pointer,
) -> Value:
    """For `count` rows, up to the plan's capacity: the last is repeated to fill that."""
    rows = [0, *(simd.minimum(row, count - 1) for row in range(1, int(capacity)))]
    return write_forward(plan, params, X, out, rows, values, in_order=True)
