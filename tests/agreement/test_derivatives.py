"""A backend's `backward` and `jacobian` against the NumPy backend's."""

import numpy as np
import pytest

from numbann.kernels.cost import goes_forwards
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import DTYPES, assert_close, problem, random_problems

OUTPUTS = list(dict.fromkeys(output for output, _ in HEADS))
ROWS = {"tiny": 5, "normal": 150, "real": 5000}
HIDDEN = {"tiny": [5], "normal": [33, 17], "real": [65, 33]}
KINK_FREE = 2e5  # float32 values; among more, some unit is within rounding of a kink
JACOBIAN_WORK = 3e8  # multiply-adds, which the reference does in a fraction of a second


def assert_same_backward(net, reference, X):
    note = f"{net} on {len(X)} rows"
    d_outputs = np.random.default_rng(0).normal(size=(len(X), net.sizes[-1]))
    results = net.backward(X, d_outputs), reference.backward(X, d_outputs)
    for got, expected, again in zip(*results, net.backward(X, d_outputs), strict=True):
        assert got.dtype == net.dtype
        assert_close(got, expected, net.dtype, note)
        np.testing.assert_array_equal(again, got)


def assert_same_jacobian(net, reference, X):
    jacobian = net.jacobian(X)
    assert jacobian.dtype == net.dtype
    assert_close(jacobian, reference.jacobian(X), net.dtype, f"{net} on {len(X)} rows")
    np.testing.assert_array_equal(net.jacobian(X), jacobian)


def smooth_rows(net, X):
    return X[:60] if net.dtype == "float32" and len(X) * sum(net.sizes) > KINK_FREE else X


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_backward_on_tile_edges(backend, scale, dtype, head):
    for net, reference, X, *_ in random_problems(backend, scale, dtype, head, seed=4):
        assert_same_backward(net, reference, smooth_rows(net, X))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_jacobians_on_tile_edges(backend, scale, dtype, head):
    for net, reference, X, *_ in random_problems(backend, scale, dtype, head, seed=5):
        row_work = net.params.size * min(net.sizes[0], net.sizes[-1])
        rows = max(1, int(JACOBIAN_WORK / row_work))
        assert_same_jacobian(net, reference, smooth_rows(net, X[:rows]))


def assert_same_derivatives(backend, scale, forwards, hidden, **settings):
    sizes = [2, *hidden, 7] if forwards else [7, *hidden, 2]
    net, reference, X, *_ = problem(backend, sizes, ROWS[scale], dtype="float64", **settings)
    assert goes_forwards(net.model) == forwards
    assert_same_jacobian(net, reference, X)
    assert_same_backward(net, reference, X)


@pytest.mark.parametrize("forwards", [True, False])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_in_each_direction(backend, scale, activation, forwards):
    assert_same_derivatives(backend, scale, forwards, HIDDEN[scale], activation=activation)


@pytest.mark.parametrize("forwards", [True, False])
@pytest.mark.parametrize("output", OUTPUTS)
def test_each_output_in_each_direction(backend, scale, output, forwards):
    hidden = [*HIDDEN[scale], 6]
    assert_same_derivatives(backend, scale, forwards, hidden, activation="tanh", output=output)


@pytest.mark.parametrize("sizes", [[2, 7], [7, 2]], ids=str)
def test_a_linear_model_has_its_weights_as_derivatives(backend, sizes):
    net, _, X, *_ = problem(backend, sizes, 3, output="identity")
    np.testing.assert_array_equal(net.jacobian(X), [net.weights[0].T] * 3)
    np.testing.assert_array_equal(net.jacobian(X[0]), net.weights[0].T)
    gradient, d_inputs = net.backward(X[0], np.eye(sizes[1])[1])
    np.testing.assert_array_equal(d_inputs, net.weights[0][:, 1])
    np.testing.assert_array_equal(gradient.reshape(-1, sizes[1])[:, 1], [*X[0], 1])


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e39])
def test_values_that_are_not_finite_are_refused(backend, scale, bad):
    net, _, X, *_ = problem(backend, [3, 4, 2], ROWS[scale], activation="tanh")
    X = X.astype(float)
    X[-1, -1] = bad
    with pytest.raises(ValueError, match="X contains NaN"):
        net.jacobian(X)
    with pytest.raises(ValueError, match="X contains NaN"):
        net.backward(X, np.ones((len(X), 2)))


def test_given_params_and_out(backend):
    net, reference, X, *_ = problem(backend, [3, 5, 2], 7, activation="tanh", dtype="float64")
    reference.params = params = reference.sample(1)[0]
    for rows in X, X[0]:
        d_outputs = np.sin(rows[..., :2])
        out = np.empty(len(params)), np.empty(rows.shape)
        found = net.backward(rows, d_outputs, params, out)
        for part, given, wanted in zip(
            found, out, reference.backward(rows, d_outputs), strict=True
        ):
            assert part is given
            assert_close(part, wanted, "float64")
        matrices = np.empty((*rows.shape[:-1], 2, 3))
        assert net.jacobian(rows, params, matrices) is matrices
        assert_close(matrices, reference.jacobian(rows), "float64")
    with pytest.raises(ValueError, match="params must have shape"):
        net.jacobian(X, [params, params])
    with pytest.raises(ValueError, match="out must have shape"):
        net.backward(X, X[:, :2], out=out)
    with pytest.raises(TypeError, match="out must be a pair"):
        net.backward(X, X[:, :2], out=out[0])
