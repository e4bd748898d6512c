"""Trains an ensemble's members together, on one shared table."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from numbann.kernels import open_backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.tabular import folds
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.targets import FLOAT, Task, mean_loss
from numbann.training.driver import FitOptions, OptimizerState, train_together
from numbann.training.optimizers import Adam, Cosine

SMALLEST_BATCH, LARGEST_BATCH = 32, 128
FEWEST_BATCHES = 8  # in an epoch, unless they would be below the smallest
WARM_UP = 0.05  # the share of the steps in which the rate rises
FALL = Cosine(1.0)
FIRST_GAIN, LAST_GAIN = 2.0, 0.5  # on the usual initial weights of those layers
CHECKPOINTS = 0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 0.8, 1.0  # as shares of the epochs
CHECKED_ROWS = 30_000  # whose out-of-fold loss chooses among the checkpoints

# Members train in cycles, in each of which the rate rises and falls.
LATER_CHECKPOINTS = 0.6, 1.0  # a later cycle is hardly ever at its best before its end
STILL_FALLING = 0.9  # the first cycle's last loss over that at LATE, below which another follows
EARLY, LATE = 0.2, 0.6  # as shares of a cycle
WORTH_A_CYCLE = 0.85  # a later cycle's last loss over the one before, below which another follows
OVERFITTED = 1.08  # a loss over the best, beyond which a cycle ends in its second half
AVERAGED = 3  # the most checkpoints in a row whose parameters are averaged
SOLVED = 1e-4  # a loss that is not worth lowering, of a target whose variance is 1
CYCLE_SHARE = 0.7  # of what is left of the progress bar, since more cycles may follow

Report = Callable[[float, float], None]  # takes the share of the work that is done, and the loss


class Training(NamedTuple):
    """How the members of an ensemble are trained."""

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
    most_cycles: int = 1
    refines: bool = False  # whether to end an overfitted cycle, and to try means of checkpoints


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
    # A linear model has no hidden units to tell apart, and would only keep its initial noise.
    model.weights(params, model.layers[0])[...] *= FIRST_GAIN if len(model.layers) > 1 else 0
    model.weights(params, model.layers[-1])[...] *= LAST_GAIN
    model.biases(params, model.layers[-1])[...] = prior
    return params


def optimizer_between(start: int, stop: int, epochs: int, plan: Training) -> Adam:
    """For the epochs from `start` to `stop`, out of `epochs`."""

    @cache  # the members ask for the same steps
    def rate(progress: float) -> float:
        return plan.rate * rise_and_fall((start + progress * (stop - start)) / epochs)

    return Adam(rate, beta2=0.99, l2=plan.l2, weight_decay=plan.weight_decay)


class Trainer:
    """The members of one ensemble, with what they carry from one checkpoint to the next."""

    def __init__(
        self,
        X: Array,
        task: Task,
        fold: Array,
        plan: Training,
        backend: str,
        generator: np.random.Generator,
    ) -> None:
        sizes = X.shape[1], *plan.hidden, len(task.prior)
        activations = ("relu",) * len(plan.hidden) + ("identity",)
        self.model = Model(sizes, activations, task.output, task.loss, True, FLOAT)
        self.plan, self.backend = plan, backend
        count = fold.max() + 1
        self.params = initial_params(self.model, task.prior, count, generator)
        self.subsets, self.keys = [], []
        for number in range(count):
            unseen = fold == number
            unseen[: plan.probes] |= (fold[: plan.probes] + 1) % count == number
            rows = np.flatnonzero(~unseen).astype(np.int32)
            self.subsets.append(Data(X, task.y, task.weight, rows))
            self.keys.append(int(generator.integers(2**63)))
        self.epochs = epoch_count(plan, self.subsets[0].size)  # of a cycle
        self.states: list[OptimizerState | None] = [None] * count

    def cycle(self, shares: tuple[float, ...], report: Report) -> Iterator[tuple[float, Ensemble]]:
        """The members after about each of these shares of the epochs, with the exact share."""
        for start, stop in pairwise(sorted({0, *(round(share * self.epochs) for share in shares)})):
            self.train(start, stop, report)
            yield stop / self.epochs, Ensemble(self.model, self.params.copy(), self.backend)

    def train(self, start: int, stop: int, report: Report) -> None:
        """From one epoch of a cycle to another."""
        engine = open_backend(self.backend, self.model)
        optimizer = optimizer_between(start, stop, self.epochs, self.plan)
        members = []
        for own, data, key, state in zip(
            self.params, self.subsets, self.keys, self.states, strict=True
        ):
            options = FitOptions(optimizer, stop - start, batch_size(data.size), self.plan.dropout)
            members.append(options.member(engine, own, data, key, state))
        first = members[0]
        train_together(
            members, lambda: report((start + first.epochs_done) / self.epochs, first.latest_loss)
        )
        for member in members:
            member.raise_if_diverged()
        self.states = [member.optimizer_state() for member in members]


class Checkpoint(NamedTuple):
    loss: float  # on rows that the members have not seen
    share: float  # of its cycle
    ensemble: Ensemble


def may_go_on(cycles: list[list[Checkpoint]]) -> bool:
    """Whether the last checkpoint is the best by a clear margin."""
    *earlier, last = chain(*cycles)
    if not earlier or not SOLVED < last.loss < min(each.loss for each in earlier):
        return False
    if len(cycles) > 1:
        return last.loss < WORTH_A_CYCLE * cycles[-2][-1].loss
    late = min(earlier, key=lambda each: abs(each.share - LATE))
    return last.loss < STILL_FALLING * late.loss


def is_overfitted(cycle: list[Checkpoint]) -> bool:
    """Whether the loss has risen so far above that of an early checkpoint that it cannot return."""
    best, last = min(cycle, key=lambda each: each.loss), cycle[-1]
    return last.share > 1 / 2 and best.share <= EARLY and last.loss > OVERFITTED * best.loss


def means_around(cycle: list[Checkpoint], best: Checkpoint) -> Iterator[Ensemble]:
    """The mean parameters of each short run of checkpoints that includes the best.

    An early checkpoint is from a time of large steps, whose noise a mean removes.
    """
    position = [each is best for each in cycle].index(True)
    for length in range(2, AVERAGED + 1):
        for start in range(max(0, position - length + 1), min(position, len(cycle) - length) + 1):
            run = [each.ensemble.params for each in cycle[start : start + length]]
            yield replace(best.ensemble, params=np.mean(run, axis=0))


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
    fold = folds.stratified(task.y[:, 0], task.group, plan.folds, generator)
    trainer = Trainer(X, task, fold, plan, backend, generator)
    cycles: list[list[Checkpoint]] = []

    def report_cycle(share: float, loss: float) -> None:
        left = (1 - CYCLE_SHARE) ** len(cycles)
        is_last = len(cycles) + 1 == plan.most_cycles
        report(1 - left + left * share * (1 if is_last else CYCLE_SHARE), loss)

    def loss_of(ensemble: Ensemble) -> float:
        return unseen_loss(ensemble, X, task, fold, holdout)

    while not cycles or (len(cycles) < plan.most_cycles and may_go_on(cycles)):
        cycle: list[Checkpoint] = []
        shares = LATER_CHECKPOINTS if cycles else CHECKPOINTS
        for share, ensemble in trainer.cycle(shares, report_cycle):
            cycle.append(Checkpoint(loss_of(ensemble), share, ensemble))
            if plan.refines and is_overfitted(cycle):
                break
        cycles.append(cycle)

    best = min(chain(*cycles), key=lambda each: each.loss)
    if plan.refines and any(each is best for each in cycles[0]):
        means = [Checkpoint(loss_of(each), 1.0, each) for each in means_around(cycles[0], best)]
        best = min([best, *means], key=lambda each: each.loss)
    return best.ensemble, fold
