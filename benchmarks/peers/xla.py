"""JAX: each whole job is one compiled, warmed function."""

from functools import partial
from itertools import pairwise, product

import jax
import jax.numpy as jnp
import optax
from jax import lax

from benchmarks.cases import NOISE, RATE, STEP, chunk_sizes

FEW_ROWS = 32
ACTIVATIONS = {
    "identity": lambda z: z,
    "tanh": jnp.tanh,
    "gelu": partial(jax.nn.gelu, approximate=False),
} | {
    name: getattr(jax.nn, name)
    for name in ("relu", "leaky_relu", "sigmoid", "selu", "silu", "softplus")
}
OUTPUTS = {"softmax": jax.nn.softmax, "sigmoid": jax.nn.sigmoid, "identity": lambda z: z}


def compiled(case, function, *first):
    """`function(*first, X, y)`, with all but a DataFrame on the device already."""
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    function, (X, y) = jax.jit(function), case.data
    first, y = jax.device_put((first, y))
    if case.frame:
        return lambda: jax.block_until_ready(function(*first, X.to_numpy(), y))
    X = jnp.asarray(X)
    return lambda: jax.block_until_ready(function(*first, X, y))


def unpack(case, params):
    layers, at = [], 0
    for a, b in pairwise(case.sizes):
        layers.append((params[at : at + a * b].reshape(a, b), params[at + a * b : at + a * b + b]))
        at += a * b + b
    return layers


def logits(case, layers, X, transposed=False):
    """Rows x outputs, or with `transposed`, outputs x rows throughout."""
    x = X.T if transposed else X
    for k, (w, b) in enumerate(layers):
        x = ACTIVATIONS[case.activation](x) if k else x
        x = w.T @ x + b[:, None] if transposed else x @ w + b
    return x


def mean_loss(case, layers, X, y, transposed=False):
    z, axis = logits(case, layers, X, transposed), 0 if transposed else 1
    if case.output == "softmax":
        hot = jax.nn.one_hot(y, case.sizes[-1], dtype=z.dtype, axis=axis)
        return -(jax.nn.log_softmax(z, axis) * hot).sum() / len(y)
    y = y.T if transposed else y
    each = (
        optax.sigmoid_binary_cross_entropy(z, y)
        if case.output == "sigmoid"
        else optax.l2_loss(z, y)
    )
    return each.sum() / len(X)


def in_chunks(function, size, *arrays):
    """The function's results for whole chunks of rows, stacked, and for the rest, if any."""
    whole = len(arrays[0]) // size * size
    stacks = [each[:whole].reshape(-1, size, *each.shape[1:]) for each in arrays]
    rest = [function(*(each[whole:] for each in arrays))] if whole < len(arrays[0]) else []
    return [lax.map(lambda chunk: function(*chunk), stacks), *rest]


def row_chunks(case):
    return chunk_sizes(case.rows, 4096, 2**22)


def first_layers(case):
    return unpack(case, case.network().params)


def forward(case):
    def run(size, layers, X, _):
        def outputs(X):
            return OUTPUTS[case.output](logits(case, layers, X))

        return outputs(X) if size == case.rows else in_chunks(outputs, size, X)

    return [compiled(case, partial(run, size), first_layers(case)) for size in row_chunks(case)]


def population_forward(case, own_rows):
    """With the library's product, and for a few rows with one that XLA fuses into a loop."""

    def outputs(multiply, layers, x):
        for k, (w, b) in enumerate(layers):
            x = multiply(ACTIVATIONS[case.activation](x) if k else x, w) + b
        return OUTPUTS[case.output](x)

    def run(multiply, size, layers, own, X, _):
        def member(pair):
            return outputs(multiply, pair[0], X if own is None else pair[1])

        if size == case.members:
            return jax.vmap(member)((layers, own))
        return lax.map(member, (layers, own), batch_size=size if size > 1 else None)

    options = [(jnp.matmul, size) for size in chunk_sizes(case.members, *fitting(case), 2**31)]
    if case.rows <= FEW_ROWS:
        options.append((lambda x, w: (x[:, :, None] * w).sum(1), case.members))
    first = case.stacked_layers(), own_rows
    return [compiled(case, partial(run, *option), *first) for option in options]


def forward_shared(case):
    return population_forward(case, None)


def forward_own(case):
    return population_forward(case, case.own_rows)


def jacobian(case):
    def run(differentiate, size, layers, X, _):
        of_rows = jax.vmap(differentiate(lambda x: OUTPUTS[case.output](logits(case, layers, x))))
        return of_rows(X) if size == case.rows else in_chunks(of_rows, size, X)

    sizes = chunk_sizes(case.rows, 512, 4096, 2**22)
    return [
        compiled(case, partial(run, differentiate, size), first_layers(case))
        for differentiate, size in product((jax.jacfwd, jax.jacrev), sizes)
    ]


def backward(case):
    def pull_back(layers, X, d_outputs):
        _, pull = jax.vjp(
            lambda layers, X: OUTPUTS[case.output](logits(case, layers, X)), layers, X
        )
        return pull(d_outputs)

    def run(size, layers, d_outputs, X, _):
        if size == case.rows:
            return pull_back(layers, X, d_outputs)
        (stacked, d_inputs), *rest = in_chunks(partial(pull_back, layers), size, X, d_outputs)
        gradient = jax.tree.map(
            lambda a, *b: a.sum(0) + sum(b), stacked, *(each[0] for each in rest)
        )
        return gradient, d_inputs, [each[1] for each in rest]

    first = first_layers(case), case.d_outputs
    return [compiled(case, partial(run, size), *first) for size in row_chunks(case)]


def averaged(case, function):
    """Ways to take `function(layers, X, y)`, a mean over rows."""

    def run(size, layers, X, y):
        if size == case.rows:
            return function(layers, X, y)
        stack, *rest = in_chunks(partial(function, layers), size, X, y)
        left = case.rows % size
        return jax.tree.map(
            lambda a, *b: (size * a.sum(0) + left * sum(b)) / case.rows, stack, *rest
        )

    return [compiled(case, partial(run, size), first_layers(case)) for size in row_chunks(case)]


def score(case):
    return averaged(case, partial(mean_loss, case))


def loss_and_gradient(case):
    return averaged(case, jax.value_and_grad(partial(mean_loss, case)))


def population_losses(case, members, X, y, size, transposed):
    def loss(params):
        return mean_loss(case, unpack(case, params), X, y, transposed)

    return lax.map(loss, members, batch_size=size if size > 1 else None)


def fitting(case):
    """Numbers of members whose activations fit in each level of the cache."""
    return [max(1, values // (case.rows * max(case.sizes[1:]))) for values in (2**17, 2**20, 2**23)]


def population_ways(case):
    return product(chunk_sizes(case.members, *fitting(case)), (False, True))


def evaluate(case):
    return [
        compiled(
            case,
            partial(population_losses, case, size=size, transposed=transposed),
            case.candidates,
        )
        for size, transposed in population_ways(case)
    ]


def search(case):
    def draw(bound):
        shape = case.members, len(bound)
        return bound * jax.random.uniform(jax.random.key(0), shape, bound.dtype, -1)

    def run(way, bound, X, y):
        members = draw(bound)
        losses = population_losses(case, members, X, y, *way)
        return losses.min(), members[losses.argmin()]

    bound = case.network().model.initial_scale()
    jobs = [compiled(case, partial(run, way), bound) for way in population_ways(case)]
    return [lambda job=job: (*job(), partial(draw, bound)) for job in jobs]


def evolve(case):
    """The strategy of `Network.evolve`."""
    pairs = case.members // 2

    def run(way, start, scale, X, y):
        optimizer = optax.adam(optax.cosine_decay_schedule(STEP, case.epochs))

        def generation(carry, key):
            mean, state, best_loss, best = carry
            noise = jax.random.normal(key, (pairs, len(mean)), mean.dtype)
            spread = NOISE * scale * noise
            members = jnp.concatenate([mean[None], mean + spread, mean - spread])
            losses = population_losses(case, members, X, y, *way)
            ranks = losses[1:].argsort().argsort().astype(mean.dtype)
            change, state = optimizer.update(
                (ranks[:pairs] - ranks[pairs:]) @ noise / case.members**2, state
            )
            best = jnp.where(losses.min() < best_loss, members[losses.argmin()], best)
            return (mean + scale * change, state, jnp.minimum(best_loss, losses.min()), best), None

        carry = start, optimizer.init(start), jnp.array(jnp.inf, start.dtype), start
        return lax.scan(generation, carry, jax.random.split(jax.random.key(0), case.epochs))[0][2:]

    net = case.network()
    first = net.params, net.model.initial_scale()
    return [compiled(case, partial(run, way), *first) for way in population_ways(case)]


def train(case, layers, seed, X, y):
    optimizer, whole = optax.adam(RATE), case.rows // case.batch * case.batch

    def step(carry, rows):
        layers, state = carry
        change, state = optimizer.update(
            jax.grad(mean_loss, 1)(case, layers, X[rows], y[rows]), state
        )
        return (optax.apply_updates(layers, change), state), None

    def epoch(carry, key):
        order = jax.random.permutation(key, case.rows)
        carry, _ = lax.scan(step, carry, order[:whole].reshape(-1, case.batch))
        return step(carry, order[whole:]) if whole < case.rows else (carry, None)

    keys = jax.random.split(jax.random.key(seed), case.epochs)
    return lax.scan(epoch, (layers, optimizer.init(layers)), keys)[0][0]


def fit(case):
    return [compiled(case, partial(train, case), first_layers(case), 0)]


def fit_many(case):
    def run(members, X, y):
        def one(params, seed):
            return train(case, unpack(case, params), seed, X, y)

        return jax.vmap(one)(members, jnp.arange(case.members))

    job = compiled(case, run, case.candidates)
    return [lambda: jax.tree.map(lambda stack: stack[0], job())]
