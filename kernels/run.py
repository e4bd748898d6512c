"""One member of a training job: its settings, its progress and the rules that end it.

`Run.state` is one record, so that a kernel can take a run through many epochs without Python. The
functions on it are plain scalar code, which each backend compiles or calls as it is.
"""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from numbann.kernels.cost import UPDATE, nonzeros_per_row, row_cost
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, key_words

# The update rule. NO_UPDATE leaves the gradient and changes nothing.
SGD, ADAM, NO_UPDATE = range(3)
# What `patience` watches.
NOTHING, LOSS, VALIDATION_LOSS, VALIDATION_SCORE = range(4)
# The status.
RUNNING, FINISHED, STALLED, DIVERGED = range(4)

SMALLEST_ADAPTIVE_RATE = 1e-6
CONSTANT: Array = np.ones(1)

DEFAULTS: dict[str, Any] = {
    # Settings
    "epochs": 1,
    "batch_size": 1,
    "shuffle": 0,
    "dropout": 0.0,
    "rule": SGD,
    "rate": 1.0,  # multiplies `Run.rates`; `power` and `adaptive` change it between epochs
    "momentum": 0.0,
    "nesterov": 0,
    "beta1": 0.9,
    "beta2": 0.999,
    "epsilon": 1e-8,
    "raw_epsilon": 0,  # add epsilon to the root before its bias correction, not after
    "l2": 0.0,
    "batch_l2": 0.0,  # an L2 term that is divided by the batch's rows and counts in the loss
    "weight_decay": 0.0,
    "loss_scale": 1.0,  # multiplies the reported data loss, and not its gradient
    "watch": NOTHING,
    "tol": 0.0,  # a smaller gain counts as a stall
    "ties_stall": 1,  # so does no gain at all when tol is 0
    "patience": math.inf,  # this many stalls in a row end the run
    "adaptive": 0,  # ... or divide the rate by 5, until it is tiny
    "power": 0.0,  # if positive, an epoch sets rate = first_rate / (seen + 1) ** power
    "first_rate": 1.0,
    "score_base": 0.0,  # see `Run.error_weights`
    # Derived from the arguments of `Run`
    "key0": 0,
    "key1": 0,
    "rows": 0,
    "mean_weight": 1.0,  # a batch's gradient divides by its rows times this
    "validation_weight": 0.0,
    "drop_threshold": 0,
    "grid_bits": 0,
    "grid_lines": 0,
    # Progress. `steps` and `seen` may start above 0, to go on from an earlier run.
    "status": RUNNING,
    "epoch": 0,
    "position": 0,  # rows done in this epoch
    "steps": 0,
    "seen": 0,  # rows in whole epochs
    "loss_sum": 0.0,  # this epoch's, scaled so that dividing by `position` gives its loss
    "stalls": 0,
    "best": math.inf,  # of what is watched; a score is negated
}
STATE = np.dtype([(name, type(value)) for name, value in DEFAULTS.items()], align=True)
PACKER = struct.Struct("".join("q" if type(each) is int else "d" for each in DEFAULTS.values()))
State = Any  # one record of STATE

# Columns of `Run.history`. The rate is the one that the next epoch will use.
HISTORY = ("loss", "validation_loss", "validation_score", "rate")


def new_record(fields: dict[str, Any]) -> Array:
    """An array of one STATE, with the defaults for the fields that are not given."""
    return np.frombuffer(bytearray(PACKER.pack(*(DEFAULTS | fields).values())), STATE)


def shuffle_grid(rows: int) -> tuple[int, int]:
    """`bits` and `lines` for `generator.permute`: a near-square grid, of 8 x 8 at least."""
    bits = max(3, rows.bit_length() // 2)
    return bits, max(8, -(-rows >> bits))


class Run:
    """A model, its data and its settings. Training changes `params` and `moments` in place.

    With `shuffle`, each epoch's order is `generator.permute` under `key`. Given a `shuffler`, the
    host backends instead reorder `data.rows` in place as `shuffler.shuffle` would, draw for draw.

    The validation score is the accuracy. Given `error_weights`, one for each output, it is instead
    `score_base` plus the weighted mean over rows of `error_weights @ (output - y) ** 2`.

    When the run watches a validation figure, `best` holds the parameters of its best epoch, or the
    first ones until an epoch ends. A step whose loss or result is not finite is not taken: the run
    ends as DIVERGED, its moments are spoilt, and that epoch gets no row in `history`.
    """

    def __init__(
        self,
        model: Model,
        params: Array,
        data: Data,
        *,
        key: int = 0,
        moments: Array | None = None,
        schedule: Callable[[float], float] | None = None,
        shuffler: np.random.RandomState | None = None,
        validation: Data | None = None,
        error_weights: Array | None = None,
        **settings: float,
    ) -> None:
        rows = data.size
        if shuffler is not None:  # the run reorders its own copy
            own = np.arange(rows, dtype=np.int32) if data.rows is None else data.rows.copy()
            data = data._replace(rows=own)
        self.model, self.params, self.data, self.validation = model, params, data, validation
        self.schedule, self.shuffler, self.error_weights = schedule, shuffler, error_weights
        self.moments = np.zeros((2, len(params)), model.dtype) if moments is None else moments

        settings["key0"], settings["key1"] = key_words(key)
        settings["grid_bits"], settings["grid_lines"] = shuffle_grid(rows)
        settings["rows"], settings["batch_size"] = rows, min(rows, settings.get("batch_size", rows))
        settings["mean_weight"] = data.total_weight / rows
        settings["validation_weight"] = 0.0 if validation is None else validation.total_weight
        settings["drop_threshold"] = int(settings.get("dropout", 0) * 2**32)
        # Of training on one row, with its shares of the update and of the validation.
        cost = row_cost(model.layers, nonzeros_per_row(data.X))
        checked = 0 if validation is None else validation.size
        self.row_cost = cost * (3 + checked / rows) + UPDATE * len(params) / settings["batch_size"]
        self.record = new_record(settings)
        self.state: State = self.record[0]  # a view
        self.best = params.copy() if settings.get("watch", NOTHING) >= VALIDATION_LOSS else None
        self.history: Array = np.empty((0, len(HISTORY)))
        self.rates = CONSTANT

    @property
    def running(self) -> bool:
        return bool(self.state["status"] == RUNNING)

    @property
    def rows_left(self) -> int:
        state = self.state
        return int(state["epochs"] - state["epoch"]) * int(state["rows"]) - int(state["position"])

    def curve(self, name: str) -> Array:
        """One column of the history, with an entry for each whole epoch."""
        return self.history[: self.state["epoch"], HISTORY.index(name)].copy()

    def reserve(self, budget: int) -> None:
        """Get ready for up to `budget` more rows, plus the rest of the batch that they end in.

        Makes room in `history`. Step k from here on runs at `state["rate"] * rates[k]`, where the
        last of `rates` stands for all later ones.
        """
        state = self.state
        rows, epoch, epochs = int(state["rows"]), int(state["epoch"]), int(state["epochs"])
        reach = min(epochs, epoch + budget // rows + 2)
        if reach > len(self.history):
            grown = np.empty((min(epochs, max(reach, 2 * epoch)), len(HISTORY)))
            grown[:epoch] = self.history[:epoch]
            self.history = grown
        if self.schedule is not None:
            batch = int(state["batch_size"])
            steps = -(-rows // batch)
            first = epoch * steps + int(state["position"]) // batch
            stop = min(epochs * steps, first + budget // batch + reach - epoch + 1)
            progress = (step / (epochs * steps) for step in range(first, stop))
            self.rates = np.fromiter(map(self.schedule, progress), float)


def step_size(state: State, rate: float, step: int) -> tuple[float, float]:
    """The rate and the epsilon that the update rule gets in a step, the first being step 1."""
    if state["rule"] != ADAM:
        return rate, 0.0
    beta1, beta2 = state["beta1"], state["beta2"]
    # The powers are slow, and in time too small to change a bit.
    first = 1.0 - beta1 ** float(step) if step * (1.0 - beta1) < 40.0 else 1.0
    root = math.sqrt(1.0 - beta2 ** float(step)) if step * (1.0 - beta2) < 40.0 else 1.0
    return rate * root / first, state["epsilon"] if state["raw_epsilon"] else state[
        "epsilon"
    ] * root


def batch_loss(state: State, loss: float, squared_weights: float) -> float:
    """What a step adds to `loss_sum`, from its weighted sum of losses and the W before it."""
    data_loss = loss * state["loss_scale"] / state["mean_weight"]
    penalty = 0.5 * state["batch_l2"] * squared_weights if state["batch_l2"] > 0.0 else 0.0
    return float(data_loss + penalty)


def close_epoch(state: State, record: Array, validation_loss: float, tally: float) -> bool:
    """Fill the epoch's row of the history and apply the stopping rules. True for a new best.

    `validation_loss` and `tally` (rows right, or squared errors) are weighted sums.
    """
    loss, score = state["loss_sum"] / state["rows"], math.nan
    if state["validation_weight"] > 0.0:
        validation_loss *= state["loss_scale"] / state["validation_weight"]
        score = state["score_base"] + tally / state["validation_weight"]
    watch, best = state["watch"], state["best"]
    value = loss if watch == LOSS else validation_loss if watch == VALIDATION_LOSS else -score
    if watch != NOTHING and not math.isfinite(value):
        state["status"] = DIVERGED
        return False

    state["epoch"] += 1
    state["seen"] += state["rows"]
    state["position"], state["loss_sum"] = 0, 0.0
    if state["power"] > 0.0:
        state["rate"] = state["first_rate"] / (state["seen"] + 1.0) ** state["power"]
    if state["epoch"] == state["epochs"]:
        state["status"] = FINISHED
    if watch != NOTHING:
        stalled = value > best - state["tol"] or (state["ties_stall"] != 0 and value == best)
        state["stalls"] = state["stalls"] + 1 if stalled else 0
        state["best"] = min(best, value)
    if state["stalls"] >= state["patience"]:
        if state["adaptive"] and state["rate"] > SMALLEST_ADAPTIVE_RATE:
            state["rate"], state["stalls"] = state["rate"] / 5.0, 0
        else:
            state["status"] = STALLED
    record[0], record[1], record[2], record[3] = loss, validation_loss, score, state["rate"]
    return bool(watch >= VALIDATION_LOSS and value < best)
