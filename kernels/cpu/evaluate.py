"""The evaluate kernel: the loss and the accuracy of many candidates, on all rows.

A candidate's sums are kept apart for each segment of the rows, so that they do not depend on which
others are in its group.
"""

import math

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import by_address, kernel
from numbann.kernels.cpu.passes.block import Block, use_data
from numbann.kernels.cpu.passes.candidates import (
    CandidatesJob,
    leader_of,
    members_of,
    prepare_group,
    share_first_layer,
    use_candidate,
)
from numbann.kernels.cpu.passes.forward import forward_pass, load_inputs, load_targets, score
from numbann.kernels.cpu.passes.workers import claim_task, end_worker, start_worker
from numbann.kernels.cpu.vector.draws import Noise
from numbann.kernels.records import Bytes, Doubles, Reals, record


@record
class EvaluateJob(CandidatesJob):
    """A task is one group of candidates on one span of the rows."""

    segment_rows: int
    segments: int
    span_rows: int  # whole segments
    spans: int
    classifies: bool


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
    scores: Doubles,
) -> None:
    """`scores` is segments x 2 x candidates. Its first segment ends as losses and accuracies."""
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        use_data(block, job.plan, job.features, X, y, weight)
        prepared = -1
        while claim_task(job, block):
            leader, span = leader_of(job, block.task // job.spans), block.task % job.spans
            if leader != prepared:
                prepare_group(job, block, center, scale, noise, leader)
                prepared = leader
            score_group(job, block, center, leader, span * job.span_rows, scores)
        end_worker(job, block)
    take_means(job, scores, total_weight)


@by_address
def score_group(
    job: EvaluateJob, block: Block, center: Reals, leader: int, start: int, scores: Doubles
) -> None:
    """Write the members' sums for each segment of the span that starts at this row."""
    stop = min(start + job.span_rows, job.rows)
    for first in range(start, stop, job.plan.capacity):
        load_inputs(block, first, stop)
        load_targets(block)
        share_first_layer(job, block, center, leader)
        segment, starts_segment = first // job.segment_rows, first % job.segment_rows == 0
        losses = scores + (2 * segment * job.candidates + leader)
        rights = losses + job.candidates
        for member in range(members_of(job, leader)):
            use_candidate(job, block, center, leader, member)
            forward_pass(block)
            loss, right = score(block)
            losses[member] = loss if starts_segment else losses[member] + loss
            rights[member] = right if starts_segment else rights[member] + right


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
