"""The forward and the backward pass over one block of rows."""

from typing import Any, NamedTuple

from numbann.kernels.cpu import tiles
from numbann.kernels.cpu.activations import Dropout, activate, activate_with_slopes, drop
from numbann.kernels.cpu.compiler import inner
from numbann.kernels.cpu.copying import (
    Rows,
    Source,
    copy_exactly,
    fill_ones,
    load_features,
    load_rows,
)
from numbann.kernels.cpu.heads import Head, pad_weights
from numbann.kernels.cpu.plans import COPY, DOTS, Plan
from numbann.kernels.cpu.pointers import Indices, Integers, Reals, null_like
from numbann.kernels.cpu.tiles import (
    ADD,
    GATE,
    RELU_GATE,
    STORE,
    Matrix,
    Product,
    multiply,
    multiply_by_dots,
)
from numbann.kernels.formulas import IDENTITY, RELU


class Features(NamedTuple):
    """X: dense, or else the arrays of a `Sparse`."""

    dense: Source
    values: Reals
    columns: Indices
    starts: Integers


class Table(NamedTuple):
    """`operands.Data` for a kernel."""

    X: Features
    y: Reals
    weight: Reals
    rows: Indices
    size: int


class Member(NamedTuple):
    params: Any
    derived: Any
    first_z: Any  # null, unless `first_layers` has made it


@inner
def units(plan: Plan, block: Any, first: int) -> Matrix:
    """The block's values from one unit on, units x rows."""
    return Matrix(block + first * plan.unit_step, plan.unit_step, plan.row_step)


@inner
def add_scaled(to: Any, source: Any, factor: Any, count: int) -> None:
    for k in range(count):
        to[k] += factor * source[k]


@inner
def load_inputs(plan: Plan, block: Any, X: Features, rows: Rows) -> Any:
    """Returns 1 if a value is not finite, else 0. Sparse rows are read where they are."""
    if X.starts:
        return 0
    return load_features(units(plan, block, 0), X.dense, rows, plan.layers[0].fan_in)


@inner
def load_targets(plan: Plan, block: Any, table: Table, rows: Rows) -> None:
    columns, weight = plan.target_columns, block + plan.weight
    load_rows(Matrix(block + plan.y, plan.head_step, 1), Matrix(table.y, columns, 1), rows, columns)
    if table.weight:
        load_rows(Matrix(weight, plan.head_step, 1), Matrix(table.weight, 1, 1), rows, 1)
    pad_weights(weight, bool(table.weight), rows.count)


@inner
def sparse_affine(z: Matrix, w: Matrix, bias: Any, fan_out: int, X: Features, rows: Rows) -> None:
    for r in range(rows.count):
        out, row = z.at + r * z.across, rows.picks[r] if rows.picks else rows.first + r
        for unit in range(fan_out):
            out[unit] = bias[unit] if bias else 0
        for k in range(X.starts[row], X.starts[row + 1]):
            add_scaled(out, w.at + X.columns[k] * w.down, X.values[k], fan_out)


@inner
def sparse_gradient(
    w: Any, bias: Any, delta: Matrix, fan_out: int, X: Features, rows: Rows
) -> None:
    for r in range(rows.count):
        of_row, row = delta.at + r * delta.across, rows.picks[r] if rows.picks else rows.first + r
        for unit in range(fan_out if bias else 0):
            bias[unit] += of_row[unit]
        for k in range(X.starts[row], X.starts[row + 1]):
            add_scaled(w + X.columns[k] * fan_out, of_row, X.values[k], fan_out)


@inner
def locate(plan: Plan, params: Any, derived: Any, offset: int) -> Any:
    return params + offset if offset < plan.n_params else derived + (offset - plan.n_params)


@inner
def derive(plan: Plan, block: Any, params: Any, derived: Any) -> None:
    """W and b are one matrix in memory, so a fold is one product and then the second's bias."""
    for index in range(len(plan.derivations)):
        d, none = plan.derivations[index], null_like(params)
        first = locate(plan, params, derived, d.first)
        second = locate(plan, params, derived, d.second)
        result = locate(plan, params, derived, d.result)
        c, a, b = Matrix(result, d.n, 1), Matrix(first, d.k, 1), Matrix(second, d.n, 1)
        if d.kind == COPY:
            copy_exactly(c, a, d.m, d.k)
            continue
        if d.kind == DOTS:
            b = Matrix(block + plan.spare, 1, d.k)
            copy_exactly(b, Matrix(second, d.n, 1), d.k, d.n)
        product = Product(c, a, b, d.m, d.n, d.k, Matrix(none, 0, 1), STORE, none)
        if d.kind == DOTS:
            multiply_by_dots(product)
        else:
            multiply(product)
        add_scaled(result + (d.m - 1) * d.n, second + d.k * d.n, 1, d.n * plan.bias)


@inner
def padded(plan: Plan, rows: int) -> int:
    return (rows + plan.row_multiple - 1) & -plan.row_multiple


@inner
def affine(plan: Plan, block: Any, index: int, w: Any, X: Features, rows: Rows, relu: bool) -> Any:
    """A layer's z, or with `relu` its ReLU. Returns whether the ReLU has been applied."""
    layer = plan.layers[index]
    z, none = units(plan, block, layer.target), null_like(w)
    bias = w + layer.fan_in * layer.step if plan.bias else none
    if index == 0 and X.starts:
        sparse_affine(z, Matrix(w, layer.step, 1), bias, layer.fan_out, X, rows)
        return False
    a, b, n = Matrix(w, 1, layer.step), units(plan, block, layer.source), padded(plan, rows.count)
    finish = tiles.RELU if relu else STORE
    multiply(Product(z, a, b, layer.fan_out, n, layer.fan_in, Matrix(bias, 1, 0), finish, none))
    return relu


@inner
def first_layers(plan: Plan, block: Any, w: Matrix, z: Matrix, members: int, rows: int) -> None:
    """The first layer's z of several members at once, when one alone is too narrow for a tile.

    `w` is members x parameters, and `z` members x units, each unit being a line of rows.
    """
    layer, none = plan.layers[0], null_like(w.at)
    for unit in range(layer.fan_out):
        c, a = Matrix(z.at + unit * z.across, z.down, 1), Matrix(w.at + unit, w.down, layer.step)
        bias = Matrix(a.at + layer.fan_in * layer.step if plan.bias else none, w.down, 0)
        b, n = units(plan, block, 0), padded(plan, rows)
        multiply(Product(c, a, b, members, n, layer.fan_in, bias, STORE, none))


@inner
def fill_head(plan: Plan, block: Any, rows: int, weighted: bool) -> Any:
    """The head, with the last layer's values in it."""
    z, y, weight = block + plan.z, block + plan.y, block + plan.weight
    head = Head(plan.head, z, y, weight, weighted, plan.head_step, plan.layers[-1].fan_out, rows)
    if plan.row_step != 1:
        last = units(plan, block, plan.layers[-1].target)
        copy_exactly(Matrix(head.z, head.step, 1), last, head.outputs, rows)
    return head


@inner
def forward(
    plan: Plan, block: Any, member: Member, X: Features, rows: Rows, mask: Dropout | None
) -> None:
    """A `mask` of None compiles the pass without what only training needs."""
    for index in range(len(plan.layers)):
        layer, applied = plan.layers[index], False
        w = locate(plan, member.params, member.derived, layer.offset)
        h = units(plan, block, layer.target)
        if index == 0 and member.first_z:
            for k in range(layer.fan_out * plan.unit_step):
                h.at[k] = member.first_z[k]
        else:
            relu = layer.activation == RELU and layer.slopes < 0
            applied = affine(plan, block, index, w, X, rows, relu)
        if layer.slopes < 0:
            if not applied and layer.activation != IDENTITY:
                activate(layer.activation, h, layer.fan_out, rows.count)
        elif mask is not None:
            slopes = units(plan, block, layer.slopes).at
            activate_with_slopes(layer.activation, h, slopes, layer.fan_out, rows.count)
            if mask.threshold:
                drop(mask, layer.unit, h, slopes, layer.fan_out, rows.count)


@inner
def weight_gradient(plan: Plan, block: Any, index: int, w: Any, rows: Rows, finish: int) -> None:
    """The gradient of W and b together: the layer's inputs and a unit of ones, times its delta."""
    layer, none = plan.layers[index], null_like(w)
    h, delta = units(plan, block, layer.source), units(plan, block, layer.target)
    m, n = layer.fan_in + plan.bias, layer.fan_out
    fill_ones(h.at + layer.fan_in * h.down, h.across, rows.count)
    by_row = Matrix(delta.at, delta.across, delta.down)
    if plan.row_step == 1 and m > 8 and n > plan.row_multiple * 3 // 2:
        # Wide enough to repay a transpose, after which no sum runs across lanes.
        by_row = Matrix(block + plan.spare, plan.spare_step, 1)
        load_rows(by_row, delta, Rows(null_like(rows.picks), 0, n), rows.count)
    product = Product(
        Matrix(w, n, 1), h, by_row, m, n, rows.count, Matrix(none, 0, 1), finish, none
    )
    if by_row.across == 1:
        multiply(product)
    else:
        multiply_by_dots(product)


@inner
def pass_back(plan: Plan, block: Any, index: int, w: Any, rows: int) -> None:
    """Replace the outputs of the layer before by its delta."""
    layer, before = plan.layers[index], plan.layers[index - 1]
    h, delta = units(plan, block, layer.source), units(plan, block, layer.target)
    finish, gate = RELU_GATE if before.activation == RELU else STORE, h.at
    if before.slopes >= 0:
        finish, gate = GATE, units(plan, block, before.slopes).at
    span = padded(plan, rows)
    a, no_bias = Matrix(w, layer.fan_out, 1), Matrix(null_like(w), 1, 0)
    product = Product(h, a, delta, layer.fan_in, span, layer.fan_out, no_bias, finish, gate)
    if plan.row_step == 1 or layer.fan_out == 1:
        multiply(product)
    else:
        multiply_by_dots(product)


@inner
def backward(
    plan: Plan, block: Any, params: Any, gradient: Any, X: Features, rows: Rows, fresh: bool
) -> None:
    """From the head's gradient, add to `gradient`, or if it is `fresh`, write it."""
    if plan.row_step != 1:
        last, z = plan.layers[-1], Matrix(block + plan.z, plan.head_step, 1)
        copy_exactly(units(plan, block, last.target), z, last.fan_out, rows.count)
    for index in range(len(plan.layers) - 1, -1, -1):
        layer = plan.layers[index]
        w = gradient + layer.offset
        if index == 0 and X.starts:
            for k in range((layer.fan_in + plan.bias) * layer.fan_out if fresh else 0):
                w[k] = 0
            bias = w + layer.fan_in * layer.fan_out if plan.bias else null_like(w)
            sparse_gradient(w, bias, units(plan, block, layer.target), layer.fan_out, X, rows)
        else:
            weight_gradient(plan, block, index, w, rows, STORE if fresh else ADD)
        if index > 0:
            pass_back(plan, block, index, params + layer.offset, rows.count)
