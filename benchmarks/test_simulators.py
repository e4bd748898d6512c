"""A network inside a user's loop, and a population with rows of its own, in float32."""

from functools import partial

import numpy as np
import pytest
from numba import njit, prange

from numbann import Network

CALLS = 20_000
MEMBERS, STEPS = 256, 200
f32 = np.float32


def name(sizes):
    return "-".join(map(str, sizes))


def close_to(expected, tolerance=1e-4):
    return lambda found: np.testing.assert_allclose(found, expected, tolerance, tolerance)


@njit
def each_row(net, X, params, out):
    for row in range(len(X)):
        net.forward(X[row], params, out[row])
    return out


# Eigen's approximation of tanh in float32: x P(x²) / Q(x²), highest powers first.
TANH_P = tuple(
    f32(
        [
            -2.76076848e-16,
            2.00018790e-13,
            -8.60467152e-11,
            5.12229709e-8,
            1.48572236e-5,
            6.37261929e-4,
            4.89352456e-3,
        ]
    )
)
TANH_Q = tuple(f32([1.19825839e-6, 1.18534706e-4, 2.26843463e-3, 4.89352519e-3]))
TANH_LIMIT = f32(7.9053111)  # where it reaches 1


@njit(fastmath={"contract"}, error_model="numpy")
def rational_tanh(x):
    """LLVM can vectorise this, and not a call of `np.tanh`."""
    x = min(max(x, -TANH_LIMIT), TANH_LIMIT)
    p = q = f32(0)
    for coefficient in TANH_P:
        p = p * (x * x) + coefficient
    for coefficient in TANH_Q:
        q = q * (x * x) + coefficient
    return x * p / q


@njit(fastmath={"contract"})
def each_row_by_hand(sizes, is_relu, X, params, out):
    """The inner loop runs along a row of W, which LLVM vectorises."""
    h, z = np.empty(sizes.max(), f32), np.empty(sizes.max(), f32)
    for row in range(len(X)):
        for i in range(sizes[0]):
            h[i] = X[row, i]
        offset = 0
        for layer in range(len(sizes) - 1):
            fan_in, fan_out = np.uint64(sizes[layer]), np.uint64(sizes[layer + 1])
            start = np.uint64(offset)
            for j in range(fan_out):
                z[j] = params[start + fan_in * fan_out + j]
            for i in range(fan_in):
                value = h[i]
                for j in range(fan_out):
                    z[j] += value * params[start + i * fan_out + j]
            offset += (sizes[layer] + 1) * sizes[layer + 1]
            if layer == len(sizes) - 2:
                for j in range(fan_out):
                    out[row, j] = z[j]
            elif is_relu:
                for j in range(fan_out):
                    h[j] = max(z[j], f32(0))
            else:
                for j in range(fan_out):
                    h[j] = rational_tanh(z[j])
    return out


@pytest.mark.parametrize("library", ["numbann", "Numba loop"])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("sizes", [(4, 16, 1), (8, 32, 32, 2), (17, 64, 64, 6)], ids=name)
def test_one_row(race, sizes, activation, library):
    net = Network(sizes, activation, "identity", backend="numpy", random_state=0)
    X = np.random.default_rng(0).standard_normal((CALLS, sizes[0]), f32)
    arguments = X, net.params.copy(), np.empty((CALLS, sizes[-1]), f32)
    way = partial(each_row, net, *arguments)
    if library != "numbann":
        way = partial(each_row_by_hand, np.array(sizes), activation == "relu", *arguments)
    work = f"@njit forward {name(sizes)}, {activation}, {CALLS:,} calls of one row"
    race(work, library, [way], close_to(net.forward(X)))


@njit(parallel=True)
def rollouts(net, members, starts):
    """Of Gymnasium's pendulum."""
    costs = np.empty(len(members), f32)
    for member in prange(len(members)):
        params, seen, action = members[member], np.empty(3, f32), np.empty(1, f32)
        angle, speed, cost = starts[member], f32(0), f32(0)
        for _ in range(STEPS):
            cosine, sine = np.cos(angle), np.sin(angle)
            seen[0], seen[1], seen[2] = cosine, sine, speed
            torque = f32(2) * net.forward(seen, params, action)[0]
            cost += f32(1) - cosine + f32(0.1) * speed * speed
            speed += (f32(15) * sine + f32(3) * torque) * f32(0.05)
            speed = min(max(speed, f32(-8)), f32(8))
            angle += speed * f32(0.05)
        costs[member] = cost
    return costs


def layers_of(net, members):
    return [
        (net.model.weights(members, each), net.model.biases(members, each))
        for each in net.model.layers
    ]


def jax_rollouts(net, members, starts):
    jax = pytest.importorskip("jax")
    from benchmarks.peers.xla import as_one_kernel

    jnp = jax.numpy

    def episode(product, layers, angle):
        def step(state, _):
            angle, speed, cost = state
            cosine, sine = jnp.cos(angle), jnp.sin(angle)
            h = jnp.stack([cosine, sine, speed])
            for W, b in layers:
                h = jnp.tanh(product(h, W) + b)
            cost += 1 - cosine + 0.1 * speed * speed
            speed = jnp.clip(speed + (15 * sine + 6 * h[0]) * 0.05, -8, 8)
            return (angle + speed * 0.05, speed, cost), None

        return jax.lax.scan(step, (angle, f32(0), f32(0)), length=STEPS)[0][2]

    operands = jax.device_put((layers_of(net, members), starts))
    products = jnp.matmul, lambda h, W: (h[:, None] * W).sum(0)
    episodes = [jax.vmap(partial(episode, product)) for product in products]
    compiled = [*map(jax.jit, episodes), *map(as_one_kernel, episodes)]
    return [lambda each=each: each(*operands).block_until_ready() for each in compiled]


@pytest.mark.parametrize("library", ["numbann", "JAX"])
@pytest.mark.parametrize("sizes", [(3, 16, 1), (3, 32, 32, 1), (3, 64, 64, 1)], ids=name)
def test_pendulum(race, sizes, library):
    net = Network(sizes, "tanh", "tanh", random_state=0)
    members, starts = net.sample(MEMBERS), np.linspace(2, 4, MEMBERS, dtype=f32)
    expected = rollouts(net, members, starts)

    def check(costs):  # a few of the swings are chaotic
        assert np.isclose(costs, expected, rtol=1e-2).mean() > 0.9

    ways = (
        [partial(rollouts, net, members, starts)]
        if library == "numbann"
        else jax_rollouts(net, members, starts)
    )
    race(f"{MEMBERS} pendulum rollouts of {STEPS} steps, {name(sizes)}, tanh", library, ways, check)


def batched(xp, product, layers, h):
    for W, b in layers[:-1]:
        h = xp.tanh(product(h, W) + b[:, None])
    return product(h, layers[-1][0]) + layers[-1][1][:, None]


@pytest.mark.parametrize("library", ["numbann", "NumPy", "JAX"])
@pytest.mark.parametrize(
    ("sizes", "count", "rows"), [((4, 16, 1), 64, 4), ((17, 64, 64, 6), 1000, 1)], ids=str
)
def test_population(race, sizes, count, rows, library):
    net = Network(sizes, "tanh", "identity", random_state=0)
    members = net.sample(count)
    X = np.random.default_rng(0).standard_normal((count, rows, sizes[0]), f32)
    layers = [tuple(map(np.ascontiguousarray, layer)) for layer in layers_of(net, members)]
    ways = [partial(net.forward, X, members)]
    if library == "NumPy":
        ways = [partial(batched, np, np.matmul, layers, X)]  # written by hand
    elif library == "JAX":
        jax = pytest.importorskip("jax")
        operands = jax.device_put((layers, X))
        products = jax.numpy.matmul, lambda h, W: (h[..., None] * W[:, None]).sum(2)
        compiled = [jax.jit(partial(batched, jax.numpy, product)) for product in products]
        ways = [lambda each=each: each(*operands).block_until_ready() for each in compiled]
    work = f"forward {name(sizes)}, tanh, {count:,} members with {rows} of their own rows"
    race(work, library, ways, close_to(batched(np, np.matmul, layers, X)))
