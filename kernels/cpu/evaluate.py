"""The kernels that run fixed parameters: outputs, scores and draws."""

from typing import Any, NamedTuple

from numbann.kernels.cpu import passes
from numbann.kernels.cpu.atomics import fetch_add
from numbann.kernels.cpu.compiler import inner
from numbann.kernels.cpu.copying import Rows, copy_exactly, extremes, lanes_of, load_rows
from numbann.kernels.cpu.heads import Head, finish_outputs, measure
from numbann.kernels.cpu.launcher import Kernel
from numbann.kernels.cpu.passes import Features, Member, Table
from numbann.kernels.cpu.plans import Plan
from numbann.kernels.cpu.pointers import Doubles, Reals, null_like
from numbann.kernels.cpu.randomness import Noise, add_weighted_noise, draw
from numbann.kernels.cpu.scratch import Scratch, own_part
from numbann.kernels.cpu.tiles import Matrix


@inner
def write_rows(out: Any, head: Head, rows: Rows) -> None:
    """Whole vectors of outputs go through a transpose in registers, and the rest one by one."""
    outputs, z = head.outputs, Matrix(head.z, head.step, 1)
    whole = outputs & -lanes_of(out)
    load_rows(Matrix(out, outputs, 1), z, Rows(null_like(rows.picks), 0, whole), rows.count)
    rest = Matrix(z.at + whole * z.down, z.down, 1)
    copy_exactly(Matrix(out + whole, 1, outputs), rest, outputs - whole, rows.count)


class Tasks(NamedTuple):
    """Those of a job that one launch does."""

    first: int
    stop: int


class ForwardJob(NamedTuple):
    tasks: Tasks
    plan: Plan
    scratch: Scratch  # a block, and the derived values
    params: Reals
    X: Features
    rows: int
    span: int  # rows in a task
    out: Reals


@Kernel
def forward(job: ForwardJob, thread: int, ticket: Any) -> int:
    """A task is a member and a span of rows. Returns how many blocks of X were not finite."""
    plan, block = job.plan, own_part(job.scratch, thread)
    spans, derived, ready, faults = -(-job.rows // job.span), block + plan.size, -1, 0
    while True:
        task = job.tasks.first + fetch_add(ticket, 1)
        if task >= job.tasks.stop:
            return faults
        member, start = task // spans, task % spans * job.span
        params, stop = job.params + member * plan.n_params, min(start + job.span, job.rows)
        if member != ready:
            passes.derive(plan, block, params, derived)
            ready = member
        for first in range(start, stop, plan.capacity):
            rows = Rows(null_like(job.X.columns), first, min(plan.capacity, stop - first))
            faults += passes.load_inputs(plan, block, job.X, rows)
            passes.forward(
                plan, block, Member(params, derived, null_like(params)), job.X, rows, None
            )
            head = passes.fill_head(plan, block, rows.count, False)
            finish_outputs(head)
            write_rows(job.out + (member * job.rows + first) * head.outputs, head, rows)


class Population(NamedTuple):
    stored: Reals  # the candidates, or null to draw them
    noise: Noise
    start: int
    size: int
    group: int  # candidates in a task, which share each block that it loads
    step: int  # a member's own scratch: its draw, its derived values, and at `first_z` those
    first_z: int  # -1 if each member does its own first layer


class EvaluateJob(NamedTuple):
    tasks: Tasks
    plan: Plan
    scratch: Scratch  # a block, and then each member's own
    table: Table
    population: Population
    segment: int  # rows that are summed apart
    span: int  # rows in a task: whole segments
    sums: Doubles  # loss and rows right x candidates x segments, zeroed


@inner
def member_of(job: EvaluateJob, block: Any, leader: int, place: int) -> Member:
    """The candidate at a place in the group that starts with `leader`."""
    plan, population = job.plan, job.population
    own = block + plan.size + place * population.step
    first_z = own + population.first_z if population.first_z >= 0 else null_like(own)
    if population.stored:
        return Member(population.stored + (leader + place) * plan.n_params, own, first_z)
    return Member(own, own + plan.n_params, first_z)


@inner
def score_block(job: EvaluateJob, block: Any, leader: int, members: int, rows: Rows) -> None:
    plan, table, population = job.plan, job.table, job.population
    first, offset = member_of(job, block, leader, 0), plan.layers[0].offset
    if first.first_z:
        in_place = bool(population.stored) and offset < plan.n_params
        at = passes.locate(plan, first.params, first.derived, offset)
        w = Matrix(at, plan.n_params if in_place else population.step, 1)
        z = Matrix(first.first_z, population.step, plan.unit_step)
        passes.first_layers(plan, block, w, z, members, rows.count)
    segments = -(-table.size // job.segment)
    sums = job.sums + (leader * segments + rows.first // job.segment)
    for place in range(members):
        passes.forward(plan, block, member_of(job, block, leader, place), table.X, rows, None)
        loss, right = measure(passes.fill_head(plan, block, rows.count, bool(table.weight)))
        sums[place * segments] += loss
        sums[(population.size + place) * segments] += right


@Kernel
def evaluate(job: EvaluateJob, thread: int, ticket: Any) -> int:
    """A task is a group and a span of rows. Returns how many blocks of X were not finite."""
    plan, table, population = job.plan, job.table, job.population
    block = own_part(job.scratch, thread)
    spans, ready, faults = -(-table.size // job.span), -1, 0
    while True:
        task = job.tasks.first + fetch_add(ticket, 1)
        if task >= job.tasks.stop:
            return faults
        leader, start = task // spans * population.group, task % spans * job.span
        members = min(population.group, population.size - leader)
        stop = min(start + job.span, table.size)
        for place in range(members if ready != leader else 0):
            member = member_of(job, block, leader, place)
            if not bool(population.stored):
                draw(
                    member.params,
                    population.noise,
                    population.start + leader + place,
                    0,
                    plan.n_params,
                )
            passes.derive(plan, block, member.params, member.derived)
        ready = leader
        for first in range(start, stop, plan.capacity):
            rows = Rows(null_like(table.rows), first, min(plan.capacity, stop - first))
            faults += passes.load_inputs(plan, block, table.X, rows)
            passes.load_targets(plan, block, table, rows)
            score_block(job, block, leader, members, rows)


class DrawJob(NamedTuple):
    noise: Noise
    start: int
    members: int
    n_params: int
    span: int  # parameters in a task: a multiple of 4 * GROUP
    group: int  # candidates in a task
    out: Reals
    weights: Reals  # if given, add up weighted noise in the center instead of writing `out`


@Kernel
def sample(job: DrawJob, thread: int, ticket: Any) -> int:
    spans = -(-job.n_params // job.span)
    while True:
        task = fetch_add(ticket, 1)
        if task >= -(-job.members // job.group) * spans:
            return 0
        leader, first = task // spans * job.group, task % spans * job.span
        stop = min(first + job.span, job.n_params)
        for k in range(leader, min(leader + job.group, job.members)):
            if job.weights:
                add_weighted_noise(job.noise, job.weights, k, first, stop)
            else:
                draw(job.out + k * job.n_params, job.noise, job.start + k, first, stop)


class ScanJob(NamedTuple):
    values: Reals
    size: int
    span: int
    ends: Doubles  # for each span, its lowest and its highest value


@Kernel
def scan(job: ScanJob, thread: int, ticket: Any) -> int:
    while True:
        task = fetch_add(ticket, 1)
        first = task * job.span
        if first >= job.size:
            return 0
        low, high = extremes(job.values + first, min(job.span, job.size - first))
        job.ends[2 * task], job.ends[2 * task + 1] = low, high
