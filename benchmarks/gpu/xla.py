"""JAX on the GPU: each whole job is one compiled, warmed function."""

from functools import partial
from itertools import product
from unittest import mock

import jax
from jax import lax

from benchmarks.cases import chunk_sizes
from benchmarks.peers import xla

ON_GPU = jax.default_backend() == "gpu"
FORMS = xla.PLAIN, xla.TRANSPOSED


def allow_tf32(allowed):
    jax.config.update("jax_default_matmul_precision", "tensorfloat32" if allowed else "highest")


def between_hosts(function, *arrays):
    compiled = jax.jit(function)
    return lambda *given: jax.device_get(compiled(*given, *arrays))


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

    def run(chunks, form, X, y):
        def best_of(key):
            size = -(-case.members // chunks)
            members = bound * jax.random.uniform(key, (size, len(bound)), bound.dtype, -1)
            losses = xla.population_losses(case, members, X, y, size, form)
            return losses.min(), members[losses.argmin()]

        losses, winners = lax.map(best_of, jax.random.split(jax.random.key(0), chunks))
        return losses.min(), winners[losses.argmin()]

    fitting = (values // (case.rows * max(case.sizes[1:])) for values in (2**23, 2**28))
    counts = [-(-case.members // size) for size in chunk_sizes(case.members, *fitting)]
    return [between_hosts(partial(run, *way), *case.data) for way in product(counts, FORMS)]


def evolve(case):
    """A whole generation at once. The table stays on the device, which saves JAX one small copy."""
    whole = [(case.members + 1, form) for form in FORMS]
    with mock.patch.object(xla, "population_ways", return_value=whole):
        return [lambda job=job: jax.device_get(job()) for job in xla.evolve(case)]


def shuffles(case, members=()):
    """A GPU sorts quickly, so JAX's own shuffle may beat NumPy's and its transfer."""
    return xla.jax_shuffle(case, members), xla.numpy_shuffle(case, members)


def fit(case):
    def way(shuffle):
        run = partial(xla.train, case, partial(xla.mean_loss, case, xla.PLAIN), shuffle)
        return xla.drawing(between_hosts(run, xla.first_layers(case), *case.data), shuffle.draw)

    return list(map(way, shuffles(case)))


def fit_many(case):
    def way(shuffle):
        run = partial(xla.train_many, case, xla.PLAIN, shuffle, case.members)
        job = between_hosts(run, case.candidates, *case.data)
        return xla.drawing(lambda items: xla.first_member(job(items)), shuffle.draw)

    return list(map(way, shuffles(case, (case.members,))))
