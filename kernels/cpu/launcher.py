"""The one place where kernels start, on one thread or on many.

A kernel is a function `work(job, thread, ticket)`. Any number of threads may run it on one job at
once, and they share out its tasks by counting on `ticket`. Its result may not depend on who does
which. One `prange`, in `spread`, serves every kernel through a function pointer: a `prange` of its
own would have LLVM compile each kernel four times over.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from numbann.kernels.cpu import simd, target
from numbann.kernels.cpu.atomics import fetch_add
from numbann.kernels.cpu.compiler import cached, call_inner, returning
from numbann.kernels.cpu.pointers import PointerType, numba_type
from numbann.kernels.cpu.simd import BYTE, INDEX, WORD, Pointer, Value

# A parcel is a row of 64-bit words: a kernel's address, its ticket and its unboxed job, each on
# cache lines of their own.
CODE, TICKET, JOB, PARCEL = 0, 8, 24, 160
WORDS = PointerType(types.int64)
ENTRY = ir.FunctionType(INDEX, [INDEX.as_pointer(), INDEX])
FLUSH_SUBNORMALS = 0x8040  # of x86's MXCSR, for inputs and for results

PARALLEL_WORK = 6e5  # multiply-adds that are worth waking a thread for


def _set_float_mode(mode: Pointer) -> None:
    simd.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), Value(mode.view(BYTE).raw))


def _entry(context: Any, module: Any, work: Any, job: Any) -> Any:
    """A C function (parcel, thread) that runs `work`.

    On x86 it flushes subnormals, which decaying moments and weights reach and which can cost a
    hundred times a normal operation.
    """
    entry = ir.Function(module, ENTRY, module.get_unique_name("entry"))
    entry.linkage = "internal"
    code = ir.IRBuilder(entry.append_basic_block())
    with simd.emitting(code):
        parcel, modes = Pointer(entry.args[0], INDEX), Pointer(code.alloca(WORD, 2), WORD)
        if target.IS_X86:
            simd.call("llvm.x86.sse.stmxcsr", ir.VoidType(), Value(modes.view(BYTE).raw))
            modes[1] = modes[0] | FLUSH_SUBNORMALS
            _set_float_mode(modes + 1)
        stored = code.bitcast((parcel + JOB).raw, context.get_value_type(job).as_pointer())
        values = [code.load(stored), entry.args[1], (parcel + TICKET).raw]
        result = call_inner(context, code, work, (job, types.int64, WORDS), values)
        if target.IS_X86:
            _set_float_mode(modes)
        code.ret(result)
    return entry


def _packer(work: Any) -> Any:
    """An intrinsic (job, parcel) that fills the parcel, or one on the stack, and returns it."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        job, given = arguments
        assert context.get_abi_sizeof(job.type) <= 8 * (PARCEL - JOB)
        entry = _entry(context, code.module, work, signature.args[0])
        own = cgutils.alloca_once(code, INDEX, PARCEL)
        with simd.emitting(code):
            parcel = Pointer(code.select(cgutils.is_null(code, given), own, given), INDEX)
            parcel[CODE], parcel[TICKET] = Value(code.ptrtoint(entry, INDEX)), simd.index(0)
            code.store(job, code.bitcast((parcel + JOB).raw, job.type.as_pointer()))
        return parcel.raw

    return intrinsic(lambda _, job, parcel: (WORDS(job, parcel), emit))


@returning(types.int64)
def _run(parcel: Pointer, thread: Value) -> Value:
    entry = simd.builder().inttoptr(parcel[CODE].raw, ENTRY.as_pointer())
    return Value(simd.builder().call(entry, [parcel.raw, thread.raw]))


_pack: Any = None  # each kernel's copy of `_start` has its own


def _start(job: Any, parcel: Any) -> Any:
    """Fill the parcel for `spread`; without one, run the job on this thread."""
    packed = _pack(job, parcel)
    return 0 if parcel else _run(packed, 0)


def spread(parcels: Any, count: int, team: int, threads: int) -> None:
    """Each free thread takes the next of the `team` places of each of `count` jobs.

    The word after the parcels counts the places taken, and the next adds up the results.
    """
    for thread in prange(threads):
        taken = parcels + count * PARCEL
        place = fetch_add(taken, 1)
        while place < count * team:
            fetch_add(taken + 1, _run(parcels + place // team * PARCEL, np.int64(thread)))
            place = fetch_add(taken, 1)


class _Pool:
    """Numba's threads, with the guards that its threading layers need."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lost = False

    def after_fork(self) -> None:
        """The threads of a running layer do not survive a fork, and using them kills the child."""
        with suppress(ValueError):  # no layer has started
            self.lost = bool(numba.threading_layer())

    def guard(self) -> AbstractContextManager[Any]:
        """Two launches at once abort the process on the workqueue layer."""
        return self.lock if numba.threading_layer() == "workqueue" else nullcontext()


_pool = _Pool()
if os.name == "posix":
    os.register_at_fork(after_in_child=_pool.after_fork)


def thread_count(work: float, tasks: int) -> int:
    """How many threads to give this many multiply-adds. The threading layer starts on demand."""
    if work < 2 * PARALLEL_WORK or tasks == 1 or _pool.lost:
        return 1
    return int(min(numba.get_num_threads(), tasks, work // PARALLEL_WORK))


@cache
def _compiled_spread() -> Any:
    arguments = (WORDS, types.int64, types.int64, types.int64)
    return cached(spread, "spread", arguments, {}, parallel=True, _nrt=True)


class Kernel(dict[np.dtype[Any], Any]):
    """Decorates a kernel. `kernel[dtype]` is its `_start`, compiled on first use."""

    def __init__(self, work: Callable[[Any, int, Any], int]) -> None:
        self.name, self.job, self.work = work.__name__, get_type_hints(work)["job"], work

    def __missing__(self, dtype: np.dtype[Any]) -> Any:
        arguments = (numba_type(self.job, numba.from_dtype(dtype)), WORDS)
        scope = {"_pack": _packer(self.work)}
        self[dtype] = cached(_start, f"{self.name}_{dtype}", arguments, scope)
        return self[dtype]

    def run(self, dtype: np.dtype[Any], job: Any, threads: int) -> int:
        """Do one job, and return the sum of the threads' results."""
        return launch([(self[dtype], job)], threads) if threads > 1 else int(self[dtype](job, None))


def launch(jobs: Sequence[tuple[Any, Any]], threads: int) -> int:
    """Do each (compiled kernel, job). With fewer jobs than threads, several threads share one."""
    if threads == 1:
        return sum(start(job, None) for start, job in jobs)
    parcels = np.zeros((len(jobs) + 1, PARCEL), np.int64)
    for parcel, (start, job) in enumerate(jobs):
        start(job, parcels[parcel])
    compiled = _compiled_spread()
    with _pool.guard():
        compiled(parcels, len(jobs), -(-threads // len(jobs)), threads)
    return int(parcels[-1, 1])
