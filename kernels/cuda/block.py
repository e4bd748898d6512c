"""Device code: a block's threads and the memory that they share.

Like all device code here, these are plain functions, which `compiler` binds to one dtype.
"""

from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cuda.toolkit import THREADS

# `compiler` supplies these.
cuda: Any = None
REAL: Any = None
ALIGNMENT = 16

MOST_ROWS = 256  # in a tile
ADDERS = 16  # threads in the second stage of a sum
COEFFICIENTS = 10
SUM_SLOTS = 2 * (THREADS + ADDERS)
STATIC_BYTES = 4 * MOST_ROWS + 8 * (SUM_SLOTS + COEFFICIENTS) + 64  # with room for alignment

# An index into a block's space. Unsigned, it needs no test for counting from the end, and in 64
# bits it cannot wrap. Only with both does the assembler load four neighbours as one.
at = np.uint64


class Block(NamedTuple):
    space: Any  # parameters and one tile's activations: in shared memory, or global for a wide net
    chosen: Any  # the tile's rows
    sums: Any
    coefficients: Any


def open_block(space: Any) -> Block:
    chosen = cuda.shared.array(MOST_ROWS, np.int32)
    sums = cuda.shared.array(SUM_SLOTS, np.float64)
    coefficients = cuda.shared.array(COEFFICIENTS, REAL)
    return Block(space, chosen, sums, coefficients)


def shared_block() -> Block:
    return open_block(cuda.shared.array(0, REAL, alignment=ALIGNMENT))


def wide_block(scratch: Any, size: int) -> Block:
    start = block_index() * size
    return open_block(scratch[start : start + size])


def thread() -> Any:
    return np.int64(cuda.threadIdx.x)


def block_index() -> Any:
    return np.int64(cuda.blockIdx.x)


def block_count() -> Any:
    return np.int64(cuda.gridDim.x)


def barrier() -> None:
    cuda.syncthreads()


def arrives_last(arrivals: Any, group: int, blocks: int) -> bool:
    """Whether the group's other blocks have all been here. If so, what thread 0 of each wrote
    before is visible. The count goes back to 0."""
    last = 0
    if thread() == 0:
        cuda.threadfence()
        if cuda.atomic.add(arrivals, group, 1) == blocks - 1:
            arrivals[group], last = 0, 1
        cuda.threadfence()
    return bool(cuda.syncthreads_or(np.int32(last)) != 0)


def divide(count: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` in 32 bits, which is several times as fast."""
    quotient = np.int64(np.uint32(count) // np.uint32(divisor))
    return quotient, np.int64(np.uint32(count - quotient * divisor))


def quads(count: int) -> int:
    return (count + 3) >> 2
