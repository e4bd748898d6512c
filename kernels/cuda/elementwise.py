"""Device code: kernels that pass once over a matrix."""

import math
from typing import NamedTuple

from numbann.kernels.cuda.arguments import Foreign, IntVector
from numbann.kernels.cuda.block import block_count, block_index, cuda, thread
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.primitives import real
from numbann.kernels.records import Reals


class Strided(NamedTuple):
    """A matrix whose strides count values, and may be 0 or negative."""

    values: Foreign
    start: int
    row_stride: int
    column_stride: int
    columns: int


def find_non_finite(values: Reals, size: int, found: IntVector) -> None:
    """Kernel."""
    i = block_index() * THREADS + thread()
    while i < size:
        if not math.isfinite(values[i]):
            cuda.atomic.add(found, 0, 1)
            return
        i += block_count() * THREADS


def convert(matrix: Strided, size: int, out: Reals) -> None:
    """Kernel: a copy in C order and the model's dtype."""
    i = block_index() * THREADS + thread()
    while i < size:
        row, column = i // matrix.columns, i % matrix.columns
        place = matrix.start + row * matrix.row_stride + column * matrix.column_stride
        out[i] = real(matrix.values[place])
        i += block_count() * THREADS
