"""One member of a training job: a model with its data, its settings and its state."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from numbann.kernels.cost import UPDATE, nonzeros_per_row, row_cost
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, key_words
from numbann.kernels.steps import (
    DIVERGED,
    HISTORY,
    RUNNING,
    VALIDATION_LOSS,
    Settings,
    State,
    close_epoch,
    validation_budget,
)

CONSTANT: Array = np.ones(1)
NO_HISTORY: Array = np.empty((0, len(HISTORY)))
SMALLEST_NORMAL = {4: 2.0**-126, 8: 2.0**-1022}  # by the size of the dtype


def shuffle_grid(rows: int) -> tuple[int, int]:
    """`bits` and `lines` for `generator.permute`: a near-square grid, of 8 x 8 at least."""
    bits = max(3, rows.bit_length() // 2)
    return bits, max(8, -(-rows >> bits))


class LossFunction(Protocol):
    """A loss that Python works out, in the place of the model's own."""

    def of_batch(self, outputs: Array, rows: Array | slice) -> tuple[float, Array]:
        """The weighted sum of these rows' losses, and each row's own gradient at its outputs."""

    def of_validation(self) -> float:
        """The weighted sum over the validation rows, under the run's parameters."""


class Run:
    """Training changes `params`, `moments` and `state` in place. The run takes over `settings`.

    With `shuffle`, each epoch's order is `generator.permute` under `key`. Given a `shuffler`, the
    host backends instead reorder `data.rows` in place as `shuffler.shuffle` would, draw for draw.

    The validation score is the accuracy. Given `error_weights`, one for each output, it is instead
    `score_base` plus the weighted mean over rows of `error_weights @ (output - y) ** 2`.

    With a `loss_function`, the data's targets are not read.

    When the run watches a validation figure, `best` holds the parameters of its best epoch, or the
    first ones until an epoch ends. A step whose loss or result is not finite is not taken: the run
    ends as DIVERGED, its moments are spoilt, and that epoch gets no row in `history`.
    """

    def __init__(
        self,
        model: Model,
        params: Array,
        data: Data,
        settings: Settings,
        *,
        state: State | None = None,
        moments: Array | None = None,
        key: int = 0,
        schedule: Callable[[float], float] | None = None,
        shuffler: np.random.RandomState | None = None,
        validation: Data | None = None,
        error_weights: Array | None = None,
        loss_function: LossFunction | None = None,
    ) -> None:
        rows = data.size
        if shuffler is not None:  # the run reorders its own copy
            own = np.arange(rows, dtype=np.int32) if data.rows is None else data.rows.copy()
            data = data._replace(rows=own)
        self.model, self.params, self.data, self.validation = model, params, data, validation
        self.schedule, self.shuffler, self.error_weights = schedule, shuffler, error_weights
        self.settings, self.loss_function = settings, loss_function
        if state is None:
            state = State.blank()
            state.current_rate = settings.rate
        self.state = state
        self.moments = np.zeros((2, len(params)), model.dtype) if moments is None else moments
        self.best = params.copy() if settings.watch >= VALIDATION_LOSS else None
        self.history, self.rates = NO_HISTORY, CONSTANT
        # While a trainer has the run, `params` and `moments` may be stale until this is called.
        self.write_back: Callable[[], None] | None = None

        settings.rows = rows
        settings.mean_weight = 1.0 if data.weight is None else data.total_weight / rows
        settings.least_epsilon = SMALLEST_NORMAL[model.dtype.itemsize]
        if not 0 < settings.batch_size < rows:
            settings.batch_size = rows
            if not settings.dropout and shuffler is None:
                settings.shuffle = False  # the order of a single batch changes only its rounding
        if settings.shuffle or settings.dropout:
            settings.key0, settings.key1 = key_words(key)
            settings.grid_bits, settings.grid_lines = shuffle_grid(rows)
            settings.drop_threshold = int(settings.dropout * 2**32)

        # Of training on one row, with its share of the update.
        self.row_cost: float = 3 * row_cost(model.layers, nonzeros_per_row(data.X))
        self.row_cost += UPDATE * len(params) / settings.batch_size
        self.epoch_budget = rows  # what a whole epoch takes from a slice
        if validation is not None:
            cost = row_cost(model.layers, nonzeros_per_row(validation.X))
            settings.validation_rows = validation.size
            settings.validation_weight = validation.total_weight
            settings.validation_ratio = max(1, int(self.row_cost / cost))
            self.epoch_budget += validation_budget(settings, 0)

    @property
    def running(self) -> bool:
        return self.state.status == RUNNING

    @property
    def validating(self) -> bool:
        """Whether the epoch's steps are done, and it has yet to be closed."""
        return self.state.position == self.settings.rows

    @property
    def rows_left_in_epoch(self) -> int:
        """The budget that takes the run to the end of this epoch's validation, and no further."""
        settings, state = self.settings, self.state
        return settings.rows - state.position + validation_budget(settings, state.validated)

    @property
    def rows_left(self) -> int:
        later_epochs = self.settings.epochs - self.state.epoch - 1
        return self.rows_left_in_epoch + later_epochs * self.epoch_budget

    def curve(self, name: str) -> Array:
        """One column of the history, with an entry for each whole epoch."""
        return self.history[: self.state.epoch, HISTORY.index(name)].copy()

    def reserve(self, budget: int) -> None:
        """Get ready for up to `budget` more rows, plus the rest of the batch that they end in.

        Makes room in `history`, and fills `rates` with the schedule's factor for each step from
        here on. The last of `rates` stands for all later ones.
        """
        rows, epochs, epoch = self.settings.rows, self.settings.epochs, self.state.epoch
        reach = min(epochs, epoch + budget // self.epoch_budget + 2)
        if reach > len(self.history):
            grown = np.empty((min(epochs, max(reach, 2 * epoch)), len(HISTORY)))
            if epoch:
                grown[:epoch] = self.history[:epoch]
            self.history = grown
        if self.schedule is not None:
            batch = self.settings.batch_size
            steps = -(-rows // batch)
            first = epoch * steps + math.ceil(self.state.position / batch)
            stop = min(reach * steps, first + budget // batch + reach - epoch + 1)
            progress = (step / (epochs * steps) for step in range(first, stop))
            self.rates = np.fromiter(map(self.schedule, progress), float)

    def end_epoch(self, validation_loss: float, tally: float) -> None:
        """`steps.close_epoch`, for a trainer that has validated in Python."""
        row = self.history[self.state.epoch]
        improved = close_epoch(self.settings, self.state, row, validation_loss, tally)
        if improved and self.best is not None:
            self.best[:] = self.params

    def restore_best(self) -> None:
        """Go back to the best epoch, if the run watches one. Within the first there is none."""
        if self.best is not None and (self.state.epoch > 0 or self.state.status == DIVERGED):
            self.params[:] = self.best
