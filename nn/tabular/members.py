"""Nets that each leave out one fold of a shared table, and are trained together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from numbann.kernels import open_backend, steps
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.kernels.run import Run
from numbann.training import divergence, train

FLOAT = np.dtype(np.float32)
SMALLEST_BATCH, LARGEST_BATCH = 32, 128
FEWEST_BATCHES = 8  # in an epoch, unless they would be below the smallest
WARM_UP = 0.05  # the share of the steps in which the rate rises
FIRST_GAIN, LAST_GAIN = 2.0, 0.5  # on the usual initial weights of those layers
CHUNK_ROWS = 16_384  # that are copied at a time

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


class Task(NamedTuple):
    """What members are to learn."""

    output: str
    loss: str
    y: Array  # rows x 1
    weight: Array | None  # with a mean of 1
    prior: Array  # the best logits for a net that has no inputs


@dataclass(frozen=True)
class Ensemble:
    model: Model
    params: Array  # members x parameters
    backend: str

    @classmethod
    def checked(cls, model: Model, params: Array, backend: str) -> "Ensemble":
        """From stored parameters, which kernels will read unchecked."""
        if params.ndim != 2 or params.shape[1] != model.n_params or model.dtype != FLOAT:
            raise ValueError("its members do not fit its layers")
        return cls(model, np.ascontiguousarray(params, FLOAT), backend)

    def on(self, backend: str) -> "Ensemble":
        return self if backend == self.backend else Ensemble(self.model, self.params, backend)

    @cached_property
    def _without_output(self) -> Backend:
        return open_backend(self.backend, self.model.truncated(len(self.model.layers)))

    def logits(self, X: Array) -> Array:
        """Members x rows x outputs."""
        return self._without_output.forward(self.params, X)

    def out_of_fold(self, X: Array, fold: Array) -> Array:
        """Each training row's logits, from the member that did not train on it."""
        logits = np.empty((len(X), self.model.sizes[-1]))
        for member, params in enumerate(self.params):
            own = np.flatnonzero(fold == member)
            for rows in np.split(own, range(CHUNK_ROWS, len(own), CHUNK_ROWS)):
                logits[rows] = self._without_output.forward(params, X[rows])
        return logits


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
    return min(1.0, (progress + 1e-3) / WARM_UP) * (1.0 - progress)


def settings_for(plan: Training, rows: int) -> steps.Settings:
    largest = min(max(rows // FEWEST_BATCHES, SMALLEST_BATCH), LARGEST_BATCH)
    batch = largest - largest % SMALLEST_BATCH  # whole SIMD vectors
    batches = -(-rows // batch)
    if rows % batch < batch // 2:  # even them out: a short last batch would be a noisy step
        batch = -(-rows // batches)
    return steps.Settings(
        epochs=min(max(round(plan.steps / batches), plan.fewest_epochs), plan.most_epochs),
        batch_size=batch,
        shuffle=True,
        dropout=plan.dropout,
        rule=steps.ADAM,
        rate=plan.rate,
        beta2=0.99,
        l2=plan.l2,
        weight_decay=plan.weight_decay,
        watch=steps.VALIDATION_LOSS,
    )


def initial_params(model: Model, prior: Array, count: int, generator: np.random.Generator) -> Array:
    params = (2 * generator.random((count, model.n_params), FLOAT) - 1) * model.initial_scale()
    model.weights(params, model.layers[0])[...] *= FIRST_GAIN
    model.weights(params, model.layers[-1])[...] *= LAST_GAIN
    model.biases(params, model.layers[-1])[...] = prior
    return params


def train_members(
    X: Array,
    task: Task,
    plan: Training,
    backend: str,
    generator: np.random.Generator,
    report: Report,
) -> tuple[Ensemble, Array]:
    """The members at their best epochs, and the member that left out each row."""
    sizes = X.shape[1], *plan.hidden, len(task.prior)
    activations = ("relu",) * len(plan.hidden) + ("identity",)
    model = Model(sizes, activations, task.output, task.loss, True, FLOAT)
    fold = assign_folds(task.y, plan.folds, generator)
    params = initial_params(model, task.prior, fold.max() + 1, generator)
    table, runs = Data(X, task.y, task.weight), []
    for member, own in enumerate(params):
        training, validation = (
            table._replace(rows=np.flatnonzero(chosen).astype(np.int32))
            for chosen in (fold != member, fold == member)
        )
        settings, key = settings_for(plan, training.size), int(generator.integers(2**63))
        runs.append(
            Run(
                model,
                own,
                training,
                settings,
                key=key,
                schedule=rise_and_fall,
                validation=validation,
            )
        )
    total = sum(run.rows_left for run in runs)

    def after_slice() -> bool:
        state = runs[0].state
        loss = state.best if state.epoch else state.loss_sum / max(1, state.position)
        report(1 - sum(run.rows_left for run in runs) / total, loss)
        return False

    train(open_backend(backend, model).trainer, runs, after_slice)
    for run in runs:
        if message := divergence(run):
            raise ValueError(message)
    return Ensemble(model, params, backend), fold
