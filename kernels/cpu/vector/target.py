"""The processor that Numba compiles for, which `NUMBA_CPU_NAME` can make other than the host."""

from numba.core.registry import cpu_target

TRIPLE, NAME, FEATURES = cpu_target.target_context.codegen().magic_tuple()
IS_X86 = TRIPLE.startswith("x86_64")

_features = FEATURES.split(",")
REGISTER_BYTES = 64 if "+avx512f" in _features else 32 if "+avx" in _features else 16
REGISTERS = 16 if IS_X86 and REGISTER_BYTES < 64 else 32
CACHE_LINE = 64
AHEAD = 2048  # bytes: a stream that is prefetched this far ahead arrives from memory in time
