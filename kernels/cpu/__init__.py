"""The CPU backend. Each file here is one kernel, and each folder one level around them.

host/       Python that plans a call, prepares its job and launches the kernel
passes/     the work on one block of rows, which the kernels call
vector/     the SIMD routines that the passes call
embedded/   the same passes as methods of a network inside a user's own `@njit` function
compiling/  the decorators that compile them all, and the Numba types of their arguments
"""
