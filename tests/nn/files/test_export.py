import json

import numpy as np
import onnx
import onnxruntime
import pytest

from numbann import Network
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import DTYPES, assert_close


def exported(net, folder):
    path = folder / "net.onnx"
    net.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda X: session.run(["output"], {"X": X})[0]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("output", dict(HEADS.keys()))
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_onnx_runtime_agrees_with_forward(tmp_path, activation, output, dtype, bias):
    net = Network([5, 17, 9, 3], activation, output, bias=bias, dtype=dtype, random_state=0)
    run = exported(net, tmp_path)
    for rows in (1, 33):
        X = np.random.default_rng(rows).normal(0, 2, (rows, 5)).astype(dtype)
        assert run(X).dtype == dtype
        assert_close(run(X), net.forward(X), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_agree_far_from_zero(tmp_path, activation, dtype):
    net = Network([1, 1, 1], activation, "identity", bias=False, dtype=dtype)
    net.params = [1, 1]
    X = np.array([[-1e4], [-800], [-30], [0], [30], [800], [1e4]], dtype)
    np.testing.assert_allclose(exported(net, tmp_path)(X), net.forward(X), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("activation", "output"),
    [*((name, "identity") for name in ACTIVATIONS), ("identity", "tanh"), ("identity", "sigmoid")],
)
def test_each_function_agrees_to_rounding_over_the_whole_range(tmp_path, activation, output, dtype):
    net = Network([1, 1, 1], activation, output, bias=False, dtype=dtype, backend="numpy")
    net.params, limits = [1, 1], np.finfo(dtype)
    sizes = [*np.linspace(0, 40, 2001), *np.geomspace(limits.tiny, limits.max / 2, 200)]
    X = np.outer([1, -1], sizes).reshape(-1, 1).astype(dtype)
    expected = net.forward(X)
    # ONNX Runtime's sigmoid has an absolute error until it reaches 0, which silu multiplies by z.
    size = np.maximum(np.abs(expected), np.abs(X).clip(1, 40 if activation == "silu" else 1))
    assert (np.abs(exported(net, tmp_path)(X) - expected) <= 4 * limits.eps * size).all()


def test_a_quantile_network(tmp_path):
    net = Network([3, 4, 2], "gelu", "identity", "quantile", quantile=0.9, random_state=0)
    X = np.random.default_rng(0).normal(size=(7, 3)).astype("float32")
    assert_close(exported(net, tmp_path)(X), net.forward(X), "float32")


@pytest.mark.parametrize(
    ("sizes", "activation"), [([3, 1], []), ([3, *[4] * len(ACTIVATIONS), 2], list(ACTIVATIONS))]
)
def test_no_hidden_layer_and_mixed_layers(tmp_path, sizes, activation):
    net = Network(sizes, activation, "identity", random_state=0)
    X = np.random.default_rng(0).normal(size=(7, 3)).astype("float32")
    assert_close(exported(net, tmp_path)(X), net.forward(X), "float32")


@pytest.mark.parametrize("names", [None, ["a, b", "é😀\0", "\ud800" + "x" * 2**20]], ids=type)
def test_the_metadata_has_the_feature_names(tmp_path, names):
    net = Network([3, 2])
    net.feature_names = names
    exported(net, tmp_path)
    metadata = onnxruntime.InferenceSession(tmp_path / "net.onnx").get_modelmeta()
    assert json.loads(metadata.custom_metadata_map.get("feature_names", "null")) == names


def test_a_layer_is_one_gemm_and_one_activation(tmp_path):
    Network([4, 8, 8, 2], ["relu", "selu"]).to_onnx(tmp_path / "net")
    operators = [node.op_type for node in onnx.load(tmp_path / "net").graph.node]
    assert operators == ["Gemm", "Relu", "Gemm", "Selu", "Gemm", "Softmax"]
    assert [path.name for path in tmp_path.iterdir()] == ["net"]
