"""The sgd and adam solvers: scikit-learn's arithmetic, row order and stopping, as an engine run."""

import math
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from numbann.estimators.problem import CURVES, Problem
from numbann.estimators.scaling import ROBUST_LOSSES, last_layer, mean_and_deviation

# Pickles of version 0.1.0 look for `Momentum` in this module.
from numbann.estimators.state import Momentum
from numbann.kernels import run as engine
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.training import divergence, train

AUTO_BATCH = 200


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


def r2_settings(validation: Data) -> dict[str, Any]:
    """R², averaged over the targets, as the engine's score. A constant target scores 0."""
    rows = slice(None) if validation.rows is None else validation.rows
    y, weight = validation.y[rows], None if validation.weight is None else validation.weight[rows]
    variance = mean_and_deviation(y, weight)[1] ** 2
    varies = variance > np.finfo(y.dtype).tiny
    error_weights = -1 / np.where(varies, variance * len(variance), np.inf)
    return {"error_weights": error_weights.astype(y.dtype), "score_base": varies.mean()}


def rule_settings(estimator: Any) -> dict[str, Any]:
    if estimator.solver == "adam":
        betas = {"beta1": estimator.beta_1, "beta2": estimator.beta_2}
        return {"rule": engine.ADAM, "epsilon": estimator.epsilon, "raw_epsilon": True, **betas}
    return {
        "rule": engine.SGD,
        "momentum": estimator.momentum,
        "nesterov": bool(estimator.nesterovs_momentum),
        "adaptive": estimator.learning_rate == "adaptive",
        "power": estimator.power_t if estimator.learning_rate == "invscaling" else 0.0,
        "first_rate": estimator.learning_rate_init,
    }


def follow_scale(moments: Array, model: Model, growth: Array) -> None:
    """Rescale the gradient's moments as the gradient is when the last weights grow by `growth`."""
    of_deltas = 1.0 if model.loss in ROBUST_LOSSES else growth  # a robust delta is only a sign
    # A hidden layer's gradient sums over the targets, each through its last weights.
    factors = np.full(moments.shape[1], sum((of_deltas * growth).tolist()) / len(growth))
    last_layer(model, factors)[...] = of_deltas
    moments *= factors
    moments[1] *= factors  # the mean square


def train_together(solvers: "list[Stochastic]") -> None:
    by_trainer = defaultdict(list)
    for solver in solvers:
        by_trainer[solver.problem.backend.trainer].append(solver.run)
    for trainer, runs in by_trainer.items():
        train(trainer, runs)
    for solver in solvers:
        solver.print_progress()


class Stochastic:
    def __init__(self, estimator: Any, problem: Problem) -> None:
        self.estimator, self.problem, self.printed = estimator, problem, 0
        self.incremental = incremental = problem.incremental
        model, data, validation = problem.backend.model, problem.data, problem.validation
        settings: dict[str, Any] = rule_settings(estimator) | {
            "rate": estimator.learning_rate_init,
            "watch": engine.LOSS,
        }
        if estimator.early_stopping:
            if incremental:
                raise ValueError("partial_fit does not support early_stopping=True")
            if validation is None:
                data, validation = split(estimator, problem)
            # Outliers would swamp R².
            by_loss = estimator.early_stopping_metric == "loss" or model.loss in ROBUST_LOSSES
            settings["watch"] = engine.VALIDATION_LOSS if by_loss else engine.VALIDATION_SCORE
        if validation is not None and not model.classifies:
            settings |= r2_settings(validation)
            if estimator.early_stopping and not settings["score_base"]:  # R² says nothing
                settings["watch"] = engine.VALIDATION_LOSS
        if incremental:
            settings |= self._carried_over()
        if estimator.batch_size != "auto" and estimator.batch_size > data.size:
            warnings.warn(f"batch_size is cut to the {data.size} rows that there are", stacklevel=4)
        settings["batch_size"] = (
            AUTO_BATCH if estimator.batch_size == "auto" else estimator.batch_size
        )
        data = self._order(data, settings)
        self.run = engine.Run(
            model,
            problem.params,
            data,
            validation=validation,
            epochs=1 if incremental else estimator.max_iter,
            dropout=estimator.dropout,
            batch_l2=problem.alpha * data.size / data.total_weight,
            loss_scale=problem.loss_scale,
            tol=estimator.tol,
            ties_stall=False,
            patience=float(estimator.n_iter_no_change) + 1,
            seen=getattr(estimator, "t_", 0),
            **settings,
        )

    def _carried_over(self) -> dict[str, Any]:
        """Settings are read afresh, so a changed one takes effect at once."""
        estimator, problem = self.estimator, self.problem
        best, before = getattr(estimator, "best_loss_", None), estimator._state.momentum
        settings = {} if best is None else {"best": best}
        same_size = before and before.moments.shape[1] == len(problem.params)
        if same_size and before.solver == estimator.solver:
            settings["moments"] = before.moments.astype(problem.params.dtype)
            if problem.growth is not None:
                follow_scale(settings["moments"], problem.backend.model, problem.growth)
            settings["steps"], settings["stalls"] = before.steps, before.stalls
            if estimator.learning_rate != "constant":
                settings["rate"] = estimator.learning_rate_init * before.decay
        return settings

    def _order(self, data: Data, settings: dict[str, Any]) -> Data:
        """Take no draws that scikit-learn would not, unless the result must differ anyway."""
        estimator, generator = self.estimator, self.problem.generator
        keyed = estimator.backend == "cuda" or not (self.incremental or "MT19937" in str(generator))
        if keyed or estimator.dropout:
            settings["key"] = int(generator.randint(2**63, dtype=np.int64))
        if estimator.shuffle and self.incremental:  # quicker than handing the state to the engine
            if type(estimator.random_state) is int and data.size <= settings["batch_size"]:
                return data  # neither the one batch nor a later draw would show the order
            rows = np.arange(data.size)
            generator.shuffle(rows)
            return Data(data.X, data.y, data.weight, rows.astype(np.int32))
        settings["shuffle"] = bool(estimator.shuffle)
        if estimator.shuffle and not keyed:
            settings["shuffler"] = generator
        return data

    @property
    def has_stepped(self) -> bool:
        return bool(self.run.state["epoch"] or self.run.state["position"])

    def solve(self) -> None:
        train(self.problem.backend.trainer, [self.run], self.print_progress)

    def print_progress(self) -> bool:
        while self.estimator.verbose and self.printed < self.run.state["epoch"]:
            loss, _, score, _ = self.run.history[self.printed]
            self.printed += 1
            print(f"Iteration {self.printed}, loss = {loss:.8f}")
            if self.run.validation is not None:
                print(f"Validation score: {score:f}")
        return False

    def record(self) -> Momentum | None:
        """Set the estimator's curves and counts, and return what `partial_fit` can go on from."""
        estimator, run = self.estimator, self.run
        state = run.state
        epochs, diverged = int(state["epoch"]), state["status"] == engine.DIVERGED
        losses, validation_losses, scores, _ = run.history[:epochs].T.tolist()
        if run.best is not None:
            run.params[:] = run.best
            watched = (
                scores
                if state["watch"] == engine.VALIDATION_SCORE
                else np.negative(validation_losses)
            )
            estimator.best_validation_score_ = scores[np.argmax(watched)] if epochs else -math.inf
            estimator.best_loss_ = None
        else:
            estimator.best_validation_score_, estimator.best_loss_ = None, float(state["best"])
        curves = {"loss_curve_": losses}
        if run.validation is not None:
            curves |= {"validation_scores_": scores, "validation_loss_curve_": validation_losses}
        for name in CURVES:
            curve = getattr(estimator, name, None)
            if name in curves:
                # Only `partial_fit` appends in place: a copy in each call would make a stream slow.
                curve = curve if curve and self.incremental else list(curve or ())
                curve += [*curves[name], math.nan] if diverged else curves[name]
            setattr(estimator, name, curve)
        estimator.loss_ = (estimator.loss_curve_ or [math.nan])[-1]
        estimator.n_iter_, estimator.t_ = epochs + int(diverged), int(state["seen"])
        decay = float(state["rate"]) / estimator.learning_rate_init
        momentum = Momentum(
            estimator.solver, run.moments, int(state["steps"]), decay, int(state["stalls"])
        )
        return None if diverged else momentum

    def judge(self) -> float:
        """Raise or warn, and return the training loss of the weights, or NaN if it is not known."""
        estimator, run = self.estimator, self.run
        if message := divergence(run):
            if run.best is None:
                raise ValueError(message)
            warnings.warn(
                f"{message} The best weights so far are kept.", ConvergenceWarning, stacklevel=5
            )
        elif run.state["status"] == engine.FINISHED and not self.incremental:
            warnings.warn(
                f"Training reached max_iter={estimator.max_iter} and has not converged yet.",
                ConvergenceWarning,
                stacklevel=5,
            )
        elif estimator.verbose and not self.incremental:
            print(
                f"Stopped: no gain of tol={estimator.tol} in {estimator.n_iter_no_change} epochs."
            )
        return float(estimator.loss_) if run.best is None else math.nan
