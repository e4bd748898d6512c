"""The working memory of a call from a user's compiled code, which has no Python to ask for it."""

from numbann.kernels.cpu.compiling.decorators import inlined
from numbann.kernels.cpu.compiling.routines import inline_routine
from numbann.kernels.cpu.passes.block import Block, Plan
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.simd import BYTE, INDEX, Pointer, Value
from numbann.kernels.cpu.vector.target import CACHE_LINE
from numbann.kernels.records import Bytes

STACK_BYTES = 2**14  # half of the smallest stack that Python gives a thread


def room_for(plan: Plan, kind: object) -> Value:
    """Bytes for a block, and for starting it on a cache line."""
    return simd.index(plan.n_values) * simd.bytes_of(kind) + (Block.size + CACHE_LINE)


@inline_routine
def reserve(plan: Plan, like: Pointer) -> Bytes:
    """Memory for a block: on the stack, or if the network is too wide for that, from the heap."""
    size = room_for(plan, like.kind)
    is_large = size > STACK_BYTES
    memory = simd.Variable(simd.stack(simd.select(is_large, 0, size), CACHE_LINE))
    with simd.when(is_large):
        memory.value = simd.call("malloc", BYTE.as_pointer(), size)
    return Pointer(memory.value.raw, BYTE)


@inline_routine
def release(plan: Plan, like: Pointer, memory: Bytes) -> None:
    with simd.when(room_for(plan, like.kind) > STACK_BYTES):
        simd.call("free", simd.VOID, Value(memory.raw))


@inline_routine
def malloc(size: Value) -> Bytes:
    return simd.call("malloc", BYTE.as_pointer(), size)


@inline_routine
def free(memory: Bytes) -> None:
    simd.call("free", simd.VOID, Value(memory.raw))


@inline_routine
def address_of(memory: Bytes) -> Value:
    return Value(simd.builder().ptrtoint(memory.raw, INDEX))


@inlined
def overlap(first: Bytes, first_size: int, second: Bytes, second_size: int) -> bool:
    """Whether two ranges of bytes have any in common."""
    distance: int = address_of(second) - address_of(first)
    return -second_size < distance < first_size
