"""The sgd and adam solvers: scikit-learn's arithmetic, row order and stopping, as an engine run."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

# Pickles of version 0.1.0 look for `Momentum` in this module.
from numbann.estimators.internals import RULES, Momentum  # noqa: F401
from numbann.estimators.problem import CURVES, Problem
from numbann.kernels import steps
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.training.driver import Member, OptimizerState, train
from numbann.training.scaling import ROBUST_LOSSES, last_layer, mean_and_deviation

AUTO_BATCH = 200
SCORE_ROUNDING = 1e-5  # float32 sums of row weights can raise an accuracy by a part of this


def split(estimator: Any, problem: Problem) -> tuple[Data, Data]:
    """Hold rows back for validation, without copying any."""
    data, model = problem.data, problem.backend.model
    binary = model.classifies and model.sizes[-1] == 1
    parts = train_test_split(
        np.arange(data.size, dtype=np.int32),
        test_size=estimator.validation_fraction,
        random_state=problem.generator,
        stratify=data.y[:, 0].astype(bool) if binary else None,
    )
    training, validation = (data._replace(rows=rows) for rows in parts)
    if validation.size < 2:
        raise ValueError(
            "The validation set is too small: it needs 2 rows. Raise validation_fraction."
        )
    if not (training.total_weight and validation.total_weight):
        raise ValueError("sample_weight is zero for all the training or all the validation rows")
    return training, validation


def targets_of(data: Data) -> tuple[Array, Array | None]:
    """Those of the rows in use, and their weights."""
    rows = slice(None) if data.rows is None else data.rows
    return data.y[rows], None if data.weight is None else data.weight[rows]


def guess_accuracy(validation: Data) -> float:
    """Of always predicting the commonest class, or the commonest set of labels."""
    y, weight = targets_of(validation)
    answer = y[:, 0].astype(np.intp)
    for label in y.T[1:]:  # number the distinct sets, without a sort
        answer = pd.factorize(2 * answer + (label > 0))[0]
    return float(np.bincount(answer, weight).max() / validation.total_weight)


def r2_terms(validation: Data) -> tuple[Array, float]:
    """The error weights and the base that make the engine's score R², averaged over the targets.

    A constant target scores 0.
    """
    y, weight = targets_of(validation)
    variance = mean_and_deviation(y, weight)[1] ** 2
    varies = variance > np.finfo(y.dtype).tiny
    error_weights = -1 / np.where(varies, variance * len(variance), np.inf)
    return error_weights.astype(y.dtype), float(varies.mean())


def settings_of(estimator: Any, problem: Problem) -> steps.Settings:
    """Settings are read afresh in each call, so a changed one takes effect at once."""
    settings = steps.Settings.blank()
    settings.epochs = 1 if problem.incremental else estimator.max_iter
    settings.batch_size = AUTO_BATCH if estimator.batch_size == "auto" else estimator.batch_size
    settings.dropout, settings.loss_scale = estimator.dropout, problem.loss_scale
    settings.rule, settings.rate = RULES[estimator.solver], estimator.learning_rate_init
    settings.watch, settings.tol, settings.ties_stall = steps.LOSS, estimator.tol, False
    settings.patience = float(estimator.n_iter_no_change) + 1
    if estimator.solver == "adam":
        settings.epsilon, settings.raw_epsilon = estimator.epsilon, True
        settings.beta1, settings.beta2 = estimator.beta_1, estimator.beta_2
    else:
        settings.momentum = estimator.momentum
        settings.nesterov = bool(estimator.nesterovs_momentum)
        settings.adaptive = estimator.learning_rate == "adaptive"
        settings.power = estimator.power_t if estimator.learning_rate == "invscaling" else 0.0
    return settings


def follow_scale(moments: Array, model: Model, growth: Array) -> Array:
    """The moments, rescaled as the gradient is when the last weights grow by `growth`."""
    of_deltas = 1.0 if model.loss in ROBUST_LOSSES else growth  # a robust delta has a fixed size
    # A hidden layer's gradient sums over the targets, each through its last weights.
    factors = np.full(moments.shape[1], sum((of_deltas * growth).tolist()) / len(growth))
    last_layer(model, factors)[...] = of_deltas
    moments = moments.astype(model.dtype)
    moments *= factors
    moments[1] *= factors  # the mean square
    return moments


class Stochastic:
    def __init__(self, estimator: Any, problem: Problem) -> None:
        self.estimator, self.problem, self.printed = estimator, problem, 0
        self.incremental = incremental = problem.incremental
        model, data, validation = problem.backend.model, problem.data, problem.validation
        settings, error_weights = settings_of(estimator, problem), None
        if estimator.early_stopping:
            if incremental:
                raise ValueError("partial_fit does not support early_stopping=True")
            if validation is None:
                data, validation = split(estimator, problem)
            # Outliers would swamp R².
            by_loss = estimator.early_stopping_metric == "loss" or model.loss in ROBUST_LOSSES
            settings.watch = steps.VALIDATION_LOSS if by_loss else steps.VALIDATION_SCORE
            if model.classifies and not by_loss:
                to_beat = guess_accuracy(validation) + SCORE_ROUNDING
                settings.guess_score = to_beat if to_beat < 1 else -math.inf  # as with one class
        if validation is not None and not model.classifies:
            error_weights, settings.score_base = r2_terms(validation)
            if estimator.early_stopping and not settings.score_base:  # R² says nothing
                settings.watch = steps.VALIDATION_LOSS
        if estimator.batch_size != "auto" and estimator.batch_size > data.size:
            warnings.warn(f"batch_size is cut to the {data.size} rows that there are", stacklevel=4)
        settings.batch_l2 = problem.alpha * data.size / data.total_weight
        data, key, shuffler = self._order(data, settings)
        backend, params, earlier = problem.backend, problem.params, self._earlier_state()
        self.member = Member(backend, params, data, settings, key, earlier, validation, shuffler)
        self.member.error_weights = error_weights
        self.member.state.seen = getattr(estimator, "t_", 0)
        if incremental and getattr(estimator, "best_loss_", None) is not None:
            self.member.state.best = estimator.best_loss_

    def _earlier_state(self) -> OptimizerState | None:
        """What `partial_fit` goes on from. Each call has a new key, so it counts no epochs."""
        problem, before = self.problem, self.estimator._internals.optimizer
        if not (self.incremental and before and before.moments.shape[1] == len(problem.params)):
            return None
        moments = before.moments
        if problem.growth is not None:
            moments = follow_scale(moments, problem.backend.model, problem.growth)
        decay = 1.0 if self.estimator.learning_rate == "constant" else before.decay
        return OptimizerState(before.rule, moments, before.steps, 0, 0, decay, before.stalls)

    def _order(self, data: Data, settings: steps.Settings) -> tuple[Data, int, Any]:
        """The run's data, key and shuffler.

        This takes no draws that scikit-learn would not, unless the result must differ anyway.
        """
        estimator, generator = self.estimator, self.problem.generator
        keyed = estimator.backend == "cuda" or not (self.incremental or "MT19937" in str(generator))
        key = int(generator.randint(2**63, dtype=np.int64)) if keyed or estimator.dropout else 0
        if estimator.shuffle and self.incremental:  # quicker than handing the state to the engine
            if type(estimator.random_state) is int and data.size <= settings.batch_size:
                # Neither the one batch nor a later draw would show the order.
                return data, key, None
            rows = np.arange(data.size)
            generator.shuffle(rows)
            return Data(data.X, data.y, data.weight, rows.astype(np.int32)), key, None
        settings.shuffle = bool(estimator.shuffle)
        return data, key, generator if estimator.shuffle and not keyed else None

    @property
    def has_stepped(self) -> bool:
        return self.member.has_stepped

    def solve(self) -> None:
        train(self.member.make_trainer, [self.member], self.print_progress)

    def print_progress(self) -> bool:
        while self.estimator.verbose and self.printed < self.member.state.epoch:
            loss, _, score, _ = self.member.history[self.printed]
            self.printed += 1
            print(f"Iteration {self.printed}, loss = {loss:.8f}")
            if self.member.validation is not None:
                print(f"Validation score: {score:f}")
        return False

    def record(self) -> OptimizerState | None:
        """Set the estimator's curves and counts, and return what `partial_fit` can go on from."""
        estimator, member = self.estimator, self.member
        state = member.state
        epochs, diverged = state.epoch, state.status == steps.DIVERGED
        losses, validation_losses, scores, _ = member.history[:epochs].T.tolist()
        if member.best is not None:
            member.restore_best()  # which Ctrl-C has skipped
            by_loss = member.settings.watch == steps.VALIDATION_LOSS
            by_loss |= steps.is_guessing(member.settings, -state.best)
            watched = np.negative(validation_losses) if by_loss else scores
            estimator.best_validation_score_ = scores[np.argmax(watched)] if epochs else -math.inf
            estimator.best_loss_ = None
        else:
            estimator.best_validation_score_, estimator.best_loss_ = None, state.best
        curves = {"loss_curve_": losses}
        if member.validation is not None:
            curves |= {"validation_scores_": scores, "validation_loss_curve_": validation_losses}
        for name in CURVES:
            curve = getattr(estimator, name, None)
            if name in curves:
                # Only `partial_fit` appends in place: a copy in each call would make a stream slow.
                curve = curve if curve and self.incremental else list(curve or ())
                curve += [*curves[name], math.nan] if diverged else curves[name]
            setattr(estimator, name, curve)
        estimator.loss_ = (estimator.loss_curve_ or [math.nan])[-1]
        estimator.n_iter_, estimator.t_ = epochs + int(diverged), state.seen
        return member.optimizer_state()

    def judge(self) -> float:
        """Raise or warn, and return the training loss of the weights, or NaN if it is not known."""
        estimator, member = self.estimator, self.member
        if message := member.divergence():
            if member.best is None:
                raise ValueError(message)
            warnings.warn(
                f"{message} The best weights so far are kept.", ConvergenceWarning, stacklevel=5
            )
        elif member.state.status == steps.FINISHED and not self.incremental:
            warnings.warn(
                f"Training reached max_iter={estimator.max_iter} and has not converged yet.",
                ConvergenceWarning,
                stacklevel=5,
            )
        elif estimator.verbose and not self.incremental:
            print(
                f"Stopped: no gain of tol={estimator.tol} in {estimator.n_iter_no_change} epochs."
            )
        return float(estimator.loss_) if member.best is None else math.nan
