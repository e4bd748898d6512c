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
    "softmax": partial(torch.softmax, dim=1),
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


def by_rows(case, function):
    data = tensors(case)

    def run(size):
        X, y = data()
        return function(
            [(X, y)] if size == case.rows else zip(X.split(size), y.split(size), strict=True)
        )

    return [partial(run, size) for size in chunk_sizes(case.rows, 2048, 16384, 131072)]


def forward(case):
    layers, output = layers_of(case), OUTPUTS[case.output]
    return by_rows(case, lambda chunks: [output(logits(case, layers, X)) for X, _ in chunks])


def score(case):
    layers = layers_of(case)

    def mean(chunks):
        return (
            sum(row_losses(case, logits(case, layers, X), y).sum() for X, y in chunks) / case.rows
        )

    return by_rows(case, mean)


def loss_and_gradient(case):
    layers = layers_of(case)
    leaves = [each.requires_grad_() for layer in layers for each in layer]

    def total(chunks):
        loss = 0
        for leaf in leaves:
            leaf.grad = None
        for X, y in chunks:
            part = row_losses(case, logits(case, layers, X), y).sum() / case.rows
            part.backward()
            loss += part.item()
        return loss, [leaf.grad for leaf in leaves]

    return by_rows(case, total)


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


def evaluate(case):
    data, candidates = tensors(case), torch.tensor(case.candidates)

    def run(size):
        X, y = data()
        return torch.cat([population_losses(case, part, X, y) for part in candidates.split(size)])

    return [partial(run, size) for size in member_chunks(case)]


def search(case):
    data, bound = tensors(case), torch.tensor(case.network()._model.initial_scale())

    def run(size):
        (X, y), best = data(), (np.inf, None)
        for start in range(0, case.members, size):
            members = (
                bound.new_empty(min(size, case.members - start), len(bound))
                .uniform_(-1, 1)
                .mul_(bound)
            )
            loss, index = population_losses(case, members, X, y).min(0)
            best = (loss, members[index]) if loss < best[0] else best
        return best

    return [partial(run, size) for size in member_chunks(case)]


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
