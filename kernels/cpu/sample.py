"""The kernels on drawn candidates that need no rows: writing them out, and evolution's step."""

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import kernel
from numbann.kernels.cpu.passes.workers import Job, claim_task, end_worker, start_worker
from numbann.kernels.cpu.vector.draws import Noise, draw, weigh_noise
from numbann.kernels.cpu.vector.update import scaled_adam
from numbann.kernels.records import Bytes, Reals, record
from numbann.kernels.steps import Coefficients


@record
class SampleJob(Job):
    """A task is one group of candidates on one span of the parameters."""

    candidates: int
    group: int
    n_params: int
    span: int  # a multiple of 4 * GROUP
    spans: int


@kernel
@njit(parallel=True)
def sample(
    job: SampleJob, scratch: Bytes, center: Reals, scale: Reals, noise: Noise, out: Reals
) -> None:
    """`out` is candidates x parameters."""
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        while claim_task(job, block):
            leader, first = block.task // job.spans * job.group, block.task % job.spans * job.span
            stop = min(first + job.span, job.n_params)
            for k in range(leader, min(leader + job.group, job.candidates)):
                draw(out + k * job.n_params, None, center, scale, noise, k, first, stop)
        end_worker(job, block)


@kernel
@njit(parallel=True)
def move_center(
    job: SampleJob,
    scratch: Bytes,
    center: Reals,
    scale: Reals,
    noise: Noise,
    weights: Reals,
    moments: Reals,
    step: Coefficients,
) -> None:
    """See `Backend.move_center`. All the candidates are one group."""
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        while claim_task(job, block):
            first = block.task * job.span
            count = min(job.span, job.n_params - first)
            weigh_noise(block.values, noise, weights, job.candidates, first, count)
            mean, square = moments + first, moments + (job.n_params + first)
            scaled_adam(center + first, scale + first, block.values, mean, square, step, count)
        end_worker(job, block)
