"""The evaluate kernel: the loss and the accuracy of many candidates, as a random search needs them.

Candidates go in groups, whose members share each block of rows that is loaded. A candidate's sums
are kept apart for each segment of the rows, so that they do not depend on the grouping.
"""

import math

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import by_address, inlined, kernel
from numbann.kernels.cpu.passes.block import (
    NOWHERE,
    Block,
    Features,
    Plan,
    locate,
    units_at,
    use_data,
)
from numbann.kernels.cpu.passes.forward import fold, forward_pass, load_inputs, load_targets, score
from numbann.kernels.cpu.passes.workers import Job, as_doubles, claim_task, start_worker
from numbann.kernels.cpu.vector.copying import only_if
from numbann.kernels.cpu.vector.draws import Noise, draw
from numbann.kernels.cpu.vector.tiles import STORE, Product, View, multiply
from numbann.kernels.records import Bytes, Doubles, Reals, record

# A sum that is larger by this factor is larger in any order of adding up.
ROUNDING_MARGIN = 1 + 1e-6


@record
class EvaluateJob(Job):
    """A task is one group of candidates on one span of the rows."""

    plan: Plan
    features: Features
    rows: int
    segment_rows: int
    segments: int
    span_rows: int  # whole segments
    spans: int
    candidates: int
    group: int  # candidates in each
    classifies: bool

    # After its block's values, a worker has a slot for each candidate of a group, and then
    # their sums so far.
    slot_size: int
    slot_folded: int  # the offset of its folded values, which follow its draw if it is drawn
    slot_first_z: int  # that of its first layer's z, or NOWHERE if each does its own first layer


@kernel
@njit(parallel=True)
def evaluate(
    job: EvaluateJob,
    scratch: Bytes,
    center: Reals,
    scale: Reals,
    noise: Noise,
    X: Bytes,
    y: Reals,
    weight: Reals,
    total_weight: float,
    bar: float,
    scores: Doubles,
) -> None:
    """The candidates are `center + scale * noise`, or if `scale` is null, the rows of `center`.

    `scores` is segments x 2 x candidates. Its first segment ends as the losses and the accuracies.
    For `bar`, see `Backend.evaluate_contenders`; NaN has every candidate scored in full.
    """
    plan = job.plan
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        use_data(block, plan, job.features, X, y, weight)
        slots, drawn_group, best_sum = block.values + plan.n_values, -1, bar * total_weight
        while claim_task(job, block):
            group, start = block.task // job.spans, block.task % job.spans * job.span_rows
            stop = min(start + job.span_rows, job.rows)
            first_member = group * job.group
            members = min(job.group, job.candidates - first_member)
            params = slots if scale else center + first_member * plan.n_params
            stride = job.slot_size if scale else plan.n_params

            if group != drawn_group:
                for k in range(members):
                    own, folded = params + k * stride, slots + (k * job.slot_size + job.slot_folded)
                    if scale:
                        draw(own, center, scale, noise, first_member + k, 0, plan.n_params)
                    if plan.n_folds:
                        fold(block, own, folded)
                drawn_group = group

            for first in range(start, stop, plan.capacity):
                load_inputs(block, first, stop)
                load_targets(block)
                score_group(job, block, params, stride, members, scores + first_member, best_sum)
            # A worker's tasks come in order, so its later candidates have these ones to beat.
            best_sum = lowest_sum(job, block, params, stride, members, best_sum)
    take_means(job, scores, total_weight)


@inlined
def sums_so_far(job: EvaluateJob, block: Block) -> Doubles:
    """For each member of the group, its loss over the task's rows up to the block."""
    return as_doubles(block.values + (block.plan.n_values + job.group * job.slot_size))


@by_address
def first_layers(job: EvaluateJob, block: Block, stride: int, members: int) -> None:
    """The first layer's z of a whole group, when that of one candidate is too narrow for a tile."""
    plan, layer = block.plan, block.plan.layers[0]
    w, z = locate(block, layer.weights), block.values + (plan.n_values + job.slot_first_z)
    w_stride = stride if layer.weights < plan.n_params else job.slot_size
    x, rows = units_at(block, 0), (block.count + plan.row_multiple - 1) & -plan.row_multiple
    for unit in range(layer.fan_out):
        of_unit = View(z + unit * plan.unit_stride, job.slot_size, 1)  # members x rows
        weights = View(w + unit, w_stride, layer.weight_stride)  # members x fan_in
        bias = View(only_if(plan.bias, w + unit + layer.fan_in * layer.weight_stride), w_stride, 0)
        multiply(Product(of_unit, weights, x, members, rows, layer.fan_in, bias, STORE, None))


@by_address
def score_group(
    job: EvaluateJob,
    block: Block,
    params: Reals,
    stride: int,
    members: int,
    scores: Doubles,
    best_sum: float,
) -> None:
    """Add the loaded rows to the sums of candidates whose parameters lie `stride` apart.

    A candidate that has already passed `best_sum` is dropped: its loss becomes infinite.
    """
    segment, so_far = block.first // job.segment_rows, sums_so_far(job, block)
    starts_segment = block.first % job.segment_rows == 0
    starts_task = block.first % job.span_rows == 0
    losses = scores + 2 * segment * job.candidates
    rights = losses + job.candidates
    for k in range(members):
        slot = block.values + (block.plan.n_values + k * job.slot_size)
        block.params = params + k * stride
        block.folded = slot + job.slot_folded
        if job.slot_first_z != NOWHERE:
            if k == 0:
                first_layers(job, block, stride, members)
            block.first_z = slot + job.slot_first_z
        before, loss, right = 0.0 if starts_task else so_far[k], math.inf, 0.0
        if not before > best_sum * ROUNDING_MARGIN:
            forward_pass(block)
            loss, right = score(block)
        so_far[k] = before + loss
        losses[k] = loss if starts_segment else losses[k] + loss
        rights[k] = right if starts_segment else rights[k] + right


@by_address
def lowest_sum(
    job: EvaluateJob, block: Block, params: Reals, stride: int, members: int, best_sum: float
) -> float:
    """The lowest of `best_sum` and the loss sums of the group's finite candidates."""
    if job.spans > 1:  # the task has seen only some of the rows
        return best_sum
    so_far = sums_so_far(job, block)
    for k in range(members):
        if so_far[k] < best_sum:
            is_finite = True
            for index in range(k * stride, k * stride + block.plan.n_params):
                is_finite &= math.isfinite(params[index])
            best_sum = so_far[k] if is_finite else best_sum
    return best_sum


@by_address
def take_means(job: EvaluateJob, scores: Doubles, total_weight: float) -> None:
    """Turn the segments' sums into means. A regression or a NaN loss has no accuracy."""
    if 0 < job.stop_task < job.tasks:  # another launch follows
        return
    for k in range(job.candidates):
        loss = right = 0.0
        for segment in range(job.segments):
            loss += scores[2 * segment * job.candidates + k]
            right += scores[(2 * segment + 1) * job.candidates + k]
        scores[k] = loss / total_weight
        has_accuracy = job.classifies and not math.isnan(loss)
        scores[job.candidates + k] = right / total_weight if has_accuracy else math.nan
