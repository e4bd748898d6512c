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

# Values. A shorter row may have just been stored value by value, which a vector would wait for.
LONG_ROW = 32


class Strided(NamedTuple):
    """A caller's rows, of float32 or float64. Strides are in bytes."""

    at: Bytes
    row_stride: Integer
    column_stride: Integer
    itemsize: Integer


def elements(
    array: Strided, rows: list[Any], columns: Any, first: Any = 0
) -> Iterator[tuple[int, Value, Pointer]]:
    """Each element of these rows: its row's place in the list, its column, and its address."""
    starts = [array.at + array.row_stride * row for row in rows]
    for single in simd.either(array.itemsize == 4):
        for column in loop(first, columns):
            for place, start in enumerate(starts):
                at = start + column * array.column_stride
                yield place, column, at.view(SINGLE if single else DOUBLE)


def in_vectors(array: Strided, columns: Any, values: Pointer) -> Value:
    """How many of the first columns to copy as they are, in whole vectors."""
    size = simd.bytes_of(values.kind)
    is_alike = (array.column_stride == size) & (array.itemsize == size)
    return simd.select(is_alike & (columns >= LONG_ROW), columns & -values.lanes, 0)


def vectors(array: Strided, rows: list[Any], columns: Any, values: Pointer) -> Iterator[Any]:
    """As `elements`, for the columns that go `in_vectors`."""
    for column in loop(0, columns, values.lanes):
        for place, row in enumerate(rows):
            yield place, column, (array.at + array.row_stride * row).view(values.kind) + column


def apply(function: Any, z: Pointer, count: Any) -> None:
    """Call the routine of an activation or an output, if there is one."""
    with simd.when(function != 0):
        simd.call_at(function, Value(z.raw), count)


def read_rows(plan: Any, X: Strided, rows: list[Any], values: Pointer) -> Value:
    """Returns whether a value is not finite."""
    faulty, stride = Variable(simd.constant(0, simd.FLAG)), plan.row_stride
    inputs = plan.layers[0].fan_in
    done = in_vectors(X, inputs, values)
    with simd.when(done > 0):
        poison = Variable(simd.constant(0, values.kind, values.lanes))
        for place, column, at in vectors(X, rows, done, values):
            value = at.load(values.lanes)
            (values + (stride * place + column)).store(value)
            poison.value += value * 0.0
        faulty.value = poison.value.sum() != 0.0
    for place, column, at in elements(X, rows, inputs, done):
        values[stride * place + column] = value = at[0].to(values.kind)
        faulty.value |= ~(abs(value) < math.inf)
    return faulty.value


def write_affine(
    plan: Any,
    layer: Any,
    params: Pointer,
    values: Pointer,
    rows: int,
    in_order: bool,
    next_params: Pointer | None = None,
) -> None:
    z, x = values + layer.outputs, values + layer.inputs
    weights = Weights(params + layer.weights, layer.fan_in, layer.fan_out, plan.bias)
    ahead = None if next_params is None else next_params + layer.weights
    write_layer(RowLayer(z, x, plan.row_stride, weights, layer.rectifies), rows, in_order, ahead)


def write_forward(
    plan: Any,
    params: Pointer,
    X: Strided,
    out: Strided,
    rows: list[Any],
    values: Pointer,
    in_order: bool,
    next_params: Pointer | None = None,
) -> Value:
    """Returns 1 if a value of X is not finite, else 0."""
    faulty, stride = read_rows(plan, X, rows, values), plan.row_stride
    for index in loop(0, plan.depth):
        layer = plan.layers[index]
        write_affine(plan, layer, params, values, len(rows), in_order, next_params)
        for place in range(len(rows)):
            apply(layer.activation, values + (layer.outputs + stride * place), layer.fan_out)

    z = values + plan.layers[plan.depth - 1].outputs
    for place in range(len(rows)):
        apply(plan.output, z + stride * place, plan.n_outputs)
    done = in_vectors(out, plan.n_outputs, values)
    for place, column, at in vectors(out, rows, done, values):
        at.store((z + (stride * place + column)).load(values.lanes))
    for place, column, at in elements(out, rows, plan.n_outputs, done):
        at.store(z[stride * place + column].to(at.kind))
    return faulty.to(INDEX)


@family
def forward_few(
    capacity: str,
    plan: Plan,
    params: Pointer,
    X: Strided,
    out: Strided,
    count: Value,
    values: Pointer,
    next_params: Pointer,
) -> Value:
    """For `count` rows, up to the plan's capacity: the last is repeated to fill that."""
    rows = [0, *(simd.minimum(row, count - 1) for row in range(1, int(capacity)))]
    faults = Variable(simd.index(0))
    for prefetches in simd.either(next_params.exists):
        ahead = next_params if prefetches else None
        faults.value = write_forward(plan, params, X, out, rows, values, True, ahead)
    return faults.value
