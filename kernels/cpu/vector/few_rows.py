"""A layer on very few rows, for which choosing among tiles would outlast the arithmetic.

In order, each unit's terms add up as in the tiles, so a row has the same outputs alone as among
others. That is one long chain of operations. A loop that waits for each result is up to twice as
fast on several interleaved chains, which round differently.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from numbann.kernels import formulas
from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import family, routine
from numbann.kernels.cpu.vector import simd, target
from numbann.kernels.cpu.vector.activations import ELEMENTWISE
from numbann.kernels.cpu.vector.elementary import bound
from numbann.kernels.cpu.vector.simd import Pointer, Value, Variable, constant, loop, select
from numbann.kernels.cpu.vector.tiles import spans
from numbann.kernels.records import Reals

WIDTHS = (8, 4, 2, 1)  # in registers
IN_FLIGHT, MOST_CHAINS = 8, 4  # sums that hide the latency of a multiply-add; those for one unit


class Weights(NamedTuple):
    at: Reals  # W, fan_in x fan_out
    fan_in: Integer
    fan_out: Integer
    bias: Integer  # whether b follows W


class RowLayer(NamedTuple):
    """z = x @ W + b, or its ReLU. Each row of z is padded to whole vectors."""

    z: Reals
    x: Reals
    row_stride: Integer  # of both
    w: Weights
    rectifies: Integer


def row_tile(
    w: Weights,
    rows: list[Pointer],
    first: Value | int,
    masks: list[Any],
    *,
    chains: int = 1,
    terms: int = 1,
    before_terms: Callable[[Value, int], None] = lambda first, count: None,
) -> dict[tuple[int, int], Value]:
    """x @ W + b by row and by vector, with a vector for each mask, from unit `first` on.

    A turn of the loop adds this many `terms`, which go to the `chains` of sums in turn.
    """
    kind, lanes = w.at.kind, w.at.lanes
    places = [*product(range(len(rows)), range(len(masks)))]  # a chain has a sum for each

    def row_of_w(k: Value) -> list[Value]:
        start = w.at + (k * w.fan_out + first)
        return [(start + part * lanes).load(lanes, mask) for part, mask in enumerate(masks)]

    def add_terms(k: Value, count: int) -> None:
        before_terms(k, count)
        for offset in range(count):
            weights = row_of_w(k + offset)
            for total, (row, part) in zip(sums[offset % chains], places, strict=True):
                total.value += rows[row][k + offset] * weights[part]

    sums = [[Variable(constant(0, kind, lanes)) for _ in places] for _ in range(chains)]
    done = Variable(simd.index(0))
    with simd.when(w.bias != 0):
        bias = row_of_w(w.fan_in)
        for total, (_, part) in zip(sums[0], places, strict=True):
            total.value = bias[part]
    if terms > 1:
        with simd.when(w.fan_in >= 2 * terms):
            for k in spans(done, w.fan_in, terms):
                add_terms(k, terms)
            for place, total in enumerate(sums[0]):
                total.value = simd.pairwise_sum([chain[place].value for chain in sums])
    for k in loop(done.value, w.fan_in):
        add_terms(k, 1)
    return {place: total.value for place, total in zip(places, sums[0], strict=True)}


def add_up(
    p: RowLayer, first: Value, width: int, mask: Any, rows: int, in_order: bool, ahead: Any
) -> None:
    """Write `width` vectors of each row of z, from unit `first` on."""

    def prefetch(k: Value, _: int) -> None:
        """Tiles walk down the columns of W, a pattern that no processor foresees."""
        if ahead is not None:
            units = width * p.z.lanes
            share = ahead + (
                first * p.w.fan_in + k * (units if mask is None else p.w.fan_out - first)
            )
            for offset in range(0, units, target.CACHE_LINE // simd.bytes_of(p.z.kind)):
                (share + offset).prefetch()

    chains = 1 if in_order else min(MOST_CHAINS, IN_FLIGHT // width)
    starts = [p.x + p.row_stride * row for row in range(rows)]
    tile = row_tile(
        p.w, starts, first, [mask] * width, chains=chains, terms=chains, before_terms=prefetch
    )
    for (row, part), total in tile.items():
        z = select(p.rectifies != 0, bound(p.z.kind, formulas.relu)(total), total)
        (p.z + (p.row_stride * row + first + part * p.z.lanes)).store(z)


def write_layer(p: RowLayer, rows: int, in_order: bool, ahead: Pointer | None = None) -> None:
    """Given memory that is needed next, this prefetches as much of it as W is long."""
    lanes, done = p.z.lanes, Variable(simd.index(0))
    widest, *others = (width for width in WIDTHS if 2 * rows * width <= target.REGISTERS)
    for first in spans(done, p.w.fan_out, widest * lanes):
        add_up(p, first, widest, None, rows, in_order, ahead)
    for width in others:
        with simd.when(p.w.fan_out - done.value >= width * lanes):
            add_up(p, done.value, width, None, rows, in_order, ahead)
            done.value += width * lanes
    with simd.when(done.value < p.w.fan_out):
        add_up(
            p,
            done.value,
            1,
            simd.first_lanes(p.w.fan_out - done.value, lanes),
            rows,
            in_order,
            ahead,
        )


@routine
def affine_row(p: RowLayer) -> None:
    write_layer(p, rows=1, in_order=True)


@family
def activate_row(name: str, z: Pointer, count: Value) -> None:
    """An activation, or an output function other than softmax."""
    function = bound(z.kind, ELEMENTWISE[name].function)
    for offset, lanes in simd.padded_vectors(count, z.lanes):
        (z + offset).store(function((z + offset).load(lanes)).fenced())


@family
def softmax_row(name: str, z: Pointer, count: Value) -> None:
    """With the roundings of `heads.apply_output`."""
    top, total = Variable(z[0]), Variable(constant(0, z.kind))
    for unit in loop(1, count):
        top.value = simd.maximum(z[unit], top.value)
    for offset in loop(0, count, z.lanes):
        (z + offset).store(
            bound(z.kind, formulas.softmax_term)((z + offset).load(z.lanes), top.value)
        )
    for unit in loop(0, count):
        total.value += z[unit]
    share = constant(1, z.kind) / total.value
    for offset in loop(0, count, z.lanes):
        (z + offset).store((z + offset).load(z.lanes) * share)
