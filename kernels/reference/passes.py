"""The forward and the backward pass in NumPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from numbann.kernels.folding import plan_folding
from numbann.kernels.model import Array, Layer, Model
from numbann.kernels.operands import Matrix, Sparse
from numbann.kernels.reference import maths

CHUNK = 2**17  # values in a layer's output: few enough to stay in cache


def as_matrix(X: Matrix) -> Any:
    """X as something that has `@` and row indexing."""
    if not isinstance(X, Sparse):
        return X
    from scipy.sparse import csr_array

    return csr_array((X.values, X.columns, X.starts), X.shape)


def chunks(total: int, width: int, least: int = 1) -> Iterator[slice]:
    """Slices of `total` items, each of which takes `width` values."""
    step = max(least, CHUNK // width)
    return (slice(start, start + step) for start in range(0, total, step))


def row_chunks(model: Model, rows: int) -> Iterator[slice]:
    return chunks(rows, max(model.sizes[1:]), least=256)


def affine(model: Model, params: Array, layer: Layer, x: Any) -> Array:
    """W.T @ x + b for x of fan_in x rows. `params` may have a leading axis of members."""
    weights = model.weights(params, layer).swapaxes(-1, -2)
    if isinstance(x, np.ndarray) or weights.ndim == 2:
        z: Array = weights @ x
    else:
        z = np.stack([member @ x for member in weights])
    if model.bias:
        z += model.biases(params, layer)[..., None]
    return z


def fold(model: Model, params: Array, rows: int) -> tuple[Array, tuple[Layer, ...]]:
    """Parameters and layers of the same function, with identity layers merged away."""
    folding = plan_folding(model, rows)
    if folding.extra:
        spare = np.empty((*params.shape[:-1], folding.extra), params.dtype)
        params = np.concatenate([params, spare], axis=-1)
    for first, second, merged in folding.products:
        weights = model.weights(params, first) @ model.weights(params, second)
        model.weights(params, merged)[...] = weights
        if model.bias:
            bias = affine(model, params, second, model.biases(params, first)[..., None])
            model.biases(params, merged)[...] = bias[..., 0]
    return params, folding.layers


def logits(model: Model, params: Array, layers: tuple[Layer, ...], X: Any) -> Array:
    """The last layer's values, (members x) outputs x rows."""
    x: Array = X.T
    for layer in layers:
        x = maths.ACTIVATIONS[layer.activation][0](affine(model, params, layer, x))
    return x


def weighted(values: Array, weight: Array | None) -> Array:
    """A row of no weight gives 0, even if this value of it is not finite."""
    return values if weight is None else np.where(weight > 0, values * weight, 0)


def row_sum(values: Array, weight: Array | None) -> Any:
    return weighted(values, weight).sum(axis=-1, dtype=np.float64)


def backpropagate(
    model: Model, params: Array, X: Any, y: Array, weight: Array | None, keep: Array | None = None
) -> tuple[float, Array]:
    """The weighted sum of the losses, and its gradient. `keep` scales each hidden unit's output."""
    inputs, slopes, x, unit = [], [], X.T, 0
    for layer in model.layers[:-1]:
        inputs.append(x)
        activation, slope = maths.ACTIVATIONS[layer.activation]
        z = affine(model, params, layer, x)
        x = activation(z)
        slopes.append(slope(z, x))
        if keep is not None:
            mask, unit = keep[unit : unit + layer.fan_out], unit + layer.fan_out
            x, slopes[-1] = x * mask, slopes[-1] * mask
    inputs.append(x)
    z = affine(model, params, model.layers[-1], x)

    gradient = np.empty_like(params)
    delta = weighted(maths.loss_gradient(model, z, y.T), weight)
    for layer in reversed(model.layers):
        model.weights(gradient, layer)[...] = inputs.pop() @ delta.T
        if model.bias:
            model.biases(gradient, layer)[...] = delta.sum(axis=1)
        if slopes:
            delta = model.weights(params, layer) @ delta
            delta *= slopes.pop()
    return float(row_sum(maths.loss(model, z, y.T), weight)), gradient
