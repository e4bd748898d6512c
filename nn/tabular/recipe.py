"""The steps of a fit, and the choices in them. `docs/tabular.md` explains both."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from numbann.kernels.model import Array
from numbann.progress import Monitor
from numbann.tabular import groups, targets
from numbann.tabular.columns import Column
from numbann.tabular.design import Designer, Wishes
from numbann.tabular.encoding import Encoder
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.importance import Effects, shuffling_effects
from numbann.tabular.intervals import (
    Intervals,
    gain_of_averaging,
    probe_count,
    ranked,
    scatter_of,
    spread_inputs,
    spread_of,
)
from numbann.tabular.members import Holdout, Training, train_members
from numbann.tabular.predictors import ClassPredictor, NumberPredictor, Predictor
from numbann.tabular.targets import FLOAT, Task

PILOT = Training(
    folds=4,
    hidden=(24, 24),
    steps=400,
    fewest_epochs=2,
    most_epochs=50,
    rate=0.02,
    dropout=0.1,
    l2=1e-5,
    weight_decay=0.3,
)
SPREAD = Training(
    folds=3,
    hidden=(16,),
    steps=250,
    fewest_epochs=1,
    most_epochs=30,
    rate=0.02,
    dropout=0.0,
    l2=1e-4,
    weight_decay=0.1,
)
RIVAL = Training(
    folds=6,
    hidden=(),
    steps=400,
    fewest_epochs=2,
    most_epochs=40,
    rate=0.0,  # the style's
    dropout=0.0,
    l2=0.0,  # the style's
    weight_decay=0.0,
)
PILOT_RAMPS, PILOT_LEVELS, PILOT_VARIANCE = 10, 32, 10.0
PILOT_ALL_RAMPS, PILOT_RAMP_GAIN = 400, 1.4
FREE_FEATURES = 8  # that may show no effect on their own, before the pilot turns them down
FEWEST_RAMPS, LEVELS, VARIANCE = 3, 64, 6.0
SPREAD_ROWS = 50_000  # from which the intervals are learnt
PILOT_SHARE, RIVAL_SHARE, SPREAD_SHARE = 0.12, 0.04, 0.03  # of the progress bar
LARGEST_ERROR = 20.0  # in mean errors: a larger one teaches the spread no more

# Models without hidden layers are the nets' rivals: an additive one, and then a linear one.
RIVAL_RAMPS, RIVAL_RAMP_GAIN, RIVAL_VARIANCE = (4, 0), 2.0, 10.0  # the ramps of each feature
AMPLE_ROWS = 500  # for each feature and output; with more, nets learn whatever a rival does
HOPELESS = 1.3  # a rival's loss over the nets', beyond which a still simpler one is not tried
# A rival's loss over the nets', below which it wins. Nets gain more from being averaged.
CLEAR_WIN = 0.88

# A feature's gain is a power of its importance, times a power of the trust in that.
IMPORTANCE_POWER, TRUST_POWER, LEAST_TRUST = 0.25, 0.75, 0.1

# The members, at an effort of 1.
FOLDS, STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 6, 700, 8, 80
MOST_CYCLES = 3  # of so many steps, as long as the loss still falls clearly
WIDTHS = {1: 48, 5: 64, 12: 96}  # from this many outputs on
WEIGHT_DECAY = 0.1
# For classes, the penalty grows with the features beyond so many, up to a factor. Among many, the
# seed decides which idle ones a net uses to learn its rows by heart.
NARROW, MOST_EXTRA_PENALTY = 20, 3.0
DROPOUT = 0.2  # for a target that is all noise
QUIET, MOST_EXTRA_TRAINING = 0.3, 1.7  # below this noise, members train up to this much longer


class Style(NamedTuple):
    """A number rewards finer detail than classes do."""

    ramps: int  # for a feature of typical importance
    all_ramps: int
    ramp_gain: float
    rate: float
    penalty: float  # L2, relative to the pilot's loss over the number of rows
    least_noise: float  # that dropout allows for
    rival_rate: float
    rival_penalty: float


CLASSES = Style(
    ramps=32,
    all_ramps=200,
    ramp_gain=1.4,
    rate=0.03,
    penalty=2.0,
    least_noise=QUIET,
    rival_rate=0.1,
    rival_penalty=0.3,
)
NUMBERS = Style(
    ramps=48,
    all_ramps=300,
    ramp_gain=2.0,
    rate=0.02,
    penalty=0.1,
    least_noise=0.0,
    rival_rate=0.02,
    rival_penalty=1.0,
)


class Validation(NamedTuple):
    """Rows that decide the stopping, the calibration and the intervals."""

    values: Array  # columns x rows
    task: Task


class NewGroups(NamedTuple):
    """Predicts the rows of groups that training did not have."""

    key: groups.Key
    predictor: Predictor


class Fit(NamedTuple):
    predictor: Predictor
    importances: Array  # of each column; they add up to 1, unless all are 0
    out_of_fold: Array  # the prediction for each row
    new_groups: NewGroups | None = None


class Findings(NamedTuple):
    """The pilot's."""

    effects: Effects  # of each feature
    loss: float
    noise: float  # the share of the loss that it could not remove
    residuals: Array
    encoder: Encoder
    sample: Array  # the inputs of the first SPREAD_ROWS rows


class Context(NamedTuple):
    """What the steps of one fit share."""

    backend: str
    generator: np.random.Generator
    monitor: Monitor
    effort: float
    percent: tuple[float, float] = 0, 100  # the part of the progress bar that is left to fill

    def percent_at(self, share: float) -> float:
        return self.percent[0] + share * (self.percent[1] - self.percent[0])

    def part(self, start: float, stop: float) -> "Context":
        """For a step that lasts from one share of this work to another."""
        return self._replace(percent=(self.percent_at(start), self.percent_at(stop)))

    def train(
        self, X: Array, task: Task, plan: Training, holdout: Holdout | None = None
    ) -> tuple[Ensemble, Array]:
        def report(share: float, loss: float) -> None:
            self.monitor.stops_at(self.percent_at(share), loss)

        return train_members(X, task, plan, self.backend, self.generator, report, holdout)


def share_ramps(wanted: Array, possible: Array, total: float) -> Array:
    """Cut all features' ramps by one factor, so that there are about `total` at most."""
    factor = min(1.0, total / (np.minimum(wanted, possible).sum() + 1))
    return np.asarray(np.round(wanted * factor))


def pilot_gains(shares: Array) -> Array:
    """Features that show no effect on their own get less, the more of them there are.

    They may still act together, so a few of them lose nothing.
    """
    idle = shares == 0
    return np.where(idle, np.sqrt(FREE_FEATURES / max(FREE_FEATURES, idle.sum())), 1.0)


def run_pilot(designer: Designer, task: Task, context: Context) -> Findings:
    """Train small nets briefly, to learn which features matter and how noisy the target is."""
    possible = designer.possible_ramps()
    gain = pilot_gains(designer.screen(targets.signals(task)))
    ramps = share_ramps(PILOT_RAMPS * gain, possible, PILOT_ALL_RAMPS)
    wishes = Wishes(gain, ramps, PILOT_RAMP_GAIN, PILOT_LEVELS)
    encoder, X = designer.encode(wishes, PILOT_VARIANCE)
    pilot, fold = context.train(X, task, PILOT)
    effects = shuffling_effects(pilot, X, fold, task, encoder.feature, len(possible))
    logits = pilot.out_of_fold(X, fold)
    loss = float(targets.mean_loss(task, logits))
    blind = float(targets.mean_loss(task, np.broadcast_to(task.prior, logits.shape)))
    noise = loss / blind if loss < blind else 1.0
    residuals = targets.signals(task, logits)
    missed = loss * designer.screen(residuals)  # what a feature could still explain
    effects = Effects(effects.harm + missed, effects.change + missed)
    return Findings(effects, loss, noise, residuals, encoder, X[:SPREAD_ROWS].copy())


def wishes_from(findings: Findings, possible_ramps: Array, style: Style) -> Wishes:
    """Give the features that matter larger gains and more ramps."""
    harm, change = findings.effects
    importance = np.maximum(0.9 * harm + 0.1 * change, 0) + 1e-12
    relative = importance * importance.sum() / np.sum(importance**2)
    # A net also leans on noise, but then shuffling changes its predictions without harming them.
    trust = np.clip(harm / (change + 1e-12), LEAST_TRUST, 1)
    gain = relative**IMPORTANCE_POWER * trust**TRUST_POWER
    gain[(importance < 2e-4 * findings.loss) & (importance < 0.01 * importance.max())] = 0
    ramps = np.clip(style.ramps * np.sqrt(relative), FEWEST_RAMPS, 2 * style.ramps) * (gain > 0)
    ramps = share_ramps(ramps, possible_ramps, style.all_ramps)
    return Wishes(gain, ramps, style.ramp_gain, LEVELS)


def training_from(findings: Findings, task: Task, style: Style, effort: float) -> Training:
    """The noisier the target and the fewer the rows, the more the members are held back."""
    growth = effort**0.5
    usual_width = max(width for outputs, width in WIDTHS.items() if outputs <= len(task.prior))
    width = 16 * max(1, round(usual_width * growth / 16))
    extra = float(np.clip((QUIET / (findings.noise + 1e-9)) ** 0.5, 1, MOST_EXTRA_TRAINING))
    length = growth * extra
    penalty = style.penalty
    if targets.classifies(task):
        penalty *= float(np.clip(len(findings.effects.harm) / NARROW, 1, MOST_EXTRA_PENALTY))
    return Training(
        folds=FOLDS,
        hidden=(width, width),
        steps=STEPS * length,
        fewest_epochs=max(1, round(FEWEST_EPOCHS * length * extra)),  # large tables gain the most
        most_epochs=max(1, round(MOST_EPOCHS * length)),
        rate=style.rate,
        dropout=DROPOUT * max(findings.noise, style.least_noise),
        l2=penalty * findings.loss / len(task.y),
        weight_decay=WEIGHT_DECAY,
        most_cycles=MOST_CYCLES,
        refines=True,
    )


def learn_intervals(
    findings: Findings, task: Task, logits: Array, scatter: Array, context: Context
) -> Intervals:
    """Train small nets to predict the size of each row's out-of-fold error."""
    predicted = logits[:SPREAD_ROWS].clip(task.y.min(), task.y.max())  # as `predict` has them
    errors = np.abs(task.y[:SPREAD_ROWS] - predicted)
    weight = None if task.weight is None else task.weight[:SPREAD_ROWS]
    group = None if task.group is None else pd.factorize(task.group[:SPREAD_ROWS])[0]
    sizes = np.minimum(errors / (errors.mean() or 1.0), LARGEST_ERROR).astype(FLOAT)
    X = spread_inputs(findings.sample, predicted)
    of_sizes = Task("exp", "poisson", sizes, weight, np.zeros(1), group=group)
    spread, fold = context.train(X, of_sizes, SPREAD)
    spreads = spread_of(spread.out_of_fold(X, fold)[None])
    relative_errors = errors[:, 0] / spreads
    probes = slice(len(scatter))
    relative_errors *= gain_of_averaging(relative_errors[probes], scatter / spreads[probes], FOLDS)
    return Intervals(findings.encoder, spread, ranked(relative_errors, weight))


def validated(predictor: NumberPredictor, validation: Validation, outputs: Array) -> Intervals:
    """Intervals that hold for the validation rows, whose mean outputs these are."""
    intervals, scale, values = predictor.intervals, predictor.scale, validation.values
    assert validation.task.scale is not None
    predicted = targets.regression(scale.restore(outputs), None, validation.task.scale).y
    errors = np.abs(validation.task.y - predicted)[:, 0]
    spreads = intervals.spreads(values, outputs, predictor.ensemble.backend)
    return intervals._replace(errors=ranked(errors / spreads, None))


class Candidate(NamedTuple):
    """Trained members, with what they were trained on."""

    encoder: Encoder
    X: Array
    holdout: Holdout | None
    plan: Training
    ensemble: Ensemble
    fold: Array
    logits: Array  # of each row, out of fold
    sharpness: float  # 1 for a regression
    loss: float  # once calibrated, on the validation rows or else out of fold


def train_candidate(
    encoded: tuple[Encoder, Array],
    task: Task,
    plan: Training,
    validation: Validation | None,
    context: Context,
) -> Candidate:
    encoder, X = encoded
    holdout = validation and Holdout(encoder.encode(validation.values), validation.task)
    ensemble, fold = context.train(X, task, plan, holdout)
    logits = ensemble.out_of_fold(X, fold)
    judge, unseen = (holdout.task, ensemble.mean_logits(holdout.X)) if holdout else (task, logits)
    sharpness = targets.sharpness(judge, unseen) if targets.classifies(task) else 1.0
    loss = float(targets.mean_loss(judge, sharpness * unseen))
    return Candidate(encoder, X, holdout, plan, ensemble, fold, logits, sharpness, loss)


def best_candidate(
    designer: Designer,
    findings: Findings,
    task: Task,
    validation: Validation | None,
    context: Context,
) -> Candidate:
    """The nets, unless a simpler model clearly beats them, as it may on many dense columns."""
    style = CLASSES if targets.classifies(task) else NUMBERS
    possible = designer.possible_ramps()
    plan = training_from(findings, task, style, context.effort)
    # A probe would leave the rest of its group in training.
    if task.scale is not None and task.group is None and validation is None:
        plan = plan._replace(probes=probe_count(len(task.y)))
    encoded = designer.encode(wishes_from(findings, possible, style), VARIANCE)
    done = 1 - RIVAL_SHARE * len(RIVAL_RAMPS)
    best = train_candidate(encoded, task, plan, validation, context.part(0, done))

    if len(task.y) > AMPLE_ROWS * len(possible) * len(task.prior):
        return best
    to_beat, hopeless = CLEAR_WIN * best.loss, HOPELESS * best.loss
    l2 = style.rival_penalty * findings.loss / len(task.y)
    plan = RIVAL._replace(rate=style.rival_rate, l2=l2)
    for ramps in RIVAL_RAMPS:
        alike = np.ones(len(possible))  # a pilot cannot rank many weak columns
        wishes = Wishes(alike, ramps * alike, RIVAL_RAMP_GAIN, LEVELS)
        encoded = designer.encode(wishes, RIVAL_VARIANCE)
        part = context.part(done, done + RIVAL_SHARE)
        rival = train_candidate(encoded, task, plan, validation, part)
        if rival.loss < to_beat:
            best, to_beat = rival, rival.loss
        if rival.loss > hopeless or not possible.any():
            break
        done += RIVAL_SHARE
    return best


def finish(
    designer: Designer,
    findings: Findings,
    task: Task,
    validation: Validation | None,
    context: Context,
) -> Fit:
    """Train the members on what the pilot found, and calibrate them."""
    best = best_candidate(designer, findings, task, validation, context.part(0, 1 - SPREAD_SHARE))
    encoder, X, holdout, plan, ensemble, fold, logits, sharpness, _ = best

    width = len(designer.values)
    owners = encoder.column_of_each_input(width)
    harm = shuffling_effects(ensemble, X, fold, task, owners, width).harm.clip(0)
    importances = harm / (harm.sum() or 1.0)

    if task.scale is None:
        classifier = ClassPredictor(encoder, ensemble, sharpness)
        return Fit(classifier, importances, classifier.combine(logits[None]))

    scatter = scatter_of(ensemble, X[: plan.probes], fold[: plan.probes])
    intervals = learn_intervals(findings, task, logits, scatter, context.part(1 - SPREAD_SHARE, 1))
    scale = targets.with_right_total(task.scale, ensemble.mean_logits(X)[:, 0], task.weight)
    regressor = NumberPredictor(encoder, ensemble, scale, intervals, scale.low >= 0)
    if validation and holdout:
        outputs = ensemble.mean_logits(holdout.X)[:, 0]
        regressor = replace(regressor, intervals=validated(regressor, validation, outputs))
    return Fit(regressor, importances, regressor.combine(logits[None]))


def fit(
    columns: list[Column],
    values: Array,
    task: Task,
    validation: Validation | None,
    context: Context,
) -> Fit:
    """`values` is columns x rows, with the rows in random order."""
    designer = Designer(columns, values, task, context.generator)
    findings = run_pilot(designer, task, context.part(0, PILOT_SHARE))
    designer.correct(findings.residuals)
    context = context.part(PILOT_SHARE, 1)
    hidden = None
    if task.group is None and validation is None:  # either says what new rows are like
        hidden = groups.find_hidden(values, targets.signals(task), designer.columns_of_names())
    if hidden is None:
        return finish(designer, findings, task, validation, context)
    usual = finish(designer, findings, task, None, context.part(0, 0.5))
    del designer, findings  # their memory
    by_group = fit(columns, values, task._replace(group=hidden.group), None, context.part(0.5, 1))
    return usual._replace(new_groups=NewGroups(hidden.key, by_group.predictor))
