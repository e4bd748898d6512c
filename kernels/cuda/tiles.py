"""Device code: the register tile, which does every product of the forward and the backward pass.

A thread sums 4 x `span` results. The span is 4, or 1 where that would leave most of the block idle.
Everything is inlined, so spans and unit strides are constants, the loops unroll, and each operand
is read in 16-byte loads whichever way it lies.
"""

from typing import Any, NamedTuple

from numbann.kernels.cuda.block import at, divide
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.primitives import real


class Operand(NamedTuple):
    """Term k of line i is at `start + i * line_stride + k * term_stride`."""

    start: int
    line_stride: int
    term_stride: int


def is_thin(n_quads: int, lanes: int) -> bool:
    """Whether this many tasks of span 4 are better cut into four times as many of span 1."""
    return 4 * n_quads * lanes <= THREADS


def task_count(n_quads: int, lanes: int) -> int:
    return lanes if n_quads == 1 else (n_quads + (n_quads & 1)) * lanes


def task_place(task: int, n_quads: int, lanes: int) -> tuple[int, int]:
    """A task's quad, which may be one past the last, and its lane.

    Neighbours take the same lane of two quads, so that they share loads of both operands.
    """
    if n_quads == 1:
        return 0, task
    pair, lane = divide(task >> 1, lanes)
    return 2 * pair + (task & 1), lane


def clear(sums: Any, span: int) -> None:
    for i in range(4):
        for j in range(span):
            sums[i, j] = real(0)


def add_term(sums: Any, span: int, space: Any, a: Operand, b: Operand, k: int) -> None:
    for i in range(4):
        value = space[at(a.start + i * a.line_stride + k * a.term_stride)]
        for j in range(span):
            sums[i, j] += value * space[at(b.start + j * b.line_stride + k * b.term_stride)]


def multiply(sums: Any, span: int, space: Any, a: Operand, b: Operand, n_quads: int) -> None:
    """Add to `sums[i, j]` the dot product of line i of a and line j of b."""
    quad = 0
    while quad < n_quads:  # the compiler neither unrolls nor simplifies a `range` here
        add_term(sums, span, space, a, b, 4 * quad)
        add_term(sums, span, space, a, b, 4 * quad + 1)
        add_term(sums, span, space, a, b, 4 * quad + 2)
        add_term(sums, span, space, a, b, 4 * quad + 3)
        quad += 1
