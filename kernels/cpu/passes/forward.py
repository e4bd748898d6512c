"""From rows of X to outputs and losses."""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.passes.block import (
    NOWHERE,
    Block,
    Dense,
    head_lines,
    locate,
    logits_of,
    units_at,
)
from numbann.kernels.cpu.passes.few_rows import Strided, forward_few
from numbann.kernels.cpu.passes.workers import as_bytes, as_reals
from numbann.kernels.cpu.vector.activations import Dropout, activate, drop
from numbann.kernels.cpu.vector.copying import (
    Rows,
    copy_exactly,
    interleave,
    itemsize_of,
    lanes_of,
    load_features,
    load_rows,
    only_if,
)
from numbann.kernels.cpu.vector.few_rows import RowLayer, Weights, affine_row
from numbann.kernels.cpu.vector.fused import LayerPair, two_layers
from numbann.kernels.cpu.vector.heads import apply_output, pad_weights, score_logits
from numbann.kernels.cpu.vector.in_place import affine_in_place
from numbann.kernels.cpu.vector.tiles import (
    RELU,
    STORE,
    Product,
    View,
    multiply,
    multiply_by_dots,
)
from numbann.kernels.records import Reals


@by_address
def merge_layers(block: Block, params: Reals, merged: Reals) -> None:
    """Use these parameters, and work out their merged layers into `merged`.

    W and b are one matrix in memory, so a merge is one product, plus the second layer's b.
    """
    plan = block.plan
    block.params = params
    block.merged = merged
    for index in range(plan.n_merges):
        each = plan.merges[index]
        m, k, n = each.m, each.k, each.n
        first, second = (
            View(locate(block, each.first), k, 1),
            View(locate(block, each.second), n, 1),
        )
        result, no_bias = View(locate(block, each.result), n, 1), View(None, 0, 1)
        if each.by_dots:
            by_column = View(block.values + plan.spare, 1, k)
            copy_exactly(by_column, second, k, n)
            multiply_by_dots(Product(result, first, by_column, m, n, k, no_bias, STORE, None))
        else:
            multiply(Product(result, first, second, m, n, k, no_bias, STORE, None))
        if plan.bias:
            merged_bias, second_bias = result.at + (m - 1) * n, second.at + k * n
            for unit in range(n):
                merged_bias[unit] += second_bias[unit]


@inlined
def copy_inputs(block: Block) -> None:
    block.faults += load_features(
        block.load,
        units_at(block, 0),
        block.X,
        block.row_stride,
        block.column_stride,
        Rows(block.order, block.first, block.count, block.order_end),
        block.plan.layers[0].fan_in,
    )


@by_address
def load_inputs(block: Block, first: int, stop: int) -> None:
    """Take as many rows as fit, from position `first` up to `stop`.

    Sparse ones stay in X, as do those that the first layer reads in place.
    """
    block.first = first
    block.count = min(block.plan.capacity, stop - first)
    if not (block.is_sparse or block.plan.affine_in_place):
        copy_inputs(block)


@inlined
def load_weights(block: Block) -> None:
    plan, rows = block.plan, Rows(block.order, block.first, block.count, block.order_end)
    weight = block.values + plan.weight
    if block.weight:
        load_rows(View(weight, plan.head_stride, 1), View(block.weight, 1, 1), rows, 1)
    pad_weights(weight, bool(block.weight), rows.count)


@by_address
def load_targets(block: Block) -> None:
    """Load y and the sample weights of the rows that `load_inputs` has taken."""
    plan, rows = block.plan, Rows(block.order, block.first, block.count, block.order_end)
    columns, y = plan.target_columns, View(block.values + plan.y, plan.head_stride, 1)
    if plan.is_given_gradient:  # which is in the batch's order
        in_batch = Rows(None, block.first - block.batch_start, block.count, 0)
        load_rows(y, View(block.y, columns, 1), in_batch, columns)
    else:
        load_rows(y, View(block.y, columns, 1), rows, columns)
    load_weights(block)


@by_address
def sparse_affine(block: Block, layer: Dense, w: Reals, bias: Reals) -> None:
    """Each nonzero value adds a multiple of one row of W."""
    values, fan_out = as_reals(block.X), layer.fan_out
    for k in range(block.count):
        row = block.order[block.first + k] if block.order else block.first + k
        z = block.values + (layer.outputs + k * block.plan.row_stride)
        for unit in range(fan_out):
            z[unit] = bias[unit] if bias else 0
        if not (block.weight and block.weight[row] == 0):  # see `clear_weightless`
            for entry in range(block.starts[row], block.starts[row + 1]):
                value, w_row = values[entry], w + block.columns[entry] * fan_out
                for unit in range(fan_out):
                    z[unit] += value * w_row[unit]


@by_address
def first_in_place(block: Block, layer: Dense, w: Reals) -> None:
    """Only z is transposed. It is not finite if a value of X is not, and only then is X checked."""
    plan, rows, fan_out = block.plan, block.count, layer.fan_out
    X, z = as_reals(block.X) + block.first * layer.fan_in, block.values + plan.spare
    affine_in_place(plan.affine_in_place, z, X, rows, Weights(w, layer.fan_in, fan_out, plan.bias))
    stride, h = (fan_out + lanes_of(z) - 1) & -lanes_of(z), units_at(block, layer.outputs)
    if load_features(block.load, h, as_bytes(z), stride, 1, Rows(None, 0, rows, 0), fan_out):
        copy_inputs(block)


@inlined
def last_two_layers(block: Block) -> None:
    plan = block.plan
    hidden, last = plan.layers[plan.depth - 2], plan.layers[plan.depth - 1]
    z, x = block.values + last.outputs, block.values + hidden.inputs
    w1, w2 = locate(block, hidden.weights), locate(block, last.weights)
    sizes = hidden.fan_in, hidden.fan_out, last.fan_out
    forms = plan.bias, plan.subtracts_logits
    two_layers(
        plan.two_layers, LayerPair(z, x, plan.unit_stride, block.count, w1, w2, *sizes, *forms)
    )


@by_address
def forward_layers(block: Block, depth: int) -> None:
    """Take the loaded rows through this many layers: W.T @ x + b, and then the activation."""
    plan, rows = block.plan, block.count
    padded_rows = (rows + plan.row_multiple - 1) & -plan.row_multiple
    for index in range(depth - 2 if plan.two_layers else depth):
        layer = plan.layers[index]
        fan_in, fan_out, h = layer.fan_in, layer.fan_out, units_at(block, layer.outputs)
        w = View(locate(block, layer.weights), 1, fan_out)
        bias = View(only_if(plan.bias, w.at + fan_in * fan_out), 1, 0)
        if index == 0 and block.first_z:
            copy_exactly(h, View(block.first_z, plan.unit_stride, 1), fan_out, padded_rows)
        elif index == 0 and block.is_sparse:
            sparse_affine(block, layer, w.at, bias.at)
        elif index == 0 and plan.affine_in_place:
            first_in_place(block, layer, w.at)
        elif rows == 1 and not plan.rows_in_lanes:
            weights = Weights(w.at, fan_in, fan_out, plan.bias)
            affine_row(RowLayer(h.at, block.values + layer.inputs, 0, weights, layer.rectifies))
        else:
            x, finish = units_at(block, layer.inputs), RELU if layer.rectifies else STORE
            multiply(Product(h, w, x, fan_out, padded_rows, fan_in, bias, finish, None))

        if layer.activation:
            slopes = only_if(layer.slopes != NOWHERE, block.values + layer.slopes)
            activate(layer.activation, h, slopes, fan_out, rows)
            if slopes and block.drop_threshold:
                row = block.first - block.batch_start
                mask = Dropout(
                    block.drop_key, block.drop_threshold, block.keep_scale, row, layer.first_unit
                )
                drop(mask, h, slopes, fan_out, rows)

    if plan.two_layers:
        last_two_layers(block)
    if not plan.rows_in_lanes and depth == plan.depth:
        last = units_at(block, plan.layers[plan.depth - 1].outputs)
        copy_exactly(head_lines(block, plan.z), last, plan.n_outputs, rows)


@inlined
def forward_pass(block: Block) -> None:
    """From the loaded rows to the head's z."""
    forward_layers(block, block.plan.depth)


@inlined
def score(block: Block) -> tuple[float, float]:
    """After the forward pass: the weighted sums of the loss and of the rows that are right."""
    sums: tuple[float, float] = score_logits(block.plan.score, logits_of(block))
    return sums


@by_address
def write_rows(source: View, units: int, rows: int, out: Reals, out_stride: int) -> None:
    """Copy units x rows of a block to the rows of an array with no padding."""
    lanes = lanes_of(out)
    if source.column_stride != 1:
        copy_exactly(
            View(out, out_stride, 1), View(source.at, source.column_stride, 1), rows, units
        )
    elif units < lanes:
        done = interleave(out, source, units, rows) if out_stride == units else 0
        rest = View(source.at + done, source.row_stride, 1)
        copy_exactly(View(out + done * out_stride, 1, out_stride), rest, units, rows - done)
    else:  # by transposes in registers, the last of which may overlap the one before
        load_rows(View(out, out_stride, 1), source, Rows(None, 0, units & -lanes, 0), rows)
        if units % lanes:
            load_rows(
                View(out + (units - lanes), out_stride, 1),
                source,
                Rows(None, units - lanes, lanes, 0),
                rows,
            )


@inlined
def write_outputs(block: Block, out: Reals) -> None:
    """After the forward pass: apply the output function, and write rows x outputs."""
    plan = block.plan
    if plan.output:
        apply_output(plan.output, logits_of(block))
    write_rows(head_lines(block, plan.z), plan.n_outputs, block.count, out, plan.n_outputs)


@by_address
def forward_rows(block: Block, start: int, stop: int, out: Reals) -> None:
    """Write the outputs of a range of the rows to their places in `out`."""
    plan, outputs = block.plan, block.plan.n_outputs
    while start < stop:
        if plan.forward_few:
            size, real_size = block.itemsize, itemsize_of(out)
            row_bytes, count = block.row_stride * size, min(plan.capacity, stop - start)
            X = Strided(block.X + start * row_bytes, row_bytes, block.column_stride * size, size)
            result = Strided(
                as_bytes(out + start * outputs), outputs * real_size, real_size, real_size
            )
            block.faults += forward_few(
                plan.forward_few,
                plan,
                block.params,
                X,
                result,
                count,
                block.values,
                block.next_params,
            )
            start += count
        else:
            load_inputs(block, start, stop)
            forward_pass(block)
            write_outputs(block, out + start * outputs)
            start += block.count
