"""A narrow first layer that reads the rows of X where they lie.

Transposing X into a block would outlast such a layer's arithmetic, and would not overlap with it
while X comes from memory. Each unit's terms add up in the tiles' order, so the bits are the same.
"""

from typing import Any, NamedTuple

from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import family
from numbann.kernels.cpu.vector import simd, target
from numbann.kernels.cpu.vector.simd import Value, Variable, constant, loop
from numbann.kernels.cpu.vector.tiles import spans
from numbann.kernels.records import Reals

ROWS_BY_WIDTH = {1: 8, 2: 6, 3: 4}  # of a tile that is this many vectors wide


class FirstLayer(NamedTuple):
    """z = X @ W + b, with X in C order. Each row of z is padded to whole vectors."""

    z: Reals
    X: Reals
    rows: Integer
    w: Reals
    fan_in: Integer
    fan_out: Integer
    bias: Integer  # whether b follows W


def write_tile(p: FirstLayer, first: Value, height: int, width: int) -> None:
    """Rows past the last repeat it."""
    lanes, kind = p.z.lanes, p.z.kind
    per_line = target.CACHE_LINE // simd.bytes_of(kind)
    masks: list[Any] = [None] * (width - 1)
    masks.append(simd.first_lanes(p.fan_out - (width - 1) * lanes, lanes))

    def row_of_w(k: Value) -> list[Value]:
        start = p.w + k * p.fan_out
        return [(start + part * lanes).load(lanes, mask) for part, mask in enumerate(masks)]

    def add_term(k: Value) -> None:
        weights = row_of_w(k)
        for start, totals in zip(starts, sums, strict=True):
            for total, weight in zip(totals, weights, strict=True):
                total.value += start[k] * weight

    starts = [p.X + simd.minimum(first + row, p.rows - 1) * p.fan_in for row in range(height)]
    sums = [[Variable(constant(0, kind, lanes)) for _ in range(width)] for _ in range(height)]
    with simd.when(p.bias != 0):
        bias = row_of_w(p.fan_in)
        for totals in sums:
            for total, value in zip(totals, bias, strict=True):
                total.value = value

    # A processor sees no pattern in several rows at once, so the next tile's are prefetched.
    ahead = starts[0] + (height * p.fan_in + target.AHEAD // simd.bytes_of(kind))
    done, terms = Variable(simd.index(0)), 4 if width < 3 else 2  # more would spill
    for k in spans(done, p.fan_in, terms):
        for offset in range(0, terms * height, per_line):
            (ahead + (k * height + offset)).prefetch()
        for offset in range(terms):
            add_term(k + offset)
    for k in loop(done.value, p.fan_in):
        (ahead + k * height).prefetch()
        add_term(k)
    for row, totals in enumerate(sums):
        for part, total in enumerate(totals):
            (p.z + ((first + row) * width + part) * lanes).store(total.value)


@family
def affine_in_place(width: str, p: FirstLayer) -> None:
    """For a fan_out that fills this many vectors. z needs room for whole tiles."""
    height = ROWS_BY_WIDTH[int(width)]
    for first in loop(0, p.rows, height):
        write_tile(p, first, height, int(width))
