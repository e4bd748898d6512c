"""Starts kernels on the default stream."""

import threading
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cuda import toolkit
from numbann.kernels.cuda.arguments import VectorOf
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


def lowered(annotated: Any, values: Any, dtype: np.dtype[Any]) -> list[Any]:
    """A kernel's arguments, or a named tuple's fields, as Numba takes them."""
    return [lower(hint, value, dtype) for hint, value in zip(hints(annotated), values, strict=True)]


def lower(hint: Any, value: Any, dtype: np.dtype[Any]) -> Any:
    if hint is int:
        return int(value)
    if hint is float:
        return dtype.type(value)
    if not isinstance(value, Buffer):
        return hint(*lowered(hint, value, dtype))
    if isinstance(hint.__metadata__[0], VectorOf) or toolkit.simulated():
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
        self.arguments = lowered(kernel, arguments, dtype)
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
