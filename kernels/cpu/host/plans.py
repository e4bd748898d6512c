"""Turns a model into the plan that the passes follow: the layout of a block, and what is folded.

Mostly a block's rows lie in the SIMD lanes, so that no layer's width needs padding. For too few
rows to fill them, and for sparse input, the units do.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cost import goes_forwards
from numbann.kernels.cpu.passes.block import BY_COPY, BY_DOTS, BY_TILES, NOWHERE, Dense, Fold, Plan
from numbann.kernels.cpu.passes.few_rows import forward_few
from numbann.kernels.cpu.vector import target
from numbann.kernels.cpu.vector.activations import activate
from numbann.kernels.cpu.vector.few_rows import activate_row, softmax_row
from numbann.kernels.cpu.vector.fused import MOST_OUTPUTS, two_layers
from numbann.kernels.cpu.vector.heads import (
    TWO_CLASSES,
    apply_output,
    head_variant,
    logit_gradient,
    most_registers,
    output_gradient,
    score_logits,
)
from numbann.kernels.cpu.vector.in_place import ROWS_BY_WIDTH, affine_in_place
from numbann.kernels.folding import plan_folding
from numbann.kernels.model import Layer, Model
from numbann.kernels.records import contiguous

# What a plan is for.
# From TRAINING on, the forward pass keeps every layer's values. BACKWARD is training from a given
# gradient at the outputs.
OUTPUTS, FEW_OUTPUTS, SCORES, VALIDATION, TRAINING, BACKWARD, JACOBIAN = range(7)

FAST_CACHE = 28 * 1024  # bytes that stay in any first-level cache
LARGEST_BLOCK = 2**23  # values of one layer
ALIASING = 2048  # bytes: rows of W at a multiple of this share a cache set or two
COPY_ROWS = 512  # the fewest that repay a copy of such a W
COPY_INPUTS = range(32, 4097)  # fewer rows of W fit the ways of a set, and more fit no cache
LEAST_LANE_ROWS = 128  # if a block cannot have this many, its units lie in the lanes
UNIT_LANE_ROWS = 32  # in a block whose units lie in the lanes
FEW_ROWS = 4  # that `forward_few` takes at once, unless there is only one
NARROW_UNITS = 4  # a first layer with fewer cannot fill a tile
NARROW_INPUTS = 32  # ... which matters from this many inputs on
CACHED_TABLE = 2**23  # bytes: a larger X comes from memory
IN_PLACE_BYTES = 128  # the shortest row of such an X that is quicker to read in place
IN_PLACE_VECTORS = 100  # for a cached X, the least work in a row that is
WIDEST_VECTOR = 16  # values


class Use(NamedTuple):
    purpose: int
    rows: int  # that a worker takes in one go
    sparse: bool
    fixed_rows: int = 0  # if the parameters stay as they are for this many, it may pay to fold them
    dropout: bool = False
    in_place: bool = False  # whether the first layer reads X where it lies

    @property
    def stores_all_slopes(self) -> bool:
        return self.dropout or self.purpose == JACOBIAN


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def lanes(dtype: np.dtype[Any]) -> int:
    return target.REGISTER_BYTES // dtype.itemsize


def line_stride(count: int, dtype: np.dtype[Any]) -> int:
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
    training = use.purpose in (TRAINING, BACKWARD)
    live = sum(widths) if training else max(a + b for a, b in pairwise(widths)) + 2
    fitting = FAST_CACHE // (live * dtype.itemsize) // tile * tile
    most = min(most_registers(widths[-1]) * lanes(dtype), max(fitting, 128 if training else 64))
    return round_up(-(-use.rows // -(-use.rows // most)), tile if use.rows > most else tile // 2)


def plan_folds(model: Model, rows: int) -> tuple[list[Fold], list[Layer], list[int], int]:
    """The folds, the layers that are left with the strides of their W, and the values made."""
    folding, vector, folds = plan_folding(model, rows), lanes(model.dtype), []
    for first, second, merged in folding.merges:
        m, k, n = first.fan_in + model.bias, first.fan_out, second.fan_out
        method = BY_DOTS if 2 * n <= vector and k >= 4 * vector else BY_TILES  # a narrow result
        offsets = {"first": first.offset, "second": second.offset, "result": merged.offset}
        folds.append(Fold(method=method, m=m, k=k, n=n, **offsets))
    layers, strides, made = list(folding.layers), [], round_up(folding.extra, WIDEST_VECTOR)
    for index, (fan_in, fan_out, offset, _) in enumerate(layers):
        strides.append(fan_out)
        aliases = fan_out * model.dtype.itemsize % ALIASING == 0
        if aliases and rows >= COPY_ROWS and fan_in in COPY_INPUTS:
            m, n, copy = (
                fan_in + model.bias,
                line_stride(fan_out, model.dtype),
                model.n_params + made,
            )
            folds.append(
                Fold(method=BY_COPY, first=offset, second=0, result=copy, m=m, k=fan_out, n=n)
            )
            layers[index], strides[-1] = layers[index]._replace(offset=copy), n
            made += m * n
    return folds, layers, strides, made


def is_narrow(layer: Layer | Dense) -> bool:
    """Whether candidates had better share the tiles of this first layer."""
    return layer.fan_out < NARROW_UNITS and layer.fan_in >= NARROW_INPUTS


def is_quicker_in_place(layer: Layer, dtype: np.dtype[Any], rows: int) -> bool:
    """Whether a first layer had better read X where it lies, if it is the only one to read it."""
    row_bytes = layer.fan_in * dtype.itemsize
    if -(-layer.fan_out // lanes(dtype)) not in ROWS_BY_WIDTH:
        return False
    if rows * row_bytes > CACHED_TABLE:
        return row_bytes >= IN_PLACE_BYTES
    return row_bytes * (layer.fan_out + 2) >= IN_PLACE_VECTORS * target.REGISTER_BYTES


def fuses_last_two(layers: Sequence[Layer], strides: list[int], use: Use) -> bool:
    """Whether the last hidden layer is better kept in registers, if the rows lie in the lanes."""
    if use.purpose not in (OUTPUTS, SCORES, VALIDATION) or len(layers) < 2:
        return False
    hidden, last = layers[-2:]
    is_plain = strides[-2] == hidden.fan_out and last.activation == "identity" and not use.in_place
    return is_plain and hidden.fan_in < NARROW_INPUTS and last.fan_out <= MOST_OUTPUTS


def place_layers(
    layers: Sequence[Layer], use: Use, multiple: int
) -> tuple[list[int], list[int], int]:
    """The first unit of the inputs and of each layer's outputs, that of its slopes, and the end."""
    end = 0

    def place(units: int) -> int:
        """One more unit than asked for: that of ones, which gives the bias its gradient."""
        nonlocal end
        start, end = end, end + round_up(units + 1, multiple)
        return start

    places, slopes = [place(0 if use.sparse else layers[0].fan_in)], [NOWHERE] * len(layers)
    if use.purpose >= TRAINING:
        places += [place(layer.fan_out) for layer in layers]
        for k, layer in enumerate(layers[:-1]):
            shows_slopes = layer.activation == "identity" or rectifies(layers, k, use)
            if use.stores_all_slopes or not shows_slopes:
                slopes[k] = place(layer.fan_out)
    else:  # two places, in turn
        turns = [place(max((each.fan_out for each in layers[k::2]), default=0)) for k in (0, 1)]
        places += [turns[k % 2] for k in range(len(layers))]
    return places, slopes, end


def rectifies(layers: Sequence[Layer], index: int, use: Use) -> bool:
    """Whether a layer's product applies its ReLU. Some first layers have no such product."""
    is_shared = use.purpose == SCORES and is_narrow(layers[0])
    special = index == 0 and (use.sparse or use.in_place or is_shared)
    return layers[index].activation == "relu" and not (special or use.stores_all_slopes)


@lru_cache(maxsize=256)
def make_plan(model: Model, use: Use) -> Plan:
    """This also compiles or loads the routines of the model's activations and head."""
    dtype, vector = model.dtype, lanes(model.dtype)
    folds, layers, strides, n_folded = plan_folds(model, use.fixed_rows)
    roomy = LARGEST_BLOCK // max(model.sizes[use.sparse :])  # rows, which limits very wide layers
    by_units = use.sparse or roomy < LEAST_LANE_ROWS or units_fill_lanes(layers, use.rows, vector)
    fuses = not by_units and fuses_last_two(layers, strides, use)
    stored = layers  # as far as their outputs go
    if fuses:
        stored = [*layers[:-2], layers[-1]._replace(fan_in=layers[-2].fan_in)]
    capacity = (
        max(1, min(use.rows, UNIT_LANE_ROWS, roomy)) if by_units else block_rows(stored, dtype, use)
    )
    if use.purpose == FEW_OUTPUTS:
        by_units, capacity = True, 1 if use.rows == 1 else FEW_ROWS
    places, slopes, units = place_layers(stored, use, vector if by_units else 1)
    if fuses:  # the hidden layer takes no room
        places, slopes = [*places, places[-1]], [*slopes, NOWHERE]

    head_stride = line_stride(capacity, dtype)
    if by_units:
        unit_stride, row_stride = 1, line_stride(units, dtype)
        z = capacity * row_stride
        y = z + model.sizes[-1] * head_stride
    else:
        unit_stride, row_stride = head_stride, 1
        z, y = places[-1] * head_stride, units * head_stride
    target_columns = model.sizes[-1] if use.purpose >= BACKWARD else model.target_columns
    saved_z = y + target_columns * head_stride
    weight = saved_z + (use.purpose == JACOBIAN) * model.sizes[-1] * head_stride
    spare_stride = line_stride(max(model.sizes[1:]), dtype)
    spare = [fold.k * fold.n for fold in folds if fold.method == BY_DOTS]
    spare.append(
        capacity * spare_stride if use.purpose in (TRAINING, BACKWARD) and not by_units else 0
    )

    first_vectors = -(-layers[0].fan_out // vector)
    if use.in_place:
        spare.append(round_up(capacity, ROWS_BY_WIDTH[first_vectors]) * first_vectors * vector)

    table, first_unit = [], 0
    activation = activate_row if use.purpose == FEW_OUTPUTS else activate
    for k, (fan_in, fan_out, offset, name) in enumerate(layers):
        rectified = rectifies(layers, k, use)
        is_applied = rectified or name == "identity" or (fuses and k == len(layers) - 2)
        has_routine = slopes[k] != NOWHERE or not is_applied
        dense = Dense(
            fan_in=fan_in,
            fan_out=fan_out,
            weights=offset,
            weight_stride=strides[k],
            inputs=places[k] * unit_stride,
            outputs=places[k + 1] * unit_stride,
            slopes=NOWHERE if slopes[k] == NOWHERE else slopes[k] * unit_stride,
            first_unit=first_unit,
            rectifies=rectified,
            activation=activation.variant(dtype, name) if has_routine else 0,
        )
        table.append(dense)
        first_unit += fan_out

    plan = Plan(
        layers=contiguous(table),
        depth=len(table),
        folds=contiguous(folds),
        n_folds=len(folds),
        n_params=model.n_params,
        n_folded=n_folded,
        bias=model.bias,
        n_outputs=model.sizes[-1],
        target_columns=target_columns,
        is_given_gradient=use.purpose >= BACKWARD,
        goes_forwards=goes_forwards(model),
        subtracts_logits=use.purpose != OUTPUTS and head_variant(model) == TWO_CLASSES,
        saved_z=saved_z,
        loss_parameter=model.loss_parameter,
        capacity=capacity,
        rows_in_lanes=not by_units,
        row_multiple=1 if by_units else vector,
        unit_stride=unit_stride,
        row_stride=row_stride,
        z=z,
        y=y,
        weight=weight,
        head_stride=head_stride,
        spare=weight + head_stride,
        spare_stride=spare_stride,
        n_values=weight + head_stride + round_up(max(spare), WIDEST_VECTOR),
    )
    if use.purpose == FEW_OUTPUTS:
        plan.forward_few = forward_few.variant(dtype, str(capacity))
    if fuses:
        plan.two_layers = two_layers.variant(dtype, layers[-2].activation)
    if use.in_place:
        plan.affine_in_place = affine_in_place.variant(dtype, str(first_vectors))
    add_head(plan, model, use.purpose)
    return plan


def add_head(plan: Plan, model: Model, purpose: int) -> None:
    """Give the plan the addresses of the head's routines that its purpose needs."""
    dtype, head = model.dtype, head_variant(model)
    if purpose == FEW_OUTPUTS and model.output != "identity":
        function = softmax_row if model.head.targets.are_classes else activate_row
        plan.output = function.variant(dtype, model.output)
    elif purpose not in (SCORES, TRAINING) and model.output != "identity":
        plan.output = apply_output.variant(dtype, head)
    if purpose in (SCORES, VALIDATION):
        plan.score = score_logits.variant(dtype, head)
    if purpose >= TRAINING:
        function = logit_gradient if purpose == TRAINING else output_gradient
        plan.loss_gradient = function.variant(dtype, head)
