"""Activations, losses and update rules in NumPy, independent of the compiled formulas.

Values are laid out as (..., units, rows), which keeps NumPy's inner loops long.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.model import Array, Model
from numbann.kernels.steps import Coefficients

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def sigmoid(z: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-z)))


def relu(z: Array) -> Array:
    return np.asarray(np.maximum(z, np.zeros(z.shape[-1], z.dtype)))  # a scalar 0 gets no SIMD


def selu(z: Array) -> Array:
    return np.asarray(SELU_SCALE * (relu(z) + SELU_ALPHA * np.expm1(-relu(-z))))


@cache
@holding_ctrl_c()
def scipy_special() -> Any:
    """It is slow to import, and only needed because NumPy has no erf."""
    from scipy import special

    return special


def normal_cdf(z: Array) -> Array:
    return np.asarray(scipy_special().ndtr(z))


def gelu_slope(z: Array, a: Array) -> Array:
    return np.asarray(normal_cdf(z) + z * np.exp(-z * z / 2) / (2 * np.pi) ** 0.5)


# Name: the activation of z, and its slope from z and the activation a.
ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array, Array], Array]]] = {
    "identity": (lambda z: z, lambda z, a: np.ones_like(z)),
    "relu": (relu, lambda z, a: z > 0),
    "leaky_relu": (
        lambda z: np.maximum(z, 0.01 * z),
        lambda z, a: np.maximum(z > 0, z.dtype.type(0.01)),
    ),
    "sigmoid": (sigmoid, lambda z, a: a * (1 - a)),
    "tanh": (np.tanh, lambda z, a: 1 - a * a),
    "selu": (selu, lambda z, a: np.where(z > 0, SELU_SCALE, a + SELU_SCALE * SELU_ALPHA)),
    "silu": (lambda z: z * sigmoid(z), lambda z, a: sigmoid(z) * (1 + z - a)),
    "gelu": (lambda z: z * normal_cdf(z), gelu_slope),
    "softplus": (lambda z: relu(z) + np.log1p(np.exp(-np.abs(z))), lambda z, a: sigmoid(z)),
}


def output(model: Model, z: Array) -> Array:
    if model.output == "softmax":
        terms = np.exp(z - z.max(axis=-2, keepdims=True))
        return np.asarray(terms / terms.sum(axis=-2, keepdims=True))
    return np.exp(z) if model.output == "exp" else ACTIVATIONS[model.output][0](z)


def output_gradient(model: Model, z: Array, d_outputs: Array) -> Array:
    """From a gradient at the outputs to that at z."""
    a = output(model, z)
    if model.output == "softmax":
        return np.asarray(a * (d_outputs - (a * d_outputs).sum(axis=-2, keepdims=True)))
    slope = a if model.output == "exp" else ACTIVATIONS[model.output][1](z, a)
    return np.asarray(d_outputs * slope)


def loss(model: Model, z: Array, y: Array) -> Array:
    """Each row's loss."""
    if model.output == "softmax":
        z = z - z.max(axis=-2, keepdims=True)
        of_label = z[..., y[0].astype(np.intp), np.arange(z.shape[-1])]
        return np.asarray(np.log(np.exp(z).sum(axis=-2)) - of_label)
    if model.loss == "cross_entropy":
        each = relu(z) - z * y + np.log1p(np.exp(-np.abs(z)))
    elif model.loss == "squared_error":
        each = 0.5 * (output(model, z) - y) ** 2
    elif model.loss == "absolute_error":
        each = np.abs(z - y)
    elif model.loss == "quantile":
        each = np.maximum(model.loss_parameter * (y - z), (1 - model.loss_parameter) * (z - y))
    elif model.loss == "poisson":
        each = y * (np.log(np.where(y > 0, y, 1)) - z) + np.exp(z) - y
    else:
        raise NotImplementedError(f"reference/maths.py has no loss for {model.loss}")
    return np.asarray(each.sum(axis=-2))


def loss_gradient(model: Model, z: Array, y: Array) -> Array:
    """The gradient of each row's loss with respect to z."""
    a = output(model, z)
    if model.output == "softmax":
        return np.asarray(a - (y == np.arange(len(z))[:, None]))
    if model.loss == "absolute_error":
        return np.asarray(np.sign(a - y))
    if model.loss == "quantile":
        return np.asarray(((np.sign(a - y) + 1) / 2 - model.loss_parameter) * (a != y))
    if model.loss == "squared_error":
        return output_gradient(model, z, a - y)
    if model.loss in ("cross_entropy", "poisson"):
        return np.asarray(a - y)
    raise NotImplementedError(f"reference/maths.py has no loss gradient for {model.loss}")


def is_right(model: Model, z: Array, y: Array) -> Array:
    """Whether each row is classified wholly right."""
    if model.output == "softmax":
        is_top, unit = z == z.max(axis=-2, keepdims=True), np.arange(z.shape[-2])[:, None]
        beaten = (is_top & (unit < y)).any(axis=-2)  # a tie goes to the first; argmax is slow here
        return np.asarray((is_top & (unit == y)).any(axis=-2) & ~beaten)
    return np.asarray(((z > 0) == (y > 0.5)).all(axis=-2))


def sgd(gradient: Array, moments: Array, step: Coefficients, nesterov: bool) -> Array:
    """The change of the parameters. Updates the velocity, `moments[0]`."""
    velocity = moments[0]
    velocity *= step.momentum
    velocity -= step.rate * gradient
    return np.asarray(step.momentum * velocity - step.rate * gradient if nesterov else velocity)


def adam(gradient: Array, moments: Array, step: Coefficients) -> Array:
    """The change of the parameters. The rate and epsilon carry the bias correction."""
    mean, square = moments
    mean += step.gain1 * (gradient - mean)
    square += step.gain2 * (gradient * gradient - square)
    return np.asarray(-step.rate * mean / (np.sqrt(square) + step.epsilon))
