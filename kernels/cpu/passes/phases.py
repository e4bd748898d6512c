"""One task of each phase of training: a range of the rows, or of the parameters."""

from numbann.kernels import steps
from numbann.kernels.cpu.compiling.decorators import by_address, inlined, share
from numbann.kernels.cpu.passes.backward import sum_gradient
from numbann.kernels.cpu.passes.block import Block, Plan, logits_of, use_data
from numbann.kernels.cpu.passes.forward import (
    forward_pass,
    forward_rows,
    load_inputs,
    load_targets,
    score,
)
from numbann.kernels.cpu.passes.member import Dataset, Member
from numbann.kernels.cpu.vector.draws import Order, permute, stream_key
from numbann.kernels.cpu.vector.heads import apply_output, weigh_errors
from numbann.kernels.cpu.vector.update import Parameters, update
from numbann.kernels.generator import ORDER
from numbann.kernels.records import Reals

SHUFFLE, PREDICT, GRADIENT, UPDATE, VALIDATE = range(5)

share(
    steps.batch_rows,
    steps.validation_budget,
    steps.bias_correction,
    steps.step_coefficients,
    steps.accept_step,
    steps.count_stalls,
    steps.is_guessing,
    steps.follow_watched,
    steps.close_epoch,
)


@inlined
def gradient_of(member: Member, shard: int) -> Reals:
    return member.vectors + (2 + shard) * member.split.shard_stride


@inlined
def old_values(member: Member, task: int) -> Reals:
    """Where a task of an update keeps them: over the gradient that its worker likely wrote."""
    shard = task * member.phase.batch_shards // member.split.update_tasks if task else 0
    return gradient_of(member, shard)


@by_address
def shuffle_task(member: Member, start: int, stop: int) -> None:
    """Write the rows at a range of the epoch's positions."""
    settings, order = member.settings, member.training.order
    key = stream_key(
        ORDER, settings.earlier_epochs + member.state.epoch, settings.key0, settings.key1
    )
    permute(order, Order(key, settings.grid_bits, settings.grid_lines, settings.rows), start, stop)
    if member.subset:
        for position in range(start, stop):
            order[position] = member.subset[order[position]]


@inlined
def use_member(block: Block, member: Member, plan: Plan, data: Dataset) -> None:
    use_data(block, plan, data.features, data.X, data.y, data.weight)
    block.order = data.order
    block.order_end = data.rows
    block.params = member.params


@inlined
def use_batch(block: Block, member: Member) -> None:
    use_member(block, member, member.split.plan, member.training)
    block.batch_start = member.state.position
    block.drop_threshold = member.settings.drop_threshold
    if block.drop_threshold:
        block.drop_key = member.phase.drop_key
        block.keep_scale = 1 / (1 - member.settings.dropout)


@by_address
def outputs_task(member: Member, block: Block, start: int, stop: int) -> None:
    """Write the outputs of a range of the batch, under the step's dropout."""
    use_batch(block, member)
    forward_rows(block, start, stop, member.outputs + -block.batch_start * block.plan.n_outputs)


@by_address
def gradient_task(member: Member, block: Block, shard: int, start: int, stop: int) -> float:
    """Add a range of the batch to one shard's gradient, and return its loss."""
    split = member.split
    use_batch(block, member)
    own, fresh = shard * split.shard_stride, member.phase.batch_done == 0
    total = member.totals + own * split.has_totals  # a null pointer stays null
    return sum_gradient(block, start, stop, gradient_of(member, shard), total, fresh)


@by_address
def update_task(member: Member, task: int, start: int, stop: int) -> float:
    """Step a range of the parameters. Returns the sum of its old weights' squares, or NaN."""
    shards, stride = member.phase.batch_shards, member.split.shard_stride
    if member.totals:
        for shard in range(shards):
            for k in range(shard * stride + start, shard * stride + stop):
                gradient_of(member, 0)[k] = member.totals[k]
    parameters = Parameters(
        member.params,
        member.vectors,
        member.vectors + stride,
        gradient_of(member, 0),
        old_values(member, task),
        member.is_weight,
        shards,
        stride,
    )
    squares: float = update(parameters, member.settings, member.phase.step, start, stop)
    return squares


@by_address
def validation_task(member: Member, block: Block, start: int, stop: int) -> tuple[float, float]:
    """Sum the loss of a range of the validation rows, and the rows right or the squared errors."""
    use_member(block, member, member.split.validation_plan, member.validation)
    plan, loss, tally = block.plan, 0.0, 0.0
    for first in range(start, stop, plan.capacity):
        load_inputs(block, first, stop)
        load_targets(block)
        forward_pass(block)
        block_loss, block_tally = score(block)
        if member.error_weights:
            if plan.output:
                apply_output(plan.output, logits_of(block))
            block_tally = weigh_errors(logits_of(block), member.error_weights)
        loss += block_loss
        tally += block_tally
    return loss, tally
