"""The training kernel: many steps and epochs of one run, without returning to Python.

The first thread to arrive leads. It posts each phase of a step on a board, and every thread that is
there claims tasks of that phase. The leader waits only for tasks that someone has claimed, so any
number of helpers will do, and none. A phase costs a tenth of what starting a `prange` does.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from numbann.kernels import run
from numbann.kernels.cpu import passes
from numbann.kernels.cpu.activations import Dropout
from numbann.kernels.cpu.atomics import fetch_add, fetch_max, observe, publish, wait
from numbann.kernels.cpu.compiler import inner
from numbann.kernels.cpu.copying import Rows
from numbann.kernels.cpu.heads import differentiate, finish_outputs, measure, weigh_errors
from numbann.kernels.cpu.launcher import Kernel
from numbann.kernels.cpu.passes import Table
from numbann.kernels.cpu.plans import Plan
from numbann.kernels.cpu.pointers import Doubles, Integers, Reals, array_of, as_indices
from numbann.kernels.cpu.randomness import Order, permute, shuffle, stream_key
from numbann.kernels.cpu.scratch import Scratch, own_part
from numbann.kernels.cpu.update import Parameters, Step, update
from numbann.kernels.generator import DROPOUT, ORDER
from numbann.kernels.run import DIVERGED, NO_UPDATE, RUNNING, STATE

step_size, batch_loss = inner(run.step_size), inner(run.batch_loss)
close_epoch = inner(run.close_epoch)

GRADIENT, UPDATE, VALIDATE = range(3)
MOST_TASKS = 16
# The board has lines of two cache lines each: the notice, the count of finished tasks, and one for
# each task. These are the words of a line, which `figures` sees as floats.
LINE = 16
NOTICE, FINISHED, TASKS, BOARD = 0, LINE, 2 * LINE, (2 + MOST_TASKS) * LINE
# After the notice (serial number, phase, tasks): what the phase's tasks need.
FIRST, COUNT, SHARE, BEFORE, ORDER_KEY, DROPOUT_KEY, SHARDS = range(1, 8)
RATE, SIZE, EPSILON, BATCH_LOSS = range(8, 12)
# Of a task: the last notice that it was claimed for, and its results.
CLAIM, FIGURE, TALLY, FAULTS = range(4)
LEFT = 2**32  # added to the ticket when the leader is done


class TrainJob(NamedTuple):
    plan: Plan
    scratch: Scratch
    p: Parameters
    table: Table
    validation: Table
    error_weights: Reals
    best: Reals
    record: Annotated[Any, array_of(STATE)]
    history: Annotated[Any, array_of(np.dtype(float), 2)]
    rates: Doubles
    last_rate: int
    twister: Integers  # to shuffle `table.rows` with, or null
    board: Integers
    figures: Doubles  # the board again
    shards: int  # of a batch, each with its own gradient
    stretch: int  # the most rows of a batch between two looks at the budget
    parts: int  # of an update
    validation_shards: int
    team: int
    budget: int  # rows


@inner
def pick_rows(job: TrainJob, table: Table, block: Any, first: int, count: int, mix: bool) -> Rows:
    """The rows at some positions of the epoch."""
    if not mix:
        return Rows(table.rows + first if table.rows else table.rows, first, count)
    state, picks = job.record[0], as_indices(block + job.plan.picks)
    order = Order(job.board[ORDER_KEY], state.grid_bits, state.grid_lines, table.size)
    permute(picks, order, first, count)
    for k in range(count if table.rows else 0):
        picks[k] = table.rows[picks[k]]
    return Rows(picks, first, count)


@inner
def run_shard(job: TrainJob, shard: int, block: Any, learning: bool) -> None:
    """A shard's gradient and loss, or its part of the validation."""
    plan, board, state, params = job.plan, job.board, job.record[0], job.p.values
    table = job.table if learning else job.validation
    start = board[FIRST] + shard * board[SHARE]
    stop = min(start + board[SHARE], board[FIRST] + board[COUNT])
    mix = learning and state.shuffle != 0 and not bool(job.twister)
    loss, tally, faults = 0.0, 0.0, 0
    for first in range(start, stop, plan.capacity):
        rows = pick_rows(job, table, block, first, min(plan.capacity, stop - first), mix)
        faults += passes.load_inputs(plan, block, table.X, rows)
        passes.load_targets(plan, block, table, rows)
        threshold = state.drop_threshold if learning else 0
        in_batch = board[BEFORE] + first - board[FIRST]
        dropout = Dropout(board[DROPOUT_KEY], threshold, 1 / (1 - state.dropout), in_batch)
        head = passes.forward_with_slopes(plan, block, params, table.X, rows, dropout)
        if learning:
            loss += differentiate(head)
            gradient = job.p.gradients + shard * job.p.shard_step
            fresh = board[BEFORE] == 0 and first == start
            passes.backward(plan, block, params, gradient, table.X, rows, fresh)
        else:
            of_block, right = measure(head)
            loss += of_block
            if job.error_weights:
                finish_outputs(head)
                right = weigh_errors(head, job.error_weights)
            tally += right
    line = TASKS + shard * LINE
    job.figures[line + FIGURE], job.figures[line + TALLY] = loss, tally
    board[line + FAULTS] += faults


@inner
def update_part(job: TrainJob, part: int) -> None:
    state, figures, count = job.record[0], job.figures, job.p.size
    rows = job.board[BEFORE]
    step = Step(
        state.rule,
        state.nesterov,
        job.board[SHARDS],
        1 / (rows * state.mean_weight),
        state.l2 + state.batch_l2 / rows,
        figures[RATE] * state.weight_decay,
        figures[SIZE],
        state.momentum,
        1 - state.beta1,
        1 - state.beta2,
        figures[EPSILON],
    )
    share = job.board[SHARE]
    squares = update(job.p, step, part * share, min((part + 1) * share, count))
    figures[TASKS + part * LINE + FIGURE] = squares


@inner
def pitch_in(job: TrainJob, notice: int, place: int, block: Any, alone: bool) -> None:
    """Do the unclaimed tasks of a phase. Each place has its own first, whose data stays warm."""
    phase, tasks = notice >> 8 & 255, notice & 255
    task = 0 if alone else place * tasks // job.team % tasks
    for _ in range(tasks):
        claim = job.board + (TASKS + task * LINE + CLAIM)
        if alone or (observe(claim) < notice and fetch_max(claim, notice) < notice):
            if phase == UPDATE:
                update_part(job, task)
            else:
                run_shard(job, task, block, phase == GRADIENT)
            if not alone:
                fetch_add(job.board + FINISHED, 1)
        task = task + 1 if task + 1 < tasks else 0


@inner
def share_out(job: TrainJob, phase: int, count: int, most: int, multiple: int, block: Any) -> Any:
    """Do `count` items in up to `most` tasks. Returns the tasks and the sums of their results."""
    board, tasks = job.board, 1
    board[COUNT] = board[SHARE] = count
    if most > 1:
        board[SHARE] = (-(-count // most) + multiple - 1) & -multiple
        tasks = -(-count // board[SHARE])
    notice = ((board[NOTICE] >> 16) + 1) << 16 | phase << 8 | tasks
    alone = tasks == 1 or job.team == 1
    goal, spins = 0 if alone else board[FINISHED] + tasks, 0
    if not alone:
        publish(board + NOTICE, notice)
    pitch_in(job, notice, 0, block, alone)
    while not alone and observe(board + FINISHED) < goal:
        wait(spins)
        spins += 1
    figure, tally = 0.0, 0.0
    for task in range(tasks):
        figure += job.figures[TASKS + task * LINE + FIGURE]
        tally += job.figures[TASKS + task * LINE + TALLY]
    return tasks, figure, tally


@inner
def take_step(job: TrainJob, rate: float, block: Any) -> None:
    """Update the parameters from the batch's gradients, or end the run."""
    state, board, figures, p = job.record[0], job.board, job.figures, job.p
    loss = figures[BATCH_LOSS]
    if math.isfinite(loss):
        figures[RATE] = rate
        figures[SIZE], figures[EPSILON] = step_size(state, rate, state.steps + 1)
        _, squares, _ = share_out(job, UPDATE, p.size, job.parts, 2 * LINE, block)
        loss = batch_loss(state, loss, squares)
        if math.isfinite(loss) and not math.isnan(squares):
            state.loss_sum += loss
            state.position += board[BEFORE]
            state.steps += 1
            return
        for k in range(p.size):
            p.values[k] = p.gradients[k]
    state.status = DIVERGED


@inner
def end_epoch(job: TrainJob, block: Any) -> None:
    state, loss, tally = job.record[0], math.nan, math.nan
    size = job.validation.size
    if size:
        job.board[FIRST], multiple = 0, job.plan.row_multiple
        _, loss, tally = share_out(job, VALIDATE, size, job.validation_shards, multiple, block)
    if close_epoch(state, job.history[state.epoch], loss, tally):
        for k in range(job.p.size):
            job.best[k] = job.p.values[k]


@inner
def lead(job: TrainJob, block: Any) -> None:
    """`board[BEFORE]` counts the batch's finished rows, and carries over to the next call."""
    state, board = job.record[0], job.board
    budget, step = max(1, job.budget - board[BEFORE]), 0
    while budget > 0 and state.status == RUNNING:
        if board[BEFORE] == 0:
            job.figures[BATCH_LOSS] = 0.0
            if state.drop_threshold:
                board[DROPOUT_KEY] = stream_key(DROPOUT, state.steps, state.key0, state.key1)
            if state.position == 0 and state.shuffle:
                board[ORDER_KEY] = stream_key(ORDER, state.epoch, state.key0, state.key1)
                if job.twister:
                    shuffle(job.table.rows, state.rows, job.twister)
        batch = min(state.batch_size, state.rows - state.position)
        count, board[FIRST] = (
            min(job.stretch, batch - board[BEFORE]),
            state.position + board[BEFORE],
        )
        shards, loss, _ = share_out(job, GRADIENT, count, job.shards, job.plan.row_multiple, block)
        if board[BEFORE] == 0:
            board[SHARDS] = shards
        job.figures[BATCH_LOSS] += loss
        board[BEFORE] += count
        budget -= count
        if board[BEFORE] < batch:
            continue
        if state.rule == NO_UPDATE:
            state.status = run.FINISHED
            return
        take_step(job, state.rate * job.rates[min(step, job.last_rate)], block)
        board[BEFORE], step = 0, step + 1
        if state.position == state.rows:
            end_epoch(job, block)


@Kernel
def train(job: TrainJob, thread: int, ticket: Any) -> int:
    block, place = own_part(job.scratch, thread), fetch_add(ticket, 1)
    if place == 0:
        lead(job, block)
        fetch_add(ticket, LEFT)
    seen, spins = 0, 0
    while observe(ticket) < LEFT:
        notice = observe(job.board + NOTICE)
        if notice == seen:
            wait(spins)
            spins += 1
        else:
            pitch_in(job, notice, place, block, False)
            seen, spins = notice, 0
    return 0
