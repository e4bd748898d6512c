"""The gradient kernel: the mean loss of some rows, and its gradient."""

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import by_address, kernel
from numbann.kernels.cpu.passes.backward import sum_gradient
from numbann.kernels.cpu.passes.block import Block, Features, Plan, use_data
from numbann.kernels.cpu.passes.workers import Job, claim_task, end_worker, start_worker
from numbann.kernels.records import Bytes, Doubles, Reals, record


@record
class GradientJob(Job):
    """A task is one shard's part of one chunk of the rows, and a launch is one chunk.

    Each shard has a gradient of its own, so its sum does not depend on which workers add to it.
    """

    plan: Plan
    features: Features
    rows: int
    shards: int
    shard_rows: int  # of each chunk
    shard_stride: int  # from one shard's gradient to the next
    has_totals: bool  # see `sum_gradient`


@kernel
@njit(parallel=True)
def gradient(
    job: GradientJob,
    scratch: Bytes,
    params: Reals,
    X: Bytes,
    y: Reals,
    weight: Reals,
    total_weight: float,
    gradients: Reals,
    totals: Doubles,
    losses: Doubles,
    d_inputs: Reals,
) -> None:
    """`gradients`, and `totals` unless it is null, are shards x `shard_stride`.

    The first of `losses` ends as the mean loss, and the first of `gradients` as its gradient.
    Unless it is null, `d_inputs` receives the gradient of the summed loss at X.
    """
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        use_data(block, job.plan, job.features, X, y, weight)
        while claim_task(job, block):
            add_to_shard(job, block, params, gradients, totals, losses, d_inputs)
        end_worker(job, block)
    take_mean(job, total_weight, gradients, totals, losses)


@by_address
def add_to_shard(
    job: GradientJob,
    block: Block,
    params: Reals,
    gradients: Reals,
    totals: Doubles,
    losses: Doubles,
    d_inputs: Reals,
) -> None:
    task = block.task
    shard, fresh, start = task % job.shards, task < job.shards, task * job.shard_rows
    stop, own = min(start + job.shard_rows, job.rows), shard * job.shard_stride
    block.params = params
    block.d_inputs = d_inputs
    total = totals + own * job.has_totals  # a null pointer stays null
    loss = sum_gradient(block, start, stop, gradients + own, total, fresh)
    losses[shard] = loss if fresh else losses[shard] + loss


@by_address
def take_mean(
    job: GradientJob, total_weight: float, gradients: Reals, totals: Doubles, losses: Doubles
) -> None:
    """Once the last launch is done."""
    if 0 < job.stop_task < job.tasks:
        return
    size = job.plan.n_params
    for shard in range(1, job.shards):
        losses[0] += losses[shard]
        own = shard * job.shard_stride
        if job.has_totals:
            for k in range(size):
                totals[k] += totals[own + k]
        else:
            for k in range(size):
                gradients[k] += gradients[own + k]
    losses[0] /= total_weight
    scale = 1 / total_weight
    for k in range(size):
        gradients[k] = scale * (totals[k] if job.has_totals else gradients[k])
