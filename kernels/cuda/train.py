"""Device code: the training kernel.

A run goes round a cycle: the passes over a batch (or the validation rows), the update, and the
bookkeeping. A block that has a run to itself stays in that cycle for the whole budget. When a run
is spread over blocks, they must wait for each other between passes and update, so each is a launch.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from numbann.kernels.cuda.arguments import IntVector, RealVector, VectorOf
from numbann.kernels.cuda.block import (
    REAL,
    Block,
    arrives_last,
    at,
    barrier,
    block_index,
    cuda,
    divide,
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
    MOMENTUM,
    RATE,
    SCALE,
    Job,
    finish_cycle,
    has_work,
    is_validating,
    next_version,
    prepare_step,
)
from numbann.kernels.cuda.heads import score_tile
from numbann.kernels.cuda.passes import (
    Dataset,
    Dropout,
    backward_pass,
    choose_row,
    forward_pass,
    no_dropout,
)
from numbann.kernels.cuda.sums import Pair, add_blocks, add_row, add_threads, get_pair, put_pair
from numbann.kernels.cuda.table import Net, read_net
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.formulas import adam, penalised, sgd, stepped
from numbann.kernels.generator import DROPOUT, ORDER, permute, stream_key
from numbann.kernels.primitives import Real, Word, real, word
from numbann.kernels.records import Doubles, Indices, Reals
from numbann.kernels.steps import ADAM, batch_rows

CYCLES, PASSES, UPDATE = range(3)  # what a launch does
MOMENTS = 2
WAYS = 8  # threads that share the sum of one parameter's partial gradients


class Training(NamedTuple):
    phase: int
    jobs: Annotated[Any, VectorOf(JOB)]
    parts: int  # blocks for each job
    tables: Indices
    X: Reals
    validation_X: Reals
    targets: Reals  # y, all kinds of weights, and the losses' parameters
    rows: Indices
    store: Reals
    rates: Doubles  # the schedules' factors for the steps to come
    history: Doubles  # room for a row for each epoch that can end
    gradients: Reals  # one for each block
    gradient_size: int
    sums: Doubles  # for each block, a pair from its passes and a pair from its update
    arrivals: IntVector  # for each job, the blocks that have done their update


def net_of(work: Training, job: Job) -> Net:
    return read_net(work.tables, job.table_at, work.targets[job.loss_parameter_at])


def key_of(job: Job, stream: int, count: int) -> Word:
    return word(stream_key(stream, count, word(job.key0), word(job.key1)))


def choose_rows(block: Block, work: Training, job: Job, first: int, count: int) -> None:
    validating = is_validating(job)
    rows_at = job.validation_rows_at if validating else job.rows_at
    for i in range(thread(), count, THREADS):
        row = first + i if validating else job.position + first + i
        if job.shuffle and not validating:
            key = key_of(job, ORDER, job.earlier_epochs + job.epoch)
            bits, lines = word(job.grid_bits), word(job.grid_lines)
            row = np.int64(permute(word(row), key, bits, lines))
            while row >= job.rows:
                row = np.int64(permute(word(row), key, bits, lines))
        choose_row(block, data_of(work, job), i, row if rows_at < 0 else work.rows[rows_at + row])


def data_of(work: Training, job: Job) -> Dataset:
    y = work.targets
    if is_validating(job):
        x_at, y_at = job.validation_x_at, job.validation_y_at
        return Dataset(work.validation_X, y, y, x_at, y_at, job.validation_weight_at)
    return Dataset(work.X, y, y, job.x_at, job.y_at, job.weight_at)


def dropout_of(block: Block, job: Job, first: int) -> Dropout:
    if is_validating(job) or not job.drop_threshold:
        return no_dropout()
    key = key_of(job, DROPOUT, job.steps)
    return Dropout(word(job.drop_threshold), key, first, block.coefficients[KEEP_SCALE])


def cycle_rows(job: Job) -> Any:
    return job.validation_rows if is_validating(job) else batch_rows(job, job)


def tile_rows(work: Training, job: Job, first: int) -> Any:
    """Each stage works this out anew, as it does the `Net`."""
    return min(net_of(work, job).tile, cycle_rows(job) - first)


def run_passes(block: Block, work: Training, job: Job, part: int) -> Pair:
    """This block's tiles of the batch, into its own gradient, or of the validation rows."""
    net = net_of(work, job)
    put_pair(block.sums, thread(), (0.0, 0.0))
    first, gradient = part * net.tile, block_index() * work.gradient_size
    if not is_validating(job) and first < cycle_rows(job):
        for i in range(thread(), net.size, THREADS):
            work.gradients[gradient + i] = real(0)
    while first < cycle_rows(job):
        net, count = net_of(work, job), tile_rows(work, job, first)
        choose_rows(block, work, job, first, count)
        forward_pass(block, net, data_of(work, job), count, True, dropout_of(block, job, first))
        net, data, training = net_of(work, job), data_of(work, job), not is_validating(job)
        score_tile(block, net, data, tile_rows(work, job, first), training, job.errors_at)
        if training:
            count = tile_rows(work, job, first)
            backward_pass(block.space, net_of(work, job), count, work.gradients, gradient)
        first += work.parts * net_of(work, job).tile
    return get_pair(block.sums, thread())


def apply_rule(block: Block, job: Job, values: Any, k: int, is_weight: bool) -> Real:
    """Update `values[k]`: gradient, parameter and moments. Returns the squared weight, or NaN."""
    given, parameter = block.coefficients, values[k, 1]
    weight = parameter if is_weight else real(0)
    gradient = penalised(values[k, 0] * given[SCALE], weight, given[L2])
    first, second = values[k, 2], values[k, 3]
    if job.rule == ADAM:
        change, first, second = adam(
            gradient, first, second, given[RATE], given[GAIN1], given[GAIN2], given[EPSILON]
        )
    else:
        change, first = sgd(gradient, first, given[RATE], given[MOMENTUM], job.nesterov != 0)
    parameter = stepped(parameter, weight, change, given[DECAY])
    values[k, 1], values[k, 2], values[k, 3] = parameter, first, second
    return weight * weight if math.isfinite(parameter + second) else real(math.nan)


def update(block: Block, work: Training, job: Job, part: int) -> Real:
    """Add up the blocks' gradients in a fixed order, and write the next version of the parameters.

    A thread takes four parameters at once, a quarter of them apart, to keep more loads in flight.
    """
    values, squares, net = cuda.local.array((4, 4), REAL), real(0), net_of(work, job)
    space, store, size, quarter = block.space, work.store, net.size, net.size >> 2
    moments = job.store_at
    old = moments + (MOMENTS + job.current) * size
    new = moments + (MOMENTS + next_version(job)) * size
    used = min(work.parts, divide(batch_rows(job, job) + net.tile - 1, net.tile)[0])
    ways = min(WAYS, THREADS // 2) if used > WAYS else 1
    width = divide(THREADS, ways)[0]
    way, lane = divide(thread(), width)
    first = part * width
    while first < quarter:
        i, other_part = first + lane, way
        for k in range(4):
            values[k, 0] = real(0)
        while other_part < used and i < quarter:
            start = (block_index() - part + other_part) * work.gradient_size + i
            for k in range(4):
                values[k, 0] += work.gradients[start + k * quarter]
            other_part += ways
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
        start = job.store_at + (MOMENTS + job.current) * net.size
        for i in range(thread(), net.size, THREADS):
            block.space[at(i)] = work.store[start + i]
    while True:
        if thread() == 0 and not is_validating(job):
            prepare_step(job, work.rates, block.coefficients)
        barrier()
        totals = (0.0, 0.0) if work.phase == UPDATE else run_passes(block, work, job, part)
        if work.phase != PASSES and not is_validating(job):
            barrier()
            totals = add_row(totals, real(0), update(block, work, job, part), real(1))
        totals = add_threads(block, totals)
        if work.phase != CYCLES:
            if thread() == 0:
                put_pair(work.sums, 2 * block_index() + (work.phase - PASSES), totals)
            if work.phase == PASSES or not arrives_last(work.arrivals, index, work.parts):
                return
            totals = add_blocks(block, work.sums, 2 * index * work.parts, 2 * work.parts)
        if thread() == 0:
            finish_cycle(job, work.history, totals)
        barrier()
        if work.phase == UPDATE or not has_work(job):
            return


def train_shared(work: Training) -> None:
    """Kernel."""
    train(shared_block(), work)


def train_wide(work: Training, scratch: RealVector, space: int) -> None:
    """Kernel."""
    train(wide_block(scratch, space), work)
