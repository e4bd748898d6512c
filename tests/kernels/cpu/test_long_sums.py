"""Float32 gradients of very many rows, on both host backends."""

import numpy as np
import pytest
from scipy import sparse

from numbann import SGD, Network

ROWS = 1_500_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = (rng.random((ROWS, 3), np.float32) + 1) * (rng.random((ROWS, 3)) < 0.5)
    return X, X.sum(axis=1) + 3  # every term of the gradient has the same sign


@pytest.mark.parametrize("name", ["cpu", "numpy"])
@pytest.mark.parametrize("sizes", [[3, 1], [3, 5, 1]], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_gradient_and_full_batch_step(table, name, sizes, form):
    X, y = table
    net = Network(sizes, "tanh", "identity", backend=name, random_state=0)
    exact = Network(sizes, "tanh", "identity", dtype="float64", backend="numpy")
    exact.params = start = net.params.copy()
    expected = exact.loss_and_gradient(X, y)[1]

    found = net.loss_and_gradient(form(X), y)[1]
    net.fit(form(X), y, optimizer=SGD(1.0), epochs=1, batch_size=None)
    for gradient in (found, start - net.params):
        assert np.linalg.norm(gradient - expected) < 1e-6 * np.linalg.norm(expected)
