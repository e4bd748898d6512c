"""Starts kernels on the default stream."""

import threading
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cuda import toolkit
from numbann.kernels.cuda.compiler import Function, compiled, hints
from numbann.kernels.cuda.memory import Buffer

# Numba's settings are global, and its simulator runs one kernel at a time.
LOCK = threading.Lock()


class Grid(NamedTuple):
    blocks: int
    shared: int = 0  # bytes

    @classmethod
    def covering(cls, items: int) -> "Grid":
        """A thread for each item."""
        return cls(-(-items // toolkit.limits().threads))


def lowered(hint: Any, value: Any) -> Any:
    """An argument as Numba takes it."""
    if hint is int:
        return int(value)
    if not isinstance(value, Buffer):
        return hint(*map(lowered, hints(hint), value))
    if hint.__metadata__[0].vector or toolkit.simulated():
        return toolkit.array_at(value.address, value.size, value.dtype)
    return value.address


class Launch:
    """A kernel with its grid and its arguments, ready to start any number of times."""

    def __init__(
        self,
        kernel: Function,
        dtype: np.dtype[Any],
        grid: Grid,
        *arguments: Any,
        foreign: Any = None,
    ) -> None:
        self.buffers = arguments  # the lowered arguments keep no memory
        self.arguments = [lowered(*pair) for pair in zip(hints(kernel), arguments, strict=True)]
        self.kernel, self.grid = compiled(kernel, dtype, toolkit.limits().threads, foreign), grid

    def __call__(self) -> None:
        with LOCK:
            toolkit.configure(self.kernel, *self.grid)(*self.arguments)


class Workspace(NamedTuple):
    """The space of each of a launch's blocks: shared memory, or if `scratch` is given, global."""

    dtype: np.dtype[Any]
    size: int
    scratch: Buffer | None

    @classmethod
    def reserve(cls, dtype: np.dtype[Any], size: int, wide: bool, blocks: int) -> "Workspace":
        return cls(dtype, size, Buffer.empty(blocks * size, dtype) if wide else None)

    def launch(self, shared: Function, wide: Function, blocks: int, work: Any) -> Launch:
        if self.scratch is None:
            return Launch(shared, self.dtype, Grid(blocks, self.size * self.dtype.itemsize), work)
        return Launch(wide, self.dtype, Grid(blocks), work, self.scratch, self.size)
