"""Statistics of encoded targets."""

import numpy as np

from numbann.kernels.model import Array, Model
from numbann.kernels.reference import maths


def moments(y: Array, weight: Array | None) -> tuple[Array, Array]:
    """Each column's weighted mean and standard deviation, which is exactly 0 for a constant one."""
    origin = y[0 if weight is None else weight.argmax()].astype(np.float64)
    reach = np.abs(y - origin).max(axis=0)
    near = (y - origin) / np.where(reach > 0, reach, 1)  # so that no square overflows
    mean = np.average(near, axis=0, weights=weight)
    variance = np.average((near - mean) ** 2, axis=0, weights=weight)
    return origin + reach * mean, reach * np.sqrt(variance)


def constant_loss(model: Model, y: Array, weight: Array | None) -> float:
    """The loss of the best prediction that ignores X. It is 0 if the targets are constant."""
    if model.output == "softmax":
        shares = np.bincount(y[:, 0].astype(np.intp), weight)
        shares = shares[shares > 0] / shares.sum()
        return float(-shares @ np.log(shares))
    z, deviation = moments(y, weight)
    if not deviation.any():
        return 0.0
    if model.loss == "absolute_error":
        z = np.quantile(y, 0.5, axis=0, weights=weight, method="inverted_cdf")
    elif model.output != "identity":
        z = np.log(np.maximum(z, 1e-12) / (np.maximum(1 - z, 1e-12) if model.classifies else 1))
    return float(np.average(maths.loss(model, z[:, None], y.T), weights=weight))
