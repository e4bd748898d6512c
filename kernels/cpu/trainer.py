"""Prepares runs for the training kernel, and decides how their work is cut up.

Every cut follows from a run's own shape, and none from the threads or from the other runs, so
neither changes a bit of its result.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cost import nonzeros_per_row, row_cost
from numbann.kernels.cpu import tables
from numbann.kernels.cpu.launcher import launch, thread_count
from numbann.kernels.cpu.plans import Plan, make_plan, round_up
from numbann.kernels.cpu.randomness import TWISTER_WORDS
from numbann.kernels.cpu.scratch import Scratch, make_scratch
from numbann.kernels.cpu.train import BOARD, MOST_TASKS, TrainJob, train
from numbann.kernels.cpu.update import Parameters
from numbann.kernels.folding import Folding
from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array, Model, aligned_empty
from numbann.kernels.operands import Sparse
from numbann.kernels.run import Run

SHARD_WORK = 30_000  # the fewest multiply-adds of a forward pass that are worth a task
SHARD_ROWS = 128  # beyond two shards, the fewest rows that repay another copy of the gradient
MOST_SHARDS = 8
PART_PARAMS = 1024  # the fewest that are worth a task
STRETCH_WORK = 5e8


class Cuts(NamedTuple):
    plan: Plan
    is_weight: Array
    shards: int
    stretch: int
    parts: int


def power_of_two_up_to(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


@lru_cache(maxsize=64)
def cut_up(model: Model, batch: int, row_cost: int, sparse: bool, dropout: bool) -> Cuts:
    count = model.n_params
    by_rows = max(min(2, batch // 16), batch // SHARD_ROWS)
    by_size = batch * row_cost // (4 * count)  # below the others only for sparse rows
    shards = power_of_two_up_to(min(MOST_SHARDS, by_rows, by_size, batch * row_cost // SHARD_WORK))
    parts = power_of_two_up_to(min(count // PART_PARAMS, MOST_TASKS, max(shards, count // 2**16)))
    unfolded = Folding((), model.layers, 0)
    plan = make_plan(model, unfolded, -(-batch // shards), sparse, True, dropout)
    stretch = round_up(int(STRETCH_WORK / row_cost) + 1, shards * round_up(plan.capacity, 16))
    return Cuts(plan, np.append(model.is_weight, np.zeros(16, bool)), shards, stretch, parts)


class Member:
    """A run, with the memory that lasts from one call of the kernel to the next."""

    def __init__(self, run: Run) -> None:
        model, state, X = run.model, run.state, run.data.X
        self.run, self.row_cost = run, row_cost(model.layers, nonzeros_per_row(X))
        sparse, dropout = type(X) is Sparse, bool(state["drop_threshold"])
        self.cuts = cut_up(model, int(state["batch_size"]), self.row_cost, sparse, dropout)
        step = round_up(model.n_params, 1024) + 16
        self.gradients = aligned_empty(self.cuts.shards * step, model.dtype).reshape(-1, step)
        self.board = aligned_empty(BOARD, np.dtype(np.int64))
        self.board[:] = 0
        self.table, self.validation = tables.table(run.data), tables.NO_TABLE
        if run.validation is not None:
            self.validation = tables.table(run.validation)
        work = self.validation.size * self.row_cost
        self.validation_shards = power_of_two_up_to(min(MOST_TASKS, work // (4 * SHARD_WORK)))
        self.twister = None
        if run.shuffler is not None and state["shuffle"]:
            self.shuffler_state: Any = run.shuffler.get_state(legacy=False)
            self.twister = np.empty(TWISTER_WORDS + 1, np.int64)
            self.twister[:-1] = self.shuffler_state["state"]["key"]
            self.twister[-1] = self.shuffler_state["state"]["pos"]

    def job(self, scratch: Scratch, team: int, budget: int) -> tuple[Any, TrainJob]:
        run, cuts, gradients = self.run, self.cuts, self.gradients
        mean, square = run.moments[0], run.moments[1]
        parameters = Parameters(
            run.params, mean, square, gradients, cuts.is_weight, len(run.params), gradients.shape[1]
        )
        return train[run.model.dtype], TrainJob(
            cuts.plan,
            scratch,
            parameters,
            self.table,
            self.validation,
            run.error_weights,
            run.best,
            run.record,
            run.history,
            run.rates,
            len(run.rates) - 1,
            self.twister,
            self.board,
            self.board,
            cuts.shards,
            cuts.stretch,
            cuts.parts,
            self.validation_shards,
            team,
            budget,
        )

    def close(self) -> None:
        if self.twister is not None and self.run.shuffler is not None:
            words = self.twister.tolist()
            self.shuffler_state["state"] = {"key": words[:-1], "pos": words[-1]}
            self.run.shuffler.set_state(self.shuffler_state)


class CpuTrainer(Trainer):
    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        # The costliest go first, so that the cheap ones fill the threads' last gaps.
        self.members = sorted(map(Member, runs), key=lambda member: -member.row_cost)

    def advance(self, rows: int) -> None:
        members = [member for member in self.members if member.run.running]
        work = sum(
            3 * max(m.row_cost, len(m.run.params) // 8) * min(rows, m.run.rows_left)
            for m in members
        )
        threads = thread_count(work, sum(max(m.cuts.shards, m.cuts.parts) for m in members))
        size = max(m.cuts.plan.size * m.run.params.itemsize for m in members)
        scratch, team = make_scratch(size, threads), -(-threads // len(members))
        launch([member.job(scratch, team, rows) for member in members], threads)

    def close(self) -> None:
        for member in self.members:
            member.close()
