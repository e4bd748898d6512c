"""Device code: the training kernel.

A run goes round a cycle: sweep over a batch (or the validation rows), update, and settle the books.
A block that has a run to itself stays in that cycle for the whole budget. When a run is spread over
several blocks, they must wait for each other between sweep and update, so each is a launch.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from numbann.kernels.cuda.arguments import Doubles, Ints, IntVector, Memory, Reals, RealVector
from numbann.kernels.cuda.block import (
    REAL,
    Block,
    arrives_last,
    at,
    barrier,
    block_index,
    cuda,
    divide,
    quads,
    shared_block,
    thread,
    wide_block,
)
from numbann.kernels.cuda.bookkeeping import (
    DECAY,
    EPSILON,
    GAIN1,
    GAIN2,
    JOB,
    KEEP_SCALE,
    L2,
    MEAN,
    MOMENTUM,
    RATE,
    Job,
    batch_rows,
    has_work,
    is_validating,
    next_version,
    prepare_step,
    settle,
)
from numbann.kernels.cuda.heads import leave_deltas, read_logits, row_weight, score, squared_errors
from numbann.kernels.cuda.passes import Dropout, Rows, backward, forward
from numbann.kernels.cuda.sums import Pair, add_blocks, add_row, add_threads, put_pair
from numbann.kernels.cuda.table import Net, read_net
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.formulas import adam, penalised, sgd, stepped
from numbann.kernels.generator import DROPOUT, ORDER, permute, stream_key
from numbann.kernels.primitives import Real, Word, real, word
from numbann.kernels.run import ADAM, NO_UPDATE

CYCLES, SWEEP, UPDATE = range(3)  # what a launch does
MOMENTS = 2
WAYS = 8  # threads that share the sum of one parameter's partial gradients


class Training(NamedTuple):
    phase: int
    jobs: Annotated[Any, Memory(JOB, vector=True)]
    parts: int  # blocks for each job
    tables: Ints
    X: Reals
    validation_X: Reals
    targets: Reals  # y and all kinds of weights
    rows: Ints
    store: Reals
    ledger: Doubles
    gradients: Reals  # one for each block
    gradient_size: int
    sums: Doubles  # for each block, a pair from its sweep and a pair from its update
    tickets: IntVector


def net_of(work: Training, job: Job) -> Net:
    """Each stage reads it anew, which costs less than holding it in registers through the rest."""
    return read_net(work.tables, job["table_at"])


def key_of(job: Job, stream: int, count: int) -> Word:
    return word(stream_key(stream, count, word(job["key0"]), word(job["key1"])))


def choose_rows(block: Block, work: Training, job: Job, first: int, count: int) -> None:
    validating = is_validating(job)
    rows_at = job["validation_rows_at"] if validating else job["rows_at"]
    for i in range(thread(), count, THREADS):
        row = first + i if validating else job["position"] + first + i
        if job["shuffle"] and not validating:
            key = key_of(job, ORDER, job["epoch"])
            bits, lines = word(job["grid_bits"]), word(job["grid_lines"])
            row = np.int64(permute(word(row), key, bits, lines))
            while row >= job["rows"]:
                row = np.int64(permute(word(row), key, bits, lines))
        block.chosen[i] = row if rows_at < 0 else work.rows[rows_at + row]


def data_of(work: Training, job: Job) -> Rows:
    y = work.targets
    if is_validating(job):
        x_at, y_at = job["validation_x_at"], job["validation_y_at"]
        return Rows(work.validation_X, y, y, x_at, y_at, job["validation_weight_at"])
    return Rows(work.X, y, y, job["x_at"], job["y_at"], job["weight_at"])


def dropout_of(block: Block, job: Job, first: int) -> Dropout:
    if is_validating(job) or not job["drop_threshold"]:
        return Dropout(word(0), word(0), first, real(1))
    key = key_of(job, DROPOUT, job["steps"])
    return Dropout(word(job["drop_threshold"]), key, first, block.coefficients[KEEP_SCALE])


def judge_rows(block: Block, work: Training, job: Job, count: int, totals: Pair) -> Pair:
    """Add the tile's rows to the totals. In a step, leave the last layer's deltas."""
    net, data = net_of(work, job), data_of(work, job)
    for i in range(thread(), 4 * quads(count), THREADS):
        logits = read_logits(block.space, net, i)
        row = block.chosen[i] if i < count else 0  # padding has no weight
        weight = row_weight(data, row) if i < count else real(0)
        loss, tally = score(logits, net, data, row)
        if not is_validating(job):
            leave_deltas(logits, net, data, row, weight)
            tally = real(0)
        elif job["errors_at"] >= 0:
            tally = squared_errors(logits, net, data, row, job["errors_at"])
        totals = add_row(totals, loss, tally, weight)
    return totals


def sweep_rows(job: Job) -> Any:
    return job["validation_rows"] if is_validating(job) else batch_rows(job)


def sweep(block: Block, work: Training, job: Job, part: int) -> Pair:
    """This block's tiles of the batch, into its own gradient, or of the validation rows."""
    totals, net = (0.0, 0.0), net_of(work, job)
    first, gradient = part * net.tile, block_index() * work.gradient_size
    if not is_validating(job) and first < sweep_rows(job):
        for i in range(thread(), net.size, THREADS):
            work.gradients[gradient + i] = real(0)
    while first < sweep_rows(job):
        net = net_of(work, job)
        count = min(net.tile, sweep_rows(job) - first)
        choose_rows(block, work, job, first, count)
        forward(block, net, data_of(work, job), count, True, dropout_of(block, job, first))
        totals = judge_rows(block, work, job, count, totals)
        if not is_validating(job):
            backward(block.space, net_of(work, job), count, work.gradients, gradient)
        first += work.parts * net_of(work, job).tile
    return totals


def apply_rule(block: Block, job: Job, values: Any, k: int, is_weight: bool) -> Real:
    """Step `values[k]`: gradient, parameter and moments. Returns the squared weight, or NaN."""
    given, parameter = block.coefficients, values[k, 1]
    weight = parameter if is_weight else real(0)
    gradient = penalised(values[k, 0] * given[MEAN], weight, given[L2])
    change, first, second = real(0), values[k, 2], values[k, 3]
    if job["rule"] == ADAM:
        change, first, second = adam(
            gradient, first, second, given[RATE], given[GAIN1], given[GAIN2], given[EPSILON]
        )
    elif job["rule"] == NO_UPDATE:
        first = gradient
    else:
        change, first = sgd(gradient, first, given[RATE], given[MOMENTUM], job["nesterov"] != 0)
    parameter = stepped(parameter, weight, change, given[DECAY])
    values[k, 1], values[k, 2], values[k, 3] = parameter, first, second
    return weight * weight if math.isfinite(parameter + second) else real(math.nan)


def update(block: Block, work: Training, job: Job, part: int) -> Real:
    """Add up the blocks' gradients in a fixed order, and write the next version of the parameters.

    A thread takes four parameters at once, a quarter of them apart, to keep more loads in flight.
    """
    values, squares, net = cuda.local.array((4, 4), REAL), real(0), net_of(work, job)
    space, store, size, quarter = block.space, work.store, net.size, net.size >> 2
    moments = job["store_at"]
    old = moments + (MOMENTS + job["current"]) * size
    new = moments + (MOMENTS + next_version(job)) * size
    used = min(work.parts, divide(batch_rows(job) + net.tile - 1, net.tile)[0])
    ways = min(WAYS, THREADS // 2) if used > WAYS else 1
    width = divide(THREADS, ways)[0]
    way, lane = divide(thread(), width)
    first = part * width
    while first < quarter:
        i, source = first + lane, way
        for k in range(4):
            values[k, 0] = real(0)
        while source < used and i < quarter:
            start = (block_index() - part + source) * work.gradient_size + i
            for k in range(4):
                values[k, 0] += work.gradients[start + k * quarter]
            source += ways
        if ways > 1:  # then this launch has no other use for the space
            barrier()
            for k in range(4):
                space[at(k * THREADS + thread())] = values[k, 0]
            barrier()
            for other in range(1, ways if way == 0 else 0):
                for k in range(4):
                    values[k, 0] += space[at(k * THREADS + other * width + lane)]
        if way == 0 and i < quarter:
            for k in range(4):
                j = i + k * quarter
                values[k, 1] = store[old + j]
                values[k, 2], values[k, 3] = store[moments + j], store[moments + size + j]
            for k in range(4):
                j = i + k * quarter
                squares += apply_rule(block, job, values, k, j < net.weights)
                store[new + j] = values[k, 1]
                store[moments + j], store[moments + size + j] = values[k, 2], values[k, 3]
                if work.phase == CYCLES:
                    space[at(j)] = values[k, 1]
        first += work.parts * width
    return squares


def train(block: Block, work: Training) -> None:
    index, part = divide(block_index(), work.parts)
    job = work.jobs[index]
    if not has_work(job):
        return
    if work.phase != UPDATE:
        net = net_of(work, job)
        start = job["store_at"] + (MOMENTS + job["current"]) * net.size
        for i in range(thread(), net.size, THREADS):
            block.space[at(i)] = work.store[start + i]
    while True:
        if thread() == 0 and not is_validating(job):
            prepare_step(job, work.ledger, block.coefficients)
        barrier()
        totals = (0.0, 0.0) if work.phase == UPDATE else sweep(block, work, job, part)
        if work.phase != SWEEP and not is_validating(job):
            barrier()
            totals = add_row(totals, real(0), update(block, work, job, part), real(1))
        totals = add_threads(block, totals)
        if work.phase != CYCLES:
            if thread() == 0:
                put_pair(work.sums, 2 * block_index() + (work.phase - SWEEP), totals)
            if work.phase == SWEEP or not arrives_last(work.tickets, index, work.parts):
                return
            totals = add_blocks(block, work.sums, 2 * index * work.parts, 2 * work.parts)
        if thread() == 0:
            settle(job, work.ledger, totals)
        barrier()
        if work.phase == UPDATE or not has_work(job):
            return


def train_shared(work: Training) -> None:
    """Kernel."""
    train(shared_block(), work)


def train_wide(work: Training, scratch: RealVector, space: int) -> None:
    """Kernel."""
    train(wide_block(scratch, space), work)
