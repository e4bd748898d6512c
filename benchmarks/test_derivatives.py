"""Derivatives by the inputs, and training on a loss function."""

from functools import partial

import numpy as np
import pytest

from benchmarks.cases import RATE, Case
from benchmarks.peers import LIBRARIES, contest
from numbann import Adam

CASES = [
    Case(call, sizes, rows, "tanh", "identity")
    for call in ("jacobian", "backward")
    for sizes in [(3, 64, 64, 12), (30, 64, 64, 1), (8, 32, 32, 8)]
    for rows in (1, 20_000)
]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_derivatives(race, case, library):
    contest(race, library, case)


def huber(outputs, y):
    error = outputs - y
    slope = np.clip(error, -1, 1)
    return (slope * (error - 0.5 * slope)).sum(axis=1), slope


def fit_numbann(case):
    net = case.network("cpu")
    net.fit(*case.data, loss=huber, optimizer=Adam(RATE), epochs=case.epochs, batch_size=case.batch)
    return net.params


def fit_pytorch(case, torch, X, y):
    net, layers = case.network("cpu"), []
    for W, b in zip(net.weights, net.biases, strict=True):
        layers += [torch.nn.Linear(*W.shape), torch.nn.ReLU()]
        layers[-2].load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(b)})
    module, loss = torch.nn.Sequential(*layers[:-1]), torch.nn.HuberLoss()
    optimizer = torch.optim.Adam(module.parameters(), RATE, fused=True)
    for _ in range(case.epochs):
        order = torch.randperm(len(X))
        for rows, targets in zip(
            X[order].split(case.batch), y[order].split(case.batch), strict=True
        ):
            optimizer.zero_grad()
            loss(module(rows), targets).backward()
            optimizer.step()
    return net.from_torch(module).params


def fits_jax(case):
    """It compiles the loss with the rest, where numbann calls back to Python for each batch."""
    optax, xla = pytest.importorskip("optax"), pytest.importorskip("benchmarks.peers.xla")

    def loss(case, form, params, X, y):
        z = xla.logits(case, params, X, form)
        return optax.huber_loss(z, y.T if form.transposed else y).mean()

    return xla.fit(case, loss)


@pytest.mark.parametrize("library", ["numbann", "PyTorch", "JAX"])
@pytest.mark.parametrize(("batch", "epochs"), [(32, 1), (256, 4)])
def test_loss_function(race, batch, epochs, library):
    case = Case("fit", (32, 64, 64, 1), 20_000, output="identity", batch=batch, epochs=epochs)
    ways = fits_jax(case) if library == "JAX" else [partial(fit_numbann, case)]
    if library == "PyTorch":
        torch = pytest.importorskip("torch")
        ways = [partial(fit_pytorch, case, torch, *map(torch.tensor, case.data))]

    def check(params):
        assert case.loss_of(params) < 0.02 * case.network().score(*case.data).loss

    race(f"{case}, Huber function", library, ways, check)
