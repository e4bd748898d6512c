"""Matrices on the device: uploaded, or borrowed through `__cuda_array_interface__`."""

from functools import cached_property
from typing import Any

import numpy as np

from numbann.kernels.cuda import toolkit
from numbann.kernels.cuda.elementwise import Strided, convert, find_non_finite
from numbann.kernels.cuda.launch import Grid, Launch
from numbann.kernels.cuda.memory import ABSENT, Buffer
from numbann.kernels.model import Array
from numbann.kernels.operands import Matrix, Sparse

WAVES = 16  # of blocks, at most, in a kernel that strides over its work


def striding_grid(items: int) -> Grid:
    return Grid(min(Grid.covering(items).blocks, WAVES * toolkit.limits().blocks))


class DeviceMatrix:
    """In C order and the model's dtype. It lives for one call of the API, so it never changes."""

    def __init__(self, values: Buffer, shape: tuple[int, ...]) -> None:
        self.values, self.shape = values, shape
        self.companions: dict[int, tuple[Array, Buffer]] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "DeviceMatrix":
        start, stop, _ = rows.indices(len(self))
        if stop - start == len(self):
            return self
        values = self.values.part(start * self.shape[1], (stop - start) * self.shape[1])
        return DeviceMatrix(values, (stop - start, self.shape[1]))

    def __reduce__(self) -> tuple[Any, ...]:
        """An address means nothing to another process, so that gets a host array."""
        return np.asarray, (self.values.read().reshape(self.shape),)

    @cached_property
    def finite(self) -> bool:
        values, found = self.values, Buffer.zeros(1, np.int32)
        Launch(
            find_non_finite, values.dtype, striding_grid(values.size), values, values.size, found
        )()
        return not found.read()[0]

    def beside(self, column: Array | None, rows: slice) -> Buffer:
        """Those of the targets or weights that go with this matrix, uploaded once."""
        if column is None:
            return ABSENT
        if len(column) != len(self):
            return Buffer.of(column[rows])
        if id(column) not in self.companions:
            self.companions[id(column)] = column, Buffer.of(column)
        return self.companions[id(column)][1]


def dense(matrix: Matrix) -> Matrix:
    if isinstance(matrix, Sparse):
        raise TypeError(
            "X is sparse, which backend='cuda' does not take: use X.toarray() or backend='cpu'"
        )
    return matrix


def on_device(matrix: Matrix) -> DeviceMatrix:
    if isinstance(matrix, DeviceMatrix):
        return matrix
    return DeviceMatrix(Buffer.of(matrix), matrix.shape)


def row_bytes(matrix: Matrix) -> int:
    """The device memory that a row has yet to be given."""
    return 0 if isinstance(dense(matrix), DeviceMatrix) else int(matrix.shape[1] * matrix.itemsize)


def borrow(value: object, dtype: np.dtype[Any], name: str) -> DeviceMatrix | None:
    """A device array in place, or converted on the device. None for anything else."""
    try:
        interface = getattr(value, "__cuda_array_interface__", None)
    except (RuntimeError, TypeError, KeyError) as error:  # a tensor that requires a gradient, say
        raise TypeError(f"{name} cannot be read from the device: {error}") from error
    if interface is None:
        return None
    own, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if own.kind not in "biuf" or own.itemsize > 8 or not own.isnative:
        raise TypeError(f"{name} contains {own} values; it must be real numbers")
    if interface.get("mask") is not None:
        raise ValueError(f"{name} contains masked (missing) values")
    if len(shape) != 2 or 0 in shape:
        return DeviceMatrix(ABSENT, shape)  # for the caller's check of the shape to refuse

    (rows, columns), address = shape, int(interface["data"][0])
    strides = interface.get("strides") or (columns * own.itemsize, own.itemsize)
    if any(offset % own.itemsize for offset in (address, *strides)):
        raise ValueError(f"{name} is a device array whose values are not aligned")
    if not toolkit.is_reachable(address):
        raise ValueError(f"{name} is on another GPU than the one that backend='cuda' is using")
    strides = [int(stride) // own.itemsize for stride in strides]  # in values
    # Wait for every stream: PyTorch does not say on which one it is writing the values.
    toolkit.library().synchronize()
    reach = [stride * (count - 1) for stride, count in zip(strides, shape, strict=True)]
    size, start = rows * columns, -sum(min(0, end) for end in reach)
    if own == dtype and reach == [size - columns, columns - 1]:
        return DeviceMatrix(Buffer(address, size, dtype, value), shape)

    own = np.dtype(np.uint8) if own.kind == "b" else own
    values = Buffer(address - start * own.itemsize, sum(map(abs, reach)) + 1, own, value)
    out = Buffer.empty(size, dtype)
    original = Strided(values, start, strides[0], strides[1], columns)
    Launch(convert, dtype, striding_grid(size), original, size, out, foreign=own)()
    toolkit.library().synchronize()  # the owner may now free the original
    return DeviceMatrix(out, shape)
