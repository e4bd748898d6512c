"""JAX: each whole job is one compiled, warmed function."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise, product, starmap
from timeit import repeat
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from benchmarks.cases import NOISE, RATE, STEP, chunk_sizes

FEW_ROWS = 32  # on which the time is that of making the call
FEW_INPUTS, FEW_OUTPUTS = 4, 8  # beyond these, a sum that is written out is slower than XLA's
SMALL_STEP = 3e5  # FLOP: a larger step gains more from XLA's libraries than from being one kernel
MOST_COMPARED = 256  # candidates: ranking more by comparing all pairs is slower than sorting
MOST_SORTED = 1000  # rows in all epochs: JAX shuffles by sorting, which NumPy soon beats
ACTIVATIONS = {
    "identity": lambda z: z,
    "tanh": jnp.tanh,
    "gelu": partial(jax.nn.gelu, approximate=False),
} | {
    name: getattr(jax.nn, name)
    for name in ("relu", "leaky_relu", "sigmoid", "selu", "silu", "softplus")
}
OUTPUTS = {"softmax": jax.nn.softmax, "sigmoid": jax.nn.sigmoid, "identity": lambda z: z}


class Form(NamedTuple):
    """How the arithmetic is written. On a CPU, XLA is slow to sum along a short axis."""

    transposed: bool = False  # units x rows, and not rows x units
    unrolled_softmax: bool = False  # its sums are written out term by term
    unrolled_products: bool = False  # ... and those of each layer with few inputs


PLAIN, TRANSPOSED = Form(), Form(transposed=True)


def unrolled(case, form):
    """A list of the form with its short sums written out, or an empty one if it has none."""
    short_softmax = case.output == "softmax" and case.sizes[-1] <= FEW_OUTPUTS
    written_out = Form(form.transposed, short_softmax, min(case.sizes[:-1]) <= FEW_INPUTS)
    return [written_out] * (written_out != form)


def gradient_forms(case):
    """Differentiated, written-out sums are slower than XLA's, unless they have only two terms."""
    is_binary = case.output == "softmax" and case.sizes[-1] == 2
    if case.rows <= FEW_ROWS:
        return [PLAIN] + [Form(unrolled_softmax=True)] * is_binary
    return [PLAIN, Form(transposed=True, unrolled_softmax=is_binary)]


def use_dtype(case):
    jax.config.update("jax_enable_x64", case.dtype == "float64")


def as_one_kernel(function, **options):
    """As `jax.jit`, for a loop of small steps, which this makes up to three times as quick.

    XLA runs a loop as a list of kernels, unless it is marked as small and calls no library.
    """

    def marked(*operands):
        with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
            return jax.jit(function)(*operands)

    options["xla_cpu_experimental_ynn_fusion_type"] = ""
    options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"  # one kernel cannot fork
    return jax.jit(marked, compiler_options=options)


def compiled(case, function, *first, jit=jax.jit):
    """`function(*given, *first, X, y)`, with all but `given` and a DataFrame on the device."""
    use_dtype(case)
    function, (X, y) = jit(function), case.data
    first, y = jax.device_put((first, y))
    if case.frame:
        return lambda *given: jax.block_until_ready(function(*given, *first, X.to_numpy(), y))
    X = jnp.asarray(X)
    return lambda *given: jax.block_until_ready(function(*given, *first, X, y))


def unpack(case, params):
    layers, at = [], 0
    for a, b in pairwise(case.sizes):
        layers.append((params[at : at + a * b].reshape(a, b), params[at + a * b : at + a * b + b]))
        at += a * b + b
    return layers


def merged(case, layers):
    """The layers of a net with no activation as one, if that is less work."""
    inputs, outputs = case.sizes[0], case.sizes[-1]
    per_row = sum(a * b for a, b in pairwise(case.sizes))
    merging = min(inputs, outputs) * per_row
    if not case.merges_layers or merging + case.rows * inputs * outputs >= case.rows * per_row:
        return layers
    bias = reduce(lambda x, layer: x @ layer[0] + layer[1], layers[1:], layers[0][1])
    return [(jnp.linalg.multi_dot([w for w, _ in layers]), bias)]


def affine(x, w, b, form):
    if form.unrolled_products and len(w) <= FEW_INPUTS:
        if form.transposed:
            return sum(w[k, :, None] * x[k] for k in range(len(w))) + b[:, None]
        return sum(x[:, k, None] * w[k] for k in range(len(w))) + b
    return w.T @ x + b[:, None] if form.transposed else x @ w + b


def logits(case, params, X, form=PLAIN):
    """Rows x outputs, or its transpose. `params` is the layers, or one flat vector."""
    layers = params if isinstance(params, list) else unpack(case, params)
    x = X.T if form.transposed else X
    for k, (w, b) in enumerate(merged(case, layers)):
        x = affine(ACTIVATIONS[case.activation](x) if k else x, w, b, form)
    return x


def shifted_units(z, form):
    """Each output's logits, less the largest in their row."""
    units = list(z if form.transposed else z.T)
    top = lax.stop_gradient(reduce(jnp.maximum, units))
    return [unit - top for unit in units]


def outputs(case, form, params, X):
    z = logits(case, params, X, form)
    if form.unrolled_softmax:
        terms = [jnp.exp(unit) for unit in shifted_units(z, form)]
        scale = 1 / sum(terms)
        return jnp.stack([term * scale for term in terms], axis=-1)
    if form.transposed:
        return (jax.nn.softmax(z, 0) if case.output == "softmax" else OUTPUTS[case.output](z)).T
    return OUTPUTS[case.output](z)


def mean_loss(case, form, params, X, y):
    z, axis = logits(case, params, X, form), 0 if form.transposed else 1
    if form.unrolled_softmax:
        units = shifted_units(z, form)
        of_label = sum(jnp.where(y == k, unit, 0) for k, unit in enumerate(units))
        return (jnp.log(sum(map(jnp.exp, units))) - of_label).mean()
    if case.output == "softmax":
        hot = jax.nn.one_hot(y, case.sizes[-1], dtype=z.dtype, axis=axis)
        return -(jax.nn.log_softmax(z, axis) * hot).sum() / len(y)
    y = y.T if form.transposed else y
    # optax's binary cross-entropy would take two softplus for each output.
    each = jax.nn.softplus(z) - y * z if case.output == "sigmoid" else optax.l2_loss(z, y)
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


def starts(case):
    """The parameters as layers, and for a short call also as one vector, which is one argument."""
    return [first_layers(case)] + [case.network().params] * (case.rows <= FEW_ROWS)


def forward(case):
    def run(form, size, params, X, _):
        of_rows = partial(outputs, case, form, params)
        return of_rows(X) if size == case.rows else in_chunks(of_rows, size, X)

    options = product([PLAIN, *unrolled(case, PLAIN)], row_chunks(case), starts(case))
    return [compiled(case, partial(run, form, size), start) for form, size, start in options]


def population_forward(case, own_rows):
    """With the library's product, and for a few rows with one that XLA fuses into a loop."""

    def fused(layers, x):
        for k, (w, b) in enumerate(layers):
            x = ((ACTIVATIONS[case.activation](x) if k else x)[:, :, None] * w).sum(1) + b
        return OUTPUTS[case.output](x)

    def run(of_member, size, layers, own, X, _):
        def member(pair):
            return of_member(pair[0], X if own is None else pair[1])

        if size == case.members:
            return jax.vmap(member)((layers, own))
        return lax.map(member, (layers, own), batch_size=size if size > 1 else None)

    forms = [PLAIN] + [TRANSPOSED] * (case.sizes[-1] <= FEW_OUTPUTS and case.rows > FEW_ROWS)
    functions = [partial(outputs, case, form) for form in forms]
    options = list(product(functions, chunk_sizes(case.members, *fitting(case), 2**31)))
    if case.rows <= FEW_ROWS:
        options.append((fused, case.members))
    first = case.stacked_layers(), own_rows
    return [compiled(case, partial(run, *option), *first) for option in options]


def forward_shared(case):
    return population_forward(case, None)


def forward_own(case):
    return population_forward(case, case.own_rows)


def jacobian(case):
    def run(differentiate, size, layers, X, _):
        of_rows = jax.vmap(differentiate(partial(outputs, case, PLAIN, layers)))
        return of_rows(X) if size == case.rows else in_chunks(of_rows, size, X)

    sizes = chunk_sizes(case.rows, 512, 4096, 2**22)
    return [
        compiled(case, partial(run, differentiate, size), start)
        for differentiate, size, start in product((jax.jacfwd, jax.jacrev), sizes, starts(case))
    ]


def backward(case):
    def pull_back(layers, X, d_outputs):
        _, pull = jax.vjp(partial(outputs, case, PLAIN), layers, X)
        return pull(d_outputs)

    def run(size, layers, d_outputs, X, _):
        if size == case.rows:
            return pull_back(layers, X, d_outputs)
        (stacked, d_inputs), *rest = in_chunks(partial(pull_back, layers), size, X, d_outputs)
        gradient = jax.tree.map(
            lambda a, *b: a.sum(0) + sum(b), stacked, *(each[0] for each in rest)
        )
        return gradient, d_inputs, [each[1] for each in rest]

    options = product(row_chunks(case), starts(case))
    return [compiled(case, partial(run, size), start, case.d_outputs) for size, start in options]


def in_a_loop(case, function, *others):
    """The sum of `function(layers, rows, *others)`, for one member after another."""

    def run(layers, own_rows, others, *_):
        def add(total, pair):
            return jax.tree.map(jnp.add, total, function(*pair, *others)), None

        one = jax.tree.map(lambda stack: stack[0], (layers, own_rows))
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *one, *others))
        return lax.scan(add, zeros, (layers, own_rows))[0]

    first = case.stacked_layers(), case.own_rows, others
    jits = [jax.jit] + [as_one_kernel] * (case.flops / case.members <= SMALL_STEP)
    return [compiled(case, run, *first, jit=jit) for jit in jits]


def njit_backward(case):
    def pull_back(layers, X, d_outputs):
        return jax.vjp(partial(outputs, case, PLAIN), layers, X)[1](d_outputs)

    return in_a_loop(case, pull_back, case.d_outputs)


def njit_jacobian(case):
    def of_rows(differentiate, layers, X):
        return jax.vmap(differentiate(partial(outputs, case, PLAIN, layers)))(X)

    directions = jax.jacfwd, jax.jacrev
    return [way for each in directions for way in in_a_loop(case, partial(of_rows, each))]


def gauss_newton(case):
    def of_rows(params, X):
        J = jax.vmap(jax.jacrev(partial(outputs, case, PLAIN)), (None, 0))(params, X)
        return jnp.einsum("rop,roq->pq", J, J)

    def run(size, params, X, _):
        stack, *rest = in_chunks(partial(of_rows, params), size, X)
        return stack.sum(0) + sum(rest)

    sizes = chunk_sizes(case.rows, 512, 4096, 2**22)
    return [compiled(case, partial(run, size), case.network().params) for size in sizes]


def averaged(case, functions):
    """Ways to take each `function(params, X, y)`, a mean over rows."""

    def run(function, size, params, X, y):
        if size == case.rows:
            return function(params, X, y)
        stack, *rest = in_chunks(partial(function, params), size, X, y)
        left = case.rows % size
        return jax.tree.map(
            lambda a, *b: (size * a.sum(0) + left * sum(b)) / case.rows, stack, *rest
        )

    options = product(functions, row_chunks(case), starts(case))
    return [compiled(case, partial(run, each, size), start) for each, size, start in options]


def loss_forms(case):
    """The plain form never wins on many rows of a shallow net that is narrow at both ends."""
    is_narrow = case.sizes[0] <= FEW_INPUTS and case.sizes[-1] <= FEW_OUTPUTS
    plain_loses = is_narrow and len(case.sizes) <= 3 and case.rows > FEW_ROWS
    return [PLAIN] * (not plain_loses) + [TRANSPOSED, *unrolled(case, TRANSPOSED)]


def score(case):
    return averaged(case, [partial(mean_loss, case, form) for form in loss_forms(case)])


def loss_and_gradient(case):
    losses = [partial(mean_loss, case, form) for form in gradient_forms(case)]
    return averaged(case, map(jax.value_and_grad, losses))


def population_losses(case, members, X, y, size, form):
    def loss(params):
        return mean_loss(case, form, params, X, y)

    return lax.map(loss, members, batch_size=size if size > 1 else None)


def fitting(case):
    """Numbers of members whose activations fit in each level of the cache."""
    return [max(1, values // (case.rows * max(case.sizes[1:]))) for values in (2**17, 2**20, 2**23)]


def population_ways(case):
    scored = case.members + (case.call == "evolve")  # which scores its mean too
    return product(chunk_sizes(scored, *fitting(case)), loss_forms(case))


def evaluate(case):
    return [
        compiled(case, partial(population_losses, case, size=size, form=form), case.candidates)
        for size, form in population_ways(case)
    ]


class Source(NamedTuple):
    """Of random numbers, for a job of several rounds."""

    draw: Callable  # (a NumPy generator) -> an item for each round. It is part of the timing.
    numbers: Callable  # (an item) -> that round's numbers, in compiled code


def quickest_source(case, kind, rounds, shape):
    """Of two generators of JAX's and of NumPy's, for "uniform" or "normal" numbers.

    A trial picks one, since trying each in every way of a job would treble the compiling.
    """
    use_dtype(case)
    method = {"uniform": "random", "normal": "standard_normal"}[kind]

    def in_jax(generator):
        keys = jax.random.split(jax.random.key(0, impl=generator), rounds)
        return Source(lambda _: keys, lambda key: getattr(jax.random, kind)(key, shape, case.dtype))

    def seconds(source):
        expand, rng = jax.jit(partial(lax.map, source.numbers)), np.random.default_rng(0)
        return min(repeat(lambda: expand(source.draw(rng)).block_until_ready(), number=1, repeat=4))

    in_numpy = Source(lambda rng: getattr(rng, method)((rounds, *shape), case.dtype), jnp.asarray)
    return min(in_jax("threefry2x32"), in_jax("rbg"), in_numpy, key=seconds)


def drawing(job, draw):
    """The job, given a new draw from a NumPy generator in each call."""
    rng = np.random.default_rng(0)
    return lambda: job(draw(rng))


def search(case):
    bound = case.network().model.initial_scale()
    source = quickest_source(case, "uniform", 1, (case.members, len(bound)))

    def candidates(items, bound):
        return bound * (2 * source.numbers(items[0]) - 1)

    def run(way, items, bound, X, y):
        members = candidates(items, bound)
        losses = population_losses(case, members, X, y, *way)
        return losses.min(), members[losses.argmin()]

    def redraw():
        return candidates(source.draw(np.random.default_rng(0)), bound)

    jobs = [compiled(case, partial(run, way), bound) for way in population_ways(case)]
    jobs = [drawing(job, source.draw) for job in jobs]
    return [lambda job=job: (*job(), redraw) for job in jobs]


def ranks_of(losses):
    if len(losses) > MOST_COMPARED:
        return losses.argsort().argsort()
    return (losses[:, None] > losses).sum(axis=1)


def evolve(case):
    """The strategy of `Network.evolve`."""
    net, pairs = case.network(), case.members // 2
    source = quickest_source(case, "normal", case.epochs, (pairs, len(net.params)))

    def run(way, items, start, scale, X, y):
        optimizer = optax.adam(optax.cosine_decay_schedule(STEP, case.epochs))

        def generation(carry, item):
            mean, state, best_loss, best = carry
            noise = source.numbers(item)
            spread = NOISE * scale * noise
            members = jnp.concatenate([mean[None], mean + spread, mean - spread])
            losses = population_losses(case, members, X, y, *way)
            ranks = ranks_of(losses[1:]).astype(mean.dtype)
            change, state = optimizer.update(
                (ranks[:pairs] - ranks[pairs:]) @ noise / case.members**2, state
            )
            best = jnp.where(losses.min() < best_loss, members[losses.argmin()], best)
            return (mean + scale * change, state, jnp.minimum(best_loss, losses.min()), best), None

        carry = start, optimizer.init(start), jnp.array(jnp.inf, start.dtype), start
        return lax.scan(generation, carry, items)[0][2:]

    first = net.params, net.model.initial_scale()
    jobs = [compiled(case, partial(run, way), *first) for way in population_ways(case)]
    return [drawing(job, source.draw) for job in jobs]


def numpy_shuffle(case, members=()):
    """A source of each epoch's order of the rows."""
    shape = *members, case.epochs, case.rows

    def draw(rng):
        orders = np.broadcast_to(np.arange(case.rows), shape).copy()  # int64 is shuffled quickest
        return rng.permuted(orders, axis=-1, out=orders).astype(np.int32)

    return Source(draw, jnp.asarray)


def jax_shuffle(case, members=()):
    keys = jax.random.split(jax.random.key(0), (*members, case.epochs))
    return Source(lambda _: keys, lambda key: jax.random.permutation(key, case.rows))


def train(case, loss, shuffle, items, params, X, y):
    """Adam on `loss(params, X, y)`, with one of the shuffle's items for each epoch."""
    optimizer, whole = optax.adam(RATE), case.rows // case.batch * case.batch

    def step(carry, rows):
        params, state = carry
        change, state = optimizer.update(jax.grad(loss)(params, X[rows], y[rows]), state)
        return (optax.apply_updates(params, change), state), None

    def epoch(carry, item):
        if case.batch == case.rows:  # the order changes nothing, and numbann skips it too
            return step(carry, slice(None))
        order = shuffle.numbers(item)
        carry, _ = lax.scan(step, carry, order[:whole].reshape(-1, case.batch))
        return step(carry, order[whole:]) if whole < case.rows else (carry, None)

    return lax.scan(epoch, (params, optimizer.init(params)), items)[0][0]


def shuffles(case):
    if case.batch == case.rows:
        return [jax_shuffle(case)]  # which `train` never calls
    return [numpy_shuffle(case)] + [jax_shuffle(case)] * (case.epochs * case.rows <= MOST_SORTED)


def fit(case, loss=mean_loss):
    def way(form, shuffle, start, jit):
        run = partial(train, case, partial(loss, case, form), shuffle)
        return drawing(compiled(case, run, start, jit=jit), shuffle.draw)

    forms, orders = gradient_forms(case), shuffles(case)
    options = [*product(forms, orders, starts(case), [jax.jit])]
    if case.flops * case.batch / (case.rows * case.epochs) <= SMALL_STEP:
        options += product(forms, orders[:1], starts(case), [as_one_kernel])  # which cannot sort
    return list(starmap(way, options))


def train_many(case, form, shuffle, size, items, members, X, y):
    """`train` for each row of `members`, `size` of them at a time."""

    def one(pair):
        loss, layers = partial(mean_loss, case, form), unpack(case, pair[1])
        return train(case, loss, shuffle, pair[0], layers, X, y)

    return lax.map(one, (items, members), batch_size=size if size > 1 else None)


def first_member(stacks):
    return jax.tree.map(lambda stack: np.asarray(stack)[0], stacks)


def fit_many(case):
    """One member after another, whose data stays in the cache, or all in each step."""
    shuffle = numpy_shuffle(case, (case.members,))

    def way(form, size):
        job = compiled(case, partial(train_many, case, form, shuffle, size), case.candidates)
        return drawing(lambda items: first_member(job(items)), shuffle.draw)

    return list(starmap(way, product(gradient_forms(case), (1, case.members))))
