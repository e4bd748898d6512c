"""A caller's arrays, and the working memory of a call that has no Python to ask for it.

An array that the passes cannot use as it is gets a packed copy in that memory: one in C order and
in the network's dtype.
"""

from typing import NamedTuple

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import inline_routine, routine
from numbann.kernels.cpu.passes.block import Block
from numbann.kernels.cpu.passes.few_rows import Strided, elements
from numbann.kernels.cpu.passes.workers import as_bytes
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.copying import itemsize_of
from numbann.kernels.cpu.vector.simd import BYTE, DOUBLE, INDEX, SINGLE, Pointer, Value, loop
from numbann.kernels.cpu.vector.target import CACHE_LINE
from numbann.kernels.records import Bytes, Reals

STACK_BYTES = 2**14  # half of the smallest stack that Python gives a thread


class Operand(NamedTuple):
    """An array of float32 or float64, as if it had three axes. Strides are in bytes."""

    at: Bytes
    itemsize: Integer
    members: Integer
    rows: Integer
    columns: Integer
    member_stride: Integer
    row_stride: Integer
    column_stride: Integer


def room_for(values: Value, kind: object) -> Value:
    """Bytes for a block with this many values, and for starting it on a cache line."""
    return values * simd.bytes_of(kind) + (Block.size + CACHE_LINE)


@inline_routine
def reserve(values: Value, like: Pointer) -> Bytes:
    """Memory for a block: on the stack, or if it is too large for that, from the heap."""
    size = room_for(values, like.kind)
    is_large = size > STACK_BYTES
    memory = simd.Variable(simd.stack(simd.select(is_large, 0, size), CACHE_LINE))
    with simd.when(is_large):
        memory.value = simd.call("malloc", BYTE.as_pointer(), size)
    return Pointer(memory.value.raw, BYTE)


@inline_routine
def release(values: Value, like: Pointer, memory: Bytes) -> None:
    with simd.when(room_for(values, like.kind) > STACK_BYTES):
        simd.call("free", simd.VOID, Value(memory.raw))


@inline_routine
def address_of(memory: Bytes) -> Value:
    return Value(simd.builder().ptrtoint(memory.raw, INDEX))


@routine
def copy_operand(to: Operand, source: Operand) -> None:
    for member in loop(0, to.members):
        start = source.at + member * source.member_stride
        table = Strided(start, source.row_stride, source.column_stride, source.itemsize)
        for row in loop(0, to.rows):
            line = to.at + (member * to.member_stride + row * to.row_stride)
            for single in simd.either(to.itemsize == 4):
                kind = SINGLE if single else DOUBLE
                for _, column, at in elements(table, [row], to.columns):
                    (line + column * to.column_stride).view(kind).store(at[0].to(kind))


@inlined
def size_of(array: Operand) -> int:
    size: int = array.members * array.rows * array.columns
    return size


@inlined
def packed(at: Reals, members: int, rows: int, columns: int) -> Operand:
    size = itemsize_of(at)
    strides = rows * columns * size, columns * size, size
    return Operand(as_bytes(at), size, members, rows, columns, *strides)


@inlined
def packed_like(at: Reals, array: Operand) -> Operand:
    return packed(at, array.members, array.rows, array.columns)


@by_address
def is_packed(array: Operand, like: Reals) -> bool:
    own = packed_like(like, array)
    return bool(
        array.itemsize == own.itemsize
        and (array.columns == 1 or array.column_stride == own.column_stride)
        and (array.rows == 1 or array.row_stride == own.row_stride)
        and (array.members == 1 or array.member_stride == own.member_stride)
    )


@inlined
def has_whole_strides(array: Operand) -> bool:
    """A field of packed records has strides that are no multiples of its itemsize."""
    return not (array.member_stride | array.row_stride | array.column_stride) & array.itemsize - 1


@by_address
def may_overlap(array: Operand, other: Operand) -> bool:
    """Whether a packed array has a byte between the lowest and the highest of the other's."""
    reaches = (
        (other.members - 1) * other.member_stride,
        (other.rows - 1) * other.row_stride,
        (other.columns - 1) * other.column_stride,
    )
    low = high = address_of(other.at) - address_of(array.at)
    for reach in reaches:
        low, high = low + min(reach, 0), high + max(reach, 0)
    return bool(low < size_of(array) * array.itemsize and high + other.itemsize > 0)


@inlined
def read_from(array: Operand, room: int, at: Reals) -> Operand:
    """The array, or if there is room for one, its packed copy."""
    if room == 0:
        return array
    copy_operand(packed_like(at, array), array)
    return packed_like(at, array)


@inlined
def write_back(array: Operand, room: int, at: Reals) -> None:
    if room:
        copy_operand(array, packed_like(at, array))
