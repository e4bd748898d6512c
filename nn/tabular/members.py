"""Trains an ensemble's members together, on one shared table."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from numbann.kernels import open_backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.tabular import folds
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.targets import FLOAT, Task, mean_loss
from numbann.training.driver import FitOptions, Member, OptimizerState, train_together
from numbann.training.optimizers import Adam, Cosine

SMALLEST_BATCH, LARGEST_BATCH = 32, 128
FEWEST_BATCHES = 8  # in an epoch, unless they would be below the smallest
WARM_UP = 0.05  # the share of the steps in which the rate rises
FALL = Cosine(1.0)
FIRST_GAIN, LAST_GAIN = 2.0, 0.5  # on the usual initial weights of those layers
CHECKPOINTS = 0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 0.8, 1.0  # as shares of the epochs
CHECKED_ROWS = 30_000  # whose out-of-fold loss chooses among the checkpoints

Report = Callable[[float, float], None]  # takes the share of the work that is done, and the loss


class Training(NamedTuple):
    """How a group of members is trained."""

    folds: int
    hidden: tuple[int, ...]
    steps: float  # as far as the limits on the epochs allow
    fewest_epochs: int
    most_epochs: int
    rate: float
    dropout: float
    l2: float
    weight_decay: float
    probes: int = 0  # the first rows, which the member after their own leaves out too


class Holdout(NamedTuple):
    """Validation rows, on which no member trains."""

    X: Array
    task: Task


def rise_and_fall(progress: float) -> float:
    return min(1.0, (progress + 1e-3) / WARM_UP) * FALL(progress)


def batch_size(rows: int) -> int:
    largest = min(max(rows // FEWEST_BATCHES, SMALLEST_BATCH), LARGEST_BATCH)
    batch = largest - largest % SMALLEST_BATCH  # whole SIMD vectors
    if rows % batch < batch // 2:  # even them out: a short last batch would be a noisy step
        return math.ceil(rows / math.ceil(rows / batch))
    return batch


def epoch_count(plan: Training, rows: int) -> int:
    batches = math.ceil(rows / batch_size(rows))
    return min(max(round(plan.steps / batches), plan.fewest_epochs), plan.most_epochs)


def initial_params(model: Model, prior: Array, count: int, generator: np.random.Generator) -> Array:
    params = (2 * generator.random((count, model.n_params), FLOAT) - 1) * model.initial_scale()
    model.weights(params, model.layers[0])[...] *= FIRST_GAIN
    model.weights(params, model.layers[-1])[...] *= LAST_GAIN
    model.biases(params, model.layers[-1])[...] = prior
    return params


def optimizer_between(start: int, stop: int, epochs: int, plan: Training) -> Adam:
    """For the epochs from `start` to `stop`, out of `epochs`."""

    @cache  # the members ask for the same steps
    def rate(progress: float) -> float:
        return plan.rate * rise_and_fall((start + progress * (stop - start)) / epochs)

    return Adam(rate, beta2=0.99, l2=plan.l2, weight_decay=plan.weight_decay)


def train_to_checkpoint(members: list[Member], start: int, epochs: int, report: Report) -> None:
    """From epoch `start` to the next checkpoint, out of `epochs`."""
    first = members[0]
    train_together(members, lambda: report((start + first.epochs_done) / epochs, first.latest_loss))
    for member in members:
        member.raise_if_diverged()


def unseen_loss(
    ensemble: Ensemble, X: Array, task: Task, fold: Array, holdout: Holdout | None
) -> float:
    """On the validation rows if there are any, and otherwise out of fold."""
    if holdout is not None:
        return float(mean_loss(holdout.task, ensemble.mean_logits(holdout.X)))
    checked = slice(CHECKED_ROWS)
    return float(mean_loss(task, ensemble.out_of_fold(X[checked], fold[checked]), checked))


def train_members(
    X: Array,
    task: Task,
    plan: Training,
    backend: str,
    generator: np.random.Generator,
    report: Report,
    holdout: Holdout | None = None,
) -> tuple[Ensemble, Array]:
    """The members at their best checkpoint, and the member that left out each row.

    All members stop at the same checkpoint. If each chose by its own few rows, their out-of-fold
    errors would be too small, and so would the intervals.
    """
    sizes = X.shape[1], *plan.hidden, len(task.prior)
    activations = ("relu",) * len(plan.hidden) + ("identity",)
    model = Model(sizes, activations, task.output, task.loss, True, FLOAT)
    fold = folds.stratified(task.y[:, 0], task.group, plan.folds, generator)
    params = initial_params(model, task.prior, fold.max() + 1, generator)
    subsets, keys = [], []
    for number in range(len(params)):
        unseen = fold == number
        unseen[: plan.probes] |= (fold[: plan.probes] + 1) % len(params) == number
        subsets.append(Data(X, task.y, task.weight, np.flatnonzero(~unseen).astype(np.int32)))
        keys.append(int(generator.integers(2**63)))

    epochs = epoch_count(plan, subsets[0].size)
    engine = open_backend(backend, model)
    states: list[OptimizerState | None] = [None] * len(params)
    checkpoints, losses = [], []
    for start, stop in pairwise(sorted({0, *(round(share * epochs) for share in CHECKPOINTS)})):
        optimizer = optimizer_between(start, stop, epochs, plan)
        members = []
        for own, data, key, state in zip(params, subsets, keys, states, strict=True):
            options = FitOptions(optimizer, stop - start, batch_size(data.size), plan.dropout)
            members.append(options.member(engine, own, data, key, state))
        train_to_checkpoint(members, start, epochs, report)
        states = [member.optimizer_state() for member in members]
        checkpoints.append(Ensemble(model, params.copy(), backend))
        losses.append(unseen_loss(checkpoints[-1], X, task, fold, holdout))
    return checkpoints[np.argmin(losses)], fold
