"""Prepares runs as members of the train kernel, and launches them together."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from numbann.kernels.cpu.host import threads
from numbann.kernels.cpu.host.jobs import Shape, features_of, training_plan
from numbann.kernels.cpu.host.launcher import Launcher, scratch_bytes
from numbann.kernels.cpu.host.plans import WIDEST_VECTOR
from numbann.kernels.cpu.passes.member import Dataset, Member, Outcome, Phase
from numbann.kernels.cpu.train import TrainJob, train
from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array, aligned_empty
from numbann.kernels.operands import Data, Sparse
from numbann.kernels.records import contiguous
from numbann.kernels.run import Run


def dataset_of(data: Data, order: Array | None) -> Dataset:
    X, y, weight, _ = data
    dataset = Dataset(
        features=features_of(X, y.dtype),
        X=X.values if type(X) is Sparse else X,
        y=y,
        rows=data.size,
    )
    if weight is not None or order is not None:
        dataset.weight, dataset.order = weight, order
    return dataset


def twister_words(shuffler: np.random.RandomState) -> Array:
    state: Any = shuffler.get_state(legacy=False)["state"]
    return np.append(state["key"].astype(np.int64), state["pos"])


def member_of(run: Run) -> Member:
    model, settings, data, validation = run.model, run.settings, run.data, run.validation
    cuts = training_plan(
        model,
        Shape.of(data.X, settings.batch_size),
        None if validation is None else Shape.of(validation.X, validation.size),
        settings.drop_threshold > 0,
    )
    # A step writes whole vectors of the moments, so they get a padded copy.
    stride = cuts.shard_stride
    vectors = aligned_empty((2 + cuts.shards) * stride, model.dtype).reshape(-1, stride)
    vectors[:2, : model.n_params] = run.moments
    keyed = settings.shuffle and run.shuffler is None
    member = Member(
        cuts=cuts,
        settings=settings,
        state=run.state,
        phase=Phase(),
        outcomes=(Outcome * cuts.most_tasks)(),
        training=dataset_of(data, np.empty(data.size, np.int32) if keyed else data.rows),
        params=run.params,
        vectors=vectors,
    )
    if settings.l2 or settings.batch_l2 or settings.weight_decay:
        member.is_weight = model.weight_mask(WIDEST_VECTOR)
    if cuts.has_totals:
        member.totals = np.empty((cuts.shards, stride))
    if keyed:
        member.subset = data.rows
    elif settings.shuffle and run.shuffler is not None:
        member.twister = twister_words(run.shuffler)
    if validation is not None:
        member.validation = dataset_of(validation, validation.rows)
        member.best, member.error_weights = run.best, run.error_weights
    return member


def advance_together(pairs: Sequence[tuple[Run, Member]], rows: int, dtype: np.dtype[Any]) -> None:
    work, tasks, values = 0.0, 0, 0
    for run, member in pairs:
        cuts = member.cuts
        # A batch that an earlier launch began counts towards this one's rows.
        member.budget = max(1, rows - member.phase.batch_done)
        member.rates, member.next_rate, member.last_rate = run.rates, 0, len(run.rates) - 1
        member.history = run.history
        member.phase.is_led = True
        work += run.row_cost * min(rows, run.rows_left)
        tasks += cuts.most_tasks
        values = max(values, cuts.n_values)
    team = -(-threads.thread_count(work, tasks) // len(pairs))
    places = team * len(pairs)
    job = TrainJob(
        tasks=places,
        tasks_per_launch=places,
        work=work,
        scratch_bytes=scratch_bytes(values, dtype),
        team=team,
    )
    members = pairs[0][1] if len(pairs) == 1 else contiguous([member for _, member in pairs])
    Launcher(train, dtype, job).run(members)


class CpuTrainer(Trainer):
    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        self.by_dtype: dict[np.dtype[Any], list[tuple[Run, Member]]] = {}
        # The costliest go first, so that the cheap ones fill the threads' last gaps.
        for run in sorted(runs, key=attrgetter("row_cost"), reverse=True):
            self.by_dtype.setdefault(run.model.dtype, []).append((run, member_of(run)))

    def advance(self, rows: int) -> None:
        for dtype, pairs in self.by_dtype.items():
            if running := [pair for pair in pairs if pair[0].running]:
                advance_together(running, rows, dtype)

    def close(self) -> None:
        for pairs in self.by_dtype.values():
            for run, member in pairs:
                run.moments[...] = member.vectors[:2, : len(run.params)]
                if run.settings.shuffle and run.shuffler is not None:
                    state: Any = run.shuffler.get_state(legacy=False)
                    words = member.twister.tolist()
                    run.shuffler.set_state(state | {"state": {"key": words[:-1], "pos": words[-1]}})
