"""The forward kernel: the outputs of one network, or of several members, for rows of X."""

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import by_address, kernel
from numbann.kernels.cpu.passes.block import Block, use_data
from numbann.kernels.cpu.passes.candidates import (
    CandidatesJob,
    members_of,
    merge_group,
    share_first_layer,
    use_candidate,
)
from numbann.kernels.cpu.passes.forward import (
    forward_pass,
    forward_rows,
    load_inputs,
    write_outputs,
)
from numbann.kernels.cpu.passes.workers import claim_task, end_worker, start_worker
from numbann.kernels.cpu.vector.copying import only_if
from numbann.kernels.records import Bytes, Reals, record


@record
class ForwardJob(CandidatesJob):
    """A task is one group of members on one segment of the rows."""

    shares_blocks: bool  # each block is loaded once for the whole group
    prefetches: bool  # the next member's parameters, which would come from memory
    member_bytes: int  # from one member's rows of X to the next one's; 0 if they share them
    segment_rows: int
    segments: int


@kernel
@njit(parallel=True)
def forward(job: ForwardJob, scratch: Bytes, params: Reals, X: Bytes, out: Reals) -> None:
    """`params` is members x parameters, and `out` members x rows x outputs."""
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        use_data(block, job.plan, job.features, X, None, None)
        prepared = -1
        while claim_task(job, block):
            leader, segment = block.task // job.segments * job.group, block.task % job.segments
            if leader != prepared:
                merge_group(job, block, params, leader)
                prepared = leader
            forward_group(job, block, params, X, leader, segment * job.segment_rows, out)
        end_worker(job, block)


@by_address
def forward_group(
    job: ForwardJob, block: Block, params: Reals, X: Bytes, leader: int, start: int, out: Reals
) -> None:
    stop, outputs = min(start + job.segment_rows, job.rows), job.plan.n_outputs
    if not job.shares_blocks:
        for member in range(members_of(job, leader)):
            use_candidate(job, block, params, leader, member)
            block.X = X + (leader + member) * job.member_bytes
            has_next = job.prefetches and leader + member + 1 < job.candidates
            block.next_params = only_if(has_next, block.params + job.plan.n_params)
            forward_rows(block, start, stop, out + (leader + member) * job.rows * outputs)
        return
    for first in range(start, stop, job.plan.capacity):
        load_inputs(block, first, stop)
        share_first_layer(job, block, params, leader)
        for member in range(members_of(job, leader)):
            use_candidate(job, block, params, leader, member)
            forward_pass(block)
            write_outputs(block, out + ((leader + member) * job.rows + first) * outputs)
