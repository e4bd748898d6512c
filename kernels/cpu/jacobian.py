"""The Jacobian kernel: the derivatives of each row's outputs by its inputs."""

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import kernel
from numbann.kernels.cpu.passes.block import Features, Plan, use_data
from numbann.kernels.cpu.passes.forward import load_inputs, merge_layers
from numbann.kernels.cpu.passes.jacobian import write_jacobian
from numbann.kernels.cpu.passes.workers import Job, claim_task, end_worker, start_worker
from numbann.kernels.records import Bytes, Reals, record


@record
class JacobianJob(Job):
    """A task is one segment of the rows. Any merged layers follow a block's values."""

    plan: Plan
    features: Features
    rows: int
    segment_rows: int


@kernel
@njit(parallel=True)
def jacobian(job: JacobianJob, scratch: Bytes, params: Reals, X: Bytes, out: Reals) -> None:
    """`out` is rows x outputs x inputs."""
    plan = job.plan
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        use_data(block, plan, job.features, X, None, None)
        merge_layers(block, params, block.values + plan.n_values)
        while claim_task(job, block):
            start = block.task * job.segment_rows
            stop = min(start + job.segment_rows, job.rows)
            for first in range(start, stop, plan.capacity):
                load_inputs(block, first, stop)
                write_jacobian(block, out + first * plan.n_outputs * plan.layers[0].fan_in)
        end_worker(job, block)
