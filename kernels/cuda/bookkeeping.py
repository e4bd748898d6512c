"""Device code: what one thread does before and after a step, by the float64 rules of `run`."""

import math
from typing import Any

import numpy as np

from numbann.kernels.cuda.block import cuda
from numbann.kernels.cuda.sums import Pair
from numbann.kernels.primitives import real
from numbann.kernels.run import (
    DIVERGED,
    HISTORY,
    NO_UPDATE,
    RUNNING,
    STATE,
    batch_loss,
    close_epoch,
    step_size,
)

# A job is a run's state and then these. Those that end in _at are offsets, and -1 for "none".
PLACES = (
    *("table_at", "errors_at", "validation_rows"),
    *("x_at", "y_at", "weight_at", "rows_at"),
    *("validation_x_at", "validation_y_at", "validation_weight_at", "validation_rows_at"),
    # The store has two moments and then versions of the parameters. A step writes a version that
    # is neither `current` nor `kept` (the best), so that refusing or keeping one copies nothing.
    *("store_at", "current", "kept"),
    # For one call of `advance`. The ledger has its rates, and room for its rows of the history.
    *("budget", "rate_at", "last_rate_at", "history_at"),
)
JOB = np.dtype(
    [(name, STATE[name]) for name in STATE.names or ()] + [(n, np.int64) for n in PLACES],
    align=True,
)
Job = Any
COLUMNS = len(HISTORY)

# Entries of `Block.coefficients`
KEEP_SCALE, MEAN, L2, RATE, EPSILON, DECAY, MOMENTUM, GAIN1, GAIN2 = range(9)
# Padding has no gradient, and must not become 0 / 0.
LEAST_EPSILON = float(np.finfo(np.float32).tiny)


def is_validating(job: Job) -> bool:
    """Whether the epoch's steps are done, and it has yet to be closed."""
    return bool(job["position"] == job["rows"])


def has_work(job: Job) -> bool:
    return bool(job["status"] == RUNNING and (job["budget"] > 0 or is_validating(job)))


def batch_rows(job: Job) -> Any:
    return min(job["batch_size"], job["rows"] - job["position"])


def next_version(job: Job) -> int:
    version = 0
    while version == job["current"] or version == job["kept"]:
        version += 1
    return version


def prepare_step(job: Job, ledger: Any, out: Any) -> None:
    """Write the step's coefficients in the model's dtype."""
    rows, rate = batch_rows(job), job["rate"] * ledger[job["rate_at"]]
    size, epsilon = step_size(job, rate, job["steps"] + 1)
    out[KEEP_SCALE] = real(1.0 / (1.0 - job["dropout"]))
    out[MEAN] = real(1.0 / (rows * job["mean_weight"]))
    out[L2] = real(job["l2"] + job["batch_l2"] / rows)
    out[RATE], out[EPSILON] = real(size), real(max(epsilon, LEAST_EPSILON))
    out[DECAY], out[MOMENTUM] = real(rate * job["weight_decay"]), real(job["momentum"])
    out[GAIN1], out[GAIN2] = real(1.0 - job["beta1"]), real(1.0 - job["beta2"])


def finish_step(job: Job, totals: Pair) -> None:
    """`totals` are the loss and the squared weights, which are NaN if the result is not finite."""
    rows, loss = batch_rows(job), batch_loss(job, totals[0], totals[1])
    if job["rule"] != NO_UPDATE:
        if math.isnan(totals[1]) or not math.isfinite(loss):
            job["status"] = DIVERGED
            return
        job["current"] = next_version(job)
    job["loss_sum"] += loss
    job["position"] += rows
    job["steps"] += 1
    job["budget"] -= rows
    job["rate_at"] = min(job["rate_at"] + 1, job["last_rate_at"])


def finish_epoch(job: Job, ledger: Any, loss: float, tally: float) -> None:
    record, epoch = cuda.local.array(COLUMNS, np.float64), job["epoch"]
    if close_epoch(job, record, loss, tally):
        job["kept"] = job["current"]
    if job["epoch"] > epoch:
        for column in range(COLUMNS):
            ledger[job["history_at"] + column] = record[column]
        job["history_at"] += COLUMNS


def settle(job: Job, ledger: Any, totals: Pair) -> None:
    """Move the run on, from the sums over a batch or over the validation rows."""
    loss, tally = totals
    if not is_validating(job):
        finish_step(job, totals)
        if not is_validating(job) or job["validation_rows"]:
            return
        loss = tally = math.nan
    finish_epoch(job, ledger, loss, tally)
