"""Tells the user when a finished `fit` is of no use."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from numbann.estimators.problem import Problem
from numbann.kernels import open_backend
from numbann.kernels.interface import Backend
from numbann.kernels.model import Model
from numbann.kernels.operands import Data
from numbann.network import Network
from numbann.training.scaling import ROBUST_LOSSES, mean, median_and_spread, quantile

# Shares of a constant prediction's loss. The training loss lags behind the final weights, so it
# settles the matter only if it is clearly better.
BARELY_BETTER, CLEARLY_BETTER = 0.99, 0.8
OUTLIER = 5.0  # spreads from the median
RESOLUTION = 0.01  # of the targets' spread: the coarsest rounding of a prediction that passes
TINY = 1e-12  # stands for a mean of 0, whose logit is infinite


def diagnose(problem: Problem, fitted: Network, loss: float) -> None:
    """`fitted` is in the user's units, and `loss` the training loss or NaN."""
    dtype, scale = fitted.dtype, problem.scale
    if not np.isfinite(fitted.params).all():
        raise ValueError(f"the fitted weights are too large for {dtype}: scale the targets down")
    if scale and (np.finfo(dtype).eps * np.abs(scale.centre) > RESOLUTION * scale.unit).any():
        warnings.warn(
            f"The targets vary too little around their mean for {dtype} predictions. "
            "Subtract the mean, or use dtype='float64'.",
            stacklevel=5,
        )
    if not beats_a_constant(problem, fitted, loss):
        warnings.warn(
            "The fitted model is no better than a constant prediction. Standardise X, or try "
            "a higher learning_rate_init, more epochs or another activation.",
            ConvergenceWarning,
            stacklevel=5,
        )


def on_host(fitted: Network, model: Model) -> Backend:
    """On a GPU, each member of `fit_many` would wait for a dozen transfers of its own."""
    return open_backend("cpu" if fitted.backend == "cuda" else fitted.backend, model)


def beats_a_constant(problem: Problem, fitted: Network, loss: float) -> bool:
    """Also True if the targets are constant."""
    data = problem.data
    counted = data.y if data.weight is None else data.y[data.weight > 0]
    if not np.count_nonzero(counted != counted[0]):
        return True
    constant = constant_loss(fitted, data)
    if loss < CLEARLY_BETTER * constant * problem.loss_scale:
        return True
    backend, params = on_host(fitted, problem.backend.model), problem.params[None]
    if backend.evaluate(params, data).loss[0] < BARELY_BETTER * constant:
        return True
    if backend.model.loss not in ROBUST_LOSSES:
        return False
    # Outliers add the same to both losses, and can hide any gain. Look again with them pulled in.
    centre, spread = median_and_spread(data.y, data.weight)
    y = data.y.clip(centre - OUTLIER * spread, centre + OUTLIER * spread)
    data = data._replace(y=y.astype(params.dtype))
    return bool(
        backend.evaluate(params, data).loss[0] < BARELY_BETTER * constant_loss(fitted, data)
    )


def constant_loss(fitted: Network, data: Data) -> float:
    """The loss of the best prediction that ignores X."""
    model, y, weight = fitted.model, data.y, data.weight
    if model.output == "softmax":  # the labels' entropy
        shares = np.bincount(y[:, 0].astype(np.intp), weight)
        shares = shares[shares > 0] / shares.sum()
        return float(-shares @ np.log(shares))
    share = model.loss_parameter if model.loss == "quantile" else 0.5
    logits = quantile(y, weight, share) if model.loss in ROBUST_LOSSES else mean(y, weight)
    if model.output != "identity":
        odds_against = np.maximum(1 - logits, TINY) if model.classifies else 1
        logits = np.log(np.maximum(logits, TINY) / odds_against)
    # One layer on one input, which is always 0, predicts its biases.
    constant = replace(model, sizes=(1, len(logits)), activations=("identity",))
    params = np.concatenate([logits, logits], dtype=model.dtype)[None]
    blank = Data(np.zeros((len(y), 1), model.dtype), y, weight)
    return float(on_host(fitted, constant).evaluate(params, blank).loss[0])
