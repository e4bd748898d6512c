"""Keeps runs on the device while they train. Those that can share a launch form a group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cuda import toolkit
from numbann.kernels.cuda.bookkeeping import COLUMNS, JOB, STATE
from numbann.kernels.cuda.launch import Launch, Workspace
from numbann.kernels.cuda.layout import LEAST_SHARE, Layout, ceiling, plan_layout
from numbann.kernels.cuda.matrices import DeviceMatrix, dense
from numbann.kernels.cuda.memory import ABSENT, Buffer, Pool, fitting, transfers
from numbann.kernels.cuda.train import (
    CYCLES,
    MOMENTS,
    PASSES,
    UPDATE,
    Training,
    train_shared,
    train_wide,
)
from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array
from numbann.kernels.records import Record
from numbann.kernels.run import Run
from numbann.kernels.steps import RUNNING

# Multiply-adds in the forward pass of a batch. One block trains on fewer in less time than the two
# launches take that a step needs when it is spread over blocks.
SPREAD_WORK = 3e6


class Member(NamedTuple):
    """One run, prepared for training."""

    run: Run
    layout: Layout
    parts: int  # the blocks that it can use

    @property
    def store_size(self) -> int:
        return (MOMENTS + 2 + (self.run.best is not None)) * self.layout.size

    def pack(self, store: Array) -> None:
        """Fill its part of a store of zeros: the moments, the parameters and any best ones."""
        run, lines, slots = self.run, store.reshape(-1, self.layout.size), self.layout.slots()
        lines[:MOMENTS, slots], lines[MOMENTS, slots] = run.moments, run.params
        if run.best is not None:
            lines[MOMENTS + 1, slots] = run.best

    def unpack(self, store: Array, job: np.void) -> None:
        run, lines, slots = self.run, store.reshape(-1, self.layout.size), self.layout.slots()
        run.params[:] = lines[MOMENTS + job["current"]].take(slots)
        run.moments[:] = lines[:MOMENTS].take(slots, axis=1)
        if run.best is not None:
            run.best[:] = lines[MOMENTS + job["kept"]].take(slots)


def plan_member(run: Run, company: int) -> Member:
    """Spread a large batch over the blocks that `company` runs would leave idle."""
    limits, batch = toolkit.limits(), run.settings.batch_size
    blocks = max(1, limits.blocks // company) if batch * run.model.n_params > SPREAD_WORK else 1
    share = min(batch, max(LEAST_SHARE, ceiling(batch, blocks)))
    if run.validation is not None:  # whose rows go through the same tiles
        share = max(share, min(run.validation.size, 2 * LEAST_SHARE))
    layout = plan_layout(run.model, share, True, limits)
    return Member(run, layout, min(blocks, ceiling(batch, layout.tile)))


def bytes_of(record: Record) -> Array:
    """A view, through which the record can be written."""
    return np.frombuffer(memoryview(record), np.uint8)


class Group:
    """Runs of one dtype, all wide or none, and all spread over blocks or none."""

    def __init__(self, members: list[Member]) -> None:
        self.members, self.runs = members, [member.run for member in members]
        self.dtype, wide = self.runs[0].model.dtype, members[0].layout.wide
        self.jobs = np.zeros(len(members), JOB)
        raw = self.jobs.view(np.uint8).reshape(len(members), -1)
        self.states, rest = raw[:, : STATE.itemsize], raw[:, STATE.itemsize :]
        settings = np.array([bytes_of(run.settings) for run in self.runs])
        rest[:, : settings.shape[1]] = settings
        self.in_flight = False
        self.ledger = ABSENT  # the jobs, the rates and the history, which travel together
        self.history_at = self.epochs_before = np.zeros(len(members), np.int64)  # as of `start`
        data = self.upload_data()
        store = self.upload_parameters()

        # What a block needs for itself decides how many go in a launch.
        limits = toolkit.limits()
        size = max(member.layout.size for member in members)
        space = max(4 * limits.threads, *(member.layout.space for member in members))
        parts = max(member.parts for member in members)
        blocks = fitting(len(members) * parts, (size + wide * space) * self.dtype.itemsize)
        parts = min(parts, blocks)
        self.wave = blocks // parts
        self.space = Workspace.reserve(self.dtype, space, wide, blocks)
        self.work = Training(
            phase=CYCLES,
            jobs=ABSENT,
            parts=parts,
            store=store,
            rates=ABSENT,
            history=ABSENT,
            gradients=Buffer.empty(blocks * size, self.dtype),
            gradient_size=size,
            sums=Buffer.empty(4 * blocks, np.float64),
            arrivals=Buffer.zeros(self.wave, np.int32),
            **data,
        )

    def upload_data(self) -> dict[str, Any]:
        pools = {name: Pool(self.dtype) for name in ("X", "validation_X", "targets")}
        pools |= {name: Pool(np.int32) for name in ("tables", "rows")}
        parameters = np.array([run.model.loss_parameter for run in self.runs])
        self.jobs["loss_parameter_at"] = pools["targets"].add(parameters) + np.arange(
            len(self.runs)
        )
        for job, (run, layout, _) in zip(self.jobs, self.members, strict=True):
            job["table_at"] = pools["tables"].add(layout.table)
            job["errors_at"] = pools["targets"].add(run.error_weights)
            for prefix, data in ("", run.data), ("validation_", run.validation):
                if data is not None:
                    X = data.X.values if isinstance(data.X, DeviceMatrix) else dense(data.X)
                    job[f"{prefix}x_at"] = pools[f"{prefix}X"].add(X)
                    job[f"{prefix}y_at"] = pools["targets"].add(data.y)
                    job[f"{prefix}weight_at"] = pools["targets"].add(data.weight)
                    job[f"{prefix}rows_at"] = pools["rows"].add(data.rows)
        return {name: pool.upload() for name, pool in pools.items()}

    def upload_parameters(self) -> Buffer:
        sizes = np.array([member.store_size for member in self.members])
        self.jobs["store_at"] = np.cumsum(sizes) - sizes
        self.jobs["kept"] = [-1 if run.best is None else 1 for run in self.runs]
        store = Buffer.empty(int(sizes.sum()), self.dtype)
        for part, places in self.store_parts(store):
            values = np.zeros(part.size, self.dtype)
            for index, place in places.items():
                self.members[index].pack(values[place])
            part.write(values)
        return store

    def store_parts(self, store: Buffer) -> Iterator[tuple[Buffer, dict[int, slice]]]:
        """The parts that go in one transfer each, and where each of a part's members lies in it."""
        sizes = [member.store_size for member in self.members]
        for joined in transfers(sizes, self.dtype):
            edges = list(accumulate(sizes[joined], initial=0))
            places = dict(enumerate(starmap(slice, pairwise(edges)), joined.start))
            yield store.part(int(self.jobs["store_at"][joined.start]), edges[-1]), places

    def launch(self, phase: int, first: int) -> Launch:
        count = min(self.wave, len(self.runs) - first)
        work = self.work._replace(phase=phase, jobs=self.work.jobs.part(first, count))
        return self.space.launch(train_shared, train_wide, count * work.parts, work)

    def send(self, history_size: int) -> None:
        """Upload the jobs and the rates, and leave room for the history after them."""
        words = self.jobs.view(np.float64)  # every field has 8 bytes
        sent = np.concatenate([words, *(run.rates for run in self.runs)])
        self.ledger = Buffer.empty(sent.size + history_size, np.float64)
        self.ledger.part(0, sent.size).write(sent)
        self.work = self.work._replace(
            jobs=self.ledger._replace(size=len(self.jobs), dtype=JOB),
            rates=self.ledger.part(words.size, sent.size - words.size),
            history=self.ledger.part(sent.size, history_size),
        )

    def start(self, budget: int) -> None:
        """Send the states and the rates, and queue the launches."""
        self.collect()
        jobs = self.jobs
        self.states[:] = [bytes_of(run.state) for run in self.runs]
        running = jobs["status"] == RUNNING
        if not running.any():
            return
        left = jobs["epochs"] - jobs["epoch"]
        epochs = running * np.minimum(left, (jobs["position"] + budget) // jobs["rows"] + 1)
        counts = np.array([len(run.rates) for run in self.runs])
        jobs["budget"] = budget
        jobs["rate_at"], jobs["last_rate_at"] = np.cumsum(counts) - counts, np.cumsum(counts) - 1
        self.history_at = COLUMNS * (np.cumsum(epochs) - epochs)
        jobs["history_at"], self.epochs_before = self.history_at, jobs["epoch"].copy()
        self.send(int(COLUMNS * epochs.sum()))
        self.in_flight = True
        for first in range(0, len(jobs), self.wave):
            if self.work.parts == 1:
                self.launch(CYCLES, first)()
            else:
                passes, update = self.launch(PASSES, first), self.launch(UPDATE, first)
                runs = self.runs[first : first + self.wave]
                for _ in range(max(cycles_needed(run, budget) for run in runs)):
                    passes()
                    update()

    def collect(self) -> None:
        """Wait, and bring the states and histories up to date. Safe to interrupt and repeat."""
        if not self.in_flight:
            return
        ledger, words = self.ledger.read(), self.jobs.view(np.float64)
        words[:], history = ledger[: words.size], ledger[ledger.size - self.work.history.size :]
        for i in np.flatnonzero(self.jobs["epoch"] > self.epochs_before).tolist():
            rows = history[self.history_at[i] : self.jobs["history_at"][i]].reshape(-1, COLUMNS)
            self.runs[i].history[self.epochs_before[i] :][: len(rows)] = rows
        for run, state in zip(self.runs, self.states, strict=True):
            bytes_of(run.state)[:] = state
        self.in_flight = False

    def write_back(self) -> None:
        self.collect()
        for part, places in self.store_parts(self.work.store):
            values = part.read()
            for index, place in places.items():
                self.members[index].unpack(values[place], self.jobs[index])


def cycles_needed(run: Run, budget: int) -> int:
    """The steps and the validations that the budget pays for."""
    if not run.running:
        return 0
    rows, batch, position = run.settings.rows, run.settings.batch_size, run.state.position
    epochs, rest = divmod(position + min(budget, run.rows_left), run.epoch_budget)
    each = ceiling(rows, batch)
    steps = epochs * each + ceiling(min(rest, rows), batch)
    return steps - ceiling(position, batch) + (0 if run.validation is None else steps // each)


class CudaTrainer(Trainer):
    """Ignores `Run.shuffler`: rows come in the order of `generator.permute` under the run's key."""

    takes_loss_functions = False

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        alike = defaultdict(list)
        for run in runs:
            member = plan_member(run, len(runs))
            alike[run.model.dtype, member.layout.wide, member.parts > 1].append(member)
        self.groups = [Group(members) for members in alike.values()]

    def advance(self, rows: int) -> None:
        for group in self.groups:
            group.start(rows)
        for group in self.groups:
            group.collect()

    def write_back(self) -> None:
        for group in self.groups:
            group.write_back()

    def close(self) -> None:
        self.write_back()
        self.groups = []
