"""The numbers of `kernels.generator`, made a whole array at a time."""

from typing import Any

import numpy as np

from numbann.kernels.generator import CANDIDATES, DROPOUT, GROUP, ORDER, SHUFFLE_ROUNDS
from numbann.kernels.model import Array
from numbann.kernels.operands import Draws, key_words
from numbann.kernels.steps import Settings, State

LOW = 0xFFFFFFFF
GOLDEN = 0x9E3779B9


def philox(counter: tuple[Any, Any, Any, Any], key0: int, key1: int) -> tuple[Any, Any, Any, Any]:
    """Words are Python integers or uint64 arrays."""
    c0, c1, c2, c3 = counter
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ key0, p1 & LOW, (p0 >> 32) ^ c3 ^ key1, p0 & LOW
        key0, key1 = (key0 + GOLDEN) & LOW, (key1 + 0xBB67AE85) & LOW
    return c0, c1, c2, c3


def noise(draws: Draws, indices: Array) -> Array:
    """indices x parameters."""
    size, dtype = len(draws.center), draws.center.dtype
    counters = np.arange(-(-size // (4 * GROUP)) * GROUP, dtype=np.uint64).reshape(-1, GROUP)
    index = indices.astype(np.uint64)[:, None, None]
    words = philox((counters, index & LOW, index >> 32, CANDIDATES), *key_words(draws.key))
    values = [((bits >> 1).astype(dtype) + 0.5) * 2.0**-31 for bits in words]
    if draws.normal:
        for k in (0, 2):
            radius, angle = np.sqrt(-2 * np.log(values[k])), 2 * np.pi * (values[k + 1] - 0.5)
            values[k : k + 2] = radius * np.cos(angle), radius * np.sin(angle)
    return np.stack(values, axis=2).reshape(len(indices), -1)[:, :size]


def candidates(draws: Draws) -> Array:
    index = np.arange(draws.start, draws.start + draws.count)
    if not draws.mirrored:
        return np.asarray(draws.center + draws.scale * noise(draws, index))
    sign = (np.where(index % 2, 1, -1) * (index > 0)).astype(draws.center.dtype)
    return np.asarray(draws.center + draws.scale * sign[:, None] * noise(draws, (index + 1) // 2))


def stream_key(settings: Settings, stream: int, count: int) -> int:
    counter = (count & LOW, count >> 32, 0, stream)
    return int(philox(counter, settings.key0, settings.key1)[0])


def scramble(bits: Any) -> Any:
    """Words are Python integers or uint32 arrays."""
    bits = ((bits ^ (bits >> 16)) * 0x85EBCA6B) & LOW
    bits = ((bits ^ (bits >> 13)) * 0xC2B2AE35) & LOW
    return bits ^ (bits >> 16)


def kept(settings: Settings, state: State, units: int, rows: int) -> Array:
    """This step's dropout mask, all hidden units x rows."""
    key = stream_key(settings, DROPOUT, state.steps)
    of_row = scramble(np.arange(rows, dtype=np.uint32) + key)
    of_unit = np.arange(units, dtype=np.uint32)[:, None] * GOLDEN
    return np.asarray(scramble(of_row + of_unit) >= settings.drop_threshold)


def order(settings: Settings, state: State) -> Array:
    """This epoch's permutation of the rows."""
    rows, bits, lines = settings.rows, settings.grid_bits, settings.grid_lines
    key = stream_key(settings, ORDER, settings.earlier_epochs + state.epoch)
    line, column = np.divmod(np.arange(lines << bits, dtype=np.uint32), 1 << bits)
    for _ in range(SHUFFLE_ROUNDS):
        key = scramble((key + GOLDEN) & LOW)
        column ^= scramble(line + key) % (1 << bits)
        shift = scramble((column << 16) ^ key).astype(np.uint64) * lines >> 32
        line = (line + shift.astype(np.uint32)) % lines
    grid: Array = (line << bits) | column
    result = grid[:rows].copy()
    while len(outside := np.flatnonzero(result >= rows)):
        result[outside] = grid[result[outside]]
    return result
