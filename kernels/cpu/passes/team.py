"""How several workers train one member together.

Starting a `prange` takes longer than a small step does, so the workers stay together for a whole
launch. One leads: it goes through the steps, and posts each phase that can be shared. The others
help by claiming that phase's tasks. The leader waits only for tasks that someone has claimed, so
it works with any number of helpers, or with none.
"""

from numbann.kernels.cpu.compiling.decorators import by_address
from numbann.kernels.cpu.compiling.pointers import field
from numbann.kernels.cpu.passes.block import Block
from numbann.kernels.cpu.passes.member import Member
from numbann.kernels.cpu.passes.phases import (
    GRADIENT,
    PREDICT,
    SHUFFLE,
    UPDATE,
    gradient_task,
    outputs_task,
    shuffle_task,
    update_task,
    validation_task,
)
from numbann.kernels.cpu.vector.atomics import fetch_max, observe, publish, wait

# `Phase.posted` is serial << 16 | kind << 8 | tasks: a helper that is late reads them all as one.
SERIAL_SHIFT, KIND_SHIFT, BYTE_MASK = 16, 8, 255


@by_address
def do_task(member: Member, block: Block, kind: int, task: int) -> None:
    phase, outcome = member.phase, member.outcomes[task]
    start = phase.first + task * phase.per_task
    stop = min(start + phase.per_task, phase.first + phase.count)
    if kind == GRADIENT:
        outcome.loss = gradient_task(member, block, task, start, stop)
    elif kind == UPDATE:
        outcome.loss = update_task(member, task, start, stop)
    elif kind == PREDICT:
        outputs_task(member, block, start, stop)
    elif kind == SHUFFLE:
        shuffle_task(member, start, stop)
    else:
        outcome.loss, outcome.tally = validation_task(member, block, start, stop)


@by_address
def claim_tasks(member: Member, block: Block, posted: int, place: int, team: int) -> None:
    """Do those that nobody has. Each place starts at its own, whose data stays in its cache."""
    kind, tasks = posted >> KIND_SHIFT & BYTE_MASK, posted & BYTE_MASK
    task = place * tasks // team
    for _ in range(tasks):
        claimed = field(member.outcomes[task], "claimed")
        if observe(claimed) < posted and fetch_max(claimed, posted) < posted:
            do_task(member, block, kind, task)
            publish(field(member.outcomes[task], "finished"), posted)
        task = task + 1 if task + 1 < tasks else 0


@by_address
def share_out(
    member: Member,
    block: Block,
    team: int,
    kind: int,
    first: int,
    count: int,
    most: int,
    multiple: int,
) -> tuple[int, float, float]:
    """As the leader: do `count` items in up to `most` tasks, of a `multiple` of items each.

    Returns the number of tasks, and the sums of their losses and of their tallies.
    """
    phase, per_task, tasks = member.phase, count, 1
    if most > 1:
        per_task = (-(-count // most) + multiple - 1) & -multiple
        tasks = -(-count // per_task)
    phase.first = first
    phase.count = count
    phase.per_task = per_task

    shared, posted = tasks > 1 and team > 1, 0
    if shared:
        serial = (phase.posted >> SERIAL_SHIFT) + 1
        posted = serial << SERIAL_SHIFT | kind << KIND_SHIFT | tasks
        publish(field(phase, "posted"), posted)
        claim_tasks(member, block, posted, 0, team)
    loss = tally = 0.0
    for task in range(tasks):
        outcome, spins = member.outcomes[task], 0
        if not shared:
            do_task(member, block, kind, task)
        while shared and observe(field(outcome, "finished")) != posted:
            wait(spins)
            spins += 1
        loss += outcome.loss
        tally += outcome.tally
    return tasks, loss, tally


@by_address
def help_leader(member: Member, block: Block, place: int, team: int) -> None:
    """Take part in each phase that is posted, until the leader has finished."""
    phase, seen, spins = member.phase, 0, 0
    while observe(field(phase, "is_led")):
        posted = observe(field(phase, "posted"))
        if posted == seen:
            wait(spins)
            spins += 1
        else:
            claim_tasks(member, block, posted, place, team)
            seen, spins = posted, 0
