"""Learning inside a user's compiled loop, in float32 and on one thread for every library."""

import os
from contextlib import suppress
from functools import cache, partial

import numba
import numpy as np
import pytest
from numba import njit
from threadpoolctl import threadpool_limits

from benchmarks.checks import flat
from benchmarks.test_simulators import f32, layers_of, name
from numbann import Adam, Network

fast = partial(njit, fastmath=True, error_model="numpy")

RATE, BETA1, BETA2, EPSILON = f32([1e-3, 0.9, 0.999, 1e-8])
BATCHES, EPOCHS = 1000, 4  # of a long fit
DQN_STEPS, TARGET_STEPS, REPLAY_ROWS, DISCOUNT = 500, 100, 10_000, f32(0.99)
ODE_STEPS, DT, HALF_DT = 100, f32(0.02), f32(0.01)


def confine(cores):
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):  # it has just ended
            os.sched_setaffinity(int(thread), cores)


@pytest.fixture(autouse=True)
def one_thread():
    """JAX's threads cannot be limited once it has started, so they all get the same core."""
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("this system cannot keep JAX to one core")
    threads, cores = numba.get_num_threads(), os.sched_getaffinity(0)
    numba.set_num_threads(1)
    confine({max(cores)})
    with threadpool_limits(1):
        yield
    confine(cores)
    numba.set_num_threads(threads)


def jax_ways(function, *operands):
    """`function(product, *operands)`, in each form that is the quickest on some work."""
    jax = pytest.importorskip("jax")
    from benchmarks.peers.xla import as_one_kernel

    jax.config.update("jax_enable_x64", False)
    operands, alone = jax.device_put(operands), {"xla_cpu_multi_thread_eigen": False}
    products = jax.numpy.matmul, lambda h, W: (h[..., None] * W).sum(-2)
    compiled = [
        jax.jit(partial(function, jax.numpy.matmul), compiler_options=alone),
        *(as_one_kernel(partial(function, product), **alone) for product in products),
    ]
    return [lambda each=each: jax.block_until_ready(each(*operands)) for each in compiled]


def jax_forward(product, activation, layers, h):
    for W, b in layers[:-1]:
        h = activation(product(h, W) + b)
    return product(h, layers[-1][0]) + layers[-1][1]


def near(expected, share, origin=0):
    """A check that the error is at most this share of the way from `origin` to `expected`."""

    def check(found):
        assert np.linalg.norm(flat(found) - expected) <= share * np.linalg.norm(expected - origin)

    return check


@fast
def adam(params, gradient, mean, square, step):
    """`step` counts from 1."""
    rate = RATE / (f32(1) - BETA1 ** f32(step))
    unbias = f32(1) / (f32(1) - BETA2 ** f32(step))
    for k in range(len(params)):
        mean[k] = BETA1 * mean[k] + (f32(1) - BETA1) * gradient[k]
        square[k] = BETA2 * square[k] + (f32(1) - BETA2) * gradient[k] * gradient[k]
        params[k] -= rate * mean[k] / (np.sqrt(unbias * square[k]) + EPSILON)


@fast
def own_fit(net, X, y, batch):
    params = net.params.copy()
    mean, square = np.zeros_like(params), np.zeros_like(params)
    errors, share = np.empty_like(y[:batch]), f32(1 / batch)
    gradients = np.empty_like(params), np.empty_like(X[:batch])
    for step in range(EPOCHS * BATCHES):
        first = step % BATCHES * batch
        rows = X[first : first + batch]
        net.forward(rows, params, errors)
        for row in range(batch):
            for k in range(y.shape[1]):
                errors[row, k] = share * (errors[row, k] - y[first + row, k])
        net.backward(rows, errors, params, gradients)
        adam(params, gradients[0], mean, square, step + 1)
    return params


@pytest.mark.parametrize("library", ["numbann", "fit"])
@pytest.mark.parametrize("batch", [1, 32, 100])
@pytest.mark.parametrize("sizes", [(4, 32, 32, 2), (4, 64, 64, 2)], ids=name)
def test_own_step(race, sizes, batch, library):
    """Each of the two is checked against the other."""
    net = Network(sizes, "tanh", "identity", random_state=0)
    X = np.random.default_rng(0).standard_normal((BATCHES * batch, sizes[0]), f32)
    start, y = net.params.copy(), np.sin(X[:, :2] + X[:, 2:])

    def fit():
        net.params = start
        settings = {"epochs": EPOCHS, "batch_size": batch, "shuffle": False, "resume": False}
        net.fit(X, y, optimizer=Adam(float(RATE)), progress=False, **settings)
        return net.params.copy()

    def own():
        net.params = start
        return own_fit(net, X, y, batch)

    way, other = (own, fit) if library == "numbann" else (fit, own)
    work = f"@njit Adam {name(sizes)}, tanh, {EPOCHS * BATCHES:,} steps of batch {batch}"
    race(work, library, [way], near(other(), 1e-3, start))


@fast
def dqn(net, replay, batches):
    """Adam on the Huber loss of Q-learning. Each row of `batches` picks a step's transitions."""
    states, actions, rewards, discounts, successors = replay
    params, target, batch = net.params.copy(), net.params.copy(), batches.shape[1]
    mean, square = np.zeros_like(params), np.zeros_like(params)
    now, then = np.empty_like(states[:batch]), np.empty_like(states[:batch])
    q = np.empty((batch, 2), f32)
    later, errors = np.empty_like(q), np.empty_like(q)
    gradients, share = (np.empty_like(params), np.empty_like(now)), f32(1 / batch)
    for step, picks in enumerate(batches):
        if step % TARGET_STEPS == 0:
            target = params.copy()
        for row, pick in enumerate(picks):
            for k in range(states.shape[1]):
                now[row, k], then[row, k] = states[pick, k], successors[pick, k]
        net.forward(then, target, later)
        net.forward(now, params, q)
        errors[:] = 0
        for row, pick in enumerate(picks):
            goal = rewards[pick] + discounts[pick] * max(later[row, 0], later[row, 1])
            errors[row, actions[pick]] = share * huber_slope(q[row, actions[pick]] - goal)
        net.backward(now, errors, params, gradients)
        adam(params, gradients[0], mean, square, step + 1)
    return params


@fast
def huber_slope(error):
    return min(max(error, f32(-1)), f32(1))


@fast
def looped_product(A, B, out):
    """out = A @ B, for an even number of terms. Four or two at a time save stores."""
    whole = len(B) // 4 * 4
    out[:] = 0
    for i in range(len(out)):
        for k in range(0, whole, 4):
            a, b, c, d = A[i, k], A[i, k + 1], A[i, k + 2], A[i, k + 3]
            for j in range(out.shape[1]):
                out[i, j] += a * B[k, j] + b * B[k + 1, j] + c * B[k + 2, j] + d * B[k + 3, j]
        for k in range(whole, len(B), 2):
            a, b = A[i, k], A[i, k + 1]
            for j in range(out.shape[1]):
                out[i, j] += a * B[k, j] + b * B[k + 1, j]


@fast
def looped_inner(A, B, out):
    """out = A @ B.T"""
    for i in range(len(A)):
        for j in range(len(B)):
            total = f32(0)
            for k in range(A.shape[1]):
                total += A[i, k] * B[j, k]
            out[i, j] = total


@fast
def blas_product(A, B, out):
    np.dot(A, B, out)


@fast
def blas_inner(A, B, out):
    np.dot(A, B.T, out)


@fast
def split(params, sizes):
    """Views of each layer's W and b."""
    layers, at = [], 0
    for k in range(len(sizes) - 1):
        end = at + sizes[k] * sizes[k + 1]
        W = params[at:end].reshape(sizes[k], sizes[k + 1])
        at = end + sizes[k + 1]
        layers.append((W, params[end:at]))
    return layers


@fast
def forward_by_hand(product, layers, values):
    """Each layer's values are units x rows, so that every inner loop is as long as the batch."""
    for k, (W, b) in enumerate(layers):
        z = values[k + 1]
        product(W.T, values[k], z)
        floor = f32(0) if k < len(layers) - 1 else np.finfo(f32).min
        for unit in range(len(z)):
            bias = b[unit]
            for row in range(z.shape[1]):
                z[unit, row] = max(z[unit, row] + bias, floor)


@fast
def backward_by_hand(product, inner, layers, values, errors, d_layers):
    for k in range(len(layers) - 1, -1, -1):
        (dW, db), h, above, below = d_layers[k], values[k], errors[k + 1], errors[k]
        inner(h, above, dW)
        for unit in range(len(db)):
            total = f32(0)
            for row in range(above.shape[1]):
                total += above[unit, row]
            db[unit] = total
        if k:
            product(layers[k][0], above, below)
            for unit in range(len(h)):
                for row in range(h.shape[1]):
                    below[unit, row] *= f32(h[unit, row] > 0)


@fast
def dqn_by_hand(product, inner, sizes, start, replay, batches):
    """Unlike `dqn`, it keeps the layers' values from the forward pass for the backward one."""
    states, actions, rewards, discounts, successors = replay
    params, target, gradient, batch = start.copy(), start.copy(), start.copy(), batches.shape[1]
    mean, square = np.zeros_like(params), np.zeros_like(params)
    online, frozen, d_layers = split(params, sizes), split(target, sizes), split(gradient, sizes)
    values = [np.empty((size, batch), f32) for size in sizes]
    ahead, errors = [each.copy() for each in values], [each.copy() for each in values]
    now, then, q, later, d_q = values[0], ahead[0], values[-1], ahead[-1], errors[-1]
    share = f32(1 / batch)
    for step, picks in enumerate(batches):
        if step % TARGET_STEPS == 0:
            for k in range(len(params)):
                target[k] = params[k]
        for row, pick in enumerate(picks):
            for k in range(states.shape[1]):
                now[k, row], then[k, row] = states[pick, k], successors[pick, k]
        forward_by_hand(product, frozen, ahead)
        forward_by_hand(product, online, values)
        d_q[:] = 0
        for row, pick in enumerate(picks):
            goal = rewards[pick] + discounts[pick] * max(later[0, row], later[1, row])
            d_q[actions[pick], row] = share * huber_slope(q[actions[pick], row] - goal)
        backward_by_hand(product, inner, online, values, errors, d_layers)
        adam(params, gradient, mean, square, step + 1)
    return params


def jax_dqn(product, layers, replay, batches):
    import jax
    import optax

    q_values, optimizer = partial(jax_forward, product, jax.nn.relu), optax.adam(RATE)

    def loss(layers, target, picks):
        states, actions, rewards, discounts, successors = (each[picks] for each in replay)
        q, later = q_values(layers, states), q_values(target, successors)
        goals = rewards + discounts * jax.numpy.maximum(later[:, 0], later[:, 1])
        return optax.huber_loss(jax.numpy.where(actions, q[:, 1], q[:, 0]), goals).mean()

    def step(target, carry, picks):
        layers, state = carry
        change, state = optimizer.update(jax.grad(loss)(layers, target, picks), state)
        return (optax.apply_updates(layers, change), state), None

    def with_one_target(carry, batches):
        return jax.lax.scan(partial(step, carry[0]), carry, batches)

    batches = batches.reshape(-1, TARGET_STEPS, batches.shape[1])
    return jax.lax.scan(with_one_target, (layers, optimizer.init(layers)), batches)[0][0]


def reference(sizes, activation):
    """The same net on the NumPy backend, for running a compiled function's source in Python."""
    return Network(sizes, activation, "identity", backend="numpy", random_state=0)


@cache
def dqn_problem(sizes, batch):
    """The transitions, the picks of each step, and the parameters that they lead to."""
    rng = np.random.default_rng(0)
    states, moves = rng.standard_normal((2, REPLAY_ROWS, sizes[0]), f32)
    actions = rng.integers(2, size=REPLAY_ROWS, dtype=np.int32)
    rewards = np.where(actions, states[:, 0], np.cos(states[:, 1]))
    discounts = DISCOUNT * (rng.random(REPLAY_ROWS) > 0.05)  # 0 where an episode ends
    replay = states, actions, rewards, discounts, states + moves / 10
    batches = rng.integers(REPLAY_ROWS, size=(DQN_STEPS, batch), dtype=np.uint32)
    return replay, batches, dqn.py_func(reference(sizes, "relu"), replay, batches)


@pytest.mark.parametrize("library", ["numbann", "Numba loop", "JAX"])
@pytest.mark.parametrize(("sizes", "batch"), [((4, 32, 32, 2), 32), ((4, 64, 64, 2), 64)], ids=str)
def test_dqn(race, sizes, batch, library):
    net = Network(sizes, "relu", "identity", random_state=0)
    *data, expected = dqn_problem(sizes, batch)
    ways = [partial(dqn, net, *data)]
    if library == "Numba loop":
        forms = (looped_product, looped_inner), (blas_product, blas_inner)
        ways = [partial(dqn_by_hand, *form, sizes, net.params.copy(), *data) for form in forms]
    elif library == "JAX":
        pytest.importorskip("optax")
        ways = jax_ways(jax_dqn, layers_of(net, net.params), *data)
    work = f"@njit DQN {name(sizes)}, relu, {DQN_STEPS} steps of batch {batch}"
    # A unit within rounding of its kink sends two runs a little apart.
    race(work, library, ways, near(expected, 0.03, net.params))


@fast
def add_scaled(out, a, scale, b):
    """out = a + scale * b, for contiguous arrays."""
    for k in range(out.size):
        out.flat[k] = a.flat[k] + scale * b.flat[k]


@fast
def accumulate(total, scale, b):
    """Given the same array twice, `add_scaled` would fall back on its scalar loop."""
    for k in range(total.size):
        total.flat[k] += scale * b.flat[k]


@fast
def ode_gradient(net, start, observed):
    """Of half the squared distance from the `observed` states, summed over the steps."""
    path, middles = np.empty((ODE_STEPS + 1, *start.shape), f32), np.empty_like(observed)
    path[0], slope = start, np.empty_like(start)
    for step in range(ODE_STEPS):
        add_scaled(middles[step], path[step], HALF_DT, net.forward(path[step], None, slope))
        add_scaled(path[step + 1], path[step], DT, net.forward(middles[step], None, slope))
    total, d_state = np.zeros(len(net.params), f32), np.zeros_like(start)
    gradient, d_inputs = out = np.empty_like(total), np.empty_like(start)
    d_middle = np.empty_like(start)
    for step in range(ODE_STEPS - 1, -1, -1):
        accumulate(d_state, f32(1), path[step + 1])
        accumulate(d_state, f32(-1), observed[step])
        net.backward(middles[step], d_state, None, (gradient, d_middle))  # both lack a factor DT
        accumulate(total, DT, gradient)
        net.backward(path[step], d_middle, None, out)
        accumulate(total, DT * HALF_DT, gradient)
        accumulate(d_state, DT, d_middle)
        accumulate(d_state, DT * HALF_DT, d_inputs)
    return total


def jax_ode_gradient(product, layers, start, observed):
    import jax

    def loss(layers):
        slope = partial(jax_forward, product, jax.numpy.tanh, layers)

        def step(state, _):
            state += DT * slope(state + HALF_DT * slope(state))
            return state, state

        return ((jax.lax.scan(step, start, length=ODE_STEPS)[1] - observed) ** 2).sum() / 2

    return jax.grad(loss)(layers)


@pytest.mark.parametrize("library", ["numbann", "JAX"])
@pytest.mark.parametrize("paths", [1, 32])
@pytest.mark.parametrize("sizes", [(2, 32, 2), (2, 64, 64, 2)], ids=name)
def test_neural_ode(race, sizes, paths, library):
    net, rng = Network(sizes, "tanh", "identity", random_state=0), np.random.default_rng(0)
    shape = (2,) if paths == 1 else (paths, 2)
    data = rng.standard_normal(shape, f32), rng.standard_normal((ODE_STEPS, *shape), f32)
    ways = [partial(ode_gradient, net, *data)]
    if library == "JAX":
        ways = jax_ways(jax_ode_gradient, layers_of(net, net.params), *data)
    work = f"@njit neural ODE {name(sizes)}, tanh, gradient of {ODE_STEPS} steps, batch {paths}"
    race(work, library, ways, near(ode_gradient.py_func(reference(sizes, "tanh"), *data), 1e-4))
