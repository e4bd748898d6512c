"""The passes that a user's compiled code calls. Each runs on the calling thread.

Strides are in bytes, as NumPy's are. An entry returns DONE, or the key of one of the ERRORS.
"""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.compiling.routines import inline_routine
from numbann.kernels.cpu.embedded.memory import free, malloc, overlap, release, reserve
from numbann.kernels.cpu.passes.block import Block, Plan
from numbann.kernels.cpu.passes.few_rows import Strided, write_forward
from numbann.kernels.cpu.passes.forward import forward_pass, forward_rows, load_inputs, merge_layers
from numbann.kernels.cpu.passes.jacobian import write_jacobian
from numbann.kernels.cpu.passes.workers import as_bytes, as_reals, close_block, open_block
from numbann.kernels.cpu.vector.copying import itemsize_of
from numbann.kernels.cpu.vector.simd import Pointer
from numbann.kernels.records import Bytes, Integers, Reals, Record, record

DONE, WRONG_X, WRONG_PARAMS, WRONG_OUT, WRONG_MEMBERS, NO_MEMORY = range(6)
ERRORS = {
    WRONG_X: ValueError("X must have net.sizes[0] values in each row"),
    WRONG_PARAMS: ValueError("params must have as many values as net.params, for each member"),
    WRONG_OUT: ValueError("out must have the shape of the result: (members x) (rows x) outputs"),
    WRONG_MEMBERS: ValueError("X must have rows for each member of params"),
    NO_MEMORY: MemoryError("no memory for the network's layers"),
}


@record
class Handle(Record):
    """All that compiled code knows of a network."""

    forward_one: int  # the addresses of the entries
    forward_many: int
    jacobian: int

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
    memory = reserve(plan, params)
    if not memory:
        return NO_MEMORY
    forward_in(
        memory,
        plan,
        params,
        Strided(x, 0, x_stride, x_itemsize),
        Strided(out, 0, out_stride, out_itemsize),
    )
    release(plan, params, memory)
    return DONE


@inlined
def use_rows(
    block: Block, handle: Handle, X: Bytes, row_stride: int, column_stride: int, itemsize: int
) -> None:
    """The strides are whole numbers of values: see `methods.in_whole_strides`."""
    block.X = X
    block.is_sparse = False
    block.load = handle.load_singles if itemsize == 4 else handle.load_doubles
    block.itemsize = itemsize
    block.row_stride = row_stride // itemsize
    block.column_stride = column_stride // itemsize


@by_address
def forward_many(
    handle: Handle,
    params: Reals,
    members: int,
    n_params: int,
    X: Bytes,
    x_members: int,
    rows: int,
    inputs: int,
    member_stride: int,
    row_stride: int,
    column_stride: int,
    itemsize: int,
    result: Bytes,
    result_fits: bool,
) -> int:
    """`result` is members x rows x outputs, in the network's dtype."""
    error = size_error(handle, inputs, params, n_params, result_fits)
    if error:
        return error
    if x_members != members:
        return WRONG_MEMBERS
    plan = handle.row_plan if rows == 1 else handle.few_rows_plan
    if rows >= handle.block_rows:
        plan = handle.block_plan
    params = params if params else handle.params

    # A result that overlaps the arguments is kept apart until they have all been read.
    size = members * rows * plan.n_outputs * itemsize_of(params)
    reaches = (members - 1) * member_stride, (rows - 1) * row_stride, (inputs - 1) * column_stride
    x_start = min(reaches[0], 0) + min(reaches[1], 0) + min(reaches[2], 0)
    x_size = abs(reaches[0]) + abs(reaches[1]) + abs(reaches[2]) + itemsize
    params_size = members * plan.n_params * itemsize_of(params)
    is_apart = size == 0 or not (
        overlap(result, size, X + x_start, x_size)
        or overlap(result, size, as_bytes(params), params_size)
    )
    memory = reserve(plan, params)
    if not memory:
        return NO_MEMORY
    out = as_reals(result if is_apart else malloc(size))
    if not (is_apart or out):
        release(plan, params, memory)
        return NO_MEMORY

    block = open_block(memory)
    block.plan = plan
    for member in range(members):
        use_rows(block, handle, X + member * member_stride, row_stride, column_stride, itemsize)
        merge_layers(block, params + member * plan.n_params, None)
        forward_rows(block, 0, rows, out + member * rows * plan.n_outputs)
    close_block(block)
    release(plan, params, memory)
    if not is_apart:
        for k in range(size):
            result[k] = as_bytes(out)[k]
        free(as_bytes(out))
    return DONE


@by_address
def jacobian(
    handle: Handle,
    X: Bytes,
    rows: int,
    inputs: int,
    row_stride: int,
    column_stride: int,
    itemsize: int,
    out: Reals,
) -> int:
    """`out` is rows x outputs x inputs."""
    if inputs != handle.n_inputs:
        return WRONG_X
    plan = handle.row_jacobian_plan if rows < handle.block_rows else handle.block_jacobian_plan
    memory = reserve(plan, out)
    if not memory:
        return NO_MEMORY
    block = open_block(memory)
    block.plan = plan
    use_rows(block, handle, X, row_stride, column_stride, itemsize)
    merge_layers(block, handle.params, None)
    for first in range(0, rows, plan.capacity):
        load_inputs(block, first, rows)
        forward_pass(block)
        write_jacobian(block, out + first * handle.n_outputs * handle.n_inputs)
    close_block(block)
    release(plan, out, memory)
    return DONE
