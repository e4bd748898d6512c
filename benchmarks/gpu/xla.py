"""JAX on the GPU: each whole job is one compiled, warmed function."""

from functools import partial
from itertools import product
from unittest import mock

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.cases import chunk_sizes
from benchmarks.peers import xla

ON_GPU = jax.default_backend() == "gpu"


def allow_tf32(allowed):
    jax.config.update("jax_default_matmul_precision", "tensorfloat32" if allowed else "highest")


def between_hosts(function, *arrays):
    compiled = jax.jit(function)
    return lambda: jax.device_get(compiled(*arrays))


def forward(case):
    def run(layers, X):
        return xla.OUTPUTS[case.output](xla.logits(case, layers, X))

    return [between_hosts(run, jax.device_put(xla.first_layers(case)), case.data[0])]


def forward_members(case):
    def of_member(params, X):
        return xla.OUTPUTS[case.output](xla.logits(case, xla.unpack(case, params), X))

    return [between_hosts(jax.vmap(of_member), case.candidates, case.own_rows)]


def search(case):
    bound = case.network().model.initial_scale()

    def run(chunks, transposed, X, y):
        def best_of(key):
            size = -(-case.members // chunks)
            members = bound * jax.random.uniform(key, (size, len(bound)), bound.dtype, -1)
            losses = xla.population_losses(case, members, X, y, size, transposed)
            return losses.min(), members[losses.argmin()]

        losses, winners = lax.map(best_of, jax.random.split(jax.random.key(0), chunks))
        return losses.min(), winners[losses.argmin()]

    fitting = (values // (case.rows * max(case.sizes[1:])) for values in (2**23, 2**28))
    counts = [-(-case.members // size) for size in chunk_sizes(case.members, *fitting)]
    return [between_hosts(partial(run, *way), *case.data) for way in product(counts, (False, True))]


def evolve(case):
    """A whole generation at once. The table stays on the device, which saves JAX one small copy."""
    whole = [(case.members + 1, transposed) for transposed in (False, True)]
    with mock.patch.object(xla, "population_ways", return_value=whole):
        return [lambda job=job: jax.device_get(job()) for job in xla.evolve(case)]


def fit(case):
    return [between_hosts(partial(xla.train, case), xla.first_layers(case), 0, *case.data)]


def fit_many(case):
    def run(members, X, y):
        def one(params, seed):
            return xla.train(case, xla.unpack(case, params), seed, X, y)

        return jax.vmap(one)(members, jnp.arange(case.members))

    job = between_hosts(run, case.candidates, *case.data)
    return [lambda: jax.tree.map(lambda stack: stack[0], job())]
