"""The shared generator over SIMD lanes: candidates and row orders."""

from typing import Any, NamedTuple

from numbann.kernels import generator
from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import routine
from numbann.kernels.cpu.vector import simd, target
from numbann.kernels.cpu.vector.elementary import over
from numbann.kernels.cpu.vector.simd import (
    DOUBLE,
    INDEX,
    WORD,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
)
from numbann.kernels.generator import GROUP
from numbann.kernels.records import Indices, Integers, Record, record

# Counters that go through Philox together. In one register, each round would wait for the last.
LANES = max(GROUP, target.REGISTER_BYTES // 2)
STEP = 4 * LANES  # the parameters that those give


@record
class Noise(Record):
    """The numbers of an `operands.Draws`."""

    key0: int = 0
    key1: int = 0
    start: int = 0
    normal: bool = False
    mirrored: bool = False
    picks: Integers = None


class Order(NamedTuple):
    """One epoch's permutation of `rows` rows."""

    key: Integer
    bits: Integer
    lines: Integer
    rows: Integer


def noise_at(
    kind: Any, keys: tuple[Any, Any], normal: Any, number: Value, start: Value
) -> list[Value]:
    """Noise `number` for STEP parameters from a multiple of 4 * GROUP on, in vectors of GROUP."""
    random, counters = over(kind, generator), (start >> 2).to(WORD) + constant(range(LANES), WORD)
    parts = [*map(Variable, random.uniform_noise(counters, number, *keys))]
    with simd.when(normal != 0):
        for u, v in (parts[:2], parts[2:]):
            u.value, v.value = random.normal_pair(u.value, v.value)
    groups = (range(first, first + GROUP) for first in range(0, LANES, GROUP))
    return [part.value.shuffle(group) for group in groups for part in parts]


@routine
def draw(
    out: Pointer,
    mirror_out: Pointer,
    center: Pointer,
    scale: Pointer,
    noise: Noise,
    k: Value,
    first: Value,
    stop: Value,
) -> None:
    """Write the parameters of the k-th candidate, from a multiple of 4 * GROUP on.

    Unless it is null, `mirror_out` gets those with the opposite noise.
    """
    place = Variable(k)
    with simd.when(noise.picks.exists):
        place.value = noise.picks[k]
    candidate, mirrored = place.value + noise.start, simd.index(noise.mirrored) != 0
    number, sign = over(out.kind, generator).mirror(candidate)
    number, sign = simd.select(mirrored, number, candidate), simd.select(mirrored, sign, 1.0)
    keys, normal = (noise.key0, noise.key1), noise.normal

    def write(to: Pointer, sign: Value, start: Value, parts: list[Value]) -> None:
        for whole in simd.either(start + STEP <= stop):
            for index, part in enumerate(parts):
                at = start + index * GROUP
                mask = None if whole else simd.first_lanes(stop - at, GROUP)
                offset = (scale + at).load(GROUP, mask) * sign * part
                (to + at).store((center + at).load(GROUP, mask) + offset, mask)

    for start in loop(first, stop, STEP):
        parts = noise_at(out.kind, keys, normal, number, start)
        write(out, sign, start, parts)
        with simd.when(mirror_out.exists):
            write(mirror_out, -sign, start, parts)


@routine
def weigh_noise(
    out: Pointer, noise: Noise, weights: Pointer, noises: Value, first: Value, count: Value
) -> None:
    """The sum of `weights[k]` times noise k + 1, for a range of the parameters. `out` is padded."""
    keys, normal = (noise.key0, noise.key1), noise.normal
    for offset in loop(0, count, STEP):
        totals = [Variable(constant(0, out.kind, GROUP)) for _ in range(STEP // GROUP)]
        for k in loop(0, noises):
            parts = noise_at(out.kind, keys, normal, k + 1, first + offset)
            for total, part in zip(totals, parts, strict=True):
                total.value += weights[k] * part
        for index, total in enumerate(totals):
            (out + offset + index * GROUP).store(total.value)


@routine
def stream_key(stream: Value, count: Value, key0: Value, key1: Value) -> Value:
    key: Value = over(DOUBLE, generator).stream_key(stream, count, key0, key1)
    return key.to(INDEX)


@routine
def permute(out: Indices, order: Order, first: Value, stop: Value) -> None:
    """Write the rows at a range of the epoch's positions."""
    grid = [each.to(WORD) for each in (order.key, order.bits, order.lines)]
    permuted = over(DOUBLE, generator).permute
    for offset, lanes, mask in simd.vectors(stop - first, out.lanes, 4):
        positions = (first + offset).to(WORD) + constant(range(lanes), WORD)
        (out + first + offset).store(permuted(positions, *grid), mask)
    # A result past the last row goes through again, until it is a row.
    for offset, lanes, mask in simd.vectors(stop - first, out.lanes):
        at = out + first + offset
        rows = Variable(at.load(lanes, mask))
        for _ in simd.repeat_while(lambda: (rows.value >= order.rows.to(WORD)).any()):  # noqa: B023
            outside = rows.value >= order.rows.to(WORD)
            rows.value = simd.select(outside, permuted(rows.value, *grid), rows.value)
            at.store(rows.value, mask)
