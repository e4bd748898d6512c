"""Activations, losses and update rules, as branch-free functions for every compiled backend.

z is a unit's input, a its output and y its target. The tables at the end name the functions, and a
kernel knows an entry by its position there.
"""

from numbann.kernels.primitives import Flag, Real, exp, expm1, log, log1p, real, sqrt, tanh, where

LEAK = 0.01
SELU_SCALE = 1.0507009873554805
SELU_FLOOR = SELU_SCALE * 1.6732632423543772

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


# Outputs and losses of one unit. A gradient is taken with respect to z.


def exponential(z: Real) -> Real:
    return exp(z)


def sigmoid_is_right(z: Real, y: Real) -> Flag:
    return (z > real(0)) == (y > real(0.5))


def logistic_loss(z: Real, y: Real) -> Real:
    return relu(z) - z * y + log1p(exp(-abs(z)))


def logistic_loss_gradient(z: Real, y: Real) -> Real:
    tail = exp(-abs(z))  # as in the loss, so that the compiler shares it
    return where(z > real(0), real(1), tail) / (real(1) + tail) - y


def squared_error(z: Real, y: Real) -> Real:
    return real(0.5) * (z - y) * (z - y)


def squared_error_gradient(z: Real, y: Real) -> Real:
    return z - y


def sigmoid_squared_error(z: Real, y: Real) -> Real:
    return squared_error(sigmoid(z), y)


def sigmoid_squared_error_gradient(z: Real, y: Real) -> Real:
    a = sigmoid(z)
    return squared_error_gradient(a, y) * sigmoid_slope(z, a)


def absolute_error(z: Real, y: Real) -> Real:
    return abs(z - y)


def absolute_error_gradient(z: Real, y: Real) -> Real:
    return where(z > y, real(1), where(z < y, real(-1), real(0)))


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


# Name: the function and its slope.
ACTIVATIONS = {
    "identity": ("identity", "identity_slope"),
    "relu": ("relu", "relu_slope"),
    "leaky_relu": ("leaky_relu", "leaky_relu_slope"),
    "sigmoid": ("sigmoid", "sigmoid_slope"),
    "tanh": ("hyperbolic", "hyperbolic_slope"),
    "selu": ("selu", "selu_slope"),
    "silu": ("silu", "silu_slope"),
}

# (output, loss): the output function, the loss and its gradient. An output's default comes first.
HEADS = {
    ("softmax", "cross_entropy"): ("softmax_term", "softmax_loss", "softmax_loss_gradient"),
    ("sigmoid", "cross_entropy"): ("sigmoid", "logistic_loss", "logistic_loss_gradient"),
    ("sigmoid", "squared_error"): (
        "sigmoid",
        "sigmoid_squared_error",
        "sigmoid_squared_error_gradient",
    ),
    ("identity", "squared_error"): ("identity", "squared_error", "squared_error_gradient"),
    ("identity", "absolute_error"): ("identity", "absolute_error", "absolute_error_gradient"),
    ("exp", "poisson"): ("exponential", "poisson", "poisson_gradient"),
}

ACTIVATION_CODES = {name: code for code, name in enumerate(ACTIVATIONS)}
HEAD_CODES = {pair: code for code, pair in enumerate(HEADS)}
IDENTITY, RELU = ACTIVATION_CODES["identity"], ACTIVATION_CODES["relu"]
SOFTMAX = HEAD_CODES["softmax", "cross_entropy"]
