"""Prepares runs as members of the train kernel, and launches them together."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numbann.kernels.cost import nonzeros_per_row
from numbann.kernels.cpu.host import threads
from numbann.kernels.cpu.host.jobs import Shape, features_of, split_training
from numbann.kernels.cpu.host.launcher import Launcher, scratch_bytes
from numbann.kernels.cpu.host.layouts import BACKWARD, TRAINING, WIDEST_VECTOR
from numbann.kernels.cpu.passes.member import (
    AWAITING_LOSS,
    LEARNING,
    PREDICTING,
    Dataset,
    Member,
    Outcome,
    Phase,
)
from numbann.kernels.cpu.train import TrainJob, train
from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array, aligned_empty
from numbann.kernels.operands import Data, Sparse
from numbann.kernels.records import contiguous
from numbann.kernels.run import LossFunction, Run
from numbann.kernels.steps import batch_rows, validation_budget

Pair = tuple[Run, Member]


def dataset_of(data: Data, dtype: np.dtype[Any], order: Array | None) -> Dataset:
    X, y, weight, _ = data
    dataset = Dataset.blank()
    dataset.features, dataset.rows = features_of(X, dtype), data.size
    dataset.X, dataset.y = X.values if type(X) is Sparse else X, y
    if weight is not None or order is not None:
        dataset.weight, dataset.order = weight, order
    return dataset


def twister_words(shuffler: np.random.RandomState) -> Array:
    """The state of its Mersenne Twister, with which the kernel shuffles as scikit-learn does."""
    state: Any = shuffler.get_state(legacy=False)["state"]
    return np.append(state["key"].astype(np.int64), state["pos"])


def member_of(run: Run) -> Member:
    """The run as the kernel reads it, with its working memory."""
    model, settings, data = run.model, run.settings, run.data
    validation = run.validation if run.loss_function is None else None
    split = split_training(
        model,
        TRAINING if run.loss_function is None else BACKWARD,
        Shape(settings.batch_size, nonzeros_per_row(data.X)),
        None if validation is None else Shape(validation.size, nonzeros_per_row(validation.X)),
        settings.drop_threshold > 0,
    )
    # A step writes whole vectors of the moments, so they get a padded copy.
    stride = split.shard_stride
    vectors = aligned_empty((2 + split.shards) * stride, model.dtype).reshape(-1, stride)
    vectors[:2, : model.n_params] = run.moments
    keyed = settings.shuffle and run.shuffler is None
    order = np.empty(data.size, np.int32) if keyed else data.rows
    member = Member.blank()
    member.split, member.settings, member.state = split, settings, run.state
    member.phase, member.outcomes = Phase.blank(), (Outcome * split.most_tasks)()
    member.training = dataset_of(data, model.dtype, order)
    member.params, member.vectors = run.params, vectors
    if settings.l2 or settings.batch_l2 or settings.weight_decay:
        member.is_weight = model.weight_mask(WIDEST_VECTOR)
    if split.has_totals:
        member.totals = np.empty((split.shards, stride))
    if keyed:
        member.subset = data.rows
    elif settings.shuffle and run.shuffler is not None:
        member.twister = twister_words(run.shuffler)
    if validation is not None:
        member.validation = dataset_of(validation, model.dtype, validation.rows)
        member.best, member.error_weights = run.best, run.error_weights
    if run.loss_function is not None:
        member.outputs = np.empty((settings.batch_size, model.sizes[-1]), model.dtype)
        member.has_loss_function, member.phase.stage = True, PREDICTING
    return member


@lru_cache(maxsize=64)
def team_launcher(
    dtype: np.dtype[Any], members: int, team: int, work: float, values: int
) -> Launcher[TrainJob]:
    places, scratch = team * members, scratch_bytes(values, dtype)
    job = TrainJob(
        tasks=places, tasks_per_launch=places, work=work, scratch_bytes=scratch, team=team
    )
    return Launcher(train, dtype, job)


def prepare_launch(pairs: Sequence[Pair], rows: int) -> Launcher[TrainJob]:
    """For members of one dtype, each to go through about this many rows."""
    work, tasks, values, dtype = 0.0, 0, 0, pairs[0][0].model.dtype
    for run, member in pairs:
        phase, split = member.phase, member.split
        # A batch that an earlier launch began counts towards this one's rows.
        member.budget, phase.is_led = max(1, rows - phase.batch_done), True
        member.rates, member.next_rate, member.last_rate = run.rates, 0, len(run.rates) - 1
        member.history = run.history
        work += run.row_cost * min(rows, run.rows_left)
        tasks += split.most_tasks
        values = max(values, split.n_values)
    team = -(-threads.thread_count(work, tasks) // len(pairs))
    return team_launcher(dtype, len(pairs), team, work, values)


def side_by_side(pairs: Sequence[Pair]) -> Any:
    """The members for the kernel. The costliest go first, so that the cheap fill the last gaps."""
    if len(pairs) == 1:
        return pairs[0][1]
    return contiguous([member for _, member in sorted(pairs, key=lambda pair: -pair[0].row_cost)])


def advance_by_function(run: Run, member: Member, loss_function: LossFunction, rows: int) -> None:
    """Each launch takes one step, and goes on to the outputs of the next batch."""
    settings, state, phase, training = run.settings, run.state, member.phase, member.training
    launcher, order = prepare_launch([(run, member)], settings.batch_size), None
    if settings.shuffle or run.data.rows is not None:
        order = training.order
    while rows > 0 and run.running:
        first, count = state.position, batch_rows(settings, state)
        if phase.stage == AWAITING_LOSS:
            batch = slice(first, first + count)
            outputs = member.outputs[:count].copy()  # the function may keep them
            member.given_loss, training.y = loss_function.of_batch(
                outputs, batch if order is None else order[batch]
            )
            phase.stage = LEARNING
        member.budget, phase.is_led = min(rows, member.split.chunk_rows), True
        launcher.run(member)
        rows -= state.position - first
        if run.validating:
            rows -= validation_budget(settings, 0)
            run.end_epoch(loss_function.of_validation(), np.nan)


class CpuTrainer(Trainer):
    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        self.pairs = [(run, member_of(run)) for run in runs]

    def advance(self, rows: int) -> None:
        by_dtype: dict[np.dtype[Any], list[Pair]] = {}
        for run, member in self.pairs:
            if run.loss_function is not None:
                advance_by_function(run, member, run.loss_function, rows)
            elif run.running:
                by_dtype.setdefault(run.model.dtype, []).append((run, member))
        for pairs in by_dtype.values():
            prepare_launch(pairs, rows).run(side_by_side(pairs))

    def write_back(self) -> None:
        for run, member in self.pairs:
            run.moments[...] = member.vectors[:2, : len(run.params)]
            if run.shuffler is not None and run.settings.shuffle:
                state: Any = run.shuffler.get_state(legacy=False)
                words = member.twister.tolist()
                run.shuffler.set_state(state | {"state": {"key": words[:-1], "pos": words[-1]}})
