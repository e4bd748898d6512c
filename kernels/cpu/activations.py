"""Activations, their slopes and dropout, over a layer's units x rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from numbann.kernels import formulas, generator
from numbann.kernels.cpu import simd
from numbann.kernels.cpu.compiler import routine
from numbann.kernels.cpu.elementary import over
from numbann.kernels.cpu.simd import WORD, Pointer, Value, constant, loop, select
from numbann.kernels.cpu.tiles import Matrix


class Dropout(NamedTuple):
    """One step's mask, for a block that starts at `first_row` of its batch."""

    key: Any
    threshold: Any
    scale: Any
    first_row: Any


def sweep(h: Matrix, units: Value, rows: Value) -> Iterator[tuple[Value, Value, Value, int]]:
    """Each vector's line, position along it, offset and lanes, whichever axis lies in the lanes."""
    rows_in_lanes = h.across == 1
    lines, length = select(rows_in_lanes, units, rows), select(rows_in_lanes, rows, units)
    step = select(rows_in_lanes, h.down, h.across)
    for line in loop(0, lines):
        for position, lanes in simd.padded_vectors(length, h.at.lanes):
            yield line, position, line * step + position, lanes


def apply(code: Value, h: Matrix, slopes: Pointer | None, units: Value, rows: Value) -> None:
    rules = over(h.at.kind, formulas)
    for function, slope in simd.cases(code, formulas.ACTIVATIONS.values()):
        for _, _, offset, lanes in sweep(h, units, rows):
            z = (h.at + offset).load(lanes)
            a = getattr(rules, function)(z)
            (h.at + offset).store(a)
            if slopes is not None:
                (slopes + offset).store(getattr(rules, slope)(z, a).spread(lanes))


@routine
def activate(code: Value, h: Matrix, units: Value, rows: Value) -> None:
    apply(code, h, None, units, rows)


@routine
def activate_with_slopes(
    code: Value, h: Matrix, slopes: Pointer, units: Value, rows: Value
) -> None:
    apply(code, h, slopes, units, rows)


@routine
def drop(
    mask: Dropout, first_unit: Value, h: Matrix, slopes: Pointer, units: Value, rows: Value
) -> None:
    kind, random = h.at.kind, over(h.at.kind, generator)
    for line, position, offset, lanes in sweep(h, units, rows):
        along = position.to(WORD) + constant(range(lanes), WORD)
        row = mask.first_row.to(WORD) + select(h.across == 1, along, line.to(WORD))
        unit = first_unit.to(WORD) + select(h.across == 1, line.to(WORD), along)
        kept = random.is_kept(mask.key.to(WORD), row, unit, mask.threshold.to(WORD))
        for at in (h.at + offset, slopes + offset):
            at.store(at.load(lanes) * select(kept, mask.scale.to(kind), 0.0))
