"""Each thread's working memory. Kernels allocate nothing."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from numbann.kernels.cpu.compiler import inner
from numbann.kernels.cpu.pointers import Reals
from numbann.kernels.cpu.simd import INDEX
from numbann.kernels.cpu.target import CACHE_LINE

THREAD_GAP = 4096  # bytes between threads' parts, which keep their prefetchers apart


class Scratch(NamedTuple):
    memory: Reals
    step: int  # bytes


def make_scratch(size: int, threads: int) -> tuple[Any, int]:
    """The fields of a `Scratch` with `size` bytes for each thread."""
    step = size + THREAD_GAP
    return np.empty(threads * step - THREAD_GAP + CACHE_LINE, np.uint8), step


def _next_line(_: Any, at: Any, skip: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        address = code.add(code.ptrtoint(arguments[0], INDEX), arguments[1])
        aligned = code.and_(code.add(address, INDEX(CACHE_LINE - 1)), INDEX(-CACHE_LINE))
        return code.inttoptr(aligned, arguments[0].type)

    return at(at, skip), emit


next_line = intrinsic(_next_line)


@inner
def own_part(scratch: Scratch, thread: int) -> Any:
    """It starts on a cache line."""
    return next_line(scratch.memory, thread * scratch.step)
