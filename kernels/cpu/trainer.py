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
from numbann.kernels.cpu.board import BOARD, MOST_TASKS
from numbann.kernels.cpu.launcher import launch, thread_count
from numbann.kernels.cpu.plans import Use, line_step, make_plan, round_up
from numbann.kernels.cpu.randomness import TWISTER_WORDS
from numbann.kernels.cpu.scratch import make_scratch
from numbann.kernels.cpu.train import Course, Cuts, train
from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array, Model, aligned_empty
from numbann.kernels.operands import Data
from numbann.kernels.run import HISTORY, NO_UPDATE, STATE, Run, new_record

SHARD_WORK = 30_000  # the fewest multiply-adds of a forward pass that are worth a task
SHARD_ROWS = 128  # beyond two shards, the fewest rows that repay another copy of the gradient
MOST_SHARDS = 8
SHARDED_PARAMS = 2**21  # beyond two shards, the most in all their gradients
PART_PARAMS = 1024  # the fewest that are worth a task
STRETCH_WORK = 5e8

GRADIENT_ONLY = new_record({"rule": NO_UPDATE}).tobytes()  # NumPy copies a record slowly
NO_HISTORY = np.empty((0, len(HISTORY)))


class Sizing(NamedTuple):
    cuts: Cuts
    scratch: int  # bytes
    tasks: int  # the most that a phase has


def power_of_two_up_to(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def shape_of(data: Data | None, rows: int | None = None) -> tuple[int, int | None]:
    return (0, None) if data is None else (rows or data.size, nonzeros_per_row(data.X))


@lru_cache(maxsize=64)
def cut_up(
    model: Model, batch: tuple[int, int | None], validation: tuple[int, int | None], dropout: bool
) -> Sizing:
    """`batch` and `validation` are what `shape_of` gives."""
    (rows, nonzeros), count = batch, model.n_params
    cost = row_cost(model.layers, nonzeros)
    by_rows = max(min(2, rows // 16), rows // SHARD_ROWS)
    by_size = rows * cost // (4 * count)  # below the others only for sparse rows
    most = min(MOST_SHARDS, max(2, SHARDED_PARAMS // count))
    shards = power_of_two_up_to(min(most, by_rows, by_size, rows * cost // SHARD_WORK))
    parts = power_of_two_up_to(min(count // PART_PARAMS, MOST_TASKS, max(shards, count // 2**16)))
    plan = make_plan(model, Use(-(-rows // shards), nonzeros is not None, 0, True, dropout))
    stretch = round_up(int(STRETCH_WORK / cost) + 1, shards * round_up(plan.capacity, 16))
    checking, checks = plan, 0
    if validation[0]:
        checks = power_of_two_up_to(min(MOST_TASKS, validation[0] * cost // (4 * SHARD_WORK)))
        checking = make_plan(model, Use(-(-validation[0] // checks), validation[1] is not None))
    is_weight, step = np.append(model.is_weight, np.zeros(16, bool)), line_step(count, model.dtype)
    cuts = Cuts(Course(plan, shards), Course(checking, checks), stretch, parts, is_weight, step)
    scratch = max(plan.size, checking.size) * model.dtype.itemsize
    return Sizing(cuts, scratch, max(shards, parts, checks))


def workspace(model: Model, cuts: Cuts) -> tuple[Array, Array]:
    """The shards' gradients and the board, which last from one call of the kernel to the next."""
    gradients = aligned_empty(cuts.training.shards * cuts.shard_step, model.dtype)
    return gradients, np.zeros(BOARD, np.int64)


class Member:
    def __init__(self, run: Run) -> None:
        state, data = run.state, run.data
        batch, dropout = shape_of(data, int(state["batch_size"])), bool(state["drop_threshold"])
        self.run, self.sizing = run, cut_up(run.model, batch, shape_of(run.validation), dropout)
        self.gradients, self.board = workspace(run.model, self.sizing.cuts)
        self.moments = aligned_empty(2 * self.sizing.cuts.shard_step, run.model.dtype).reshape(
            2, -1
        )
        self.moments[:, : len(run.params)] = run.moments
        self.twister = None
        if run.shuffler is not None and state["shuffle"]:
            self.shuffler_state: Any = run.shuffler.get_state(legacy=False)
            self.twister = np.empty(TWISTER_WORDS + 1, np.int64)
            self.twister[:-1] = self.shuffler_state["state"]["key"]
            self.twister[-1] = self.shuffler_state["state"]["pos"]
        elif state["shuffle"]:
            data = data._replace(rows=np.empty(data.size, np.int32))
        self.tables = tables.table(data), tables.table(run.validation)

    def job(self, scratch: Any, team: int, budget: int) -> tuple[Any, Any]:
        """The kernel, and the fields of its `TrainJob`."""
        run = self.run
        return train[run.model.dtype], (
            (self.sizing.cuts, scratch, self.board, self.board, team, budget),
            (run.params, self.moments, self.gradients, run.best),
            *self.tables,
            (self.twister, run.data.rows, run.rates, len(run.rates) - 1, run.error_weights),
            run.record,
            run.history,
        )

    def close(self) -> None:
        self.run.moments[...] = self.moments[:, : len(self.run.params)]
        if self.twister is not None and self.run.shuffler is not None:
            words = self.twister.tolist()
            self.shuffler_state["state"] = {"key": words[:-1], "pos": words[-1]}
            self.run.shuffler.set_state(self.shuffler_state)


class CpuTrainer(Trainer):
    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        # The costliest go first, so that the cheap ones fill the threads' last gaps.
        self.members = sorted(map(Member, runs), key=lambda member: -member.run.row_cost)

    def advance(self, rows: int) -> None:
        members = [member for member in self.members if member.run.running]
        work, tasks, size = 0.0, 0, 0
        for member in members:
            work += member.run.row_cost * min(rows, member.run.rows_left)
            tasks, size = tasks + member.sizing.tasks, max(size, member.sizing.scratch)
        threads = thread_count(work, tasks)
        scratch, team = make_scratch(size, threads), -(-threads // len(members))
        launch([member.job(scratch, team, rows) for member in members], threads)

    def close(self) -> None:
        for member in self.members:
            member.close()


def mean_gradient(model: Model, params: Array, data: Data) -> tuple[float, Array, int]:
    """One full batch without its update: the loss, the gradient and the blocks of X not finite."""
    rows, total, record = (
        data.size,
        data.total_weight,
        np.frombuffer(bytearray(GRADIENT_ONLY), STATE),
    )
    state = record[0]
    state["rows"] = state["batch_size"] = rows
    state["mean_weight"] = total / rows
    cost = 3 * row_cost(model.layers, nonzeros_per_row(data.X))
    cuts, size, _ = cut_up(model, shape_of(data), shape_of(None), False)
    (gradients, board), threads = (
        workspace(model, cuts),
        thread_count(rows * cost, cuts.training.shards),
    )
    job = (
        (cuts, make_scratch(size, threads), board, board, threads, 1),
        (params, None, gradients, None),
        tables.table(data),
        tables.table(None),
        (None, None, None, 0, None),
        record,
        NO_HISTORY,
    )
    for _ in range(0, rows, cuts.stretch):  # between stretches, Python sees Ctrl-C
        faults = train.run(model.dtype, job, threads)
    gradient = gradients[: len(params)]
    gradient = gradient.copy() if cuts.training.shards > 1 else gradient
    return float(state["loss_sum"]) / total, gradient, faults
