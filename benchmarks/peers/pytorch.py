"""PyTorch: batched matrix products for candidates, and fused Adam for training."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from benchmarks.cases import RATE, chunk_sizes

ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": torch.relu_,
    "leaky_relu": functional.leaky_relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "selu": functional.selu_,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "softplus": functional.softplus,
}
OUTPUTS = {
    "softmax": partial(torch.softmax, dim=-1),
    "sigmoid": torch.sigmoid,
    "identity": lambda z: z,
}


def tensors(case):
    """A function that gives X and y. Only a DataFrame is converted inside the timing."""
    X, y = case.data[0], torch.tensor(case.data[1])
    if case.frame:
        return lambda: (torch.from_numpy(X.to_numpy()), y)
    pair = torch.tensor(X), y
    return lambda: pair


def layers_of(case):
    net = case.network()
    return [
        (torch.tensor(w), torch.tensor(b)) for w, b in zip(net.weights, net.biases, strict=True)
    ]


def logits(case, layers, X):
    for w, b in layers[:-1]:
        X = ACTIVATIONS[case.activation](torch.addmm(b, X, w))
    return torch.addmm(layers[-1][1], X, layers[-1][0])


def row_losses(case, z, y):
    """Units lie along axis 1."""
    if case.output == "softmax":
        return functional.cross_entropy(z, y, reduction="none")
    if case.output == "sigmoid":
        return functional.binary_cross_entropy_with_logits(z, y, reduction="none").sum(1)
    return 0.5 * (z - y).square().sum(1)


def with_compiled(case, function, sizes):
    """Pairs of a function and a chunk size: eager at each size, and compiled at one of them.

    Each shape takes seconds to compile, so the compiled size divides the whole into equal parts.
    """
    pairs = [(function, size) for size in sizes]
    if case.compiles:
        torch.compiler.reset()  # or it would fall back to eager after a few shapes
        total = case.members if case.members > 1 else case.rows
        middle = sizes[len(sizes) // 2]
        size = next(size for size in range(middle, total + 1) if total % size == 0)
        pairs.append((torch.compile(function, dynamic=False), size))
    return pairs


def by_rows(case, of_chunk, combine, sizes=(2048, 16384, 131072)):
    """Ways to take `combine(results)`, where each result is `of_chunk(X, y)` of some rows."""
    data = tensors(case)

    def run(function, size):
        X, y = data()
        if size == case.rows:
            return combine([function(X, y)])
        return combine(map(function, X.split(size), y.split(size)))

    pairs = with_compiled(case, of_chunk, chunk_sizes(case.rows, *sizes))
    return [partial(run, *pair) for pair in pairs]


def forward(case):
    layers, output = layers_of(case), OUTPUTS[case.output]
    return by_rows(case, lambda X, _: output(logits(case, layers, X)), list)


def population_forward(case, rows):
    layers = [(torch.tensor(w), torch.tensor(b)[:, None]) for w, b in case.stacked_layers()]

    def outputs(layers, x):
        for k, (w, b) in enumerate(layers):
            x = torch.baddbmm(b, ACTIVATIONS[case.activation](x) if k else x, w)
        return OUTPUTS[case.output](x)

    def way(function, size):
        parts = [slice(k, k + size) for k in range(0, case.members, size)]
        chunks = [(part, [(w[part], b[part]) for w, b in layers]) for part in parts]

        def run():
            X = rows()
            if size == case.members:
                return function(layers, X)
            return [function(chunk, X[part]) for part, chunk in chunks]

        return run

    return [way(*pair) for pair in with_compiled(case, outputs, member_chunks(case))]


def forward_shared(case):
    data = tensors(case)
    return population_forward(case, lambda: data()[0].expand(case.members, -1, -1))


def forward_own(case):
    X = torch.tensor(case.own_rows)
    return population_forward(case, lambda: X)


def jacobian(case):
    layers = layers_of(case)

    def outputs(x):
        for k, (w, b) in enumerate(layers):
            x = (ACTIVATIONS[case.activation](x) if k else x) @ w + b
        return OUTPUTS[case.output](x)

    def ways(differentiate):
        of_rows = torch.vmap(differentiate(outputs))
        return by_rows(case, lambda X, _: of_rows(X), list, (512, 4096))

    return ways(torch.func.jacrev) + ways(torch.func.jacfwd)


def backward(case):
    data, layers, d_outputs = tensors(case), layers_of(case), torch.tensor(case.d_outputs)
    leaves = [each.requires_grad_() for layer in layers for each in layer]

    def outputs(X):
        return OUTPUTS[case.output](logits(case, layers, X))

    def run(function, size):
        for leaf in leaves:
            leaf.grad = None
        parts = [part.requires_grad_() for part in data()[0].split(size)]
        for X, d_part in zip(parts, d_outputs.split(size), strict=True):
            function(X).backward(d_part)
        return [leaf.grad for leaf in leaves], [part.grad for part in parts]

    pairs = with_compiled(case, outputs, chunk_sizes(case.rows, 2048, 16384, 131072))
    return [partial(run, *pair) for pair in pairs]


def share_of_loss(case, layers):
    return lambda X, y: row_losses(case, logits(case, layers, X), y).sum() / case.rows


def score(case):
    return by_rows(case, share_of_loss(case, layers_of(case)), sum)


def loss_and_gradient(case):
    layers = layers_of(case)
    leaves = [each.requires_grad_() for layer in layers for each in layer]

    def total(parts):
        loss = 0
        for leaf in leaves:
            leaf.grad = None
        for part in parts:
            part.backward()
            loss += part.item()
        return loss, [leaf.grad for leaf in leaves]

    return by_rows(case, share_of_loss(case, layers), total)


def population_losses(case, members, X, y):
    """Activations are members x units x rows."""
    x, at = X.T.expand(len(members), -1, -1), 0
    for k, (a, b) in enumerate(pairwise(case.sizes)):
        w, bias = members[:, at : at + a * b], members[:, at + a * b : at + a * b + b]
        x = ACTIVATIONS[case.activation](x) if k else x
        x, at = torch.baddbmm(bias[:, :, None], w.view(-1, a, b).mT, x), at + a * b + b
    y = y if case.output == "softmax" else y.T
    return row_losses(case, x, y.expand(len(members), *y.shape)).mean(1)


def member_chunks(case):
    fitting = (
        max(1, values // (case.rows * max(case.sizes[1:])))
        for values in (2**17, 2**19, 2**21, 2**23)
    )
    return chunk_sizes(case.members, *fitting)


def population_ways(case):
    return with_compiled(case, partial(population_losses, case), member_chunks(case))


def evaluate(case):
    data, candidates = tensors(case), torch.tensor(case.candidates)

    def run(losses, size):
        X, y = data()
        return torch.cat([losses(part, X, y) for part in candidates.split(size)])

    return [partial(run, *way) for way in population_ways(case)]


def search(case):
    data, bound = tensors(case), torch.tensor(case.network().model.initial_scale())

    def draw(size, generator):
        for start in range(0, case.members, size):
            members = bound.new_empty(min(size, case.members - start), len(bound))
            yield members.uniform_(-1, 1, generator=generator).mul_(bound)

    def seeded():
        return torch.Generator().manual_seed(0)

    def run(losses, size, generator):
        (X, y), best = data(), (np.inf, None)
        for members in draw(size, generator):
            loss, index = losses(members, X, y).min(0)
            best = (loss, members[index]) if loss < best[0] else best
        return *best, lambda: torch.cat(list(draw(size, seeded())))

    return [partial(run, *way, seeded()) for way in population_ways(case)]


def fit(case):
    data = tensors(case)

    def run():
        (X, y), layers = data(), layers_of(case)
        leaves = [each.requires_grad_() for layer in layers for each in layer]
        optimizer = torch.optim.Adam(leaves, RATE, fused=True)
        for _ in range(case.epochs):
            for rows in torch.randperm(case.rows).split(case.batch):
                optimizer.zero_grad()
                z = logits(case, layers, X.index_select(0, rows))
                row_losses(case, z, y.index_select(0, rows)).mean().backward()
                optimizer.step()
        return [leaf.detach() for leaf in leaves]

    return [run]
