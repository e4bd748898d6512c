"""Matrix products in register tiles. One routine serves every pass, in either layout.

A tile is a small part of the result whose sums stay in registers until they are whole. Its rows are
called lines, since they need not be rows of X.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from numbann.kernels import formulas
from numbann.kernels.cpu.compiling.pointers import Integer
from numbann.kernels.cpu.compiling.routines import routine
from numbann.kernels.cpu.vector import simd, target
from numbann.kernels.cpu.vector.elementary import over
from numbann.kernels.cpu.vector.simd import Value, Variable, constant, loop, select, when
from numbann.kernels.records import Reals

# What becomes of a finished sum. The last two multiply it by the slope of an activation: one that
# has been stored at the gate, or ReLU's, found from its output there.
STORE, ADD, RELU, GATE, RELU_GATE = range(5)

# Lines, and the widths in registers that go with them. Each needs 8 to 12 sums in flight to hide
# the latency of a multiply-add. With 32 registers the tall tiles are twice as wide.
_WIDE = (4, 2) if target.REGISTERS == 32 else (2,)
TILE_LINES = 6  # in the tallest
BROADCAST_TILES = ((TILE_LINES, _WIDE), (4, (3, 2)), (2, (4, 2)), (1, (8, 4, 2)))
# Columns, and the lines that go with them.
DOT_TILES = ((4, (3, 2, 1)), (2, (4, 1)), (1, (4, 1)))
SLAB_BYTES = 384  # of the summed axis, in one slab of a long sum


class View(NamedTuple):
    """A matrix whose element (i, j) is at `at + i * row_stride + j * column_stride`."""

    at: Reals
    row_stride: Integer
    column_stride: Integer


class Product(NamedTuple):
    """c (m x n) = finish(bias + a (m x k) @ b (k x n)). `gate` has the strides of c."""

    c: View
    a: View
    b: View
    m: Integer
    n: Integer
    k: Integer
    bias: View  # null for none; its column stride is 0 or 1
    finish: Integer
    gate: Reals


def address(view: View, i: Any, j: Any) -> Any:
    return view.at + (view.row_stride * i + view.column_stride * j)


def spans(done: Variable, total: Value, size: int) -> Iterator[Value]:
    """Starts of as many more pieces of this size as fit in the total."""
    for start in loop(done.value, total - (size - 1), size):
        yield start
        done.value = start + size


def finish(p: Product, i: Value, j: Value, sums: list[list[Variable]], mask: Value | None) -> None:
    """Write a tile whose lines are lists of vectors."""
    rules, lanes, corner = (
        over(p.c.at.kind, formulas),
        sums[0][0].value.lanes,
        p.c.row_stride * i + j,
    )
    places = [
        (corner + p.c.row_stride * line + part * lanes, total)
        for line, parts in enumerate(sums)
        for part, total in enumerate(parts)
    ]
    for mode in simd.cases(p.finish, (STORE, ADD, RELU, GATE, RELU_GATE)):
        for offset, total in places:
            if mode == ADD:
                total.value += (p.c.at + offset).load(lanes, mask)
            elif mode == RELU:
                total.value = rules.relu(total.value)
            elif mode != STORE:
                gate = (p.gate + offset).load(lanes, mask)
                total.value *= gate if mode == GATE else rules.relu_slope(gate, gate)
            if mask is None:
                (p.c.at + offset).store(total.value)
    if mask is not None:  # a masked store is slow, so lengths that have a plain one take it
        plain = [size for size in (1, 2, 4, 8) if size < lanes]
        for way in simd.branches(*(p.n - j == size for size in plain)):
            for offset, total in places:
                if way < len(plain):
                    (p.c.at + offset).store(total.value.shuffle(range(plain[way])))
                else:
                    (p.c.at + offset).store(total.value, mask)


def broadcast_tile(p: Product, i: Value, j: Value, lines: int, width: int, mask: Any) -> None:
    """Columns lie in the lanes: each term multiplies a line of b by a value of a for each line."""
    lanes, kind = p.c.at.lanes, p.c.at.kind
    sums = [[Variable(constant(0, kind, lanes)) for _ in range(width)] for _ in range(lines)]
    with when(p.bias.at.exists):
        for per_line in simd.either(p.bias.column_stride == 0):
            for line, part in product(range(lines), range(width)):
                if per_line:
                    sums[line][part].value = p.bias.at[p.bias.row_stride * (i + line)].spread(lanes)
                else:
                    start = address(p.bias, i + line, 0) + j + part * lanes
                    sums[line][part].value = start.load(lanes, mask)
    for term in loop(0, p.k):
        row = [
            (p.b.at + p.b.row_stride * term + j + part * lanes).load(lanes, mask)
            for part in range(width)
        ]
        column = address(p.a, i, term)
        for line in range(lines):
            factor = column[p.a.row_stride * line]
            for total, values in zip(sums[line], row, strict=True):
                total.value += factor * values
    finish(p, i, j, sums, mask)


def prefetch_next_slab(w: Reals, terms: Value, units: Value, first: Value, count: int) -> None:
    """Tiles walk down the columns of a W, terms x units, in a pattern that no processor foresees.

    So if W is large, those of `count` units from `first` on fetch their share of what follows it.
    """
    per_line = target.CACHE_LINE // simd.bytes_of(w.kind)
    with when(terms * units > 256 * per_line):
        share = w + (units + first) * terms
        for offset in loop(0, terms * count, per_line):
            (share + offset).prefetch()


def broadcast_product(p: Product) -> None:
    """Cover c with the largest tiles that fit, then with smaller ones, and last a masked one."""
    lanes, lines_done = p.c.at.lanes, Variable(simd.index(0))
    # The tallest tiles would leave a single vector, which waits on its loads.
    suits_threes = (p.n == 3 * lanes) | (p.n == 5 * lanes) | (p.n == 9 * lanes)
    for lines, widths in BROADCAST_TILES:
        m = select(suits_threes, 0, p.m) if lines > 4 else p.m
        for i in spans(lines_done, m, lines):
            with when(p.a.row_stride == 1):  # with rows in the lanes, a is W.T
                prefetch_next_slab(p.a.at, p.k, p.m, i, lines)
            done = Variable(simd.index(0))
            for width in (*widths, 1):
                for j in spans(done, p.n, width * lanes):
                    with when((i == 0) & (p.b.row_stride == p.n)):  # otherwise b is W
                        prefetch_next_slab(p.b.at, p.k, p.n, j, width * lanes)
                    broadcast_tile(p, i, j, lines, width, None)
            with when(done.value < p.n):
                mask = simd.first_lanes(p.n - done.value, lanes)
                broadcast_tile(p, i, done.value, lines, 1, mask)


def lane_sums(values: list[Value]) -> Value:
    """A vector that starts with the sum of each of up to four vectors."""
    lanes, group = values[0].lanes, 16 // simd.bytes_of(values[0].kind)
    if len(values) > group:
        return simd.join([lane_sums(values[:group]), lane_sums(values[group:])])
    # Add neighbours within each 128 bits, where shuffles are cheap, and then add those groups.
    evens = [
        base + side + k
        for base in range(0, lanes, group)
        for side in (0, lanes)
        for k in range(0, group, 2)
    ]
    values = (values * group)[:group]
    while len(values) > 1:
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [a.shuffle(evens, b) + a.shuffle([k + 1 for k in evens], b) for a, b in pairs]
    return values[0].narrowed(group)


def dot_tile(p: Product, i: Value, j: Value, lines: int, columns: int) -> None:
    """The summed axis lies in the lanes, so a narrow c wastes none."""
    lanes, kind = p.c.at.lanes, p.c.at.kind
    sums = [[Variable(constant(0, kind, lanes)) for _ in range(columns)] for _ in range(lines)]
    for term, _, mask in simd.vectors(p.k, lanes):
        left = [(address(p.a, i + line, 0) + term).load(lanes, mask) for line in range(lines)]
        for column in range(columns):
            right = (address(p.b, 0, j + column) + term).load(lanes, mask)
            for line in range(lines):
                sums[line][column].value += left[line] * right
    totals = [lane_sums([total.value for total in line]) for line in sums]
    finish(p, i, j, [[Variable(total.shuffle(range(columns)))] for total in totals], None)


def dot_product(p: Product) -> None:
    """Cover c with dot tiles, the largest first."""
    columns_done = Variable(simd.index(0))
    for columns, heights in DOT_TILES:
        for j in spans(columns_done, p.n, columns):
            done = Variable(simd.index(0))
            for lines in heights:
                for i in spans(done, p.m, lines):
                    dot_tile(p, i, j, lines, columns)


def pick(condition: Value, yes: View, no: View) -> View:
    at = simd.Pointer(simd.builder().select(condition.raw, yes.at.raw, no.at.raw), yes.at.kind)
    return View(
        at,
        select(condition, yes.row_stride, no.row_stride),
        select(condition, yes.column_stride, no.column_stride),
    )


def oriented(p: Product) -> Product:
    """The product, or else its transpose, so that the lines of c are contiguous."""
    keep = p.c.column_stride == 1
    c, a, b, bias = (
        pick(keep, kept, View(other.at, other.column_stride, other.row_stride))
        for kept, other in ((p.c, p.c), (p.a, p.b), (p.b, p.a), (p.bias, p.bias))
    )
    return p._replace(c=c, a=a, b=b, m=select(keep, p.m, p.n), n=select(keep, p.n, p.m), bias=bias)


@routine
def multiply(p: Product) -> None:
    """A product in which, once `oriented`, the lines of b are contiguous."""
    p = oriented(p)
    # A long sum goes in slabs that stay in cache, each starting from the last one's c.
    resumable = (p.finish == STORE) | (p.finish == RELU)
    slab_depth = SLAB_BYTES // simd.bytes_of(p.c.at.kind)
    depth = select(resumable & (p.k > slab_depth * 3 // 2), slab_depth, p.k)
    for first in loop(0, p.k, depth):
        slab = p._replace(
            a=p.a._replace(at=address(p.a, 0, first)),
            b=p.b._replace(at=address(p.b, first, 0)),
            k=simd.minimum(depth, p.k - first),
            bias=pick(first == 0, p.bias, p.c),
            finish=select(first + depth < p.k, STORE, p.finish),
        )
        broadcast_product(slab)


@routine
def multiply_by_dots(p: Product) -> None:
    """A product without a bias in which a and b are contiguous along the summed axis."""
    dot_product(oriented(p))
