"""The training loop in NumPy."""

from typing import Any

import numpy as np

from numbann.kernels.interface import Trainer
from numbann.kernels.model import Array
from numbann.kernels.operands import Data
from numbann.kernels.reference import generator, maths, passes
from numbann.kernels.run import ADAM, DIVERGED, Run, batch_loss, close_epoch, step_size


def gather(data: Data, X: Any, rows: Array | slice) -> tuple[Any, Array, Array | None]:
    rows = rows if data.rows is None else data.rows[rows]
    return X[rows], data.y[rows], None if data.weight is None else data.weight[rows]


def take_step(run: Run, X: Any, y: Array, weight: Array | None, rate: float) -> None:
    model, params, rows = run.model, run.params, len(y)
    state = dict(zip(run.state.dtype.names, run.state.item(), strict=True))  # as Python scalars
    keep = None
    if state["dropout"]:
        kept = generator.kept(state, sum(model.sizes[1:-1]), rows)
        keep = kept * model.dtype.type(1 / (1 - state["dropout"]))
    loss, gradient = passes.backpropagate(model, params, X, y, weight, keep)

    weights = params * model.is_weight
    gradient /= rows * state["mean_weight"]
    gradient += (state["l2"] + state["batch_l2"] / rows) * weights
    size, epsilon = step_size(state, rate, state["steps"] + 1)
    if state["rule"] == ADAM:
        change = maths.adam(gradient, run.moments, size, (state["beta1"], state["beta2"]), epsilon)
    else:
        change = maths.sgd(gradient, run.moments, size, state["momentum"], state["nesterov"])
    updated = params + (change - rate * state["weight_decay"] * weights)

    loss = batch_loss(state, loss, float(weights @ weights))
    if np.isfinite(loss) and np.isfinite(updated + run.moments[1]).all():
        params[:] = updated
        run.state["loss_sum"] += loss
        run.state["position"] += rows
        run.state["steps"] += 1
    else:
        run.state["status"] = DIVERGED


def validate(run: Run) -> tuple[float, float]:
    """The sums that `close_epoch` takes."""
    model, data = run.model, run.validation
    if data is None:
        return np.nan, np.nan
    matrix, loss, tally = passes.as_matrix(data.X), 0.0, 0.0
    for rows in passes.row_chunks(model, data.size):
        X, y, weight = gather(data, matrix, rows)
        z = passes.logits(model, run.params, model.layers, X)
        loss += passes.row_sum(maths.loss(model, z, y.T), weight)
        if run.error_weights is None:
            tally += passes.row_sum(maths.is_right(model, z, y.T), weight)
        else:
            tally += passes.row_sum(run.error_weights @ (maths.output(model, z) - y.T) ** 2, weight)
    return loss, tally


def advance(run: Run, budget: int) -> None:
    state, X, step, order = run.state, passes.as_matrix(run.data.X), 0, None
    while budget > 0 and run.running:
        start = int(state["position"])
        if state["shuffle"] and run.shuffler is not None and run.data.rows is not None:
            if start == 0:
                run.shuffler.shuffle(run.data.rows)
        elif state["shuffle"] and (start == 0 or order is None):
            order = generator.order(state)
        batch = slice(start, min(start + state["batch_size"], state["rows"]))
        rate = float(state["rate"] * run.rates[min(step, len(run.rates) - 1)])
        take_step(run, *gather(run.data, X, batch if order is None else order[batch]), rate)
        step, budget = step + 1, budget - (batch.stop - start)
        if state["position"] == state["rows"]:
            improved = close_epoch(state, run.history[state["epoch"]], *validate(run))
            if improved and run.best is not None:
                run.best[:] = run.params


class NumpyTrainer(Trainer):
    @np.errstate(all="ignore")
    def advance(self, rows: int) -> None:
        for run in self.runs:
            advance(run, rows)
