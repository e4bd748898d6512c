"""Ways to fit a problem's tanh net in float64, all from the same first parameters.

Each takes a `Problem` and a `Curve`. It starts the curve once it is ready, and reports its
parameters after each iteration until the curve stops it.
"""

from contextlib import suppress
from functools import cache
from itertools import pairwise
from time import perf_counter

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import least_squares, minimize
from threadpoolctl import ThreadpoolController

from numbann import LevenbergMarquardt

FIRST_DAMPING = 1e-3  # of the largest entry of J.T J, as the textbooks advise
ENDLESS = 10**6  # iterations


class Finished(Exception):
    pass


class Curve:
    """The test error against time, until a limit is met. Finding the error takes no time."""

    def __init__(self, problem, error=0.0, seconds=np.inf, iterations=ENDLESS):
        self.problem, self.net = problem, problem.network()
        self.limits = error, seconds, iterations
        self.seconds, self.errors = [], []

    def follow(self, method):
        with suppress(Finished):
            method(self.problem, self)
        return self

    def start(self):
        self.spent, self.resumed = 0.0, perf_counter()

    def report(self, params):
        self.spent += perf_counter() - self.resumed
        self.net.params = params
        self.seconds.append(self.spent)
        self.errors.append(self.problem.error(self.net))
        error, seconds, iterations = self.limits
        if self.errors[-1] <= error or self.spent >= seconds or len(self.errors) >= iterations:
            raise Finished
        self.resumed = perf_counter()


def ours(problem, curve):
    net, settings = problem.network(), {"optimizer": LevenbergMarquardt(), "progress": False}
    problem.network().fit(problem.X, problem.y, epochs=2, **settings)  # loads the kernels
    curve.start()
    net.fit(
        problem.X,
        problem.y,
        epochs=ENDLESS,
        callback=lambda _: curve.report(net.params),
        **settings,
    )


def lbfgs(problem, curve):
    """SciPy's, on numbann's gradient."""
    net = problem.network()

    def objective(params):
        net.params = params
        return net.loss_and_gradient(problem.X, problem.y)

    objective(net.params)
    options = {"maxiter": ENDLESS, "maxfun": ENDLESS, "ftol": 0, "gtol": 0}
    with ThreadpoolController().limit(limits=1, user_api="blas"):
        curve.start()
        first = net.params.copy()
        minimize(
            objective, first, method="L-BFGS-B", jac=True, callback=curve.report, options=options
        )


def layers_of(sizes, params):
    """Each layer's W and b, as views of the first axis of `params`."""
    layers, start = [], 0
    for fan_in, fan_out in pairwise(sizes):
        stop = start + (fan_in + 1) * fan_out
        block = params[start:stop].reshape(fan_in + 1, fan_out, *params.shape[1:])
        layers.append((block[:-1], block[-1]))
        start = stop
    return layers


def forward(sizes, params, columns, tanh=np.tanh):
    """Each layer's inputs as units x rows, and the one output."""
    *hidden, (W, b) = layers_of(sizes, params)
    inputs = [columns]
    for weights, biases in hidden:
        inputs.append(tanh(weights.T @ inputs[-1] + biases[:, None]))
    return inputs, W[:, 0] @ inputs[-1] + b


def deltas(sizes, params, inputs):
    """The output's derivatives by each layer's values before the activation."""
    found = [np.ones((1, inputs[0].shape[1]))]
    for (W, _), x in zip(layers_of(sizes, params)[:0:-1], inputs[:0:-1], strict=True):
        found.insert(0, (W @ found[0]) * (1 - x * x))
    return found


def write_jacobian(sizes, params, inputs, out):
    """J.T, parameters x rows, with no temporary array of that size."""
    parts = zip(layers_of(sizes, out), inputs, deltas(sizes, params, inputs), strict=True)
    for (of_weights, of_biases), x, delta in parts:
        np.multiply(x[:, None], delta, out=of_weights)
        of_biases[...] = delta
    return out.T


def nielsen(kept, maximum=max):
    """The factor on the damping after a step that kept this share of its promise."""
    return maximum(1 / 3, 1 - (2 * kept - 1) ** 3)


def textbook(problem, curve):
    """Levenberg-Marquardt with Nielsen's damping. The large products are all in SciPy's BLAS."""
    sizes, params, columns = problem.sizes, problem.network().params, problem.X.T.copy()
    transposed = np.empty((len(params), len(problem.y)))
    matrix, factor = (np.zeros((len(params), len(params)), order="F") for _ in range(2))
    curve.start()
    inputs, outputs = forward(sizes, params, columns)
    residuals, damping = outputs - problem.y, None
    while True:
        J = write_jacobian(sizes, params, inputs, transposed)
        blas.dsyrk(1.0, J, c=matrix, trans=True, lower=True, overwrite_c=True)
        gradient = blas.dgemv(1.0, J, residuals, trans=True)
        damping, growth, gain = damping or FIRST_DAMPING * matrix.diagonal().max(), 2, 0
        while not gain > 0:
            factor[...] = matrix
            factor.T.flat[:: len(params) + 1] += damping
            if not lapack.dpotrf(factor, lower=True, clean=False, overwrite_a=True)[1]:
                step = -lapack.dpotrs(factor, gradient, lower=True)[0]
                inputs, outputs = forward(sizes, params + step, columns)
                gain = residuals @ residuals - np.sum((outputs - problem.y) ** 2)
            if not gain > 0:
                damping, growth = damping * growth, 2 * growth
        damping *= nielsen(gain / (step @ (damping * step - gradient)))
        params, residuals = params + step, outputs - problem.y
        curve.report(params)


def quickest_threads(job):
    """Limit BLAS to the threads under which the job is quickest. Use it as a context.

    NumPy and SciPy each bring a BLAS, and the threads of one slow the other down.
    """
    pools = ThreadpoolController().select(user_api="blas")
    paths = [pool["filepath"] for pool in pools.info()]
    of_numpy = [path for path in paths if "numpy" in path]

    def seconds(limited):
        with pools.select(filepath=limited).limit(limits=1):
            start = perf_counter()
            job()
            return perf_counter() - start

    return pools.select(filepath=min([paths, of_numpy], key=seconds)).limit(limits=1)


def numpy(problem, curve):
    with quickest_threads(lambda: Curve(problem, iterations=10).follow(textbook)):
        textbook(problem, curve)


def scipy(problem, curve):
    """Its default method with an exact Jacobian. MINPACK's "lm" takes longer for an iteration."""
    sizes, first, columns = problem.sizes, problem.network().params, problem.X.T.copy()
    transposed = np.empty((len(first), len(problem.y)))

    def solve(curve):
        def residuals(params):
            return forward(sizes, params, columns)[1] - problem.y

        def jacobian(params):  # which is asked for after each step
            curve.report(params)
            return write_jacobian(sizes, params, forward(sizes, params, columns)[0], transposed)

        curve.start()
        with suppress(Finished):
            least_squares(residuals, first, jacobian, ftol=None, gtol=None, xtol=1e-15)

    with quickest_threads(lambda: solve(Curve(problem, iterations=2))):
        solve(curve)


@cache
def compiled_iteration(sizes):
    """One iteration of `textbook`, failed steps included, as one XLA function."""
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_solve

    def iteration(params, damping, columns, y):
        inputs, outputs = forward(sizes, params, columns, jnp.tanh)
        parts = []
        for x, delta in zip(inputs, deltas(sizes, params, inputs), strict=True):
            parts += [(x[:, None] * delta).reshape(-1, len(y)), delta]
        transposed, residuals = jnp.concatenate(parts), outputs - y
        matrix, gradient = transposed @ transposed.T, transposed @ residuals

        def attempt(damping, growth):
            damped = matrix + damping * jnp.eye(len(params))
            factor = jax.lax.linalg.cholesky(damped, symmetrize_input=False)
            step = -cho_solve((factor, True), gradient)
            errors = forward(sizes, params + step, columns, jnp.tanh)[1] - y
            return residuals @ residuals - errors @ errors, step, damping, growth

        gain, step, damping, _ = jax.lax.while_loop(
            lambda tried: ~(tried[0] > 0),
            lambda tried: attempt(tried[2] * tried[3], 2 * tried[3]),
            attempt(jnp.where(damping > 0, damping, FIRST_DAMPING * jnp.diag(matrix).max()), 2.0),
        )
        kept = gain / (step @ (damping * step - gradient))
        return params + step, damping * nielsen(kept, jnp.maximum)

    return jax.jit(iteration)


def xla(problem, curve):
    import jax

    with jax.enable_x64():
        iteration = compiled_iteration(problem.sizes)
        first = problem.network().params, np.float64(0), problem.X.T.copy(), problem.y
        params, damping, columns, y = jax.device_put(first)
        jax.block_until_ready(iteration(params, damping, columns, y))  # compiles
        curve.start()
        while True:
            params, damping = iteration(params, damping, columns, y)
            curve.report(np.asarray(params))


def pytorch(problem, curve):
    """torch-levenberg-marquardt with its quickest solver, and a damping that falls freely."""
    import torch
    import torch_levenberg_marquardt as package

    net, layers = problem.network(), []
    for W, b in zip(net.weights, net.biases, strict=True):
        layers += [torch.nn.Linear(*W.shape, dtype=torch.float64), torch.nn.Tanh()]
        layers[-2].load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(b)})
    module = torch.nn.Sequential(*layers[:-1])
    damping = package.damping.StandardDampingStrategy(
        dec_factor=1 / 3, inc_factor=2.0, min_value=1e-16
    )
    trainer = package.training.LevenbergMarquardtModule(
        module, damping_strategy=damping, solve_method="cholesky"
    )
    X, y = torch.tensor(problem.X), torch.tensor(problem.y[:, None])
    trainer.training_step(X, y)  # the first sets much up, and is left out of the time
    curve.start()
    while True:
        trainer.training_step(X, y)
        curve.report(np.concatenate([p.detach().numpy().T.ravel() for p in module.parameters()]))


# By the library's name in the report: the package that it needs, and its method.
PEERS = {
    "NumPy": ("numpy", numpy),
    "JAX": ("jax", xla),
    "PyTorch": ("torch_levenberg_marquardt", pytorch),
    "SciPy": ("scipy", scipy),
}
