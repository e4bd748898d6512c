"""Levenberg-Marquardt with corrections, as a trainer for any backend that has `gauss_newton`.

It lowers the cost: the rows' summed loss, plus `penalty / 2` times the sum of the squared weights.
The biases have no penalty. A step solves

    (J.T W J + diag(penalty + damping)) step = -(the gradient of the cost)

in the terms of `least_squares.py`. A high damping gives a short step down the gradient, and a low
one the step of Gauss and Newton.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numbann.kernels import open_backend
from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array, Model
from numbann.kernels.run import Run
from numbann.kernels.steps import DIVERGED, STALLED, accept_step, batch_rows, validation_budget
from numbann.training.cholesky import Cholesky, one_blas_thread
from numbann.training.evidence import Evidence, revive
from numbann.training.least_squares import LeastSquares

MOST_PARAMS = 8192  # its three matrices then take 1.5 GiB, and one factorisation takes seconds
EPSILON = float(np.finfo(np.float64).eps)
MOST_CORRECTIONS = 16  # together they take about as long as J.T W J does on a small net
LEAST_CORRECTION = 0.01  # of the gain that a step promised: after a smaller one, no more are tried
FASTEST_FALL = 1 / 3  # of the damping in one iteration, as in Nielsen's rule


class Options(NamedTuple):
    """What a run's `Settings` have no field for."""

    backend: str
    estimates_penalty: bool  # or else `Settings.l2` holds
    tol: float = 1e-6  # an iteration that gains a smaller share of the cost is a stall
    patience: float = 5  # this many stalls with no greater gain between them end the run

    def trainer(self, runs: Sequence[Run]) -> Trainer:
        """What takes the place of a backend's `trainer`."""
        return LevenbergMarquardtTrainer(runs, self)


class Point(NamedTuple):
    """Parameters, with their sums from `LeastSquares`. J stays that of the iteration's start."""

    params: Array
    loss: float
    gradient: Array


def check(model: Model, backend: str, dropout: float, has_loss_function: bool = False) -> None:
    """Refuse what this method cannot train."""
    if backend == "cuda":
        raise ValueError("Levenberg-Marquardt does not run on CUDA: use backend='cpu', or Adam")
    if has_loss_function:
        raise ValueError("Levenberg-Marquardt cannot train on a loss function: use Adam")
    if model.loss != "squared_error":
        raise ValueError(
            f"Levenberg-Marquardt needs loss='squared_error', not {model.loss!r}: use that loss "
            "with an identity, sigmoid or tanh output, or use Adam"
        )
    if dropout:
        raise ValueError("Levenberg-Marquardt has no dropout: use dropout=0, or Adam")
    if model.n_params > MOST_PARAMS:
        raise ValueError(
            f"Levenberg-Marquardt takes at most {MOST_PARAMS:,} parameters, and this network has "
            f"{model.n_params:,}: use smaller layers, or Adam"
        )


class Iteration:
    """Trains one run. An epoch sums J.T W J over the slices of rows, and ends with one step."""

    def __init__(self, run: Run, options: Options) -> None:
        model = replace(run.model, dtype=np.dtype(np.float64))
        self.run, self.options = run, options
        self.backend = backend = open_backend(options.backend, model)
        self.training = LeastSquares(backend, run.data)
        self.validation = None if run.validation is None else LeastSquares(backend, run.validation)
        run.settings.batch_size = self.training.slice_rows  # by which `accept_step` counts rows
        run.row_cost = model.sizes[-1] * model.n_params**2 / 2

        self.params, self.is_weight = run.params.astype(np.float64), model.weight_mask()
        self.cholesky, self.stalls = Cholesky(model.n_params), 0
        # A run's two rows of moments carry these to the next run. 0 stands for none yet.
        self.damping, self.penalty = np.nan_to_num(run.moments[:, 0], posinf=0).tolist()
        self.evidence = None
        if options.estimates_penalty:
            self.evidence = Evidence(model, self.training)
        else:  # `l2` goes with the mean loss
            self.penalty = run.settings.l2 * run.data.total_weight

    def add_slice(self) -> None:
        """Add the next slice of rows to the epoch's sums."""
        run = self.run
        is_first, part = run.state.position == 0, self.training.slice_at(run.state.position)
        if is_first and not np.array_equal(run.params, self.params.astype(run.params.dtype)):
            self.params = run.params.astype(np.float64)  # a callback has changed them
        loss, gradient = self.training.of_slice(self.params, self.params, part)
        matrix = self.backend.gauss_newton(self.params, part)
        if is_first:
            self.start, self.matrix = Point(self.params, loss, gradient), matrix
        else:
            self.start = Point(self.params, self.start.loss + loss, self.start.gradient + gradient)
            self.matrix += matrix
        is_finite = math.isfinite(self.matrix.trace())  # no entry is larger than the trace
        accept_step(run.settings, run.state, loss if is_finite else math.nan, 0.0)

    def point(self, params: Array) -> Point:
        return Point(params, *self.training.of_all_rows(params, self.start.params))

    def cost(self, point: Point) -> float:
        weights = point.params * self.is_weight
        return point.loss + float(self.penalty * (weights @ weights)) / 2

    def slope(self, point: Point, damping: float) -> Array:
        """The gradient that a step from the start is to bring to 0, damping included."""
        weights, moved = point.params * self.is_weight, point.params - self.start.params
        return np.asarray(point.gradient + self.penalty * weights + damping * moved)

    def corrected(self, point: Point, damping: float, promised: float) -> Point:
        """Solve again from where a step has landed, with the same J and the same factor.

        The cost has a narrow, curved valley, and a straight step climbs its wall. Each correction
        comes back down for the price of a gradient, and so steps can be far longer.
        """
        for _ in range(MOST_CORRECTIONS):
            trial = self.point(point.params - self.cholesky.solve(self.slope(point, damping)))
            gain = self.cost(point) - self.cost(trial)
            if gain > 0:
                point = trial
            if not gain > LEAST_CORRECTION * promised:  # NaN too
                break
        return point

    def dampings(self) -> Iterator[float]:
        """Those to try in turn: the last one, and then higher ones at a growing pace."""
        curvature = float(self.matrix.diagonal().mean()) or 1.0
        damping, growth = max(self.damping or curvature, EPSILON * curvature), 2.0
        while math.isfinite(damping):
            yield damping
            damping, growth = damping * growth, 2 * growth

    def find_step(self) -> Point | None:
        """The end of the first step that lowers the cost, if any does.

        The damping then moves by Nielsen's rule: down if the step gained what the linearised model
        promised, and up if it gained little.
        """
        cost, slope = self.cost(self.start), self.slope(self.start, 0.0)
        for damping in self.dampings():
            if not self.cholesky.factorise(self.matrix, self.penalty * self.is_weight + damping):
                continue
            step = -self.cholesky.solve(slope)
            promised = float(step @ (damping * step - slope)) / 2
            if not promised > EPSILON * cost:  # more damping would promise even less
                break
            end = self.corrected(self.point(self.start.params + step), damping, promised)
            if (gain := cost - self.cost(end)) > 0:
                kept = min(1.0, gain / promised)
                self.damping = damping * max(FASTEST_FALL, 1 - (2 * kept - 1) ** 3)
                return end
        return None

    def take_step(self) -> None:
        """Move the parameters, the damping and the penalty, and count the stalls."""
        cost, damping = self.cost(self.start), self.damping
        end = self.find_step()
        if end is not None and cost - self.cost(end) > self.options.tol * cost:
            self.stalls = 0
        elif self.damping >= damping:  # while it falls, a small gain may only mean a short step
            self.stalls += 1
        if end is None:
            return
        self.params = end.params
        if self.evidence is not None:
            self.penalty = self.evidence.update(self.penalty, end.params, end.loss, self.cholesky)
            if self.evidence.underfits and revive(self.run.model, self.params):
                self.damping = self.penalty = self.stalls = 0  # as at the start

    def end_epoch(self) -> None:
        """Take the step, and give its result to the run."""
        run = self.run
        self.take_step()
        rounded = self.params.astype(run.params.dtype)
        if not np.isfinite(rounded).all():
            run.state.status, run.state.position = DIVERGED, 0
            return
        run.params[:] = rounded
        run.moments[:, 0] = self.damping, 0 if self.evidence is None else self.penalty
        run.end_epoch(*self.validate())
        if run.running and self.stalls >= self.options.patience:
            run.state.status = STALLED

    def validate(self) -> tuple[float, float]:
        """The sums that `Run.end_epoch` takes."""
        if self.validation is None:
            return math.nan, math.nan
        errors, weights = self.validation.squared_errors(self.params), self.run.error_weights
        return float(errors.sum()) / 2, math.nan if weights is None else float(weights @ errors)

    def advance(self, rows: int) -> None:
        """As `Trainer.advance`. The step and the validation come with an epoch's last slice."""
        run = self.run
        while rows > 0 and run.running:
            rows -= batch_rows(run.settings, run.state)
            self.add_slice()
            if run.state.position == run.settings.rows:
                self.end_epoch()
                rows -= validation_budget(run.settings, 0)


class LevenbergMarquardtTrainer(Trainer):
    def __init__(self, runs: Sequence[Run], options: Options) -> None:
        super().__init__(runs)
        with one_blas_thread, np.errstate(all="ignore"):
            self.iterations = [Iteration(run, options) for run in runs]

    def advance(self, rows: int) -> None:
        with one_blas_thread, np.errstate(all="ignore"):
            for iteration in self.iterations:
                iteration.advance(rows)
