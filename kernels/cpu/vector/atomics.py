"""What a thread needs of the processor: atomic operations, waiting, and its float mode."""

import os

from llvmlite import ir

from numbann.kernels.cpu.compiling.routines import inline_routine
from numbann.kernels.cpu.vector import simd, target
from numbann.kernels.cpu.vector.simd import BYTE, WORD, Pointer, Value
from numbann.kernels.records import Integers

PATIENT_SPINS = 256
GIVE_WAY = "SwitchToThread" if os.name == "nt" else "sched_yield"  # the system's own function
FLUSH_SUBNORMALS = 0x8040  # of x86's MXCSR register, for inputs and for results


@inline_routine
def fetch_add(at: Integers, amount: Value) -> Value:
    return Value(simd.builder().atomic_rmw("add", at.raw, amount.raw, "acq_rel"))


@inline_routine
def fetch_max(at: Integers, least: Value) -> Value:
    return Value(simd.builder().atomic_rmw("max", at.raw, least.raw, "acq_rel"))


@inline_routine
def observe(at: Integers) -> Value:
    """Read a value, and see all that its publisher wrote before it."""
    return Value(simd.builder().load_atomic(at.raw, "acquire", 8))


@inline_routine
def publish(at: Integers, value: Value) -> None:
    simd.builder().store_atomic(value.raw, at.raw, "release", 8)


@inline_routine
def wait(spins: Value) -> None:
    """One turn of a spin loop. A long wait gives way, as the awaited thread may need this core."""
    for patient in simd.either(spins < PATIENT_SPINS):
        if not patient:
            simd.call(GIVE_WAY, WORD)
        elif target.IS_X86:
            simd.call("llvm.x86.sse2.pause", ir.VoidType())


def float_mode(instruction: str, at: Pointer) -> None:
    if target.IS_X86:
        simd.call(f"llvm.x86.sse.{instruction}", ir.VoidType(), Value(at.view(BYTE).raw))


@inline_routine
def flush_subnormals(saved: Integers) -> None:
    """Decaying moments and weights reach them, and on x86 one can cost a hundred operations."""
    modes = saved.view(WORD)  # the old one, and the new
    float_mode("stmxcsr", modes)
    modes[1] = modes[0] | FLUSH_SUBNORMALS
    float_mode("ldmxcsr", modes + 1)


@inline_routine
def restore_subnormals(saved: Integers) -> None:
    float_mode("ldmxcsr", saved)
