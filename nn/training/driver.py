"""Drives the training engine: the one loop behind `fit`, the estimators and `fit_many`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array
from numbann.kernels.run import Run
from numbann.kernels.steps import DIVERGED
from numbann.progress import Monitor, Pace

MakeTrainer = Callable[[Sequence[Run]], Trainer]


class History(NamedTuple):
    """The losses of each epoch. Without a validation set, `validation_loss` is None."""

    loss: Array
    validation_loss: Array | None


def train(
    kind: MakeTrainer,
    runs: Sequence[Run],
    after_slice: Callable[[], bool] = lambda: False,
    by_epoch: bool = False,
) -> None:
    """Train until every run has ended or `after_slice` returns True. Then restore best epochs.

    With `by_epoch`, a slice ends where the first run's epoch does, if not before.
    """
    trainer = kind(runs)  # which may set the runs' `row_cost`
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


def divergence(run: Run) -> str | None:
    """What to tell the user if the run has diverged."""
    if run.state.status != DIVERGED:
        return None
    advice = ""
    if run.loss_function is not None:
        advice = (
            " Or the loss function has returned NaN: it must mask any NaN in y, in both results."
        )
    return (
        f"Training diverged in epoch {run.state.epoch + 1}: "
        f"{'the validation loss' if run.validating else 'the loss or a parameter'} is no longer "
        "finite. The likely causes are too high a learning rate, or inputs or targets on too "
        "large a scale: lower the rate, or standardise the data." + advice
    )


def fit(kind: MakeTrainer, run: Run, monitor: Monitor) -> History:
    state, reported = run.state, (0, 0)

    def report() -> bool:
        nonlocal reported
        epoch, position = state.epoch, state.position
        if not (run.running or monitor.has_audience):
            return False
        is_within_batch = (epoch, position) == reported
        if state.status == DIVERGED or is_within_batch or run.validating:
            return False
        reported = epoch, position
        loss = state.loss_sum / position if position else run.history[epoch - 1, 0]
        done = epoch + position / run.settings.rows if position else epoch
        return monitor.stops_at(done, float(loss))

    with monitor:
        train(kind, [run], report, by_epoch=monitor.callback is not None)
    if message := divergence(run):
        raise ValueError(message)
    validated = run.validation is not None
    return History(run.curve("loss"), run.curve("validation_loss") if validated else None)
