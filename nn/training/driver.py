"""The one driver of training, behind `Network.fit`, the estimators and the tabular models.

Make a `Member` for each net, and `train_together`. To go on later, give the next member the
same parameters and this one's `optimizer_state`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numbann.kernels.interface import Backend, Trainer
from numbann.kernels.model import Array
from numbann.kernels.operands import Data
from numbann.kernels.run import Run
from numbann.kernels.steps import DIVERGED, LOSS, VALIDATION_LOSS, Settings
from numbann.progress import Pace
from numbann.training.optimizers import LevenbergMarquardt, Optimizer

MakeTrainer = Callable[[Sequence[Run]], Trainer]
AfterSlice = Callable[[], bool | None]  # it stops the training by returning True


class OptimizerState(NamedTuple):
    """What a member goes on from, besides its parameters. Pickles hold the fields by name."""

    rule: int
    moments: Array  # 2 x parameters
    steps: int
    epochs: int = 0  # with `key`, these give the next orders of rows and dropout masks
    key: int = 0
    decay: float = 1.0  # the factor by which the rate has been lowered between epochs
    stalls: int = 0


class Member(Run):
    """One net's run on the rows of `data`, with the trainer that takes its steps.

    It goes on from `earlier` if that is of the same update rule and size. Before training, a
    caller may set its `make_trainer`, `schedule`, `loss_function` and `error_weights`.
    """

    def __init__(
        self,
        backend: Backend,
        params: Array,
        data: Data,
        settings: Settings,
        key: int,
        earlier: OptimizerState | None,
        validation: Data | None = None,
        shuffler: Any = None,
    ) -> None:
        if earlier and (earlier.rule, earlier.moments.shape[1]) != (settings.rule, len(params)):
            earlier = None
        super().__init__(
            backend.model,
            params,
            data,
            settings,
            moments=earlier and earlier.moments.astype(params.dtype),  # a copy
            key=key,
            validation=validation,
            shuffler=shuffler,
        )
        self.key = key
        self.make_trainer: MakeTrainer = backend.trainer
        if earlier:
            state, settings.earlier_epochs = self.state, earlier.epochs
            state.steps, state.current_rate = earlier.steps, settings.rate * earlier.decay
            if settings.watch == LOSS:  # each run has its own validation set, and its own stalls
                state.stalls = earlier.stalls

    @property
    def has_stepped(self) -> bool:
        return bool(self.state.epoch or self.state.position)

    @property
    def epochs_done(self) -> float:
        """With the share of one that is under way."""
        epoch, position = self.state.epoch, self.state.position
        return epoch + position / self.settings.rows if position else epoch

    @property
    def latest_loss(self) -> float:
        """Of the epoch under way, or else of the last one. It is 0 before the first step."""
        state = self.state
        if state.position:
            return state.loss_sum / state.position
        return float(self.history[state.epoch - 1, 0]) if state.epoch else 0.0

    def optimizer_state(self) -> OptimizerState | None:
        """During training or after it. An epoch that is under way counts as done."""
        state, settings, moments = self.state, self.settings, self.moments
        if self.write_back is not None:
            self.write_back()
            moments = moments.copy()  # which training goes on to change
        if state.status == DIVERGED:  # that has spoilt the moments
            return None
        epochs = settings.earlier_epochs + state.epoch + (state.position > 0)
        decay = state.current_rate / settings.rate if settings.rate else 1.0
        return OptimizerState(
            settings.rule, moments, state.steps, epochs, self.key, decay, state.stalls
        )

    def divergence(self) -> str | None:
        """What to tell the user if training has diverged."""
        if self.state.status != DIVERGED:
            return None
        culprit = "the validation loss" if self.validating else "the loss or a parameter"
        message = (
            f"Training diverged in epoch {self.state.epoch + 1}: {culprit} is no longer "
            "finite. The likely causes are too high a learning rate, or inputs or targets on too "
            "large a scale: lower the rate, or standardise the data."
        )
        if self.loss_function is not None:
            message += (
                " Or the loss function has returned NaN: it must mask any NaN in y, in both "
                "results."
            )
        return message

    def raise_if_diverged(self) -> None:
        if message := self.divergence():
            raise ValueError(message)


@dataclass(slots=True)
class FitOptions:
    """How to train, in the terms of `Network.fit`."""

    optimizer: Optimizer | LevenbergMarquardt
    epochs: int
    batch_size: int  # 0 for all rows
    dropout: float
    shuffle: bool = True
    patience: int | None = None

    def member(
        self,
        backend: Backend,
        params: Array,
        data: Data,
        key: int,
        earlier: OptimizerState | None,
        validation: Data | None = None,
    ) -> Member:
        settings = self.optimizer.settings()
        settings.epochs, settings.batch_size = self.epochs, self.batch_size
        settings.shuffle, settings.dropout = self.shuffle, self.dropout
        if self.patience is not None:
            settings.watch, settings.patience = VALIDATION_LOSS, self.patience
        member = Member(backend, params, data, settings, key, earlier, validation)
        member.schedule = self.optimizer.schedule()
        return member


def train_together(members: Sequence[Member], after_slice: AfterSlice = lambda: False) -> None:
    """`train` the members, in one group for each kind of trainer."""
    groups = defaultdict(list)
    for member in members:
        groups[member.make_trainer].append(member)
    for make_trainer, group in groups.items():
        train(make_trainer, group, after_slice)


def train(
    make_trainer: MakeTrainer,
    runs: Sequence[Run],
    after_slice: AfterSlice = lambda: False,
    by_epoch: bool = False,
) -> None:
    """Train until every run has ended or `after_slice` returns True. Then restore best epochs.

    With `by_epoch`, a slice ends where the first run's epoch does, if not before.
    """
    trainer = make_trainer(runs)  # which may set the runs' `row_cost`
    pace = Pace(sum([run.row_cost for run in runs]), 2**31)
    try:
        for run in runs:
            run.write_back = trainer.write_back
        while running := [run for run in runs if run.running]:
            if by_epoch:
                pace.most = running[0].rows_left_in_epoch
            rows = pace.size
            with pace:
                for run in running:
                    run.reserve(rows)
                trainer.advance(rows)
            if after_slice():
                break
    finally:
        for run in runs:
            run.write_back = None
        trainer.close()
    for run in runs:
        run.restore_best()
