"""The passes that a user's compiled code calls. Each runs on the calling thread, in its stack.

Strides are in bytes, as NumPy's are. An entry returns DONE, or the key of one of the ERRORS.
"""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.compiling.routines import inline_routine
from numbann.kernels.cpu.passes.block import Block, Plan
from numbann.kernels.cpu.passes.few_rows import Strided, write_forward
from numbann.kernels.cpu.passes.forward import fold, forward_pass, forward_rows, load_inputs
from numbann.kernels.cpu.passes.jacobian import write_jacobian
from numbann.kernels.cpu.passes.workers import as_reals, close_block, open_block
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.simd import BYTE, Pointer, Value
from numbann.kernels.cpu.vector.target import CACHE_LINE
from numbann.kernels.records import Bytes, Integers, Reals, Record, record

STACK_BYTES = 2**17  # a quarter of the smallest stack that macOS or Windows gives a thread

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


def room_for(plan: Plan, kind: object) -> Value:
    """Bytes for a block, and for starting it on a cache line."""
    return simd.index(plan.n_values) * simd.bytes_of(kind) + (Block.size + CACHE_LINE)


@inline_routine
def reserve(plan: Plan, like: Pointer) -> Bytes:
    """Memory for a block: on the stack, or if the network is too wide for that, from the heap."""
    size, memory = room_for(plan, like.kind), simd.Variable(simd.stack(STACK_BYTES, CACHE_LINE))
    with simd.when(size > STACK_BYTES):
        memory.value = simd.call("malloc", BYTE.as_pointer(), size)
    return Pointer(memory.value.raw, BYTE)


@inline_routine
def release(plan: Plan, like: Pointer, memory: Bytes) -> None:
    with simd.when(room_for(plan, like.kind) > STACK_BYTES):
        simd.call("free", simd.VOID, Value(memory.raw))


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
    block.X = X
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
    out = as_reals(result)
    plan = (
        handle.row_plan
        if rows == 1
        else handle.few_rows_plan
        if rows < handle.block_rows
        else handle.block_plan
    )
    params, memory = params if params else handle.params, reserve(plan, out)
    if not memory:
        return NO_MEMORY
    block = open_block(memory)
    block.plan = plan
    for member in range(members):
        use_rows(
            block,
            handle,
            X + member * member_stride,
            row_stride,
            column_stride,
            itemsize,
        )
        fold(block, params + member * plan.n_params, None)
        forward_rows(block, 0, rows, out + member * rows * plan.n_outputs)
    close_block(block)
    release(plan, out, memory)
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
    fold(block, handle.params, None)
    for first in range(0, rows, plan.capacity):
        load_inputs(block, first, rows)
        forward_pass(block)
        write_jacobian(block, out + first * handle.n_outputs * handle.n_inputs)
    close_block(block)
    release(plan, out, memory)
    return DONE
