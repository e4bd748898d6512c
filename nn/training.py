"""Drives the training engine: the one loop behind `fit`, the estimators and `fit_many`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from numbann.kernels.cost import nonzeros_per_row, row_cost
from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array
from numbann.kernels.run import DIVERGED, Run
from numbann.progress import Monitor, slice_sizes


class History(NamedTuple):
    """The losses of each epoch. Without a validation set, `validation_loss` is None."""

    loss: Array
    validation_loss: Array | None


def training_cost(run: Run) -> float:
    """Roughly the multiply-adds of one row, with its share of the update."""
    update = 32 * len(run.params) / int(run.state["batch_size"])
    return 3 * row_cost(run.model.layers, nonzeros_per_row(run.data.X)) + update


def train(
    kind: type[Trainer],
    runs: Sequence[Run],
    after_slice: Callable[[], bool] = lambda: False,
    by_epoch: bool = False,
) -> None:
    """Train until every run has ended or `after_slice` returns True.

    With `by_epoch`, a slice ends where the first run's epoch does, if not before.
    """
    sizes = slice_sizes(sum(map(training_cost, runs)), 2**31)
    with closing(kind(runs)) as trainer:
        while runs := [run for run in runs if run.running]:
            rows = next(sizes)
            if by_epoch:
                rows = min(rows, int(runs[0].state["rows"] - runs[0].state["position"]))
            for run in runs:
                run.reserve(rows)
                if run.schedule is not None and not ((run.rates >= 0) & (run.rates < np.inf)).all():
                    raise ValueError("learning_rate must return finite numbers from 0 up")
            trainer.advance(rows)
            if after_slice():
                break


def divergence(run: Run) -> str | None:
    """What to tell the user if the run has diverged."""
    if run.state["status"] != DIVERGED:
        return None
    return (
        f"Training diverged in epoch {run.state['epoch'] + 1}: the loss or a parameter is no "
        "longer finite. The likely causes are too high a learning rate, or inputs or targets on "
        "too large a scale: lower the rate, or standardise the data."
    )


def fit(kind: type[Trainer], run: Run, monitor: Monitor) -> History:
    state = run.state

    def report() -> bool:
        if state["status"] == DIVERGED:
            return True
        epoch, position = int(state["epoch"]), int(state["position"])
        if position:
            loss = state["loss_sum"] / position
            return monitor.stops_at(epoch + position / int(state["rows"]), float(loss))
        # A slice can end inside the first batch, when there is no loss yet.
        return epoch > 0 and monitor.stops_at(epoch, float(run.history[epoch - 1, 0]))

    with monitor:
        train(kind, [run], report, by_epoch=monitor.callback is not None)
    if message := divergence(run):
        raise ValueError(message)
    if run.best is not None and state["epoch"] > 0:
        run.params[:] = run.best
    validated = run.validation is not None
    return History(run.curve("loss"), run.curve("validation_loss") if validated else None)
