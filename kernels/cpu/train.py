"""The training kernel: many steps and epochs of one run, without returning to Python."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from numbann.kernels import run
from numbann.kernels.cpu import board as b
from numbann.kernels.cpu import passes
from numbann.kernels.cpu.activations import Dropout
from numbann.kernels.cpu.atomics import fetch_add, observe, wait
from numbann.kernels.cpu.compiler import inner
from numbann.kernels.cpu.copying import Rows
from numbann.kernels.cpu.heads import differentiate, finish_outputs, measure, weigh_errors
from numbann.kernels.cpu.launcher import Kernel
from numbann.kernels.cpu.passes import Member, Table
from numbann.kernels.cpu.plans import Plan
from numbann.kernels.cpu.pointers import (
    Bytes,
    Doubles,
    Indices,
    Integers,
    Reals,
    array_of,
    null_like,
)
from numbann.kernels.cpu.randomness import Order, permute, shuffle, stream_key
from numbann.kernels.cpu.scratch import Scratch, own_part
from numbann.kernels.cpu.update import Parameters, Step, update
from numbann.kernels.generator import DROPOUT, ORDER
from numbann.kernels.run import DIVERGED, NO_UPDATE, RUNNING, STATE

step_size, batch_loss = inner(run.step_size), inner(run.batch_loss)
close_epoch = inner(run.close_epoch)

SHUFFLE, GRADIENT, UPDATE, VALIDATE = range(4)
SHUFFLE_ROWS = 4096  # the fewest that are worth a task
PART_MULTIPLE = 32  # elements, so that no two tasks write to one cache line
LEFT = 2**32  # added to the ticket when the leader is done


class Course(NamedTuple):
    """How to go through a batch, or through the validation set."""

    plan: Plan
    shards: int


class Cuts(NamedTuple):
    """What follows from a run's shape."""

    training: Course  # each shard has its own gradient
    validation: Course
    stretch: int  # the most rows of a batch between two looks at the budget
    parts: int  # of an update
    is_weight: Bytes  # padded
    shard_step: int


class Team(NamedTuple):
    cuts: Cuts
    scratch: Scratch
    board: Integers
    figures: Doubles  # the board again
    size: int
    budget: int  # rows


class Vectors(NamedTuple):
    params: Reals
    moments: Reals  # two, padded to `shard_step`
    gradients: Reals
    best: Reals


class Inputs(NamedTuple):
    twister: Integers  # shuffles `table.rows` in place; if null, they are written anew each epoch
    subset: Indices  # ... as a permutation of these, or if null, of all
    rates: Doubles
    last_rate: int
    error_weights: Reals


class TrainJob(NamedTuple):
    team: Team
    vectors: Vectors
    table: Table
    validation: Table
    inputs: Inputs
    record: Annotated[Any, array_of(STATE)]
    history: Annotated[Any, array_of(np.dtype(float), 2)]


@inner
def order_part(job: TrainJob, part: int) -> None:
    state, order, subset = job.record[0], job.table.rows, job.inputs.subset
    first = part * job.team.board[b.SHARE]
    stop = min(first + job.team.board[b.SHARE], state.rows)
    key = stream_key(ORDER, state.epoch, state.key0, state.key1)
    permute(order, Order(key, state.grid_bits, state.grid_lines, state.rows), first, stop)
    for k in range(first, stop if subset else first):
        order[k] = subset[order[k]]


@inner
def run_shard(job: TrainJob, shard: int, block: Any, learning: bool) -> None:
    """A shard's gradient and loss, or its part of the validation."""
    cuts, board, state, params = job.team.cuts, job.team.board, job.record[0], job.vectors.params
    plan = cuts.training.plan if learning else cuts.validation.plan
    table = job.table if learning else job.validation
    start = board[b.FIRST] + shard * board[b.SHARE]
    stop = min(start + board[b.SHARE], board[b.FIRST] + board[b.COUNT])
    loss, tally, faults = 0.0, 0.0, 0
    for first in range(start, stop, plan.capacity):
        picks = table.rows + first if table.rows else table.rows
        rows = Rows(picks, first, min(plan.capacity, stop - first))
        faults += passes.load_inputs(plan, block, table.X, rows)
        passes.load_targets(plan, block, table, rows)
        in_batch = board[b.BEFORE] + first - board[b.FIRST]
        mask = Dropout(
            board[b.DROPOUT_KEY], state.drop_threshold, 1 / (1 - state.dropout), in_batch
        )
        passes.forward(plan, block, Member(params, params, null_like(params)), table.X, rows, mask)
        head = passes.fill_head(plan, block, rows.count, bool(table.weight))
        if learning:
            loss += differentiate(head)
            gradient = job.vectors.gradients + shard * cuts.shard_step
            fresh = board[b.BEFORE] == 0 and first == start
            passes.backward(plan, block, params, gradient, table.X, rows, fresh)
        else:
            of_block, right = measure(head)
            loss += of_block
            if job.inputs.error_weights:
                finish_outputs(head)
                right = weigh_errors(head, job.inputs.error_weights)
            tally += right
    line = b.TASKS + shard * b.LINE
    job.team.figures[line + b.FIGURE], job.team.figures[line + b.TALLY] = loss, tally
    board[line + b.FAULTS] += faults


@inner
def undo_of(job: TrainJob, part: int) -> Any:
    """Where a part keeps its old values: over the gradient that its thread likely wrote."""
    shard = part * job.team.board[b.SHARDS] // job.team.cuts.parts
    return job.vectors.gradients + shard * job.team.cuts.shard_step


@inner
def update_part(job: TrainJob, part: int) -> None:
    state, cuts, board, figures = job.record[0], job.team.cuts, job.team.board, job.team.figures
    params, moments, gradients, _ = job.vectors
    rows, size, share = board[b.BEFORE], board[b.COUNT], board[b.SHARE]
    step = Step(
        state.rule,
        state.nesterov,
        board[b.SHARDS],
        1 / (rows * state.mean_weight),
        state.l2 + state.batch_l2 / rows,
        figures[b.RATE] * state.weight_decay,
        figures[b.SIZE],
        state.momentum,
        1 - state.beta1,
        1 - state.beta2,
        figures[b.EPSILON],
    )
    p = Parameters(
        params,
        moments,
        moments + cuts.shard_step,
        gradients,
        undo_of(job, part),
        cuts.is_weight,
        cuts.shard_step,
    )
    squares = update(p, step, part * share, min((part + 1) * share, size))
    figures[b.TASKS + part * b.LINE + b.FIGURE] = squares


@inner
def pitch_in(job: TrainJob, phase: int, tasks: int, notice: int, place: int, block: Any) -> None:
    """Do a phase's unclaimed tasks, or without a notice, all. Each place has its own first task,
    whose data stays in its cache."""
    alone = notice == 0
    task = 0 if alone else place * tasks // job.team.size % tasks
    for _ in range(tasks):
        if alone or b.claim(job.team.board, notice, task):
            if phase == UPDATE:
                update_part(job, task)
            elif phase == SHUFFLE:
                order_part(job, task)
            else:
                run_shard(job, task, block, phase == GRADIENT)
            if not alone:
                b.hand_in(job.team.board)
        task = task + 1 if task + 1 < tasks else 0


@inner
def share_out(job: TrainJob, phase: int, count: int, most: int, multiple: int, block: Any) -> Any:
    """Do `count` items in up to `most` tasks. Returns the tasks and the sums of their results."""
    board, share, tasks = job.team.board, count, 1
    if most > 1:
        share = (-(-count // most) + multiple - 1) & -multiple
        tasks = -(-count // share)
    board[b.COUNT], board[b.SHARE] = count, share
    alone = tasks == 1 or job.team.size == 1
    pitch_in(job, phase, tasks, 0 if alone else b.post(board, phase, tasks), 0, block)
    if not alone:
        b.await_tasks(board, tasks)
    figure, tally = 0.0, 0.0
    for task in range(tasks):
        figure += job.team.figures[b.TASKS + task * b.LINE + b.FIGURE]
        tally += job.team.figures[b.TASKS + task * b.LINE + b.TALLY]
    return tasks, figure, tally


@inner
def start_batch(job: TrainJob, block: Any) -> None:
    state = job.record[0]
    job.team.figures[b.BATCH_LOSS] = 0.0
    if state.drop_threshold:
        job.team.board[b.DROPOUT_KEY] = stream_key(DROPOUT, state.steps, state.key0, state.key1)
    if state.position == 0 and state.shuffle:
        if job.inputs.twister:
            shuffle(job.table.rows, state.rows, job.inputs.twister)
        else:
            tasks = min(b.MOST_TASKS, state.rows // SHUFFLE_ROWS)
            share_out(job, SHUFFLE, state.rows, tasks, PART_MULTIPLE, block)


@inner
def report_gradient(job: TrainJob) -> None:
    """Leave the mean gradient in the first shard's."""
    state, cuts, gradient = job.record[0], job.team.cuts, job.vectors.gradients
    size, scale = cuts.training.plan.n_params, 1 / (state.rows * state.mean_weight)
    for shard in range(1, job.team.board[b.SHARDS]):
        passes.add_scaled(gradient, gradient + shard * cuts.shard_step, 1, size)
    for k in range(size):
        gradient[k] *= scale
    state.loss_sum, state.status = job.team.figures[b.BATCH_LOSS], run.FINISHED


@inner
def take_step(job: TrainJob, rate: float, block: Any) -> None:
    """Update the parameters from the batch's gradients, or end the run."""
    state, cuts, figures = job.record[0], job.team.cuts, job.team.figures
    loss, size = figures[b.BATCH_LOSS], cuts.training.plan.n_params
    if math.isfinite(loss):
        figures[b.RATE] = rate
        figures[b.SIZE], figures[b.EPSILON] = step_size(state, rate, state.steps + 1)
        _, squares, _ = share_out(job, UPDATE, size, cuts.parts, PART_MULTIPLE, block)
        loss = batch_loss(state, loss, squares)
        if math.isfinite(loss) and not math.isnan(squares):
            state.loss_sum += loss
            state.position += job.team.board[b.BEFORE]
            state.steps += 1
            return
        for k in range(size):
            job.vectors.params[k] = undo_of(job, k // job.team.board[b.SHARE])[k]
    state.status = DIVERGED


@inner
def end_epoch(job: TrainJob, block: Any) -> None:
    state, (plan, shards), loss, tally = job.record[0], job.team.cuts.validation, math.nan, math.nan
    if shards:
        job.team.board[b.FIRST], size = 0, job.validation.size
        _, loss, tally = share_out(job, VALIDATE, size, shards, plan.row_multiple, block)
    if close_epoch(state, job.history[state.epoch], loss, tally):
        for k in range(plan.n_params):
            job.vectors.best[k] = job.vectors.params[k]


@inner
def lead(job: TrainJob, block: Any) -> None:
    """`board[BEFORE]` counts the batch's finished rows, and carries over to the next call."""
    state, board, (plan, most) = job.record[0], job.team.board, job.team.cuts.training
    budget, step = max(1, job.team.budget - board[b.BEFORE]), 0
    while budget > 0 and state.status == RUNNING:
        before, batch = board[b.BEFORE], min(state.batch_size, state.rows - state.position)
        if before == 0:
            start_batch(job, block)
        count, board[b.FIRST] = min(job.team.cuts.stretch, batch - before), state.position + before
        shards, loss, _ = share_out(job, GRADIENT, count, most, plan.row_multiple, block)
        if before == 0:
            board[b.SHARDS] = shards
        job.team.figures[b.BATCH_LOSS] += loss
        board[b.BEFORE] += count
        budget -= count
        if before + count < batch:
            continue
        if state.rule == NO_UPDATE:
            report_gradient(job)
            return
        take_step(job, state.rate * job.inputs.rates[min(step, job.inputs.last_rate)], block)
        board[b.BEFORE], step = 0, step + 1
        if state.position == state.rows:
            end_epoch(job, block)


@Kernel
def train(job: TrainJob, thread: int, ticket: Any) -> int:
    """The leader returns how many blocks of X have not been finite."""
    block, place, board = own_part(job.team.scratch, thread), fetch_add(ticket, 1), job.team.board
    seen, spins, faults = 0, 0, 0
    if place == 0:
        lead(job, block)
        fetch_add(ticket, LEFT)
        for task in range(job.team.cuts.training.shards):
            faults += board[b.TASKS + task * b.LINE + b.FAULTS]
    while observe(ticket) < LEFT:
        notice = observe(board + b.NOTICE)
        if notice == seen:
            wait(spins)
            spins += 1
        else:
            phase, tasks = b.read(notice)
            pitch_in(job, phase, tasks, notice, place, block)
            seen, spins = notice, 0
    return faults
