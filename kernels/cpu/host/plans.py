"""Turns a model into the plan that the passes follow: its layers, their layout and its routines."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numbann.kernels.cost import goes_forwards
from numbann.kernels.cpu.host.layouts import (
    BACKWARD,
    FEW_OUTPUTS,
    JACOBIAN,
    OUTPUTS,
    SCORES,
    TRAINING,
    VALIDATION,
    WIDEST_VECTOR,
    Places,
    Use,
    ceil_div,
    fuses_last_two,
    lanes,
    lay_out,
    line_stride,
    rectifies,
    round_up,
)
from numbann.kernels.cpu.passes.block import NOWHERE, Dense, MergeProduct, Plan
from numbann.kernels.cpu.passes.few_rows import forward_few
from numbann.kernels.cpu.vector import heads, target
from numbann.kernels.cpu.vector.activations import activate
from numbann.kernels.cpu.vector.few_rows import activate_row, softmax_row
from numbann.kernels.cpu.vector.fused import two_layers
from numbann.kernels.cpu.vector.in_place import ROWS_BY_WIDTH, affine_in_place
from numbann.kernels.merging import Merge, plan_merging
from numbann.kernels.model import Layer, Model
from numbann.kernels.records import contiguous

CACHED_TABLE = 2**23  # bytes: a larger X comes from memory
IN_PLACE_BYTES = 128  # the shortest row of such an X that is quicker to read in place
IN_PLACE_VECTORS = 100  # for a cached X, the least work in a row that is
STRETCH = 16  # neighbouring values of a result: enough to write in whole vectors
MOST_IDLE_LANES = 10  # with more, even transposing X is quicker than a layer that reads it in place


def is_quicker_in_place(layer: Layer, dtype: np.dtype[Any], rows: int) -> bool:
    """Whether a first layer had better read X where it lies, if it is the only one to read it."""
    row_bytes = layer.fan_in * dtype.itemsize
    if ceil_div(layer.fan_out, lanes(dtype)) not in ROWS_BY_WIDTH:
        return False
    if lanes(dtype) - layer.fan_out > MOST_IDLE_LANES:
        return False
    if rows * row_bytes > CACHED_TABLE:
        return row_bytes >= IN_PLACE_BYTES
    return row_bytes * (layer.fan_out + 2) >= IN_PLACE_VECTORS * target.REGISTER_BYTES


def merge_product(model: Model, merge: Merge) -> MergeProduct:
    (first, second, merged), vector = merge, lanes(model.dtype)
    m, k, n = first.fan_in + model.bias, first.fan_out, second.fan_out
    offsets = {"first": first.offset, "second": second.offset, "result": merged.offset}
    return MergeProduct(by_dots=2 * n <= vector and k >= 4 * vector, m=m, k=k, n=n, **offsets)


def gathered_passes(model: Model, forwards: bool) -> tuple[int, int]:
    """How many passes of a Jacobian give a row a stretch of values, and the lines of each."""
    inputs, outputs = model.sizes[0], model.sizes[-1]
    if forwards:
        return (inputs if inputs < 2 * STRETCH else STRETCH), outputs
    return min(outputs, ceil_div(2 * STRETCH, inputs)), inputs


def dense_layers(
    model: Model, layers: Sequence[Layer], use: Use, places: Places, unit_stride: int
) -> list[Dense]:
    table, first_unit = [], 0
    activation = activate_row if use.purpose == FEW_OUTPUTS else activate
    fused = len(layers) - 2 if fuses_last_two(model, layers, use) else None
    for k, (fan_in, fan_out, offset, name) in enumerate(layers):
        rectified, has_slopes = rectifies(layers, k, use), places.slopes[k] != NOWHERE
        has_routine = has_slopes or not (rectified or name == "identity" or k == fused)
        dense = Dense(
            fan_in=fan_in,
            fan_out=fan_out,
            weights=offset,
            inputs=places.values[k] * unit_stride,
            outputs=places.values[k + 1] * unit_stride,
            slopes=places.slopes[k] * unit_stride if has_slopes else NOWHERE,
            first_unit=first_unit,
            rectifies=rectified,
            activation=activation.variant(model.dtype, name) if has_routine else 0,
        )
        table.append(dense)
        first_unit += fan_out
    return table


@lru_cache(maxsize=256)
def make_plan(model: Model, use: Use) -> Plan:
    """This also compiles or loads the routines of the model's activations and head."""
    dtype, (merges, layers, n_merged) = model.dtype, plan_merging(model, use.fixed_rows)
    if use.purpose == JACOBIAN and model.output != "softmax":  # it acts as one more activation
        layers = (*layers[:-1], layers[-1]._replace(activation=model.output))
    layout, places = lay_out(model, layers, use)
    products = [merge_product(model, merge) for merge in merges]

    # The spare room holds a merge's second matrix, a layer's delta, the first layer's z, or the
    # results of a Jacobian's passes.
    spare_stride = line_stride(max(model.sizes[1:]), dtype)
    spare = [each.k * each.n for each in products if each.by_dots]
    if use.sums_gradient and layout.rows_in_lanes:
        spare.append(layout.capacity * spare_stride)
    width = ceil_div(layers[0].fan_out, lanes(dtype))
    if use.in_place:
        spare.append(round_up(layout.capacity, ROWS_BY_WIDTH[width]) * width * lanes(dtype))
    forwards = goes_forwards(model, layers)
    passes, pass_lines = gathered_passes(model, forwards)
    if use.purpose == JACOBIAN and layout.rows_in_lanes:
        spare.append(passes * pass_lines * layout.unit_stride)

    plan = Plan(
        layers=contiguous(dense_layers(model, layers, use, places, layout.unit_stride)),
        depth=len(layers),
        merges=contiguous(products),
        n_merges=len(products),
        n_params=model.n_params,
        n_merged=round_up(n_merged, WIDEST_VECTOR),
        bias=model.bias,
        n_outputs=model.sizes[-1],
        loss_parameter=model.loss_parameter,
        is_given_gradient=use.is_given_gradient,
        derivative_depth=len(layers) - (use.is_given_gradient and model.output == "identity"),
        goes_forwards=forwards,
        passes_at_once=passes if layout.rows_in_lanes else 1,
        spare_stride=spare_stride,
        n_values=layout.spare + round_up(max(spare, default=0), WIDEST_VECTOR),
        **layout._asdict(),
    )
    if use.purpose == FEW_OUTPUTS:
        plan.forward_few = forward_few.variant(dtype, str(layout.capacity))
    if use.in_place:
        plan.affine_in_place = affine_in_place.variant(dtype, str(width))
    if fuses_last_two(model, layers, use):
        plan.two_layers = two_layers.variant(dtype, layers[-2].activation)
    add_head(plan, model, use)
    return plan


def add_head(plan: Plan, model: Model, use: Use) -> None:
    """Give the plan the addresses of the head's routines that its purpose needs."""
    dtype, head, purpose = model.dtype, heads.head_variant(model), use.purpose
    plan.subtracts_logits = purpose != OUTPUTS and head == heads.TWO_CLASSES
    if purpose == FEW_OUTPUTS and model.output != "identity":
        function = softmax_row if model.head.targets.are_classes else activate_row
        plan.output = function.variant(dtype, model.output)
    elif purpose == JACOBIAN:
        plan.output = heads.apply_output.variant(dtype, head) if model.output == "softmax" else 0
    elif purpose not in (SCORES, TRAINING) and model.output != "identity":
        plan.output = heads.apply_output.variant(dtype, head)
    if purpose in (SCORES, VALIDATION):
        plan.score = heads.score_logits.variant(dtype, head)
    if use.sums_gradient:
        function = heads.output_gradient if purpose == BACKWARD else heads.logit_gradient
        plan.loss_gradient = function.variant(dtype, head)
