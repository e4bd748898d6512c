"""The teaching experiments, beside the loops that they are usually written as."""

from functools import cache, partial

import numpy as np
import pytest

from benchmarks.cases import titanic_case
from benchmarks.peers import BACKENDS, ways
from numbann import SGD, Network
from numbann.data import load_blobs, load_street_lights


def search_by_rows(case):
    X, y = case.data
    net, rng, best = case.network(), np.random.default_rng(0), (np.inf, None)
    bound, layers = net.model.initial_scale(), list(zip(net.weights, net.biases, strict=True))
    for _ in range(case.members):
        net.params[:], loss = rng.uniform(-bound, bound), 0.0
        for row, label in zip(X, y, strict=True):
            for w, b in layers:
                row = row @ w + b
            terms = np.exp(row)
            loss -= np.log(terms[label] / terms.sum())
        if loss / len(X) < best[0]:
            best = loss / len(X), net.params.copy()
    return best


@pytest.mark.parametrize("library", [*BACKENDS, "JAX", "Python loop"])
@pytest.mark.parametrize("hidden", [(), (100,), (100, 100)], ids=str)
def test_titanic_search(race, hidden, library):
    case = titanic_case("search", hidden, activation="identity", members=1000)
    found = [partial(search_by_rows, case)] if library == "Python loop" else ways(library, case)
    race(case, library, found, case.check, slow=True, algebra=case.algebra)


def jax_ways(loop, *arguments):
    import jax

    from benchmarks.peers.xla import as_one_kernel

    arguments = jax.device_put(arguments)
    compiled = jax.jit(loop), as_one_kernel(loop)
    return [lambda each=each: each(*arguments).block_until_ready() for each in compiled]


def logistic_neuron(library):
    (X, y), start = load_blobs(), np.array([0.5, 0.25, 0.75])
    if library == "JAX":
        jax = pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)

        def loss(p):
            z = X @ p[:2] + p[2]
            return (jax.nn.softplus(z) - y * z).mean()

        steps = partial(jax.lax.fori_loop, 0, 10_000, lambda _, p: p - 0.2 * jax.grad(loss)(p))
        return jax_ways(steps, start)

    def fit():
        net = Network([2, 1], output="sigmoid", dtype="float64", backend=BACKENDS[library])
        net.params = start
        net.fit(X, y, optimizer=SGD(0.2), epochs=10_000, batch_size=None, shuffle=False)
        return net.params

    return [fit]


@pytest.mark.parametrize("library", [*BACKENDS, "JAX"])
def test_logistic_neuron(race, library):
    check = partial(np.testing.assert_allclose, logistic_neuron("numbann")[0](), rtol=1e-9)
    work = "logistic neuron, 200 rows, 10,000 full-batch steps, float64"
    race(work, library, logistic_neuron(library), check, slow=True)


def street_lights_in_jax(X, y, start):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)

    def loss(p, row, target):
        return 0.5 * (jax.nn.relu(row @ p[:12].reshape(3, 4)) @ p[12:] - target) ** 2

    def step(p, pair):
        return p - 0.2 * jax.grad(loss)(p, *pair), None

    pairs = np.tile(X, (60, 1)), np.tile(y, 60)
    return jax_ways(lambda p, pairs: jax.lax.scan(step, p, pairs)[0], start, pairs)


@cache
def street_lights(library):
    X, y = load_street_lights("xor")
    start = 2 * np.random.RandomState(1).random_sample(16) - 1
    if library == "JAX":
        return street_lights_in_jax(X, y, start)

    def loop():
        w0, w1 = start[:12].reshape(3, 4).copy(), start[12:].copy()
        for _ in range(60):
            for row, target in zip(X, y, strict=True):
                hidden = np.maximum(row @ w0, 0)
                delta = hidden @ w1 - target
                w0 -= 0.2 * np.outer(row, delta * w1 * (hidden > 0))
                w1 -= 0.2 * delta * hidden
        return np.append(w0, w1)

    def fit():
        net = Network([3, 4, 1], "relu", "identity", None, False, "float64", BACKENDS[library])
        net.params = start
        net.fit(X, y, optimizer=SGD(0.2), epochs=60, batch_size=1, shuffle=False)
        return net.params

    return [fit if library in BACKENDS else loop]


@pytest.mark.parametrize("library", [*BACKENDS, "JAX", "Python loop"])
def test_street_lights(race, library):
    check = partial(np.testing.assert_allclose, street_lights("numbann")[0](), rtol=1e-9)
    race(
        "street lights 3-4-1, 240 steps of one row, float64", library, street_lights(library), check
    )
