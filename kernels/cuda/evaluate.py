"""Device code: the kernel that scores candidates, gives their outputs, or gives them themselves.

An item of work is one member on one chunk of rows. A block takes a run of items, and so draws and
folds a member once for as many of its chunks as fall to it.
"""

from typing import NamedTuple

from numbann.kernels.cuda.arguments import Doubles, Ints, Reals, RealVector
from numbann.kernels.cuda.block import (
    Block,
    at,
    barrier,
    block_count,
    block_index,
    shared_block,
    thread,
    wide_block,
)
from numbann.kernels.cuda.candidates import Source, fold, load_candidate
from numbann.kernels.cuda.heads import output, read_logits, row_weight, score
from numbann.kernels.cuda.passes import Dropout, Rows, forward
from numbann.kernels.cuda.sums import Pair, add_row, add_threads, put_pair
from numbann.kernels.cuda.table import read_net
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.primitives import real, word

SCORES, OUTPUTS, PARAMETERS = range(3)


class Evaluation(NamedTuple):
    wanted: int
    source: Source
    members: int
    table: Ints
    slots: Ints
    data: Rows
    rows: int
    chunk: int  # rows, a whole number of tiles
    out: Reals  # members x rows x outputs, or members x parameters
    sums: Doubles  # a pair for each member and chunk
    all_chunks: int  # a member's pairs, of which this launch's rows may give only some


def run_chunk(block: Block, work: Evaluation, member: int, first: int) -> Pair:
    totals, stop = (0.0, 0.0), min(work.rows, first + work.chunk)
    while first < stop:
        net = read_net(work.table, 0)  # anew for each stage, which saves registers
        count = min(net.tile, stop - first)
        for i in range(thread(), count, THREADS):
            block.chosen[i] = first + i
        forward(block, net, work.data, count, False, Dropout(word(0), word(0), 0, real(1)))
        net = read_net(work.table, 0)
        for i in range(thread(), count, THREADS):
            logits, row = read_logits(block.space, net, i), first + i
            if work.wanted == SCORES:
                loss, right = score(logits, net, work.data, row)
                totals = add_row(totals, loss, right, row_weight(work.data, row))
            else:
                start = (member * work.rows + row) * net.n_outputs
                for unit in range(net.n_outputs):
                    work.out[start + unit] = output(logits, net, unit)
        first += count
    return totals


def evaluate(block: Block, work: Evaluation) -> None:
    space, n_params = block.space, work.source.n_params
    for i in range(
        thread(), read_net(work.table, 0).size, THREADS
    ):  # the padding, which nothing writes again
        space[at(i)] = real(0)
    chunks = (work.rows + work.chunk - 1) // work.chunk
    first = block_index() * work.members * chunks // block_count()
    stop = (block_index() + 1) * work.members * chunks // block_count()
    member, chunk = first // chunks, first % chunks
    for item in range(first, stop):
        if item == first or chunk == 0:
            barrier()
            load_candidate(space, work.source, work.slots, member)
            fold(space, read_net(work.table, 0))
        if work.wanted == PARAMETERS:
            barrier()
            for i in range(thread(), n_params, THREADS):
                work.out[member * n_params + i] = space[at(work.slots[i])]
        else:
            totals = add_threads(block, run_chunk(block, work, member, chunk * work.chunk))
            if work.wanted == SCORES and thread() == 0:
                put_pair(work.sums, member * work.all_chunks + chunk, totals)
        chunk += 1
        if chunk == chunks:
            member, chunk = member + 1, 0


def evaluate_shared(work: Evaluation) -> None:
    """Kernel."""
    evaluate(shared_block(), work)


def evaluate_wide(work: Evaluation, scratch: RealVector, space: int) -> None:
    """Kernel."""
    evaluate(wide_block(scratch, space), work)
