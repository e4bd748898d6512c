"""The screen kernel: which candidates a few random rows show to be worse than the best so far.

The rule is in `kernels/betting.py`.
"""

from numba import njit, prange

from numbann.kernels.betting import STAKES, break_even, cannot_win
from numbann.kernels.cpu.compiling.decorators import by_address, kernel, share
from numbann.kernels.cpu.passes.block import Block, logits_of, use_data
from numbann.kernels.cpu.passes.candidates import (
    CandidatesJob,
    members_of,
    prepare_group,
    share_first_layer,
    slot_of,
    use_candidate,
)
from numbann.kernels.cpu.passes.forward import forward_pass, load_inputs, load_targets
from numbann.kernels.cpu.passes.workers import as_doubles, claim_task, end_worker, start_worker
from numbann.kernels.cpu.vector.draws import Noise
from numbann.kernels.cpu.vector.heads import bet_on_losses
from numbann.kernels.records import Bytes, Indices, Reals, record

BET_ROWS = 64  # between two looks at the wealth, at first: fewer would not fill a tile
N_STAKES = len(STAKES)
FIRST_WEALTH = 1 / N_STAKES  # under each
# A candidate on which every stake has lost after k rows would need about this many times k to be
# dropped. Once that is all the rows, it had better be scored in full at once.
PATIENCE = 32
ACCOUNT_SIZE = 1 + N_STAKES  # a member's total so far, and its wealth under each stake

share(break_even, cannot_win)


@record
class ScreenJob(CandidatesJob):
    """A task is one group of candidates. After its slots, a worker has their accounts."""

    sampled_rows: int  # the most that a candidate is read on
    population: int  # see `RowSample`
    bet: int  # the address of the head's routine


@kernel
@njit(parallel=True)
def screen(
    job: ScreenJob,
    scratch: Bytes,
    center: Reals,
    scale: Reals,
    noise: Noise,
    X: Bytes,
    y: Reals,
    weight: Reals,
    order: Indices,
    best_total: float,
    risk: float,
    survives: Bytes,
) -> None:
    """`order` has the sampled rows. `survives` gets a flag for each candidate."""
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        use_data(block, job.plan, job.features, X, y, weight)
        while claim_task(job, block):
            leader = block.task * job.group
            prepare_group(job, block, center, scale, noise, leader)
            screen_group(job, block, center, leader, order, best_total, risk, survives + leader)
        end_worker(job, block)


@by_address
def screen_group(
    job: ScreenJob,
    block: Block,
    center: Reals,
    leader: int,
    order: Indices,
    best_total: float,
    risk: float,
    survives: Bytes,
) -> None:
    members, accounts = members_of(job, leader), as_doubles(slot_of(job, block, job.group))
    for member in range(members):
        accounts[member * ACCOUNT_SIZE] = 0
        for stake in range(N_STAKES):
            accounts[member * ACCOUNT_SIZE + 1 + stake] = FIRST_WEALTH
        survives[member] = True
    block.order = order
    block.order_end = job.sampled_rows

    undecided, done = (1 << members) - 1, 0  # a bit for each member
    while undecided and done < job.sampled_rows:
        step = BET_ROWS * (1 + done // (8 * BET_ROWS))  # reads at most an eighth too many
        load_inputs(block, done, min(done + step, job.sampled_rows))
        load_targets(block)
        share_first_layer(job, block, center, leader)
        may_give_up = (done + block.count) * PATIENCE >= job.rows
        for member in range(members):
            if not undecided >> member & 1:
                continue
            use_candidate(job, block, center, leader, member)
            forward_pass(block)
            account = accounts + member * ACCOUNT_SIZE
            mean = break_even(best_total, account[0], job.population - done)
            loss, wealth = bet_on_losses(job.bet, logits_of(block), mean, account + 1)
            account[0] += loss
            if cannot_win(best_total, account[0], wealth, risk):
                survives[member] = False
                undecided ^= 1 << member
            elif may_give_up and not wealth >= FIRST_WEALTH:  # or it is NaN
                undecided ^= 1 << member
        done += block.count
