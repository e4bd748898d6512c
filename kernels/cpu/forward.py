"""The forward kernel: the outputs of one network, or of several members, for rows of X."""

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import kernel
from numbann.kernels.cpu.passes.block import Features, Plan, use_data
from numbann.kernels.cpu.passes.forward import forward_rows, merge_layers
from numbann.kernels.cpu.passes.workers import Job, claim_task, end_worker, start_worker
from numbann.kernels.records import Bytes, Reals, record


@record
class ForwardJob(Job):
    """A task is one group of members on one segment of the rows."""

    plan: Plan
    features: Features
    member_bytes: int  # from one member's rows of X to the next one's; 0 if they share them
    members: int
    group: int
    rows: int
    segment_rows: int
    segments: int


@kernel
@njit(parallel=True)
def forward(job: ForwardJob, scratch: Bytes, params: Reals, X: Bytes, out: Reals) -> None:
    """`params` is members x parameters, and `out` members x rows x outputs."""
    plan = job.plan
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        merged_member = -1
        while claim_task(job, block):
            leader, start = (
                block.task // job.segments * job.group,
                block.task % job.segments * job.segment_rows,
            )
            stop = min(start + job.segment_rows, job.rows)
            for member in range(leader, min(leader + job.group, job.members)):
                use_data(block, plan, job.features, X + member * job.member_bytes, None, None)
                if member != merged_member:
                    merge_layers(
                        block, params + member * plan.n_params, block.values + plan.n_values
                    )
                    merged_member = member
                forward_rows(block, start, stop, out + member * job.rows * plan.n_outputs)
        end_worker(job, block)
