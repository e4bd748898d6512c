"""The shared generator over SIMD lanes, and the shuffle of NumPy's `RandomState`."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from numbann.kernels import generator
from numbann.kernels.cpu import simd
from numbann.kernels.cpu.compiler import inner, returning, routine
from numbann.kernels.cpu.elementary import over
from numbann.kernels.cpu.pointers import Integer, Reals
from numbann.kernels.cpu.simd import DOUBLE, INDEX, WORD, Pointer, Value, Variable, constant, loop
from numbann.kernels.generator import GROUP

TWISTER_WORDS = 624  # the state of MT19937, which the position of the next draw follows here


class Noise(NamedTuple):
    """`operands.Draws` for a kernel."""

    center: Reals
    scale: Reals
    key0: Integer
    key1: Integer
    normal: Integer
    mirrored: Integer


class Order(NamedTuple):
    """One epoch's permutation of `rows` rows."""

    key: Any
    bits: Any
    lines: Any
    rows: Any


def add_noise(
    out: Pointer, noise: Noise, number: Value, factor: Value, first: Value, stop: Value
) -> None:
    """out = center + factor * scale * noise, from a multiple of 4 * GROUP up to `stop`."""
    random = over(out.kind, generator)
    for start in loop(first, stop, 4 * GROUP):
        counters = (start >> 2).to(WORD) + constant(range(GROUP), WORD)
        parts = [*map(Variable, random.uniform_noise(counters, number, noise.key0, noise.key1))]
        with simd.when(noise.normal != 0):
            for u, v in (parts[:2], parts[2:]):
                u.value, v.value = random.normal_pair(u.value, v.value)
        for whole in simd.either(start + 4 * GROUP <= stop):
            for k, part in enumerate(parts):
                at = start + k * GROUP
                mask = None if whole else simd.first_lanes(stop - at, GROUP)
                center, scale = ((each + at).load(GROUP, mask) for each in noise[:2])
                (out + at).store(center + scale * factor * part.value, mask)


@routine
def draw(out: Pointer, noise: Noise, candidate: Value, first: Value, stop: Value) -> None:
    """Write a range of a candidate's parameters."""
    number, sign = over(out.kind, generator).mirror(candidate)
    mirrored = noise.mirrored != 0
    number, sign = simd.select(mirrored, number, candidate), simd.select(mirrored, sign, 1.0)
    add_noise(out, noise, number, sign, first, stop)


@routine
def add_weighted_noise(noise: Noise, weights: Pointer, k: Value, first: Value, stop: Value) -> None:
    """Add `weights[k]` times noise k + 1 to a range of the center."""
    add_noise(noise.center, noise, k + 1, weights[k], first, stop)


@returning(types.int64)
def stream_key(stream: Value, count: Value, key0: Value, key1: Value) -> Any:
    return over(DOUBLE, generator).stream_key(stream, count, key0, key1).to(INDEX)


def permuted(order: Order, position: Value) -> Any:
    return over(DOUBLE, generator).permute(position, *(each.to(WORD) for each in order[:3]))


@routine
def permute_lanes(out: Pointer, order: Order, first: Value, stop: Value) -> None:
    for offset, lanes, mask in simd.vectors(stop - first, out.lanes, 4):
        positions = (first + offset).to(WORD) + constant(range(lanes), WORD)
        (out + first + offset).store(permuted(order, positions), mask)


@returning(types.int32)
def permute_one(order: Order, position: Value) -> Any:
    return permuted(order, position)


@inner
def permute(out: Any, order: Order, first: int, stop: int) -> None:
    """Write the rows at a range of the epoch's positions."""
    permute_lanes(out, order, first, stop)
    for k in range(first, stop):
        while np.uint32(out[k]) >= order.rows:
            out[k] = permute_one(order, out[k])


@inner
def twist(words: Any) -> None:
    """The next state of the Mersenne Twister (Matsumoto and Nishimura, 1998)."""
    for k in range(TWISTER_WORDS):
        after = k + 1 if k + 1 < TWISTER_WORDS else 0
        far = k + 397 if k + 397 < TWISTER_WORDS else k + 397 - TWISTER_WORDS
        mixed = (words[k] & 0x80000000) | (words[after] & 0x7FFFFFFF)
        words[k] = words[far] ^ (mixed >> 1) ^ ((mixed & 1) * 0x9908B0DF)


@inner
def shuffle(rows: Any, count: int, words: Any) -> None:
    """`RandomState.shuffle`, draw for draw: from the end, by masking and rejecting."""
    last, position, mask = count - 1, words[TWISTER_WORDS], 0x7FFFFFFF
    while last > 0:
        if position == TWISTER_WORDS:
            twist(words)
            position = 0
        bits = words[position]
        position += 1
        bits ^= bits >> 11
        bits ^= (bits << 7) & 0x9D2C5680
        bits ^= (bits << 15) & 0xEFC60000
        bits ^= bits >> 18
        while mask >> 1 >= last:
            mask >>= 1
        # A rejected draw swaps the last row with itself: a branch would be mispredicted often.
        other = min(bits & mask, last)
        rows[other], rows[last] = rows[last], rows[other]
        last -= (bits & mask) <= last
    words[TWISTER_WORDS] = position
