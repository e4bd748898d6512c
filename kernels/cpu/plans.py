"""Turns a model into the tables that the kernels follow, and lays out a thread's scratch.

A block of rows passes through every layer while it is in cache. Its values are a matrix of units x
rows. Mostly the rows lie in the SIMD lanes, so that no layer's width needs padding. For too few
rows to fill them, and for sparse input, the units do.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np

from numbann.kernels.cpu import target
from numbann.kernels.cpu.heads import most_registers
from numbann.kernels.cpu.pointers import array_of
from numbann.kernels.folding import Folding
from numbann.kernels.formulas import ACTIVATION_CODES, HEAD_CODES
from numbann.kernels.model import Array, Layer, Model

# `source`, `target` and `slopes` are the first units of the layer's places in the block. A layer
# whose slope needs no storing has -1. `unit` counts the hidden units before this layer's.
LAYER = np.dtype(
    [(name, np.int64) for name in (*Layer._fields, "source", "target", "slopes", "unit")]
)
# A `folding.Product`: the offsets of its three maps, the sizes along them, and its kind of tile.
FOLD = np.dtype(
    [(name, np.int64) for name in ("first", "second", "merged", "m", "k", "n", "by_dots")]
)

FAST_CACHE = 28 * 1024  # bytes that stay in any first-level cache


class Plan(NamedTuple):
    """A network and the block that it works in. Offsets count elements of a thread's scratch."""

    layers: Annotated[Any, array_of(LAYER)]
    folds: Annotated[Any, array_of(FOLD)]
    n_params: int
    bias: int
    head: int
    target_columns: int
    capacity: int  # rows in a block
    row_multiple: int  # the rows that a product works on are rounded up to this
    unit_step: int
    row_step: int
    head_step: int  # between the lines of z, y and weight, whose rows always lie in the lanes
    z: int
    y: int
    weight: int
    spare: int  # for a transposed copy of a layer
    spare_step: int
    size: int


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def lanes(dtype: np.dtype[Any]) -> int:
    return target.REGISTER_BYTES // dtype.itemsize


def line_step(count: int, dtype: np.dtype[Any]) -> int:
    """A padded length of an odd number of cache lines, so that lines use every cache set."""
    per_line = target.CACHE_LINE // dtype.itemsize
    return (round_up(count, per_line) // per_line | 1) * per_line


def block_rows(model: Model, layers: Sequence[Layer], rows: int, training: bool) -> int:
    """As many as stay in cache, but enough to repay reading the weights; then evened out."""
    widths = [layers[0].fan_in, *(layer.fan_out for layer in layers)]
    live = sum(widths) if training else max(a + b for a, b in pairwise(widths)) + 2
    tile = 4 * lanes(model.dtype)
    fitting = FAST_CACHE // (live * model.dtype.itemsize) // tile * tile
    most = min(
        most_registers(widths[-1]) * lanes(model.dtype),
        max(fitting, round_up(128 if training else 64, tile)),
    )
    if max(widths) * most > 2**24:
        most = tile
    return round_up(-(-rows // -(-rows // most)), tile if rows > most else 2 * lanes(model.dtype))


def make_plan(
    model: Model,
    folding: Folding,
    rows: int,
    sparse: bool,
    training: bool = False,
    dropout: bool = False,
) -> Plan:
    """The plan for stretches of this many rows. Training keeps every layer's values."""
    dtype, layers = model.dtype, folding.layers
    vector = lanes(dtype)
    units_in_lanes = sparse or (rows <= lanes(dtype) // 2)
    capacity = min(rows, 32) if units_in_lanes else block_rows(model, layers, rows, training)

    end = 0

    def place(units: int) -> int:
        """One more unit than asked for: that of ones, which gives the bias its gradient."""
        nonlocal end
        start, end = end, end + round_up(units + 1, vector if units_in_lanes else 1)
        return start

    source = place(0 if sparse else layers[0].fan_in)
    if training:
        targets = [place(layer.fan_out) for layer in layers]
    else:  # two places, in turn
        turns = [place(max((each.fan_out for each in layers[k::2]), default=0)) for k in (0, 1)]
        targets = [turns[k % 2] for k in range(len(layers))]
    table, unit = np.empty(len(layers), LAYER), 0
    for k, (layer, place_of) in enumerate(zip(layers, targets, strict=True)):
        hidden = training and k + 1 < len(layers)
        stored = hidden and (dropout or layer.activation not in ("identity", "relu"))
        slopes = place(layer.fan_out) if stored else -1
        table[k] = (*layer[:3], ACTIVATION_CODES[layer.activation], source, place_of, slopes, unit)
        source, unit = place_of, unit + layer.fan_out

    head_step = line_step(capacity, dtype)
    if units_in_lanes:
        unit_step, row_step = 1, line_step(end, dtype)
        z = capacity * row_step
        y = z + model.sizes[-1] * head_step
    else:
        unit_step, row_step, z, y = head_step, 1, targets[-1] * head_step, end * head_step
    weight = y + model.target_columns * head_step
    spare, spare_step = weight + head_step, line_step(max(model.sizes[1:]), dtype)
    folds = fold_table(model, folding)
    if training:
        size = spare + (0 if units_in_lanes else capacity * spare_step)
    else:
        size = spare + round_up(
            int((folds["by_dots"] * folds["k"] * folds["n"]).max(initial=0)), 16
        )
    return Plan(
        table,
        folds,
        model.n_params,
        model.bias,
        HEAD_CODES[model.output, model.loss],
        model.target_columns,
        capacity,
        1 if units_in_lanes else lanes(dtype),
        unit_step,
        row_step,
        head_step,
        z,
        y,
        weight,
        spare,
        spare_step,
        size,
    )


def fold_table(model: Model, folding: Folding) -> Array:
    table, vector = np.empty(len(folding.products), FOLD), lanes(model.dtype)
    for row, (first, second, merged) in enumerate(folding.products):
        m, k, n = first.fan_in + model.bias, first.fan_out, second.fan_out
        narrow = 2 * n <= vector and k >= 4 * vector
        table[row] = first.offset, second.offset, merged.offset, m, k, n, narrow
    return table
