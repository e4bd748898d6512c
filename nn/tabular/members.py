"""Trains an ensemble's members together, on one shared table."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from numbann.kernels import open_backend, steps
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.kernels.run import Run
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.targets import FLOAT, Task, mean_loss
from numbann.training.driver import divergence, train
from numbann.training.optimizers import Cosine

SMALLEST_BATCH, LARGEST_BATCH = 32, 128
FEWEST_BATCHES = 8  # in an epoch, unless they would be below the smallest
WARM_UP = 0.05  # the share of the steps in which the rate rises
FALL = Cosine(1.0)
FIRST_GAIN, LAST_GAIN = 2.0, 0.5  # on the usual initial weights of those layers
CHECKPOINTS = 0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 0.8, 1.0  # as shares of the epochs
CHECKED_ROWS = 30_000  # whose out-of-fold loss chooses among the checkpoints

Report = Callable[[float, float], object]  # takes the share of the work that is done, and the loss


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


def assign_folds(y: Array, folds: int, generator: np.random.Generator) -> Array:
    """Each row's fold. Every fold gets its share of each class, or of each range of a number."""
    rows, folds = len(y), min(folds, len(y))
    shuffled = generator.permutation(rows)
    by_target = shuffled[np.argsort(y[shuffled, 0], kind="stable")]
    rounds = np.tile(np.arange(folds), (-(-rows // folds), 1))
    fold = np.empty(rows, np.int32)
    fold[by_target] = generator.permuted(rounds, axis=1).ravel()[:rows]
    return fold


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


class Learner:
    """One member, with what it carries from one checkpoint to the next."""

    def __init__(self, model: Model, params: Array, data: Data, plan: Training, key: int) -> None:
        self.model, self.params, self.data, self.plan, self.key = model, params, data, plan, key
        self.moments, self.state = np.zeros((2, len(params)), FLOAT), steps.State()

    def next_run(self, start: int, stop: int, epochs: int) -> Run:
        """For the epochs from `start` to `stop`, out of `epochs`."""
        plan = self.plan
        settings = steps.Settings(
            epochs=stop - start,
            earlier_epochs=start,
            batch_size=batch_size(self.data.size),
            shuffle=True,
            dropout=plan.dropout,
            rule=steps.ADAM,
            rate=plan.rate,
            beta2=0.99,
            l2=plan.l2,
            weight_decay=plan.weight_decay,
        )
        self.state = steps.State(steps=self.state.steps, current_rate=plan.rate)
        return Run(
            self.model,
            self.params,
            self.data,
            settings,
            state=self.state,
            moments=self.moments,
            key=self.key,
            schedule=lambda share: rise_and_fall((start + share * (stop - start)) / epochs),
        )


def train_to_checkpoint(
    learners: list[Learner], start: int, stop: int, epochs: int, backend: str, report: Report
) -> None:
    runs = [learner.next_run(start, stop, epochs) for learner in learners]
    first, state = runs[0], runs[0].state

    def after_slice() -> bool:
        done = stop - first.rows_left / first.settings.rows
        loss = state.loss_sum / state.position if state.position else first.curve("loss")[-1:].sum()
        report(done / epochs, float(loss))
        return False

    train(open_backend(backend, first.model).trainer, runs, after_slice)
    for run in runs:
        if message := divergence(run):
            raise ValueError(message)


def train_members(
    X: Array,
    task: Task,
    plan: Training,
    backend: str,
    generator: np.random.Generator,
    report: Report,
) -> tuple[Ensemble, Array]:
    """The members at their best checkpoint, and the member that left out each row.

    All members stop at the same checkpoint. If each chose by its own few rows, their out-of-fold
    errors would be too small, and so would the intervals.
    """
    sizes = X.shape[1], *plan.hidden, len(task.prior)
    activations = ("relu",) * len(plan.hidden) + ("identity",)
    model = Model(sizes, activations, task.output, task.loss, True, FLOAT)
    fold = assign_folds(task.y, plan.folds, generator)
    params = initial_params(model, task.prior, fold.max() + 1, generator)
    learners = []
    for member, own in enumerate(params):
        unseen = fold == member
        unseen[: plan.probes] |= (fold[: plan.probes] + 1) % len(params) == member
        data = Data(X, task.y, task.weight, np.flatnonzero(~unseen).astype(np.int32))
        learners.append(Learner(model, own, data, plan, int(generator.integers(2**63))))

    epochs, checked = epoch_count(plan, learners[0].data.size), slice(CHECKED_ROWS)
    checkpoints, losses = [], []
    for start, stop in pairwise(sorted({0, *(round(share * epochs) for share in CHECKPOINTS)})):
        train_to_checkpoint(learners, start, stop, epochs, backend, report)
        checkpoints.append(Ensemble(model, params.copy(), backend))
        logits = checkpoints[-1].out_of_fold(X[checked], fold[checked])
        losses.append(mean_loss(task, logits, checked))
    return checkpoints[np.argmin(losses)], fold
