"""A narrow first layer that reads the rows of X where they lie.

Transposing X into a block would outlast such a layer's arithmetic, and would not overlap with it
while X comes from memory. Each unit's terms add up in the tiles' order, so the bits are the same.
"""

from numbann.kernels.cpu.compiling.routines import family
from numbann.kernels.cpu.vector import simd, target
from numbann.kernels.cpu.vector.few_rows import Weights, row_tile
from numbann.kernels.cpu.vector.simd import Pointer, Value, loop

ROWS_BY_WIDTH = {1: 8, 2: 6, 3: 4}  # of a tile that is this many vectors wide


def write_tile(z: Pointer, rows: list[Pointer], w: Weights, width: int) -> None:
    lanes, height, size = z.lanes, len(rows), simd.bytes_of(z.kind)
    ahead = rows[0] + (height * w.fan_in + target.AHEAD // size)

    def prefetch(first: Value, terms: int) -> None:
        """A processor sees no pattern in several rows at once, so fetch the next tile's."""
        for offset in range(0, terms * height, target.CACHE_LINE // size):
            (ahead + (first * height + offset)).prefetch()

    masks = [*[None] * (width - 1), simd.first_lanes(w.fan_out - (width - 1) * lanes, lanes)]
    terms = 4 if width < 3 else 2  # more would spill
    tile = row_tile(w, rows, 0, masks, terms=terms, before_terms=prefetch)
    for (row, part), total in tile.items():
        (z + (row * width + part) * lanes).store(total)


@family
def affine_in_place(width: str, z: Pointer, X: Pointer, rows: Value, w: Weights) -> None:
    """z = X @ W + b, for an X in C order and a fan_out that fills this many vectors.

    Each row of z is padded to whole vectors, and z needs room for whole tiles.
    """
    height = ROWS_BY_WIDTH[int(width)]
    for first in loop(0, rows, height):  # rows past the last repeat it
        starts = [X + simd.minimum(first + row, rows - 1) * w.fan_in for row in range(height)]
        write_tile(z + first * (int(width) * z.lanes), starts, w, int(width))
