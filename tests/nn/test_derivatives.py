"""`jacobian` and `backward`. test_from_torch.py compares them with PyTorch's autograd."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from numbann import Network
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import DTYPES, assert_close

STEP = 1e-6
OUTPUTS = dict(HEADS.keys())
X = np.random.default_rng(0).integers(-3, 4, (5, 3)).astype(float)
D = np.random.default_rng(1).normal(size=(5, 2))


@pytest.fixture
def net(host_backend):
    return Network([3, 4, 2], "gelu", dtype="float64", backend=host_backend, random_state=0)


def central_differences(function, point):
    """The derivatives by the last axis of `point`, on a new last axis."""
    steps = STEP * np.eye(point.shape[-1])
    return np.stack([function(point + h) - function(point - h) for h in steps], -1) / (2 * STEP)


def assert_matches_finite_differences(net, rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, net.sizes[0])).astype(net.dtype)
    d_outputs = rng.normal(size=(rows, net.sizes[-1]))
    exact = Network(net.sizes, net.activation, net.output, None, net.bias, "float64", "numpy")
    exact.params, points = net.params, X.astype(float)
    jacobian = central_differences(exact.forward, points)
    gradient = central_differences(
        lambda params: np.sum(d_outputs * exact.forward(points, params)), exact.params
    )
    d_inputs = np.einsum("ro,roi->ri", d_outputs, jacobian)
    results = net.jacobian(X), *net.backward(X, d_outputs)
    tolerance = 3e-5 if net.dtype == "float32" else 1e-7
    for actual, expected in zip(results, (jacobian, gradient, d_inputs), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, net.dtype)
        assert np.abs(actual - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("sizes", [[2, 5, 4, 6], [6, 5, 4, 2]], ids=["forwards", "backwards"])
def test_each_activation_and_output(host_backend, sizes, activation, output, dtype):
    net = Network(sizes, activation, output, dtype=dtype, backend=host_backend, random_state=0)
    assert_matches_finite_differences(net, 7)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rows", [1, 17, 300])
@pytest.mark.parametrize("sizes", [[1, 1], [9, 2], [2, 9], [1, 33, 1], [17, 1, 3, 17]], ids=str)
def test_shapes(host_backend, sizes, rows, bias):
    net = Network(sizes, "tanh", "exp", None, bias, "float64", host_backend, random_state=0)
    assert_matches_finite_differences(net, rows)


def test_backward_of_a_loss_is_its_gradient(net):
    y = np.array([0, 1, 1, 0, 1])
    d_outputs = -np.eye(2)[y] / net.forward(X) / len(y)
    assert_close(net.backward(X, d_outputs)[0], net.loss_and_gradient(X, y)[1], "float64")


FORMS = {
    "lists": lambda values: values.tolist(),
    "integers": lambda values: values.astype(np.int8),
    "float32": lambda values: values.astype(np.float32),
    "big-endian": lambda values: values.astype(">f8"),
    "Fortran order": np.asfortranarray,
    "strided": lambda values: values[::-1].repeat(2, axis=-1)[::-1][..., ::2],
    "read-only": lambda values: np.broadcast_to(values, values.shape),
    "sparse": sparse.coo_array,
    "pandas": lambda values: (pd.DataFrame if values.ndim == 2 else pd.Series)(values),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("rows", [slice(None), 2], ids=["rows", "one row"])
def test_input_forms(net, form, rows):
    whole = (4 * D).round()
    assert_close(net.jacobian(form(X[rows])), net.jacobian(X)[rows], "float64")
    gradient, d_inputs = net.backward(form(X[rows]), form(whole[rows]))
    assert_close(gradient, net.backward(*np.atleast_2d(X[rows], whole[rows]))[0], "float64")
    assert_close(d_inputs, net.backward(X, whole)[1][rows], "float64")


def test_a_frame_is_read_by_name_and_the_results_are_in_the_networks_order(net):
    net.feature_names = ["a", "b", "c"]
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(note="text")[["c", "note", "a", "b"]]
    assert_close(net.jacobian(frame), net.jacobian(X), "float64")
    assert_close(net.jacobian(frame.iloc[1]), net.jacobian(X[1]), "float64")
    assert_close(net.backward(frame, D)[1], net.backward(X, D)[1], "float64")
    with pytest.raises(ValueError, match=r"missing columns.*'b'"):
        net.jacobian(frame.drop(columns="b"))


def test_one_output_needs_no_axis_in_d_outputs(host_backend):
    net = Network([3, 4, 1], output="identity", backend=host_backend, random_state=0)
    assert_close(net.backward(X, D[:, 0])[0], net.backward(X, D[:, :1])[0], "float32")
    assert_close(net.backward(X[0], 1)[1], net.jacobian(X[0])[0], "float32")


def test_arguments_and_earlier_results_are_left_alone(net):
    arrays = [X.copy(), D.copy(), net.params, net.jacobian(X), *net.backward(X, D)]
    before = [each.copy() for each in arrays]
    net.backward(*arrays[:2])
    net.backward(-X, D)
    net.jacobian(-X)
    np.testing.assert_equal(arrays, before)


@pytest.mark.parametrize(
    "bad", [X[:, :2], X[0, :2], X[None], X[:0], 1.0, X.astype(str), X + np.nan, X[0] + np.inf, None]
)
def test_bad_rows_are_refused(net, bad):
    with pytest.raises((ValueError, TypeError), match=r"^X "):
        net.jacobian(bad)
    with pytest.raises((ValueError, TypeError), match=r"^X "):
        net.backward(bad, D[0] if np.ndim(bad) == 1 else D)


@pytest.mark.parametrize("bad", [D[0], D[:4], D.T, D[:, :1], D[None], 1, D + np.nan, D + 1j, None])
def test_bad_d_outputs_are_refused(net, bad):
    with pytest.raises((ValueError, TypeError), match=r"^d_outputs "):
        net.backward(X, bad)
