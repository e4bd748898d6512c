"""The training loop in NumPy."""

from typing import Any

import numpy as np

from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array
from numbann.kernels.operands import Data
from numbann.kernels.reference import generator, maths, passes
from numbann.kernels.run import LossFunction, Run
from numbann.kernels.steps import (
    ADAM,
    accept_step,
    batch_rows,
    step_coefficients,
    validation_budget,
)


def gather(data: Data, X: Any, rows: Array | slice) -> tuple[Any, Array, Array | None]:
    rows = rows if data.rows is None else data.rows[rows]
    return X[rows], data.y[rows], None if data.weight is None else data.weight[rows]


def function_gradient(
    run: Run, loss_function: LossFunction, X: Any, rows: Array | slice, keep: Array | None
) -> tuple[float, Array]:
    """As `passes.sum_gradient`, under a loss function."""
    model, trace = run.model, passes.Trace([], [])
    weight = None if run.data.weight is None else run.data.weight[rows]
    X = passes.clear_weightless(X[rows], weight)
    z = passes.forward_pass(model, run.params, model.layers, X, trace, keep)
    loss, d_outputs = loss_function.of_batch(maths.output(model, z).T.copy(), rows)
    delta = passes.weighted(maths.output_gradient(model, z, d_outputs.T), weight)
    return loss, passes.backward_pass(model, run.params, trace, delta)[0]


def take_step(run: Run, X: Any, rows: Array | slice, scheduled: float) -> None:
    model, params, settings, state = run.model, run.params, run.settings, run.state
    keep = None
    if settings.dropout:
        kept = generator.kept(settings, state, sum(model.sizes[1:-1]), batch_rows(settings, state))
        keep = kept * model.dtype.type(1 / (1 - settings.dropout))
    if run.loss_function is None:
        loss, gradient = passes.sum_gradient(model, params, *gather(run.data, X, rows), keep)
    else:
        loss, gradient = function_gradient(run, run.loss_function, X, rows, keep)

    step = step_coefficients(settings, state, scheduled)
    weights = params * model.weight_mask()
    gradient = step.scale * gradient + step.l2 * weights
    if settings.rule == ADAM:
        change = maths.adam(gradient, run.moments, step)
    else:
        change = maths.sgd(gradient, run.moments, step, settings.nesterov)
    updated = params + (change - step.decay * weights)

    finite = np.isfinite(updated + run.moments[1]).all()
    if accept_step(settings, state, loss, float(weights @ weights) if finite else np.nan):
        params[:] = updated


def validate(run: Run) -> tuple[float, float]:
    """The sums that `close_epoch` takes."""
    model, data = run.model, run.validation
    if data is None:
        return np.nan, np.nan
    if run.loss_function is not None:
        return run.loss_function.of_validation(), np.nan
    matrix, loss, tally = passes.as_matrix(data.X), 0.0, 0.0
    for rows in passes.row_chunks(model, data.size):
        X, y, weight = gather(data, matrix, rows)
        z = passes.forward_pass(model, run.params, model.layers, X)
        loss += passes.row_sum(maths.loss(model, z, y.T), weight)
        if run.error_weights is None:
            tally += passes.row_sum(maths.is_right(model, z, y.T), weight)
        else:
            tally += passes.row_sum(run.error_weights @ (maths.output(model, z) - y.T) ** 2, weight)
    return loss, tally


def advance(run: Run, budget: int) -> None:
    settings, state, X = run.settings, run.state, passes.as_matrix(run.data.X)
    steps, order = 0, None
    while budget > 0 and run.running:
        if settings.shuffle and run.shuffler is not None and run.data.rows is not None:
            if state.position == 0:
                run.shuffler.shuffle(run.data.rows)
        elif settings.shuffle and (state.position == 0 or order is None):
            order = generator.order(settings, state)
        rows = batch_rows(settings, state)
        batch = slice(state.position, state.position + rows)
        scheduled = float(run.rates[min(steps, len(run.rates) - 1)])
        take_step(run, X, batch if order is None else order[batch], scheduled)
        steps, budget = steps + 1, budget - rows
        if run.validating:
            budget -= validation_budget(settings, 0)
            run.end_epoch(*validate(run))


class NumpyTrainer(Trainer):
    @np.errstate(all="ignore")
    def advance(self, rows: int) -> None:
        for run in self.runs:
            advance(run, rows)
