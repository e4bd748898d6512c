"""Vectors in device memory. All work is on the default stream, so it happens in the order asked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from numbann.kernels.cuda import toolkit
from numbann.kernels.model import Array

SMALL = 2**22  # bytes: such an allocation is kept for the next call, and always thought to fit
SPARES = 8  # kept of each size
STAGING = 2**28  # bytes of host arrays that are joined, to go in one transfer
ROOM = 0.25  # of the free memory, for one piece of work that can be cut

spares: defaultdict[int, list[tuple[int, object]]] = defaultdict(list)


class Allocation:
    """Device bytes. Allocating and freeing cost more than a launch, so small ones are reused."""

    def __init__(self, size: int) -> None:
        self.spares: list[tuple[int, object]] | None = None
        kept = None
        if size <= SMALL:
            size = max(512, 1 << (size - 1).bit_length())
            kept = spares[size]
        try:
            self.address, self.owner = (kept or []).pop()
        except IndexError:
            self.address, self.owner = toolkit.allocate(size)
        self.spares, self.most = kept, SPARES

    def __del__(self) -> None:
        if self.spares is not None and len(self.spares) < self.most:
            self.spares.append((self.address, self.owner))


class Buffer(NamedTuple):
    """`size` values at an address on the device, which `owner` keeps alive."""

    address: int
    size: int
    dtype: np.dtype[Any]
    owner: object

    @classmethod
    def empty(cls, size: int, dtype: DTypeLike) -> Self:
        dtype = np.dtype(dtype)
        allocation = Allocation(size * dtype.itemsize)
        return cls(allocation.address, size, dtype, allocation)

    @classmethod
    def zeros(cls, size: int, dtype: DTypeLike) -> Self:
        buffer = cls.empty(size, dtype)
        toolkit.clear(buffer.address, buffer.nbytes)
        return buffer

    @classmethod
    def of(cls, array: Array) -> Self:
        buffer = cls.empty(array.size, array.dtype)
        buffer.write(array)
        return buffer

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def part(self, start: int, size: int) -> Self:
        return self._replace(address=self.address + start * self.dtype.itemsize, size=size)

    def write(self, source: "Array | Buffer") -> None:
        if isinstance(source, Buffer):
            toolkit.copy("DtoD", self.address, source.address, self.nbytes)
        else:
            source = np.ascontiguousarray(source, self.dtype).reshape(self.size)
            toolkit.copy("HtoD", self.address, source.ctypes.data, self.nbytes)

    def write_joined(self, start: int, arrays: Sequence[Array]) -> None:
        """Write host arrays end to end, in few transfers."""
        for joined in transfers([array.size for array in arrays], self.dtype):
            parts = arrays[joined]
            values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=None)
            self.part(start, values.size).write(values)
            start += values.size

    def read(self) -> Array:
        """The values, once all earlier work has ended."""
        out = np.empty(self.size, self.dtype)
        self.read_into(out)
        return out

    def read_into(self, out: Array) -> None:
        if out.flags.c_contiguous and (out.size, out.dtype) == (self.size, self.dtype):
            toolkit.copy("DtoH", out.ctypes.data, self.address, self.nbytes)
        else:
            out[...] = self.read().reshape(out.shape)


# For an argument that the kernel will not touch.
ABSENT = Buffer(0, 0, np.dtype(np.uint8), None)


def transfers(sizes: Sequence[int], dtype: np.dtype[Any]) -> Iterator[slice]:
    """Cut arrays of these sizes into ranges that fit in `STAGING`, or that have only one."""
    first = total = 0
    for index, size in enumerate(sizes):
        if index > first and (total + size) * dtype.itemsize > STAGING:
            yield slice(first, index)
            first, total = index, 0
        total += size
    if first < len(sizes):
        yield slice(first, len(sizes))


class Pool:
    """Many arrays in one buffer, each distinct one once."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype, self.size = np.dtype(dtype), 0
        self.entries: dict[tuple[int, int, bool], tuple[int, Array | Buffer]] = {}

    def add(self, values: Array | Buffer | None) -> int:
        """Where the values will start, or -1 for None."""
        if values is None:
            return -1
        if isinstance(values, Buffer):
            key = values.address, values.size, True
        else:
            values = np.ascontiguousarray(values, self.dtype)
            key = values.ctypes.data, values.size, False
        if key not in self.entries:
            self.entries[key] = self.size, values
            self.size += values.size
        return self.entries[key][0]

    def upload(self) -> Buffer:
        """A lone array that is on the device already stays in place."""
        entries = list(self.entries.values())
        if not entries:
            return ABSENT
        if len(entries) == 1 and isinstance(lone := entries[0][1], Buffer):
            return lone
        buffer = Buffer.empty(self.size, self.dtype)
        for on_device, neighbours in groupby(entries, lambda entry: isinstance(entry[1], Buffer)):
            starts, arrays = zip(*neighbours, strict=True)
            if on_device:
                for start, values in zip(starts, arrays, strict=True):
                    buffer.part(start, values.size).write(values)
            else:
                buffer.write_joined(starts[0], arrays)
        return buffer


def fitting(count: int, size: int) -> int:
    """How many of `count` items of `size` bytes to hold at once: at least one."""
    if count * size <= SMALL:
        return count
    return max(1, int(min(count * size, toolkit.free_bytes() * ROOM)) // size)


def fitting_slices(count: int, size: int) -> list[slice]:
    """Slices of `count` items of `size` bytes, each of which fits."""
    most = fitting(count, size)
    return [slice(start, min(count, start + most)) for start in range(0, count, most)]
