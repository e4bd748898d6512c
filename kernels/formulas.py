"""Activations, losses and update rules, as branch-free functions for every compiled backend.

z is a unit's input, a its output and y its target. The tables at the end are the lists of
activations and of heads that the backends, the input checks and the tests all follow.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numbann.kernels.primitives import (
    Flag,
    Real,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    real,
    sqrt,
    tanh,
    where,
)

LEAK = 0.01
SELU_SCALE = 1.0507009873554805
SELU_FLOOR = SELU_SCALE * 1.6732632423543772
ROOT_HALF = math.sqrt(0.5)
NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)

# Activations. Each lets NaN through, so that a broken candidate cannot get a finite loss.


def identity(z: Real) -> Real:
    return z


def identity_slope(z: Real, a: Real) -> Real:
    return real(1)


def relu(z: Real) -> Real:
    return where(z < real(0), real(0), z)


def relu_slope(z: Real, a: Real) -> Real:
    return where(a > real(0), real(1), real(0))


def leaky_relu(z: Real) -> Real:
    return where(z > real(0), z, real(LEAK) * z)


def leaky_relu_slope(z: Real, a: Real) -> Real:
    return where(z > real(0), real(1), real(LEAK))


def sigmoid(z: Real) -> Real:
    return real(1) / (real(1) + exp(-z))


def sigmoid_slope(z: Real, a: Real) -> Real:
    return a * (real(1) - a)


def hyperbolic(z: Real) -> Real:
    return tanh(z)


def hyperbolic_slope(z: Real, a: Real) -> Real:
    return real(1) - a * a


def selu(z: Real) -> Real:
    return where(z > real(0), real(SELU_SCALE) * z, real(SELU_FLOOR) * expm1(z))


def selu_slope(z: Real, a: Real) -> Real:
    return where(z > real(0), real(SELU_SCALE), a + real(SELU_FLOOR))


def silu(z: Real) -> Real:
    return z * sigmoid(z)


def silu_slope(z: Real, a: Real) -> Real:
    return a + sigmoid(z) * (real(1) - a)


def gelu(z: Real) -> Real:
    return z * (real(0.5) * erfc(real(-ROOT_HALF) * z))


def gelu_slope(z: Real, a: Real) -> Real:
    x = real(-ROOT_HALF) * z  # as in `gelu`, so that the compiler shares its work
    return real(0.5) * erfc(x) + z * (real(NORMAL_PEAK) * exp(-(x * x)))


def softplus(z: Real) -> Real:
    return relu(z) + log1p(exp(-abs(z)))


def softplus_slope(z: Real, a: Real) -> Real:
    tail = exp(-abs(z))  # as in `softplus`, so that the compiler shares it
    return where(z > real(0), real(1), tail) / (real(1) + tail)


# Outputs and losses of one unit. A gradient is taken with respect to z.


def exponential(z: Real) -> Real:
    return exp(z)


def exponential_slope(z: Real, a: Real) -> Real:
    return a


def sigmoid_is_right(z: Real, y: Real) -> Flag:
    return (z > real(0)) == (y > real(0.5))


def logistic_loss(z: Real, y: Real) -> Real:
    return relu(z) - z * y + log1p(exp(-abs(z)))


def logistic_loss_gradient(z: Real, y: Real) -> Real:
    return softplus_slope(z, z) - y


def squared_error(z: Real, y: Real) -> Real:
    return real(0.5) * (z - y) * (z - y)


def squared_error_gradient(z: Real, y: Real) -> Real:
    return z - y


def sigmoid_squared_error(z: Real, y: Real) -> Real:
    return squared_error(sigmoid(z), y)


def sigmoid_squared_error_gradient(z: Real, y: Real) -> Real:
    a = sigmoid(z)
    return squared_error_gradient(a, y) * sigmoid_slope(z, a)


def tanh_squared_error(z: Real, y: Real) -> Real:
    return squared_error(tanh(z), y)


def tanh_squared_error_gradient(z: Real, y: Real) -> Real:
    a = tanh(z)
    return squared_error_gradient(a, y) * hyperbolic_slope(z, a)


def absolute_error(z: Real, y: Real) -> Real:
    return abs(z - y)


def absolute_error_gradient(z: Real, y: Real) -> Real:
    return where(z > y, real(1), where(z < y, real(-1), real(0)))


def pinball(z: Real, y: Real, quantile: Real) -> Real:
    return where(z < y, quantile, quantile - real(1)) * (y - z)


def pinball_gradient(z: Real, y: Real, quantile: Real) -> Real:
    return where(z > y, real(1) - quantile, where(z < y, -quantile, real(0)))


def poisson(z: Real, y: Real) -> Real:
    return y * (log(where(y > real(0), y, real(1))) - z) + (exp(z) - y)


def poisson_gradient(z: Real, y: Real) -> Real:
    return exp(z) - y


# Softmax couples a row's units: `top` is their largest z, and `total` the sum of their terms.


def softmax_term(z: Real, top: Real) -> Real:
    return exp(z - top)


def softmax_loss(z_of_label: Real, top: Real, total: Real) -> Real:
    return log(total) + (top - z_of_label)


def softmax_loss_gradient(probability: Real, is_label: Flag) -> Real:
    return where(is_label, probability - real(1), probability)


def softmax_gradient(probability: Real, d_output: Real, mean_d_output: Real) -> Real:
    """From a gradient at the outputs to that at z. The mean is weighted by the probabilities."""
    return probability * (d_output - mean_d_output)


# Update rules. Each returns the change of one parameter and its new moments.


def sgd(gradient: Real, velocity: Real, rate: Real, momentum: Real, nesterov: Flag) -> Real:
    velocity = momentum * velocity - rate * gradient
    return where(nesterov, momentum * velocity - rate * gradient, velocity), velocity


def adam(
    gradient: Real, mean: Real, square: Real, rate: Real, gain1: Real, gain2: Real, epsilon: Real
) -> Real:
    """A gain is 1 - beta, taken in float64. `rate` and `epsilon` carry the bias correction."""
    mean = mean + gain1 * (gradient - mean)
    square = square + gain2 * (gradient * gradient - square)
    return -rate * mean / (sqrt(square) + epsilon), mean, square


def penalised(gradient: Real, weight: Real, l2: Real) -> Real:
    """`weight` is the parameter, or 0 for a bias."""
    return gradient + l2 * weight


def stepped(parameter: Real, weight: Real, change: Real, decay: Real) -> Real:
    """`decay` is the learning rate times the decoupled weight decay."""
    return parameter + (change - decay * weight)


Formula = Callable[..., Real]


class Activation(NamedTuple):
    function: Formula  # of z
    slope: Formula  # of z and a


class Targets(NamedTuple):
    """The values that y may have."""

    low: float = -math.inf
    high: float = math.inf
    are_classes: bool = False  # one class index for a row, and not one target for each output


class Head(NamedTuple):
    """How the last layer's z becomes the outputs, and how it is scored against y."""

    targets: Targets
    output: Activation  # a softmax's two formulas take the arguments that they name
    loss: Formula  # of z, y and the parameter if there is one
    gradient: Formula  # likewise
    parameter: str | None = None  # its name; `Model.loss_parameter` has its value
    # Whether the loss is never below 0, even by rounding. A search can then drop candidates early.
    never_negative: bool = True

    @property
    def classifies(self) -> bool:
        return self.targets in (CLASSES, PROBABILITIES)


ACTIVATIONS = {
    "identity": Activation(identity, identity_slope),
    "relu": Activation(relu, relu_slope),
    "leaky_relu": Activation(leaky_relu, leaky_relu_slope),
    "sigmoid": Activation(sigmoid, sigmoid_slope),
    "tanh": Activation(hyperbolic, hyperbolic_slope),
    "selu": Activation(selu, selu_slope),
    "silu": Activation(silu, silu_slope),
    "gelu": Activation(gelu, gelu_slope),
    "softplus": Activation(softplus, softplus_slope),
}

CLASSES, PROBABILITIES = Targets(low=0, are_classes=True), Targets(low=0, high=1)
NUMBERS, COUNTS = Targets(), Targets(low=0)
IDENTITY, SIGMOID, TANH = ACTIVATIONS["identity"], ACTIVATIONS["sigmoid"], ACTIVATIONS["tanh"]
SOFTMAX = Activation(softmax_term, softmax_gradient)
EXP = Activation(exponential, exponential_slope)

# By the names of the output and the loss. An output's default loss comes first.
HEADS = {
    ("softmax", "cross_entropy"): Head(CLASSES, SOFTMAX, softmax_loss, softmax_loss_gradient),
    ("sigmoid", "cross_entropy"): Head(
        PROBABILITIES, SIGMOID, logistic_loss, logistic_loss_gradient
    ),
    ("sigmoid", "squared_error"): Head(
        PROBABILITIES, SIGMOID, sigmoid_squared_error, sigmoid_squared_error_gradient
    ),
    ("tanh", "squared_error"): Head(NUMBERS, TANH, tanh_squared_error, tanh_squared_error_gradient),
    ("identity", "squared_error"): Head(NUMBERS, IDENTITY, squared_error, squared_error_gradient),
    ("identity", "absolute_error"): Head(
        NUMBERS, IDENTITY, absolute_error, absolute_error_gradient
    ),
    ("identity", "quantile"): Head(NUMBERS, IDENTITY, pinball, pinball_gradient, "quantile"),
    ("exp", "poisson"): Head(COUNTS, EXP, poisson, poisson_gradient, never_negative=False),
}
