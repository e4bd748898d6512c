"""Where everything lies in a block's memory.

Mostly a block's rows lie in the SIMD lanes, so that no layer's width needs padding. Each line of
the picture is then one unit, and holds `capacity` rows:

    0        | inputs      | fan_in lines, and one of ones for the bias's gradient
             | layer 1     | the same for each layer's outputs, if a backward pass follows;
             | ...         |     otherwise the layers take turns in two places
    z        | last layer  |
             | slopes      | of each activation whose outputs do not show them
    y        | targets     | or a softmax's outputs, for a Jacobian
    weight   | weights     | one line
    spare    | ...         | room for one matrix, transposed

A given gradient at identity outputs is the last layer's delta already, so `y` is then `z`.

For too few rows to fill the lanes, and for sparse input, the units lie in the lanes. The part above
`y` is then transposed, with a line for each row, and `z` is a copy of the last layer after it.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cpu.passes.block import NOWHERE
from numbann.kernels.cpu.vector import target
from numbann.kernels.cpu.vector.fused import MOST_OUTPUTS
from numbann.kernels.cpu.vector.heads import most_registers
from numbann.kernels.model import Layer, Model

# What a plan is for. BACKWARD is training from a given gradient at the outputs.
OUTPUTS, FEW_OUTPUTS, SCORES, VALIDATION, TRAINING, BACKWARD, JACOBIAN = range(7)

FAST_CACHE = 28 * 1024  # bytes that stay in any first-level cache
LARGEST_BLOCK = 2**23  # values of one layer
LEAST_LANE_ROWS = 128  # if a block cannot have this many, its units lie in the lanes
UNIT_LANE_ROWS = 32  # in a block whose units lie in the lanes
FEW_ROWS = 4  # that `forward_few` takes at once, unless there are only one or two
NARROW_UNITS = 4  # a first layer with fewer cannot fill a tile
NARROW_INPUTS = 12  # ... which matters from this many inputs on
FUSED_INPUTS = 32  # with fewer, a last hidden layer had better stay in registers
WIDEST_VECTOR = 16  # values


class Use(NamedTuple):
    purpose: int
    rows: int  # that a worker takes in one go
    sparse: bool
    fixed_rows: int = 0  # if the parameters stay as they are for this many, merging layers may pay
    dropout: bool = False
    in_place: bool = False  # whether the first layer reads X where it lies

    @property
    def sums_gradient(self) -> bool:
        return self.purpose in (TRAINING, BACKWARD)

    @property
    def differentiates(self) -> bool:
        """The forward pass then keeps every layer's values."""
        return self.purpose in (TRAINING, BACKWARD, JACOBIAN)

    @property
    def is_given_gradient(self) -> bool:
        return self.purpose in (BACKWARD, JACOBIAN)

    @property
    def stores_relu_slopes(self) -> bool:
        """Otherwise a ReLU's outputs show them."""
        return self.dropout or self.purpose == JACOBIAN


class Layout(NamedTuple):
    """The fields of a `Plan` that go by these names."""

    capacity: int
    rows_in_lanes: bool
    row_multiple: int
    unit_stride: int
    row_stride: int
    head_stride: int
    target_columns: int
    z: int
    y: int
    weight: int
    spare: int


class Places(NamedTuple):
    """Counted in units."""

    values: list[int]  # of the inputs, and of each layer's outputs
    slopes: list[int]  # of each layer's, or NOWHERE
    end: int


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def lanes(dtype: np.dtype[Any]) -> int:
    return target.REGISTER_BYTES // dtype.itemsize


def line_stride(count: int, dtype: np.dtype[Any]) -> int:
    """A padded length of an odd number of cache lines, so that lines use every cache set."""
    per_line = target.CACHE_LINE // dtype.itemsize
    return (ceil_div(count, per_line) | 1) * per_line


def is_narrow(fan_in: int, fan_out: int) -> bool:
    """Whether candidates had better share the tiles of such a first layer."""
    return fan_out < NARROW_UNITS and fan_in >= NARROW_INPUTS


def rectifies(layers: Sequence[Layer], index: int, use: Use) -> bool:
    """Whether a layer's product applies its ReLU. Some first layers have no such product."""
    is_shared = use.purpose in (OUTPUTS, SCORES) and is_narrow(*layers[0][:2])
    special = index == 0 and (use.sparse or use.in_place or is_shared)
    return layers[index].activation == "relu" and not (special or use.stores_relu_slopes)


def has_rows_in_lanes(model: Model, layers: Sequence[Layer], use: Use) -> bool:
    """Whether that wastes less than units would. A tile of a single vector waits on its loads."""
    rows, vector = use.rows, lanes(model.dtype)
    if use.sparse or use.purpose == FEW_OUTPUTS or most_rows(model, use) < LEAST_LANE_ROWS:
        return False
    if not vector // 2 < rows < 4 * vector:
        return rows >= vector
    by_units = rows * sum((each.fan_in + 24) * round_up(each.fan_out, vector) for each in layers)
    by_rows = max(round_up(rows, vector), 1.5 * vector) * sum(a * b for a, b, *_ in layers)
    return 1.1 * by_units >= by_rows


def fuses_last_two(model: Model, layers: Sequence[Layer], use: Use) -> bool:
    """Whether the last hidden layer stays in registers.

    A loss's bits depend on this, so it must not depend on how many candidates are scored together.
    """
    if use.differentiates or len(layers) < 2:
        return False
    hidden, last = layers[-2:]
    is_small = hidden.fan_in < FUSED_INPUTS and last.fan_out <= MOST_OUTPUTS
    return is_small and last.activation == "identity" and has_rows_in_lanes(model, layers, use)


def most_rows(model: Model, use: Use) -> int:
    """This limits the blocks of very wide layers."""
    return LARGEST_BLOCK // max(model.sizes[1:] if use.sparse else model.sizes)


def lane_capacity(widths: list[int], dtype: np.dtype[Any], use: Use) -> int:
    """As many rows as stay in cache, but enough to repay reading the weights; then evened out."""
    tile = 4 * lanes(dtype)
    live = sum(widths) if use.sums_gradient else max(a + b for a, b in pairwise(widths)) + 2
    fitting = FAST_CACHE // (live * dtype.itemsize) // tile * tile
    least = 128 if use.sums_gradient else 64
    most = min(most_registers(widths[-1]) * lanes(dtype), max(fitting, least))
    blocks = ceil_div(use.rows, most)
    return round_up(ceil_div(use.rows, blocks), tile if blocks > 1 else tile // 2)


def unit_capacity(model: Model, use: Use) -> int:
    if use.purpose == FEW_OUTPUTS:
        return use.rows if use.rows <= 2 else FEW_ROWS
    return max(1, min(use.rows, UNIT_LANE_ROWS, most_rows(model, use)))


def place_layers(layers: Sequence[Layer], widths: list[int], use: Use, multiple: int) -> Places:
    """`widths` are those of the inputs, and of the layers that are stored."""
    end = 0

    def place(units: int) -> int:
        nonlocal end
        start, end = end, end + round_up(units + 1, multiple)
        return start

    values, slopes = [place(0 if use.sparse else widths[0])], [NOWHERE] * len(layers)
    if use.differentiates:
        values += map(place, widths[1:])
        for k, layer in enumerate(layers):
            shows_slopes = layer.activation == "identity" or rectifies(layers, k, use)
            if (use.dropout and k < len(layers) - 1) or not shows_slopes:
                slopes[k] = place(layer.fan_out)
    else:
        turns = [place(max(widths[first::2], default=0)) for first in (1, 2)]
        values += [turns[k % 2] for k in range(len(widths) - 1)]
    if len(values) == len(layers):  # a hidden layer that stays in registers takes no room
        values.append(values[-1])
    return Places(values, slopes, end)


def lay_out(model: Model, layers: Sequence[Layer], use: Use) -> tuple[Layout, Places]:
    dtype, outputs = model.dtype, model.sizes[-1]
    widths = [layers[0].fan_in, *(layer.fan_out for layer in layers)]
    if fuses_last_two(model, layers, use):
        del widths[-2]
    in_lanes = has_rows_in_lanes(model, layers, use)
    capacity = lane_capacity(widths, dtype, use) if in_lanes else unit_capacity(model, use)
    places = place_layers(layers, widths, use, 1 if in_lanes else lanes(dtype))

    line = line_stride(capacity, dtype)
    if in_lanes:
        strides = lanes(dtype), line, 1
        z, y = places.values[-1] * line, places.end * line
    else:
        strides = 1, 1, line_stride(places.end, dtype)
        z = capacity * strides[-1]
        y = z + outputs * line
    targets = outputs if use.is_given_gradient else model.target_columns
    if use.purpose == BACKWARD and model.output == "identity":
        y, weight = z, y
    else:
        weight = y + targets * line
    offsets = z, y, weight, weight + line
    return Layout(capacity, in_lanes, *strides, line, targets, *offsets), places
