"""The passes that a user's compiled code calls. Each runs on the calling thread.

Strides are in bytes, as NumPy's are. An entry returns DONE, or the key of one of the ERRORS.
"""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.compiling.routines import inline_routine
from numbann.kernels.cpu.embedded.memory import (
    Operand,
    has_whole_strides,
    is_packed,
    may_overlap,
    packed,
    read_from,
    release,
    reserve,
    size_of,
    write_back,
)
from numbann.kernels.cpu.passes.backward import LONGEST_SUM, sum_gradient
from numbann.kernels.cpu.passes.block import Block, Plan
from numbann.kernels.cpu.passes.few_rows import Strided, write_forward
from numbann.kernels.cpu.passes.forward import forward_rows, load_inputs
from numbann.kernels.cpu.passes.jacobian import write_jacobian
from numbann.kernels.cpu.passes.one_row import backward_row, forward_with_slopes, read_row
from numbann.kernels.cpu.passes.workers import as_doubles, as_reals, close_block, open_block
from numbann.kernels.cpu.vector.copying import itemsize_of, only_if
from numbann.kernels.cpu.vector.heads import Logits, output_gradient, pad_weights
from numbann.kernels.cpu.vector.simd import Pointer
from numbann.kernels.records import Bytes, Integers, Reals, Record, record

DONE, WRONG_X, WRONG_PARAMS, WRONG_OUT, WRONG_MEMBERS, WRONG_D_OUTPUTS, NO_MEMORY = range(7)
ERRORS = {
    WRONG_X: ValueError("X must have net.sizes[0] values in each row"),
    WRONG_PARAMS: ValueError("params must have as many values as net.params, for each member"),
    WRONG_OUT: ValueError("out must have the shape of the result"),
    WRONG_MEMBERS: ValueError("X must have rows for each member of params"),
    WRONG_D_OUTPUTS: ValueError("d_outputs must have the shape of the outputs"),
    NO_MEMORY: MemoryError("no memory for the network's layers"),
}


@record
class Handle(Record):
    """All that compiled code knows of a network."""

    forward_one: int  # the addresses of the entries
    forward_many: int
    jacobian: int
    backward: int

    params: Reals
    n_params: int
    sizes: Integers
    n_sizes: int
    n_inputs: int
    n_outputs: int

    load_singles: int  # the addresses of the routines that read an X of each dtype
    load_doubles: int
    block_rows: int  # the fewest that take a block plan
    row_plan: Plan
    few_rows_plan: Plan
    block_plan: Plan
    row_jacobian_plan: Plan
    block_jacobian_plan: Plan
    row_backward_plan: Plan
    few_rows_backward_plan: Plan
    block_backward_plan: Plan


@inline_routine
def forward_in(memory: Bytes, plan: Plan, params: Pointer, x: Strided, out: Strided) -> None:
    write_forward(plan, params, x, out, [0], memory.view(params.kind), in_order=False)


@inlined
def size_error(handle: Handle, inputs: int, params: Reals, n_params: int, out_fits: bool) -> int:
    if inputs != handle.n_inputs:
        return WRONG_X
    if params and n_params != handle.n_params:
        return WRONG_PARAMS
    return DONE if out_fits else WRONG_OUT


@by_address
def forward_one(
    handle: Handle,
    params: Reals,
    n_params: int,
    x: Bytes,
    inputs: int,
    x_stride: int,
    x_itemsize: int,
    out: Bytes,
    outputs: int,
    out_stride: int,
    out_itemsize: int,
) -> int:
    """Null `params` stand for the network's own, here and below."""
    error = size_error(handle, inputs, params, n_params, outputs == handle.n_outputs)
    if error:
        return error
    plan, params = handle.row_plan, params if params else handle.params
    memory = reserve(plan.n_values, params)
    if not memory:
        return NO_MEMORY
    forward_in(
        memory,
        plan,
        params,
        Strided(x, 0, x_stride, x_itemsize),
        Strided(out, 0, out_stride, out_itemsize),
    )
    release(plan.n_values, params, memory)
    return DONE


@inlined
def room_for_rows(X: Operand) -> int:
    """For a packed copy, if the passes need one."""
    return 0 if has_whole_strides(X) else size_of(X)


@by_address
def room_for_result(out: Operand, X: Operand, params: Reals, n_values: int) -> int:
    """Values for a packed copy of `out`, or 0 if it is packed and overlaps no argument."""
    overlaps = may_overlap(out, X) or may_overlap(out, packed(params, 1, 1, n_values))
    return 0 if is_packed(out, params) and not overlaps else size_of(out)


@inlined
def use_rows(block: Block, handle: Handle, X: Operand, member: int, params: Reals) -> None:
    block.params = params
    block.X = X.at + member * X.member_stride
    block.is_sparse = False
    block.load = handle.load_singles if X.itemsize == 4 else handle.load_doubles
    block.itemsize = X.itemsize
    shift = 2 if X.itemsize == 4 else 3  # a division would outlast a small layer
    block.row_stride = X.row_stride >> shift
    block.column_stride = X.column_stride >> shift


@by_address
def write_result(
    handle: Handle, plan: Plan, params: Reals, members: int, X: Operand, out: Operand, derives: bool
) -> int:
    """Write each member's outputs, or if it `derives`, the one member's Jacobian."""
    x_room, out_room = room_for_rows(X), room_for_result(out, X, params, members * plan.n_params)
    values = plan.n_values + x_room + out_room
    memory = reserve(values, params)
    if not memory:
        return NO_MEMORY
    block = open_block(memory)
    block.plan = plan
    X = read_from(X, x_room, block.values + plan.n_values)
    result = block.values + (plan.n_values + x_room) if out_room else as_reals(out.at)
    for member in range(members):
        use_rows(block, handle, X, member if X.members > 1 else 0, params + member * plan.n_params)
        if derives:
            for first in range(0, X.rows, plan.capacity):
                load_inputs(block, first, X.rows)
                write_jacobian(block, result + first * plan.n_outputs * X.columns)
        else:
            forward_rows(block, 0, X.rows, result + member * X.rows * plan.n_outputs)
    write_back(out, out_room, result)
    close_block(block)
    release(values, params, memory)
    return DONE


@by_address
def forward_many(
    handle: Handle,
    params: Reals,
    n_params: int,
    members: int,
    X: Operand,
    x_fits: bool,
    out: Operand,
    out_fits: bool,
) -> int:
    error = size_error(handle, X.columns, params, n_params, out_fits)
    if error or not x_fits:
        return error or WRONG_MEMBERS
    plan = handle.row_plan if X.rows == 1 else handle.few_rows_plan
    if X.rows >= handle.block_rows:
        plan = handle.block_plan
    return write_result(handle, plan, params if params else handle.params, members, X, out, False)


@by_address
def jacobian(
    handle: Handle, params: Reals, n_params: int, X: Operand, out: Operand, out_fits: bool
) -> int:
    error = size_error(handle, X.columns, params, n_params, out_fits)
    if error:
        return error
    plan = handle.row_jacobian_plan if X.rows < handle.block_rows else handle.block_jacobian_plan
    return write_result(handle, plan, params if params else handle.params, 1, X, out, True)


@inlined
def row_of(array: Operand) -> Strided:
    return Strided(array.at, 0, array.column_stride, array.itemsize)


@inlined
def backward_one(
    plan: Plan, params: Reals, x: Operand, d_outputs: Operand, gradient: Reals, d_inputs: Operand
) -> int:
    size = plan.n_values + plan.row_stride
    memory = reserve(size, params)
    if not memory:
        return NO_MEMORY
    values, last, outputs = as_reals(memory), plan.layers[plan.depth - 1].outputs, plan.n_outputs
    delta = values + (plan.n_values + last)
    forward_with_slopes(plan, params, row_of(x), values)
    if plan.output:  # the output function's routine takes a line for each unit, so copy to those
        z, y, weight = values + plan.z, values + plan.y, values + plan.weight
        read_row(y, plan.head_stride, row_of(d_outputs), outputs)
        for unit in range(outputs):
            z[unit * plan.head_stride] = values[last + unit]
        pad_weights(weight, False, 1)
        output_gradient(
            plan.loss_gradient, Logits(z, y, weight, False, plan.head_stride, outputs, 1, 0.0)
        )
        for unit in range(outputs):
            delta[unit] = z[unit * plan.head_stride]
    else:
        read_row(delta, 1, row_of(d_outputs), outputs)
    backward_row(plan, params, values, gradient, row_of(d_inputs))
    release(size, params, memory)
    return DONE


@by_address
def backward(
    handle: Handle,
    params: Reals,
    n_params: int,
    X: Operand,
    d_outputs: Operand,
    d_outputs_fit: bool,
    gradient: Operand,
    d_inputs: Operand,
    out_fits: bool,
) -> int:
    error = size_error(handle, X.columns, params, n_params, out_fits)
    if error or not d_outputs_fit:
        return error or WRONG_D_OUTPUTS
    params, size = params if params else handle.params, handle.n_params
    is_direct = is_packed(gradient, params) and not may_overlap(
        gradient, packed(params, 1, 1, size)
    )
    if X.rows == 1 and is_direct:
        plan = handle.row_backward_plan
        return backward_one(plan, params, X, d_outputs, as_reals(gradient.at), d_inputs)
    are_few = X.rows < handle.block_rows
    plan = handle.few_rows_backward_plan if are_few else handle.block_backward_plan

    # After the block's values come the packed copies that are needed, and a long sum's total.
    is_at_risk = may_overlap(gradient, d_outputs) or may_overlap(d_inputs, d_outputs)
    y_room = size_of(d_outputs) if is_at_risk or not is_packed(d_outputs, params) else 0
    x_room, gradient_room = room_for_rows(X), room_for_result(gradient, X, params, size)
    d_inputs_room = room_for_result(d_inputs, X, params, size)
    has_total = itemsize_of(params) == 4 and X.rows > LONGEST_SUM * plan.capacity
    total_room = 2 * size * has_total
    values = plan.n_values + total_room + x_room + y_room + gradient_room + d_inputs_room
    memory = reserve(values, params)
    if not memory:
        return NO_MEMORY
    block = open_block(memory)
    total = as_doubles(only_if(has_total, block.values + plan.n_values))
    x_copy = block.values + (plan.n_values + total_room)
    y_copy = x_copy + x_room
    summed = y_copy + y_room if gradient_room else as_reals(gradient.at)

    block.plan = plan
    use_rows(block, handle, read_from(X, x_room, x_copy), 0, params)
    block.y = as_reals(read_from(d_outputs, y_room, y_copy).at)
    block.d_inputs = y_copy + (y_room + gradient_room) if d_inputs_room else as_reals(d_inputs.at)
    sum_gradient(block, 0, X.rows, summed, total, True)
    if has_total or X.rows == 0:
        for k in range(size):
            summed[k] = total[k] if has_total else 0
    write_back(gradient, gradient_room, summed)
    write_back(d_inputs, d_inputs_room, block.d_inputs)
    close_block(block)
    release(values, params, memory)
    return DONE
