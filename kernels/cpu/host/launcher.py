"""The one place where kernels start, on one thread or on many."""

from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np

from numbann.kernels.cpu.compiling.decorators import Kernel
from numbann.kernels.cpu.host import threads
from numbann.kernels.cpu.passes.block import Block
from numbann.kernels.cpu.passes.workers import WORKER_GAP, Job
from numbann.kernels.cpu.vector.target import CACHE_LINE
from numbann.kernels.interface import NonFiniteError

BYTES = np.dtype(np.uint8)
AnyJob = TypeVar("AnyJob", bound=Job)


def scratch_bytes(values: int, dtype: np.dtype[Any]) -> int:
    """For a worker's block with this many values, and for starting it on a cache line."""
    return CACHE_LINE + Block.size + values * dtype.itemsize


class Launcher(Generic[AnyJob]):
    """A kernel with a prepared job. Python threads may share one."""

    def __init__(self, kernel: Kernel, dtype: np.dtype[Any], job: AnyJob) -> None:
        self.kernel, self.dtype, self.job = kernel, dtype, job
        self.copy_job = type(job).from_buffer_copy
        # Even a large job compiles the serial form now, so that no later call waits for it.
        self.serial = kernel.serial(dtype)
        self.is_small = not threads.is_worth_sharing(job.work) and job.tasks_per_launch == job.tasks

    def run(self, *arguments: Any) -> None:
        """Do all the tasks. `arguments` are the kernel's, after the job and the scratch."""
        job = self.copy_job(self.job)
        if self.is_small:
            self.serial(job, np.empty(job.scratch_bytes, BYTES), *arguments)
        else:
            for first in range(0, job.tasks, job.tasks_per_launch):
                job.next_task, job.stop_task = first, min(first + job.tasks_per_launch, job.tasks)
                self.launch(job, arguments)
        if job.faults:
            raise NonFiniteError.of("X", self.dtype)

    def launch(self, job: Job, arguments: tuple[Any, ...]) -> None:
        """Do the job's range of tasks, on as many threads as it is worth."""
        tasks = job.stop_task - job.next_task
        work = job.work * tasks / job.tasks
        workers = threads.thread_count(work, tasks)
        if workers > 1:
            parallel = self.kernel.parallel(self.dtype)  # now, so that no later call waits for it
            workers = 1 if threads.congestion.holds_back(work) else workers
        job.workers, job.idle_workers = workers, 0
        scratch = np.empty(workers * (job.scratch_bytes + WORKER_GAP) - WORKER_GAP, BYTES)
        if workers == 1:
            self.serial(job, scratch, *arguments)
            return
        with threads.one_launch_at_a_time():
            start = perf_counter()
            parallel(job, scratch, *arguments)
            threads.congestion.note_launch(work, perf_counter() - start, job.idle_workers)
