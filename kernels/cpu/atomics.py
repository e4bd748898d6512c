"""What threads use to share out work."""

import os

from llvmlite import ir
from numba import types

from numbann.kernels.cpu import simd, target
from numbann.kernels.cpu.compiler import returning, routine
from numbann.kernels.cpu.simd import WORD, Pointer, Value

PATIENT_SPINS = 256


@returning(types.int64)
def fetch_add(at: Pointer, amount: Value) -> Value:
    return Value(simd.builder().atomic_rmw("add", at.raw, amount.raw, "acq_rel"))


@returning(types.int64)
def fetch_max(at: Pointer, least: Value) -> Value:
    return Value(simd.builder().atomic_rmw("max", at.raw, least.raw, "acq_rel"))


@returning(types.int64)
def observe(at: Pointer) -> Value:
    """Read a value, and see all that its publisher wrote before it."""
    return Value(simd.builder().load_atomic(at.raw, "acquire", 8))


@routine
def publish(at: Pointer, value: Value) -> None:
    simd.builder().store_atomic(value.raw, at.raw, "release", 8)


@routine
def wait(spins: Value) -> None:
    """One turn of a spin loop. A long wait gives way, as the awaited thread may need this core."""
    for patient in simd.either(spins < PATIENT_SPINS):
        if not patient and os.name == "posix":
            simd.call("sched_yield", WORD)
        elif target.IS_X86:
            simd.call("llvm.x86.sse2.pause", ir.VoidType())
