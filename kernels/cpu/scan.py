"""The scan kernel: the extremes of a large array, with which input is checked."""

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import kernel
from numbann.kernels.cpu.passes.workers import Job, claim_task, end_worker, start_worker
from numbann.kernels.cpu.vector.copying import find_extremes
from numbann.kernels.records import Bytes, Doubles, Reals

SPAN = 2**16  # values in a task


@kernel
@njit(parallel=True)
def scan(job: Job, scratch: Bytes, values: Reals, count: int, extremes: Doubles) -> None:
    """`extremes` is tasks x 2: each span's lowest and highest value."""
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        while claim_task(job, block):
            first = block.task * SPAN
            find_extremes(values + first, min(SPAN, count - first), extremes + 2 * block.task)
        end_worker(job, block)
