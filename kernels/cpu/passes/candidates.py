"""A group of candidates in a worker's scratch, whose members share each block that is loaded."""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.passes.block import NOWHERE, Block, Features, Plan, locate, units_at
from numbann.kernels.cpu.passes.forward import merge_layers
from numbann.kernels.cpu.passes.workers import Job
from numbann.kernels.cpu.vector.copying import only_if
from numbann.kernels.cpu.vector.draws import Noise, draw
from numbann.kernels.cpu.vector.tiles import STORE, Product, View, multiply
from numbann.kernels.records import Reals, record


@record
class CandidatesJob(Job):
    """After its block's values, a worker has a slot for each member of a group."""

    plan: Plan
    features: Features
    rows: int
    candidates: int
    draws: bool  # the candidates are `center + scale * noise`, or else the rows of `center`
    group: int  # candidates in each
    paired: bool  # a group has whole pairs of mirrored candidates, which share their noise
    first_is_alone: bool  # ... so the first candidate, if it has no partner, is a group
    slot_size: int
    slot_merged: int  # the offset of its merged values, which follow its draw if it is drawn
    slot_first_z: int  # that of its first layer's z, or NOWHERE if each does its own first layer


@inlined
def slot_of(job: CandidatesJob, block: Block, member: int) -> Reals:
    return block.values + (job.plan.n_values + member * job.slot_size)


@inlined
def leader_of(job: CandidatesJob, group: int) -> int:
    """The first candidate of this group."""
    return max(0, (group - 1) * job.group + 1) if job.first_is_alone else group * job.group


@inlined
def members_of(job: CandidatesJob, leader: int) -> int:
    """In the group that starts with this candidate. The last one may be short."""
    return 1 if job.first_is_alone and leader == 0 else min(job.group, job.candidates - leader)


@inlined
def use_candidate(
    job: CandidatesJob, block: Block, center: Reals, leader: int, member: int
) -> None:
    slot = slot_of(job, block, member)
    block.params = slot if job.draws else center + (leader + member) * job.plan.n_params
    block.merged = slot + job.slot_merged
    if job.slot_first_z != NOWHERE:
        block.first_z = slot + job.slot_first_z


@by_address
def merge_group(job: CandidatesJob, block: Block, center: Reals, leader: int) -> None:
    if job.plan.n_merges:
        for member in range(members_of(job, leader)):
            use_candidate(job, block, center, leader, member)
            merge_layers(block, block.params, block.merged)


@by_address
def prepare_group(
    job: CandidatesJob, block: Block, center: Reals, scale: Reals, noise: Noise, leader: int
) -> None:
    """Draw its members, and merge their layers."""
    if job.draws:
        members = members_of(job, leader)
        for member in range(0, members, 2 if job.paired else 1):
            slot = slot_of(job, block, member)
            partner = only_if(job.paired and member + 1 < members, slot + job.slot_size)
            draw(slot, partner, center, scale, noise, leader + member, 0, job.plan.n_params)
    merge_group(job, block, center, leader)


@by_address
def share_first_layer(job: CandidatesJob, block: Block, center: Reals, leader: int) -> None:
    """The first layer's z of a whole group, if that of one candidate is too narrow for a tile."""
    if job.slot_first_z == NOWHERE:
        return
    use_candidate(job, block, center, leader, 0)
    plan, layer, members = block.plan, block.plan.layers[0], members_of(job, leader)
    w = locate(block, layer.weights)
    w_stride = job.slot_size if job.draws or layer.weights >= plan.n_params else plan.n_params
    x, rows = units_at(block, 0), (block.count + plan.row_multiple - 1) & -plan.row_multiple
    for unit in range(layer.fan_out):
        z = View(block.first_z + unit * plan.unit_stride, job.slot_size, 1)  # members x rows
        weights = View(w + unit, w_stride, layer.fan_out)  # members x fan_in
        bias = View(only_if(plan.bias, w + unit + layer.fan_in * layer.fan_out), w_stride, 0)
        multiply(Product(z, weights, x, members, rows, layer.fan_in, bias, STORE, None))
