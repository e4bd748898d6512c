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
from numbann.kernels.folding import plan_folding
from numbann.kernels.formulas import ACTIVATION_CODES, HEAD_CODES
from numbann.kernels.model import Layer, Model


def integers(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names])


# `step` parts the rows of W. `source`, `target` and `slopes` are the first units of the layer's
# places in the block; a layer whose slope needs no storing has -1. `unit` counts the hidden units
# before this layer's.
LAYER = integers(*Layer._fields, "step", "source", "target", "slopes", "unit")
# Something to work out from the parameters before the first block: first (m x k) @ second (k x n),
# by either kind of tile, or a copy of first (m x k) with its rows n apart.
DERIVATION = integers("kind", "first", "second", "result", "m", "k", "n")
PRODUCT, DOTS, COPY = range(3)

FAST_CACHE = 28 * 1024  # bytes that stay in any first-level cache
LARGEST_BLOCK = 2**23  # values of one layer
ALIASING = 2048  # bytes: rows of W at a multiple of this share a cache set or two
COPY_ROWS = 512  # the fewest that repay a copy of such a W


class Plan(NamedTuple):
    """A network and the block that it works in. Offsets count elements of a thread's scratch."""

    layers: Annotated[Any, array_of(LAYER)]
    derivations: Annotated[Any, array_of(DERIVATION)]
    n_params: int
    derived: int  # values, whose offsets follow the parameters'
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
    spare: int  # for a transposed copy of a layer's values or weights
    spare_step: int
    size: int


class Use(NamedTuple):
    """What a plan is for."""

    rows: int  # that a thread takes at a stretch
    sparse: bool
    all_rows: int = 0  # if the parameters stay as they are for this many, it pays to fold them
    training: bool = False  # keep every layer's values
    dropout: bool = False


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def lanes(dtype: np.dtype[Any]) -> int:
    return target.REGISTER_BYTES // dtype.itemsize


def line_step(count: int, dtype: np.dtype[Any]) -> int:
    """A padded length of an odd number of cache lines, so that lines use every cache set."""
    per_line = target.CACHE_LINE // dtype.itemsize
    return (round_up(count, per_line) // per_line | 1) * per_line


def units_fill_lanes(layers: Sequence[Layer], rows: int, vector: int) -> bool:
    """Whether that wastes less than rows would. A tile of a single vector waits on its loads."""
    if not vector // 2 < rows < 4 * vector:
        return rows < vector
    by_units = rows * sum((each.fan_in + 24) * round_up(each.fan_out, vector) for each in layers)
    by_rows = max(round_up(rows, vector), 1.5 * vector) * sum(a * b for a, b, *_ in layers)
    return 1.1 * by_units < by_rows


def block_rows(layers: Sequence[Layer], dtype: np.dtype[Any], use: Use) -> int:
    """As many as stay in cache, but enough to repay reading the weights; then evened out."""
    widths, tile = [layers[0].fan_in, *(layer.fan_out for layer in layers)], 4 * lanes(dtype)
    live = sum(widths) if use.training else max(a + b for a, b in pairwise(widths)) + 2
    fitting = FAST_CACHE // (live * dtype.itemsize) // tile * tile
    most = min(most_registers(widths[-1]) * lanes(dtype), max(fitting, 128 if use.training else 64))
    return round_up(-(-use.rows // -(-use.rows // most)), tile if use.rows > most else tile // 2)


def derive(model: Model, rows: int) -> tuple[list[Any], list[Layer], list[int], int]:
    """The derivations, the layers that are left with the steps of their W, and the values made."""
    folding, vector, derivations = plan_folding(model, rows), lanes(model.dtype), []
    for first, second, merged in folding.products:
        m, k, n = first.fan_in + model.bias, first.fan_out, second.fan_out
        kind = DOTS if 2 * n <= vector and k >= 4 * vector else PRODUCT
        derivations.append((kind, first.offset, second.offset, merged.offset, m, k, n))
    layers, steps, made = list(folding.layers), [], round_up(folding.extra, 16)
    for index, (fan_in, fan_out, offset, _) in enumerate(layers):
        steps.append(fan_out)
        if (
            rows >= COPY_ROWS
            and 32 <= fan_in <= 4096
            and fan_out * model.dtype.itemsize % ALIASING == 0
        ):
            m, steps[-1] = fan_in + model.bias, line_step(fan_out, model.dtype)
            layers[index] = layers[index]._replace(offset=model.n_params + made)
            derivations.append((COPY, offset, 0, layers[index].offset, m, fan_out, steps[-1]))
            made += m * steps[-1]
    return derivations, layers, steps, made


def place_layers(layers: Sequence[Layer], use: Use, multiple: int) -> tuple[list[Any], int]:
    """Each layer's source, target, slopes and unit, and the units that they take in all."""
    end = 0

    def place(units: int) -> int:
        """One more unit than asked for: that of ones, which gives the bias its gradient."""
        nonlocal end
        start, end = end, end + round_up(units + 1, multiple)
        return start

    sources = [place(0 if use.sparse else layers[0].fan_in)]
    if use.training:
        sources += [place(layer.fan_out) for layer in layers]
    else:  # two places, in turn
        turns = [place(max((each.fan_out for each in layers[k::2]), default=0)) for k in (0, 1)]
        sources += [turns[k % 2] for k in range(len(layers))]
    places, unit = [], 0
    for k, layer in enumerate(layers):
        hidden = use.training and k + 1 < len(layers)
        stored = hidden and (use.dropout or layer.activation not in ("identity", "relu"))
        places.append((*sources[k : k + 2], place(layer.fan_out) if stored else -1, unit))
        unit += layer.fan_out
    return places, end


def make_plan(model: Model, use: Use) -> Plan:
    dtype, vector = model.dtype, lanes(model.dtype)
    derivations, layers, steps, derived = derive(model, use.all_rows)
    roomy = LARGEST_BLOCK // max(model.sizes[use.sparse :])  # rows, which limits very wide layers
    by_units = use.sparse or roomy < 128 or units_fill_lanes(layers, use.rows, vector)
    capacity = max(1, min(use.rows, 32, roomy)) if by_units else block_rows(layers, dtype, use)
    places, units = place_layers(layers, use, vector if by_units else 1)
    table = [
        (*layer[:3], ACTIVATION_CODES[layer.activation], step, *place)
        for layer, step, place in zip(layers, steps, places, strict=True)
    ]

    head_step, spare_step = line_step(capacity, dtype), line_step(max(model.sizes[1:]), dtype)
    if by_units:
        unit_step, row_step = 1, line_step(units, dtype)
        z = capacity * row_step
        y = z + model.sizes[-1] * head_step
    else:
        unit_step, row_step, z, y = head_step, 1, places[-1][1] * head_step, units * head_step
    weight = y + model.target_columns * head_step
    spare = [k * n for kind, *_, k, n in derivations if kind == DOTS]
    spare.append(capacity * spare_step if use.training and not by_units else 0)
    return Plan(
        layers=np.array(table, LAYER),
        derivations=np.array(derivations, DERIVATION),
        n_params=model.n_params,
        derived=derived,
        bias=model.bias,
        head=HEAD_CODES[model.output, model.loss],
        target_columns=model.target_columns,
        capacity=capacity,
        row_multiple=1 if by_units else vector,
        unit_step=unit_step,
        row_step=row_step,
        head_step=head_step,
        z=z,
        y=y,
        weight=weight,
        spare=weight + head_step,
        spare_step=spare_step,
        size=weight + head_step + round_up(max(spare), 16),
    )
