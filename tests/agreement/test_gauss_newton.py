"""A backend's `gauss_newton` against the NumPy backend's, and that against `backward`."""

import numpy as np
import pytest
from scipy import sparse

from numbann.checks import arrays
from numbann.kernels import open_backend
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from numbann.kernels.operands import Data
from tests.problems import EDGES, assert_close, problem

OUTPUTS = [output for output, loss in HEADS if loss == "squared_error"]
SETTINGS = {"dtype": "float64", "loss": "squared_error"}


@pytest.fixture(autouse=True)
def on_the_host(backend):
    if backend == "cuda":
        pytest.skip("Levenberg-Marquardt refuses CUDA")


def lower_triangle(net, X, weight):
    backend = open_backend(net.backend, net.model)
    y = np.zeros((X.shape[0], net.sizes[-1]))
    matrix = backend.gauss_newton(
        net.params, Data(arrays.features(X, backend, once=True), y, weight)
    )
    assert matrix.dtype == np.float64 and matrix.flags.c_contiguous
    return np.tril(matrix)


def assert_same(net, reference, X, weight):
    got, note = lower_triangle(net, X, weight), f"{net} on {X.shape[0]} rows"
    assert_close(got, lower_triangle(reference, X, weight), "float64", note)
    np.testing.assert_array_equal(lower_triangle(net, X, weight), got)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("output", OUTPUTS)
def test_the_reference_sums_the_squares_of_the_rows_gradients(output, bias):
    settings = SETTINGS | {"activation": "gelu", "output": output, "bias": bias}
    _, net, X, _, weight = problem("numpy", [3, 4, 5, 2], 20, weighted=True, **settings)
    J = np.array([net.backward(row, seed)[0] for row in X for seed in np.eye(2)])
    expected = J.T @ (weight.repeat(2)[:, None] * J)
    assert_close(lower_triangle(net, X, weight), np.tril(expected), "float64")


@pytest.mark.parametrize("output", OUTPUTS)
def test_tile_edges(backend, output):
    rng = np.random.default_rng(OUTPUTS.index(output))
    for seed in range(12):
        sizes = [*rng.choice(EDGES[:13], rng.integers(1, 4)).tolist(), int(rng.integers(1, 6))]
        net, reference, X, _, weight = problem(
            backend,
            sizes,
            int(rng.choice([*EDGES, 257, 700])),
            seed,
            weighted=rng.random() < 0.5,
            activation=rng.choice(list(ACTIVATIONS), len(sizes) - 2).tolist(),
            output=output,
            bias=bool(rng.random() < 0.7),
            **SETTINGS,
        )
        assert_same(net, reference, X, weight)


@pytest.mark.parametrize("form", [np.float32, np.asfortranarray, sparse.csr_array])
def test_other_forms_of_x(backend, form):
    settings = SETTINGS | {"activation": "tanh", "output": "identity"}
    net, reference, X, _, weight = problem(backend, [7, 33, 2], 1500, weighted=True, **settings)
    X = X.round(1).astype(np.float32).astype(float) * (X > 0)
    expected = lower_triangle(reference, X, weight)
    for each in net, reference:
        assert_close(lower_triangle(each, form(X), weight), expected, "float64")


def test_a_row_of_no_weight_has_no_effect_even_if_it_overflows(backend):
    settings = SETTINGS | {"output": "identity"}
    net, reference, X, _, weight = problem(backend, [3, 9, 9, 2], 70, weighted=True, **settings)
    expected = lower_triangle(reference, X[weight > 0], weight[weight > 0])
    X[weight == 0] = 1.7e308
    for each in net, reference:
        assert_close(lower_triangle(each, X, weight), expected, "float64")
