"""A training run's settings and state, and the rules that take it from one step to the next.

A step is one update of the parameters from one batch. The rules are plain scalar code on the two
records. Each backend compiles or calls them as they are, so a kernel can go through many epochs
without Python.
"""

import math
from typing import NamedTuple

from numbann.kernels.records import Doubles, Record, record

# The update rule.
SGD, ADAM = range(2)
# What `patience` watches.
NOTHING, LOSS, VALIDATION_LOSS, VALIDATION_SCORE = range(4)
# The status.
RUNNING, FINISHED, STALLED, DIVERGED = range(4)

# Columns of a run's history. The rate is the one that the next epoch will use.
HISTORY = ("loss", "validation_loss", "validation_score", "rate")
SMALLEST_ADAPTIVE_RATE = 1e-6
# Once steps * (1 - beta) is this large, beta ** steps is too small to change a bit of 1.
SETTLED = 40.0


@record
class Settings(Record):
    """What stays the same throughout a run."""

    epochs: int = 1
    batch_size: int = 0  # 0 for all rows
    shuffle: bool = False
    earlier_epochs: int = 0  # of runs that this one resumes: it goes on with their orders of rows
    dropout: float = 0.0
    rule: int = SGD
    rate: float = 1.0  # at the start; a run's schedule multiplies it
    momentum: float = 0.0
    nesterov: bool = False
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    raw_epsilon: bool = False  # add epsilon to the root before its bias correction, not after
    l2: float = 0.0
    batch_l2: float = 0.0  # an L2 term that is divided by the batch's rows and counts in the loss
    weight_decay: float = 0.0
    loss_scale: float = 1.0  # multiplies the reported data loss, and not its gradient
    watch: int = NOTHING
    tol: float = 0.0  # a smaller gain counts as a stall
    ties_stall: bool = True  # so does no gain at all when tol is 0
    patience: float = math.inf  # this many stalls in a row end the run
    adaptive: bool = False  # ... or divide the rate by 5, until it is tiny
    power: float = 0.0  # if positive, each epoch divides `rate` by (rows seen + 1) ** power
    score_base: float = 0.0  # see `Run.error_weights`
    guess_score: float = -math.inf  # a constant guess's: see `is_guessing`

    # `Run` derives the rest from its other arguments.
    key0: int = 0
    key1: int = 0
    rows: int = 0
    mean_weight: float = 0.0  # a batch's gradient divides by its rows times this
    validation_rows: int = 0
    validation_ratio: int = 1  # this many of those rows are about as much work as one in training
    validation_weight: float = 0.0
    least_epsilon: float = 0.0  # the dtype's smallest normal number: 0 / 0 must not occur
    drop_threshold: int = 0  # of 2**32
    grid_bits: int = 0  # these two are for `generator.permute`
    grid_lines: int = 0


@record
class State(Record):
    """How far a run has come. It may start from where an earlier run ended."""

    status: int = RUNNING
    epoch: int = 0
    position: int = 0  # rows done in this epoch
    validated: int = 0  # validation rows done in this epoch
    steps: int = 0
    seen: int = 0  # rows in whole epochs
    loss_sum: float = 0.0  # this epoch's, scaled so that dividing by `position` gives its loss
    current_rate: float = 0.0  # `power` and `adaptive` change it between epochs
    stalls: int = 0
    best: float = math.inf  # of what is watched; a score is negated
    loss_stalls: int = 0  # these two follow the validation loss while the run `is_guessing`
    lowest_loss: float = math.inf


class Coefficients(NamedTuple):
    """The numbers that the update formulas take in one step."""

    scale: float  # from the batch's summed gradient to its mean
    l2: float
    decay: float
    rate: float
    momentum: float
    gain1: float
    gain2: float
    epsilon: float


def batch_rows(settings: Settings, state: State) -> int:
    """In the next step. An epoch's last batch may be short."""
    return min(settings.batch_size, settings.rows - state.position)


def validation_budget(settings: Settings, validated: int) -> int:
    """What the rest of an epoch's validation takes from a slice, which counts rows of training."""
    ratio = settings.validation_ratio
    return (settings.validation_rows - validated + ratio - 1) // ratio


def bias_correction(beta: float, step: int) -> float:
    """Adam's, for the first step as step 1."""
    return 1.0 - beta ** float(step) if step * (1.0 - beta) < SETTLED else 1.0


def step_coefficients(settings: Settings, state: State, scheduled: float) -> Coefficients:
    """For the next step, in float64. `scheduled` is the schedule's factor on the rate."""
    rows = batch_rows(settings, state)
    rate, epsilon = state.current_rate * scheduled, settings.epsilon
    decay = rate * settings.weight_decay
    if settings.rule == ADAM:
        root = math.sqrt(bias_correction(settings.beta2, state.steps + 1))
        rate = rate * root / bias_correction(settings.beta1, state.steps + 1)
        if not settings.raw_epsilon:
            epsilon *= root
    scale, l2 = 1.0 / (rows * settings.mean_weight), settings.l2 + settings.batch_l2 / rows
    gain1, gain2 = 1.0 - settings.beta1, 1.0 - settings.beta2
    epsilon = max(epsilon, settings.least_epsilon)
    return Coefficients(scale, l2, decay, rate, settings.momentum, gain1, gain2, epsilon)


def accept_step(settings: Settings, state: State, loss: float, squared_weights: float) -> bool:
    """Count the step, or end the run as DIVERGED: the caller then keeps the old parameters.

    `loss` is the batch's weighted sum. `squared_weights` is that of the W before the step, or NaN
    if a new parameter or moment is not finite.
    """
    loss = loss * settings.loss_scale / settings.mean_weight
    if settings.batch_l2 > 0.0:
        loss += 0.5 * settings.batch_l2 * squared_weights
    if math.isnan(squared_weights) or not math.isfinite(loss):
        state.status = DIVERGED
        return False
    state.loss_sum += loss
    state.position += batch_rows(settings, state)
    state.steps += 1
    return True


def count_stalls(settings: Settings, stalls: int, value: float, best: float) -> int:
    """The stalls in a row, after an epoch that has reached `value`."""
    stalled = value > best - settings.tol or (settings.ties_stall != 0 and value == best)
    return stalls + 1 if stalled else 0


def is_guessing(settings: Settings, best_score: float) -> bool:
    """Whether the run watches a score that has yet to beat a constant guess's.

    With a rare class, accuracy can stand at that score for many epochs while the model learns.
    The validation loss then picks the best epoch, and has to stall too for the run to stall.
    """
    return settings.watch == VALIDATION_SCORE and best_score <= settings.guess_score


def follow_watched(settings: Settings, state: State, value: float, validation_loss: float) -> bool:
    """Count the stalls, and act on too many. Returns whether the epoch is the best so far."""
    passes_guess = is_guessing(settings, -state.best) and not is_guessing(settings, -value)
    if passes_guess and state.stalls >= settings.patience:  # the loss has kept the run going
        state.stalls = 0
    is_best = value < state.best
    stalls = state.stalls = count_stalls(settings, state.stalls, value, state.best)
    state.best = min(state.best, value)
    if is_guessing(settings, -state.best):
        lowest = state.lowest_loss
        is_best = validation_loss < lowest
        state.loss_stalls = count_stalls(settings, state.loss_stalls, validation_loss, lowest)
        state.lowest_loss = min(lowest, validation_loss)
        stalls = min(stalls, state.loss_stalls)
    if stalls >= settings.patience:
        if settings.adaptive and state.current_rate > SMALLEST_ADAPTIVE_RATE:
            state.current_rate /= 5.0
            state.stalls = state.loss_stalls = 0
        else:
            state.status = STALLED
    return is_best


def close_epoch(
    settings: Settings, state: State, history_row: Doubles, validation_loss: float, tally: float
) -> bool:
    """Fill the epoch's row of the history and apply the stopping rules. True for a new best.

    `validation_loss` and `tally` (rows right, or squared errors) are weighted sums.
    """
    loss, score = state.loss_sum / settings.rows, math.nan
    if settings.validation_weight > 0.0:
        validation_loss *= settings.loss_scale / settings.validation_weight
        score = settings.score_base + tally / settings.validation_weight
    watch = settings.watch
    value = loss if watch == LOSS else validation_loss if watch == VALIDATION_LOSS else -score
    loss_decides = is_guessing(settings, score) and is_guessing(settings, -state.best)
    if watch != NOTHING and not math.isfinite(validation_loss if loss_decides else value):
        state.status = DIVERGED
        return False

    state.epoch += 1
    state.seen += settings.rows
    state.position = state.validated = 0
    state.loss_sum = 0.0
    if settings.power > 0.0:
        state.current_rate = settings.rate / (state.seen + 1.0) ** settings.power
    if state.epoch == settings.epochs:
        state.status = FINISHED
    is_best = watch != NOTHING and follow_watched(settings, state, value, validation_loss)
    history_row[0] = loss
    history_row[1] = validation_loss
    history_row[2] = score
    history_row[3] = state.current_rate
    return bool(watch >= VALIDATION_LOSS and is_best)
