"""Activations, their slopes and dropout, over a layer's units x rows."""

from collections.abc import Iterator
from typing import NamedTuple

from numbann.kernels import formulas, generator
from numbann.kernels.cpu.compiling.pointers import Double, Integer
from numbann.kernels.cpu.compiling.routines import family, routine
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.elementary import bound, over
from numbann.kernels.cpu.vector.simd import WORD, Pointer, Value, constant, loop, select
from numbann.kernels.cpu.vector.tiles import View

ELEMENTWISE = formulas.ACTIVATIONS | {
    output: head.output for (output, _), head in formulas.HEADS.items() if output != "softmax"
}


class Dropout(NamedTuple):
    """One step's mask, from a row of its batch and a unit of all hidden layers on."""

    key: Integer
    threshold: Integer
    scale: Double  # of the units that are kept
    first_row: Integer
    first_unit: Integer


def sweep(h: View, units: Value, rows: Value) -> Iterator[tuple[Value, Value, Value, int]]:
    """Each vector's line, position along it, offset and lanes, whichever axis lies in the lanes."""
    rows_in_lanes = h.column_stride == 1
    lines, length = select(rows_in_lanes, units, rows), select(rows_in_lanes, rows, units)
    stride = select(rows_in_lanes, h.row_stride, h.column_stride)
    for line in loop(0, lines):
        for position, lanes in simd.padded_vectors(length, h.at.lanes):
            yield line, position, line * stride + position, lanes


@family
def activate(name: str, h: View, slopes: Pointer, units: Value, rows: Value) -> None:
    """Replace z by its activation. Unless `slopes` is null, store those too, laid out as h."""
    function, slope = (bound(h.at.kind, each) for each in ELEMENTWISE[name])
    for training in simd.either(slopes.exists):
        for _, _, offset, lanes in sweep(h, units, rows):
            z = (h.at + offset).load(lanes)
            a = function(z)
            (h.at + offset).store(a.fenced())
            if training:
                (slopes + offset).store(slope(z, a).spread(lanes))


@routine
def drop(mask: Dropout, h: View, slopes: Pointer, units: Value, rows: Value) -> None:
    kind, random = h.at.kind, over(h.at.kind, generator)
    for line, position, offset, lanes in sweep(h, units, rows):
        along = position.to(WORD) + constant(range(lanes), WORD)
        row = mask.first_row.to(WORD) + select(h.column_stride == 1, along, line.to(WORD))
        unit = mask.first_unit.to(WORD) + select(h.column_stride == 1, line.to(WORD), along)
        kept = random.is_kept(mask.key.to(WORD), row, unit, mask.threshold.to(WORD))
        for at in (h.at + offset, slopes + offset):
            at.store(at.load(lanes) * select(kept, mask.scale.to(kind), 0.0))


@routine
def clear_weightless(h: View, weight: Pointer, units: Value, rows: Value) -> None:
    """Zero the rows of no weight. Their activations could overflow, and 0 * inf is NaN."""
    for rows_in_lanes in simd.either(h.column_stride == 1):
        for line, position, offset, lanes in sweep(h, units, rows):
            of_rows = (weight + position).load(lanes) if rows_in_lanes else weight[line]
            kept = select(of_rows > 0.0, (h.at + offset).load(lanes), 0.0)
            (h.at + offset).store(kept.fenced())


@routine
def scale_lines(out: Pointer, h: View, factors: Pointer, units: Value, rows: Value) -> None:
    """Write h, whose rows lie in the lanes, times a factor for each row. `out` is laid out as h."""
    for position, lanes in simd.padded_vectors(rows, out.lanes, 4):
        factor = (factors + position).load(lanes)
        for unit in loop(0, units):
            offset = unit * h.row_stride + position
            (out + offset).store((h.at + offset).load(lanes) * factor)
