"""The forward kernel: the outputs of one network, or of several members, for rows of X."""

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import kernel
from numbann.kernels.cpu.passes.block import Features, Plan, use_data
from numbann.kernels.cpu.passes.forward import (
    fold,
    forward_pass,
    load_inputs,
    write_outputs,
)
from numbann.kernels.cpu.passes.workers import Job, claim_task, start_worker
from numbann.kernels.records import Bytes, Reals, record


@record
class ForwardJob(Job):
    """A task is one member on one segment of the rows."""

    plan: Plan
    features: Features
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
        use_data(block, job.plan, job.features, X, None, None)
        folded_member = -1
        while claim_task(job, block):
            member, start = block.task // job.segments, block.task % job.segments * job.segment_rows
            stop = min(start + job.segment_rows, job.rows)
            if member != folded_member:
                fold(block, params + member * plan.n_params, block.values + plan.n_values)
                folded_member = member
            for first in range(start, stop, plan.capacity):
                load_inputs(block, first, stop)
                forward_pass(block)
                write_outputs(block, out + (member * job.rows + first) * plan.n_outputs)
