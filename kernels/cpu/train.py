"""The train kernel: many steps and epochs of any number of members, without returning to Python."""

import math
from typing import Annotated, Any

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import by_address, inlined, kernel
from numbann.kernels.cpu.compiling.pointers import field
from numbann.kernels.cpu.passes.block import Block
from numbann.kernels.cpu.passes.member import AWAITING_LOSS, LEARNING, PREDICTING, Member
from numbann.kernels.cpu.passes.phases import (
    GRADIENT,
    PREDICT,
    SHUFFLE,
    UPDATE,
    VALIDATE,
    gradient_task,
    old_values,
    update_task,
)
from numbann.kernels.cpu.passes.team import help_leader, share_out
from numbann.kernels.cpu.passes.twister import shuffle
from numbann.kernels.cpu.passes.workers import Job, claim_task, end_worker, start_worker
from numbann.kernels.cpu.vector.atomics import publish
from numbann.kernels.cpu.vector.draws import stream_key
from numbann.kernels.generator import DROPOUT
from numbann.kernels.records import Bytes, PointerTo, record
from numbann.kernels.steps import (
    HISTORY,
    RUNNING,
    accept_step,
    batch_rows,
    close_epoch,
    step_coefficients,
    validation_budget,
)

SHUFFLE_ROWS = 4096  # the fewest that are worth a task
TASK_MULTIPLE = 32  # values, so that no two tasks write to one cache line
HISTORY_COLUMNS = len(HISTORY)


@record
class TrainJob(Job):
    """A task is one place in one member's team. The first place leads: see `passes.team`."""

    team: int  # places for each member: 1, unless there are more workers than members


@kernel
@njit(parallel=True)
def train(job: TrainJob, scratch: Bytes, members: Annotated[Any, PointerTo(Member)]) -> None:
    """Take each member through its budget of rows for this launch, or to its end."""
    team = job.team
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        while claim_task(job, block):
            member, place = members[block.task // team], block.task % team
            if place > 0:
                help_leader(member, block, place, team)
                continue
            while may_go_on(member):
                if member.state.position == 0 and member.phase.batch_done == 0:
                    shuffle_rows(member, block, team)
                if member.state.position < member.settings.rows:
                    if member.phase.stage == PREDICTING:
                        predict_batch(member, block, team)
                    elif sum_batch(member, block, team):
                        take_step(member, block, team)
                if member.state.position == member.settings.rows:
                    end_epoch(member, block, team)
        end_worker(job, block)


@inlined
def may_go_on(member: Member) -> bool:
    """Whether the member runs, and has budget left. If not, its helpers are let go."""
    if member.budget > 0 and member.state.status == RUNNING:
        return True
    publish(field(member.phase, "is_led"), False)
    return False


@by_address
def shuffle_rows(member: Member, block: Block, team: int) -> None:
    """Give a new epoch its order of rows, if the run shuffles."""
    rows = member.settings.rows
    if (
        member.has_loss_function and member.phase.stage == LEARNING
    ):  # the predicting pass has done it
        return
    if member.twister:
        shuffle(member.training.order, rows, member.twister)
    elif member.settings.shuffle:
        tasks = min(member.split.most_tasks, rows // SHUFFLE_ROWS)
        share_out(member, block, team, SHUFFLE, 0, rows, tasks, TASK_MULTIPLE)


@inlined
def start_batch(member: Member) -> None:
    """The coefficients come first, so that their slow powers and roots overlap with the passes."""
    settings, state, phase = member.settings, member.state, member.phase
    scheduled = member.rates[min(member.next_rate, member.last_rate)]
    phase.step = step_coefficients(settings, state, scheduled)
    phase.batch_loss = member.given_loss
    if settings.drop_threshold:
        phase.drop_key = stream_key(DROPOUT, state.steps, settings.key0, settings.key1)


@inlined
def next_chunk(member: Member) -> tuple[int, int]:
    """The position of the batch's next rows, and their number."""
    done, rows = member.phase.batch_done, batch_rows(member.settings, member.state)
    if done == 0:
        start_batch(member)
    return member.state.position + done, min(member.split.chunk_rows, rows - done)


@inlined
def finish_chunk(member: Member, count: int) -> bool:
    """Returns whether it was the batch's last."""
    member.phase.batch_done += count
    if member.phase.batch_done < batch_rows(member.settings, member.state):
        return False
    member.phase.batch_done = 0
    return True


@by_address
def predict_batch(member: Member, block: Block, team: int) -> None:
    """For a loss function: write the outputs of the batch's next chunk, and go back to Python."""
    split, (first, count) = member.split, next_chunk(member)
    share_out(member, block, team, PREDICT, first, count, split.shards, split.plan.row_multiple)
    if finish_chunk(member, count):
        member.phase.stage = AWAITING_LOSS
    member.budget = 0


@by_address
def sum_batch(member: Member, block: Block, team: int) -> bool:
    """Add the batch's next chunk to the shards' gradients. Returns whether that was its last."""
    split, phase, (first, count) = member.split, member.phase, next_chunk(member)
    if split.shards == 1:
        shards, loss = 1, gradient_task(member, block, 0, first, first + count)
    else:
        multiple = split.plan.row_multiple
        shards, loss, _ = share_out(
            member, block, team, GRADIENT, first, count, split.shards, multiple
        )
    if phase.batch_done == 0:
        phase.batch_shards = shards
    phase.batch_loss += loss
    member.budget -= count
    return finish_chunk(member, count)


@by_address
def take_step(member: Member, block: Block, team: int) -> None:
    """Update the parameters. If the result is not finite, put the old ones back."""
    phase, size, tasks = member.phase, member.split.plan.n_params, member.split.update_tasks
    member.next_rate += 1
    if member.has_loss_function:
        phase.stage = PREDICTING
    if tasks == 1:
        phase.per_task, squared_weights = size, update_task(member, 0, 0, size)
    else:
        _, squared_weights, _ = share_out(
            member, block, team, UPDATE, 0, size, tasks, TASK_MULTIPLE
        )
    if not accept_step(member.settings, member.state, phase.batch_loss, squared_weights):
        for k in range(size):
            member.params[k] = old_values(member, k // phase.per_task)[k]


@inlined
def validate_chunk(member: Member, block: Block, team: int) -> bool:
    """Add the next chunk of the validation rows to the sums. Returns whether it was the last."""
    split, settings, phase = member.split, member.settings, member.phase
    first, multiple = member.state.validated, split.validation_plan.row_multiple
    count = min(split.validation_chunk_rows, settings.validation_rows - first)
    _, loss, tally = share_out(
        member, block, team, VALIDATE, first, count, split.validation_tasks, multiple
    )
    if first == 0:
        phase.validation_loss = phase.validation_tally = 0.0
    phase.validation_loss += loss
    phase.validation_tally += tally
    member.state.validated = done = first + count
    member.budget -= validation_budget(settings, first) - validation_budget(settings, done)
    return done == settings.validation_rows


@by_address
def end_epoch(member: Member, block: Block, team: int) -> None:
    """Validate one chunk. After the last, apply the stopping rules, and keep a new best."""
    split, settings, state = member.split, member.settings, member.state
    if member.has_loss_function:  # only Python can validate by a loss function
        member.budget = 0
        return
    loss = tally = math.nan
    if split.validation_tasks:
        if not validate_chunk(member, block, team):
            return
        loss, tally = member.phase.validation_loss, member.phase.validation_tally
    if close_epoch(settings, state, member.history + state.epoch * HISTORY_COLUMNS, loss, tally):
        for k in range(split.plan.n_params):
            member.best[k] = member.params[k]
