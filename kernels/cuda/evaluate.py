"""Device code: the kernel that scores candidates, gives their outputs, or gives them themselves.

An item of work is one member on one chunk of rows. A block takes a run of items, and so draws and
merges a member once for as many of its chunks as fall to it.
"""

from typing import NamedTuple

from numbann.kernels.cuda.arguments import RealVector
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
from numbann.kernels.cuda.candidates import Candidates, load_candidate, merge_layers
from numbann.kernels.cuda.heads import output, read_logits, score
from numbann.kernels.cuda.passes import Dataset, choose_range, forward_pass, no_dropout, row_weight
from numbann.kernels.cuda.sums import Pair, add_row, add_threads, put_pair
from numbann.kernels.cuda.table import Net, read_net
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.primitives import real
from numbann.kernels.records import Doubles, Indices, Reals

SCORES, OUTPUTS, PARAMETERS = range(3)


class Evaluation(NamedTuple):
    wanted: int
    candidates: Candidates
    members: int
    table: Indices
    slots: Indices
    loss_parameter: float
    data: Dataset
    rows: int
    member_stride: int  # from one member's X to the next one's: 0 if they share their rows
    chunk: int  # rows, a whole number of tiles
    out: Reals  # members x rows x outputs, or members x parameters
    sums: Doubles  # chunks x members x 2


def net_of(work: Evaluation) -> Net:
    return read_net(work.table, 0, work.loss_parameter)


def data_of(work: Evaluation, member: int) -> Dataset:
    X, y, weight, x_at, y_at, weight_at = work.data
    return Dataset(X, y, weight, x_at + member * work.member_stride, y_at, weight_at)


def run_chunk(block: Block, work: Evaluation, member: int, first: int) -> Pair:
    totals, stop = (0.0, 0.0), min(work.rows, first + work.chunk)
    while first < stop:
        net = net_of(work)
        count = min(net.tile, stop - first)
        choose_range(block, work.data, first, count)
        forward_pass(block, net, data_of(work, member), count, False, no_dropout())
        net = net_of(work)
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
    space, n_params = block.space, work.candidates.n_params
    for i in range(thread(), net_of(work).size, THREADS):  # the padding stays as it is left here
        space[at(i)] = real(0)
    chunks = (work.rows + work.chunk - 1) // work.chunk
    first = block_index() * work.members * chunks // block_count()
    stop = (block_index() + 1) * work.members * chunks // block_count()
    member, chunk = first // chunks, first % chunks
    for item in range(first, stop):
        if item == first or chunk == 0:
            barrier()
            load_candidate(space, work.candidates, work.slots, member)
            merge_layers(space, net_of(work))
        if work.wanted == PARAMETERS:
            barrier()
            for i in range(thread(), n_params, THREADS):
                work.out[member * n_params + i] = space[at(work.slots[i])]
        else:
            totals = add_threads(block, run_chunk(block, work, member, chunk * work.chunk))
            if work.wanted == SCORES and thread() == 0:
                put_pair(work.sums, chunk * work.members + member, totals)
        chunk += 1
        if chunk == chunks:
            member, chunk = member + 1, 0


def evaluate_shared(work: Evaluation) -> None:
    """Kernel."""
    evaluate(shared_block(), work)


def evaluate_wide(work: Evaluation, scratch: RealVector, space: int) -> None:
    """Kernel."""
    evaluate(wide_block(scratch, space), work)
