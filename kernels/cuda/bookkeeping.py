"""Device code: what one thread does before and after a step, by the float64 rules of `steps`."""

import math
from typing import Any

import numpy as np

from numbann.kernels.cuda.block import cuda
from numbann.kernels.cuda.sums import Pair
from numbann.kernels.primitives import real
from numbann.kernels.records import Doubles
from numbann.kernels.steps import (
    HISTORY,
    RUNNING,
    Settings,
    State,
    accept_step,
    batch_rows,
    close_epoch,
    step_coefficients,
    validation_budget,
)

# Those that end in _at are offsets, and -1 for "none".
PLACES = (
    *("table_at", "loss_parameter_at", "errors_at"),
    *("x_at", "y_at", "weight_at", "rows_at"),
    *("validation_x_at", "validation_y_at", "validation_weight_at", "validation_rows_at"),
    # The store has two moments and then versions of the parameters. A step writes a version that
    # is neither `current` nor `kept` (the best), so that refusing or keeping one copies nothing.
    *("store_at", "current", "kept"),
    # For one call of `advance`.
    *("budget", "rate_at", "last_rate_at", "history_at"),
)
# A job has the fields of a run's state and of its settings, so the shared rules take it for both.
STATE, SETTINGS = np.dtype(State), np.dtype(Settings)
JOB = np.dtype(STATE.descr + SETTINGS.descr + [(name, np.int64) for name in PLACES], align=True)
Job = Any
COLUMNS = len(HISTORY)

# Entries of `Block.coefficients`: a step's `Coefficients`, and dropout's factor on a kept unit.
SCALE, L2, DECAY, RATE, MOMENTUM, GAIN1, GAIN2, EPSILON, KEEP_SCALE = range(9)


def is_validating(job: Job) -> bool:
    """Whether the epoch's steps are done, and it has yet to be closed."""
    return bool(job.position == job.rows)


def has_work(job: Job) -> bool:
    return bool(job.status == RUNNING and (job.budget > 0 or is_validating(job)))


def next_version(job: Job) -> int:
    version = 0
    while version == job.current or version == job.kept:
        version += 1
    return version


def prepare_step(job: Job, rates: Doubles, out: Any) -> None:
    """Write the step's coefficients in the model's dtype."""
    step = step_coefficients(job, job, rates[job.rate_at])
    out[SCALE], out[L2], out[DECAY] = real(step.scale), real(step.l2), real(step.decay)
    out[RATE], out[MOMENTUM] = real(step.rate), real(step.momentum)
    out[GAIN1], out[GAIN2], out[EPSILON] = real(step.gain1), real(step.gain2), real(step.epsilon)
    out[KEEP_SCALE] = real(1.0 / (1.0 - job.dropout))


def finish_step(job: Job, loss: float, squared_weights: float) -> None:
    rows = batch_rows(job, job)
    if accept_step(job, job, loss, squared_weights):
        job.current = next_version(job)
        job.budget -= rows
        job.rate_at = min(job.rate_at + 1, job.last_rate_at)


def finish_epoch(job: Job, history: Doubles, loss: float, tally: float) -> None:
    history_row, epoch = cuda.local.array(COLUMNS, np.float64), job.epoch
    job.budget -= validation_budget(job, 0)
    if close_epoch(job, job, history_row, loss, tally):
        job.kept = job.current
    if job.epoch > epoch:
        for column in range(COLUMNS):
            history[job.history_at + column] = history_row[column]
        job.history_at += COLUMNS


def finish_cycle(job: Job, history: Doubles, totals: Pair) -> None:
    """Move the run on, from the sums over a batch or over the validation rows."""
    loss, tally = totals
    if not is_validating(job):
        finish_step(job, loss, tally)
        if not is_validating(job) or job.validation_rows:
            return
        loss = tally = math.nan
    finish_epoch(job, history, loss, tally)
