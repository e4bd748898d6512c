"""The last hidden layer and a few outputs in one go.

A hidden unit's values are added into the outputs' sums while both are still in registers. With few
inputs, storing and loading them would take as long as their arithmetic. Every sum has the order
that it has in the tiles, so the bits are the same.
"""

from collections.abc import Callable
from typing import NamedTuple

from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import family
from numbann.kernels.cpu.vector import simd, target
from numbann.kernels.cpu.vector.elementary import bound
from numbann.kernels.cpu.vector.simd import Value, Variable, loop
from numbann.kernels.cpu.vector.tiles import spans
from numbann.kernels.formulas import ACTIVATIONS, Formula
from numbann.kernels.records import Reals

MOST_OUTPUTS = 3
WIDTH = target.REGISTERS // 8  # of a tile, in vectors of rows
LINES = 6  # of sums in a tile, for outputs and hidden units together: the other registers load


class LayerPair(NamedTuple):
    """z = W2.T @ activation(W1.T @ x + b1) + b2. x and z are units x rows, padded to vectors."""

    z: Reals
    x: Reals
    stride: Integer  # from one line of x or z to the next
    rows: Integer
    w1: Reals  # inputs x hidden
    w2: Reals  # hidden x outputs
    inputs: Integer
    hidden: Integer
    outputs: Integer
    bias: Integer  # whether each b follows its W
    subtracts: Integer  # the first of two outputs from both, which is all that a softmax needs


def zeros(p: LayerPair, count: int, lanes: int) -> list[Variable]:
    return [Variable(simd.constant(0, p.z.kind, lanes)) for _ in range(count)]


def start_at(p: LayerPair, sums: list[Variable], biases: Callable[[], list[Value]]) -> None:
    with simd.when(p.bias != 0):
        for total, bias in zip(sums, biases(), strict=True):
            total.value = bias.spread(total.value.lanes)


def hidden_sums(p: LayerPair, row: Value, lanes: int, first: Value, units: int) -> list[Value]:
    """The z of some hidden units, on one tile of the rows."""

    def row_of_w(term: Value) -> list[Value]:
        start = p.w1 + (term * p.hidden + first)
        return [start[unit] for unit in range(units)]

    sums = zeros(p, units, lanes)
    start_at(p, sums, lambda: row_of_w(p.inputs))
    for term in loop(0, p.inputs):
        x = (p.x + (term * p.stride + row)).load(lanes)
        for total, weight in zip(sums, row_of_w(term), strict=True):
            total.value += weight * x
    return [total.value for total in sums]


def write_tile(
    p: LayerPair, function: Formula, row: Value, lanes: int, outputs: int, subtracts: bool
) -> None:
    def row_of_w(unit: Value) -> list[Value]:
        weights = [p.w2[unit * outputs + output] for output in range(outputs)]
        return [weights[1] - weights[0]] if subtracts else weights

    sums, done = zeros(p, outputs - subtracts, lanes), Variable(simd.index(0))
    start_at(p, sums, lambda: row_of_w(p.hidden))
    for units in (LINES - len(sums), 1):
        for first in spans(done, p.hidden, units):
            for unit, z in enumerate(hidden_sums(p, row, lanes, first, units)):
                activation = function(z)
                for total, weight in zip(sums, row_of_w(first + unit), strict=True):
                    total.value += weight * activation
    for output, total in enumerate(zeros(p, subtracts, lanes) + sums):
        (p.z + (p.stride * output + row)).store(total.value)


@family
def two_layers(activation: str, p: LayerPair) -> None:
    function = bound(p.z.kind, ACTIVATIONS[activation].function)
    forms = [(2, True), *((outputs, False) for outputs in range(1, MOST_OUTPUTS + 1))]
    for outputs, subtracts in simd.cases(simd.select(p.subtracts != 0, 0, p.outputs), forms):
        for row, lanes in simd.padded_vectors(p.rows, p.z.lanes, WIDTH):
            write_tile(p, function, row, lanes, outputs, subtracts)
