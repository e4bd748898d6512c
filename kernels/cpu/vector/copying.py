"""Moves rows between the caller's arrays and a block: gathers, transposes and converts."""

from typing import NamedTuple

from numbann.kernels.cpu.compiling.pointers import Double, Integer
from numbann.kernels.cpu.compiling.routines import family, inline_routine, routine
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.simd import (
    DOUBLE,
    INDEX,
    SINGLE,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
)
from numbann.kernels.cpu.vector.target import AHEAD, CACHE_LINE
from numbann.kernels.cpu.vector.tiles import View, address
from numbann.kernels.records import Bytes, Doubles, Indices

ROWS_AHEAD = 32  # of a shuffled table: about as many as are read while memory answers


class Rows(NamedTuple):
    """`count` rows from position `first` on: of `order`, or of the table if that is null."""

    order: Indices
    first: Integer
    count: Integer
    order_end: Integer  # how far the order may be read ahead, to prefetch the next rows


def row_number(rows: Rows, row: Value) -> Value:
    number = Variable(row + rows.first)
    with simd.when(rows.order.exists):
        number.value = rows.order[number.value].to(INDEX)
    picked: Value = number.value
    return picked


def transposed_within(values: list[Value]) -> list[Value]:
    """Transpose each 128 bits of as many vectors as that has values."""
    group, lanes = len(values), values[0].lanes
    # Interleaving within 128 bits is the one shuffle that is cheap on every processor.
    low = [
        base + side + k
        for base in range(0, lanes, group)
        for k in range(group // 2)
        for side in (0, lanes)
    ]
    halves = low, [k + group // 2 for k in low]
    for _ in range(group.bit_length() - 1):
        pairs = zip(values[: group // 2], values[group // 2 :], strict=True)
        values = [a.shuffle(picks, b) for a, b in pairs for picks in halves]
    return values


def transposed(pieces: list[Value]) -> list[Value]:
    """The columns of a register's worth of rows, each row being 128 bits."""
    group = pieces[0].lanes
    return transposed_within([simd.join(pieces[row::group]) for row in range(group)])


def prefetch_share(
    source: View, rows: Rows, row: Value, lanes: int, column: Value, group: int
) -> None:
    """Of the `lanes` rows from `row` on, as much as `group` columns are of them.

    A processor sees no pattern in several rows that are read at once.
    """
    per_line = CACHE_LINE // simd.bytes_of(source.at.kind)
    for is_shuffled in simd.either(rows.order.exists):
        for offset in range(0, lanes * group, per_line):
            values = column * lanes + offset  # that have been prefetched
            if is_shuffled:  # a line of each row in turn
                line = values >> (per_line.bit_length() - 1)
                position = simd.minimum(rows.first + row + (line & (lanes - 1)), rows.order_end - 1)
                start = address(source, rows.order[position].to(INDEX), 0)
                (start + (line >> (lanes.bit_length() - 1)) * per_line).prefetch()
            else:
                ahead = AHEAD // simd.bytes_of(source.at.kind)
                (address(source, rows.first + row, 0) + (values + ahead)).prefetch()


def prefetch_ends(source: View, rows: Rows, row: Value, lanes: int, columns: Value) -> None:
    """Of shuffled rows further on. A short row is read in less time than memory takes to answer."""
    with simd.when(rows.order.exists):
        first = rows.first + row + ROWS_AHEAD
        for position in loop(first, simd.minimum(first + lanes, rows.order_end)):
            start = address(source, rows.order[position].to(INDEX), 0)
            start.prefetch()
            (start + (columns - 1)).prefetch()


def transpose(
    to: View, source: View, rows: Rows, columns: Value, poison: Variable, cold: bool
) -> None:
    """Fills whole vectors of rows, by repeating the last, and only the given columns."""
    lanes, kind = to.at.lanes, to.at.kind
    group = 16 // simd.bytes_of(kind)
    for row in loop(0, rows.count, lanes):
        offsets = [Variable(simd.index(0)) for _ in range(lanes)]
        for consecutive in simd.either(~rows.order.exists & (row + lanes <= rows.count)):
            for k, offset in enumerate(offsets):
                if consecutive:  # a narrow table has little else to do for a row
                    offset.value = (rows.first + row) * source.row_stride + k * source.row_stride
                else:
                    number = row_number(rows, simd.minimum(row + k, rows.count - 1))
                    offset.value = number * source.row_stride
        starts = [source.at + offset.value for offset in offsets]
        if cold:
            prefetch_ends(source, rows, row, lanes, columns)
        for column, _, mask in simd.vectors(columns, group):
            if cold:
                prefetch_share(source, rows, row + lanes, lanes, column, group)
            lines = transposed([(start + column).load(group, mask).to(kind) for start in starts])
            poison.value += sum((line * 0.0 for line in lines[1:]), lines[0] * 0.0)
            for k, line in enumerate(lines):
                with simd.when(constant(1, simd.FLAG) if mask is None else column + k < columns):
                    (address(to, column + k, 0) + row).store(line)


def copy_line(to: Pointer, source: Pointer, count: Value, poison: Variable, cold: bool) -> None:
    """Fills whole vectors, with zeros after `count`. A cold source's next piece is prefetched."""
    for offset, lanes, mask in simd.vectors(count, to.lanes, 4):
        values = (source + offset).load(lanes, mask).to(to.kind)
        if cold:
            for line in range(0, lanes, CACHE_LINE // simd.bytes_of(source.kind)):
                (source + count + offset + line).prefetch()
        poison.value += (values * 0.0).narrowed(to.lanes)
        (to + offset).store(values)


def copy_rows(to: View, source: View, rows: Rows, columns: Value, cold: bool = False) -> Value:
    """Write the rows of `source` as the columns of `to`, which is padded.

    A `cold` source is unlikely to be in cache. Returns 0, or NaN if a value is not finite.
    """
    poison = Variable(constant(0, to.at.kind, to.at.lanes))
    row_major, in_lanes = source.column_stride == 1, to.column_stride == 1
    for way in simd.branches(
        in_lanes & (source.row_stride == 1) & ~rows.order.exists,
        ~in_lanes & row_major,
        row_major & (rows.count > 2) & (columns > 1),
    ):
        if way == 0:
            for column in loop(0, columns):
                start = address(source, rows.first, column)
                copy_line(address(to, column, 0), start, rows.count, poison, cold)
        elif way == 2:
            transpose(to, source, rows, columns, poison, cold)
        else:
            for row in loop(0, rows.count):
                start = address(source, row_number(rows, row), 0)
                if way == 1:
                    copy_line(address(to, 0, row), start, columns, poison, False)
                    continue
                for column in loop(0, columns):
                    value = start[source.column_stride * column].to(to.at.kind)
                    poison.value += value * 0.0
                    address(to, column, row).store(value)
    return poison.value.sum()


@family
def load_features(
    dtype: str,
    to: View,
    X: Bytes,
    row_stride: Value,
    column_stride: Value,
    rows: Rows,
    columns: Value,
) -> Value:
    """`copy_rows` from an X of this dtype. Returns 1 if a value is not finite in the block's."""
    table = View(X.view({"float32": SINGLE, "float64": DOUBLE}[dtype]), row_stride, column_stride)
    return (copy_rows(to, table, rows, columns, cold=True) != 0.0).to(INDEX)


@routine
def load_rows(to: View, source: View, rows: Rows, columns: Value) -> None:
    copy_rows(to, source, rows, columns)


@routine
def copy_exactly(to: View, source: View, m: Value, n: Value) -> None:
    """For a matrix that has no padding: in vectors if it can be, else the longer axis innermost."""
    contiguous = (to.column_stride == 1) & (source.column_stride == 1) & (n >= to.at.lanes)
    for way in simd.branches(contiguous, n > 4 * m):
        for outer in loop(0, n if way == 2 else m):
            if way == 0:
                for j, lanes, mask in simd.vectors(n, to.at.lanes):
                    (address(to, outer, 0) + j).store(
                        (address(source, outer, 0) + j).load(lanes, mask), mask
                    )
                continue
            for each in loop(0, m if way == 2 else n):
                i, j = (each, outer) if way == 2 else (outer, each)
                address(to, i, j).store(address(source, i, j)[0])


@routine
def interleave(out: Pointer, source: View, units: Value, rows: Value) -> Value:
    """Write the first rows of a few units x rows as rows x units, and return how many those are.

    Each row is stored 128 bits at a time, the excess of which the next row overwrites.
    """
    lanes, group = out.lanes, 16 // simd.bytes_of(out.kind)
    whole = simd.select(units > 1, (rows - 1) & -lanes, 0)  # the last row has none after it
    for row in loop(0, whole, lanes):
        for done in loop(0, units, group):
            unit = ((units - 1) & -group) - done  # from the last piece, whose excess must not stay
            lines = [
                (address(source, simd.minimum(unit + k, units - 1), 0) + row).load(lanes)
                for k in range(group)
            ]
            pieces = transposed_within(lines)
            for k in range(lanes):
                piece = pieces[k % group].shuffle(range(k - k % group, k - k % group + group))
                (out + ((row + k) * units + unit)).store(piece)
    return whole


@inline_routine
def prefetch_matrix(matrix: View, m: Value, n: Value) -> None:
    """Its rows are contiguous, and need not start on a cache line."""
    per_line = CACHE_LINE // simd.bytes_of(matrix.at.kind)
    for i in loop(0, m):
        for j in loop(0, n + (per_line - 1), per_line):
            (matrix.at + (matrix.row_stride * i + j)).prefetch()


@inline_routine
def only_if(condition: Value, at: Pointer) -> Pointer:
    """The pointer, or else a null one."""
    return Pointer(simd.builder().select((condition != 0).raw, at.raw, at.raw.type(None)), at.kind)


@inline_routine
def itemsize_of(at: Pointer) -> Value:
    return simd.index(simd.bytes_of(at.kind))


@inline_routine
def lanes_of(at: Pointer) -> Value:
    return simd.index(at.lanes)


@inline_routine
def fill(to: Pointer, stride: Value, count: Value, value: Double) -> None:
    """If it is contiguous, in whole vectors."""
    for contiguous in simd.either(stride == 1):
        lanes = to.lanes if contiguous else 0
        for k in loop(0, count, max(lanes, 1)):
            (to + stride * k).store(value.to(to.kind).spread(lanes))


@routine
def find_extremes(values: Pointer, count: Value, out: Doubles) -> None:
    """Write the lowest and the highest value, both NaN if one is not finite."""
    lanes = 2 * values.lanes
    low, high, poison = (Variable(values[0].spread(lanes) * factor) for factor in (1.0, 1.0, 0.0))
    for offset, _, mask in simd.vectors(count, lanes):
        found = (values + offset).load(lanes, mask)
        found = found if mask is None else simd.select(mask, found, values[0])
        low.value, high.value = simd.minimum(low.value, found), simd.maximum(high.value, found)
        poison.value += found * 0.0
    fault = poison.value.sum()
    lowest, highest = low.value.narrowed(1, simd.minimum), high.value.narrowed(1, simd.maximum)
    out[0], out[1] = (lowest.sum() + fault).to(DOUBLE), (highest.sum() + fault).to(DOUBLE)
