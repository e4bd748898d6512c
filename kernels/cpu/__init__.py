"""The CPU backend: Numba kernels on SIMD tiles."""
