"""The forward and the backward pass in NumPy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cost import goes_forwards
from numbann.kernels.merging import plan_merging
from numbann.kernels.model import Array, Layer, Model
from numbann.kernels.operands import Matrix, Sparse
from numbann.kernels.reference import maths

CHUNK = 2**17  # values in a layer's output: few enough to stay in cache
MOST_ROWS = 2**15  # in a chunk: BLAS may add them one by one, which rounds more as they grow


def as_matrix(X: Matrix) -> Any:
    """X as something that has `@` and row indexing."""
    if not isinstance(X, Sparse):
        return X
    from scipy.sparse import csr_array

    return csr_array((X.values, X.columns, X.starts), X.shape)


def chunks(total: int, width: int, least: int = 1) -> Iterator[slice]:
    """Slices of `total` items, each of which takes `width` values."""
    size = max(least, CHUNK // width)
    return (slice(start, start + size) for start in range(0, total, size))


def row_chunks(model: Model, rows: int) -> Iterator[slice]:
    return chunks(rows, max(*model.sizes[1:], CHUNK // MOST_ROWS), least=256)


def affine(model: Model, params: Array, layer: Layer, x: Any) -> Array:
    """W.T @ x + b for x of fan_in x rows. Both may have a leading axis of members."""
    weights = model.weights(params, layer).swapaxes(-1, -2)
    if isinstance(x, np.ndarray):
        z: Array = weights @ x
    elif weights.ndim == 2:  # in C order, as a dense product is: sums along rows are then pairwise
        z = np.ascontiguousarray(weights @ x)
    else:
        z = np.stack([member @ x for member in weights])
    if model.bias:
        z += model.biases(params, layer)[..., None]
    return z


def merge_layers(model: Model, params: Array, rows: int) -> tuple[Array, tuple[Layer, ...]]:
    """Parameters and layers of the same function, with identity layers merged away."""
    merging = plan_merging(model, rows)
    if merging.extra:
        spare = np.empty((*params.shape[:-1], merging.extra), params.dtype)
        params = np.concatenate([params, spare], axis=-1)
    for first, second, merged in merging.merges:
        weights = model.weights(params, first) @ model.weights(params, second)
        model.weights(params, merged)[...] = weights
        if model.bias:
            bias = affine(model, params, second, model.biases(params, first)[..., None])
            model.biases(params, merged)[...] = bias[..., 0]
    return params, merging.layers


class Trace(NamedTuple):
    """What the forward pass keeps for the backward pass."""

    inputs: list[Any]  # of each layer, fan_in x rows
    slopes: list[Array]  # of each hidden layer's activation, fan_out x rows


def forward_pass(
    model: Model,
    params: Array,
    layers: tuple[Layer, ...],
    X: Any,
    trace: Trace | None = None,
    keep: Array | None = None,
) -> Array:
    """The last layer's values, (members x) outputs x rows.

    Training gives an empty `trace` to fill. Dropout's `keep` scales each hidden unit's output.
    """
    x, first_unit = X.T if X.ndim == 2 else X.swapaxes(-1, -2), 0
    for layer in layers:
        activation, slope = maths.ACTIVATIONS[layer.activation]
        z = affine(model, params, layer, x)
        if trace is not None:
            trace.inputs.append(x)
        x = activation(z)
        if trace is not None and layer is not layers[-1]:
            trace.slopes.append(slope(z, x))
            if keep is not None:
                mask = keep[first_unit : first_unit + layer.fan_out]
                x, trace.slopes[-1] = x * mask, trace.slopes[-1] * mask
            first_unit += layer.fan_out
    return np.asarray(x)


def weight_gradient(x: Any, delta: Array) -> Array:
    """x @ delta.T. SciPy adds a sparse product's terms one by one, so that gets float64."""
    return np.asarray(x @ (delta.T if isinstance(x, np.ndarray) else delta.T.astype(np.float64)))


def propagate(model: Model, params: Array, layer: Layer, delta: Array) -> Array:
    """From the gradient at a layer's z to that at its inputs."""
    return np.asarray(model.weights(params, layer) @ delta)


def backward_pass(model: Model, params: Array, trace: Trace, delta: Array) -> tuple[Array, Array]:
    """From the last layer's delta, the gradient of the parameters and the first layer's delta.

    A layer's delta is the gradient of the loss at its z, fan_out x rows.
    """
    gradient = np.empty_like(params)
    for index, layer in reversed(list(enumerate(model.layers))):
        model.weights(gradient, layer)[...] = weight_gradient(trace.inputs[index], delta)
        if model.bias:
            model.biases(gradient, layer)[...] = delta.sum(axis=1)
        if index > 0:
            delta = propagate(model, params, layer, delta)
            delta *= trace.slopes[index - 1]
    return gradient, delta


def weighted(values: Array, weight: Array | None) -> Array:
    """A row of no weight gives 0, even if this value of it is not finite."""
    return values if weight is None else np.where(weight > 0, values * weight, 0)


def row_sum(values: Array, weight: Array | None) -> Any:
    return weighted(values, weight).sum(axis=-1, dtype=np.float64)


def clear_weightless(X: Any, weight: Array | None) -> Any:
    """Zero the rows of no weight. Their activations could overflow, and 0 * inf is NaN."""
    if weight is None or weight.all():
        return X
    return X * (weight > 0)[:, None]


def sum_gradient(
    model: Model, params: Array, X: Any, y: Array, weight: Array | None, keep: Array | None = None
) -> tuple[float, Array]:
    """The weighted sum of the rows' losses, and its gradient. Chunks add up in float64."""
    chunks = [*row_chunks(model, len(y))]
    if len(chunks) > 1:
        loss, total = 0.0, np.zeros(len(params))
        for rows in chunks:
            of_rows = (
                None if weight is None else weight[rows],
                None if keep is None else keep[:, rows],
            )
            part = sum_gradient(model, params, X[rows], y[rows], *of_rows)
            loss, total = loss + part[0], total + part[1]
        return loss, total.astype(params.dtype)
    trace = Trace([], [])
    z = forward_pass(model, params, model.layers, clear_weightless(X, weight), trace, keep)
    delta = weighted(maths.loss_gradient(model, z, y.T), weight)
    gradient, _ = backward_pass(model, params, trace, delta)
    return float(row_sum(maths.loss(model, z, y.T), weight)), gradient


def row_gradients(model: Model, params: Array, X: Array) -> Iterator[Array]:
    """For each output in turn, its derivatives by the parameters: parameters x rows."""
    trace = Trace([], [])
    z = forward_pass(model, params, model.layers, X, trace)
    for seed in np.eye(len(z)):
        delta = maths.output_gradient(model, z, seed[:, None])
        parts = []  # from the last parameters to the first
        for index, layer in reversed(list(enumerate(model.layers))):
            if model.bias:
                parts.append(delta)
            parts.append((trace.inputs[index][:, None] * delta).reshape(-1, len(X)))
            if index > 0:
                delta = propagate(model, params, layer, delta) * trace.slopes[index - 1]
        yield np.concatenate(parts[::-1])


def input_gradient(model: Model, params: Array, trace: Trace, delta: Array) -> Array:
    """From the last layer's delta, which may have leading axes, to the gradient at the inputs."""
    for index, layer in reversed(list(enumerate(model.layers))):
        delta = propagate(model, params, layer, delta)
        if index > 0:
            delta *= trace.slopes[index - 1]
    return delta


def push_tangents(model: Model, params: Array, trace: Trace) -> Array:
    """The derivative of the last layer's z by each input: inputs x outputs x rows."""
    first = model.weights(params, model.layers[0])
    tangent = np.broadcast_to(first[:, :, None], (*first.shape, trace.inputs[0].shape[1]))
    for layer, slope in zip(model.layers[1:], trace.slopes, strict=True):
        tangent = model.weights(params, layer).T @ (tangent * slope)
    return tangent


def jacobian(model: Model, params: Array, X: Array) -> Array:
    """Rows x outputs x inputs."""
    trace = Trace([], [])
    z = forward_pass(model, params, model.layers, X, trace)
    if goes_forwards(model):  # an output function's own Jacobian is symmetric
        return maths.output_gradient(model, z, push_tangents(model, params, trace)).transpose(
            2, 1, 0
        )
    seeds = np.broadcast_to(np.eye(len(z), dtype=z.dtype)[:, :, None], (len(z), *z.shape))
    return input_gradient(model, params, trace, maths.output_gradient(model, z, seeds)).transpose(
        2, 0, 1
    )
