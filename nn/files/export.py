"""Writes a network's forward pass as an ONNX graph."""

import json
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from numbann.files.storage import FilePath, replacing
from numbann.kernels.formulas import LEAK, ROOT_HALF, SELU_FLOOR, SELU_SCALE
from numbann.kernels.model import Array, Model

OPSET = 17
OPERATORS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softmax": "Softmax",
    "exp": "Exp",
}
# The midpoint rule in `normal_cdf` is off by exp(-(pi / STEP) ** 2), which is 7e-18. A further
# point would have a weight of that size too.
STEP = 0.5
POINTS = STEP * (np.arange(12) + 0.5)


class Graph:
    """Collects nodes. A value is known by its name; an array or a number becomes a constant."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def name(self, value: str | float | Array) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, self.dtype), name))
        return name

    def __call__(self, operator: str, *operands: str | float | Array, **attributes: Any) -> str:
        result = f"{operator.lower()}_{len(self.nodes)}"
        names = [self.name(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result


def normal_cdf(node: Graph, z: str) -> str:
    """ONNX Runtime has Erf only in float32, so float64 takes an integral by the midpoint rule.

    For x > 0, erfc(x) is 2 x / pi times the integral of exp(-x² - t²) / (x² + t²) over t > 0.
    The sigmoid makes up for the poles at t = ±ix, and the result then holds for any x.
    """
    x = node("Mul", z, ROOT_HALF)
    if node.dtype == np.float32:
        return node("Mul", node("Add", node("Erf", x), 1), 0.5)
    square, weights = node("Mul", x, x), STEP / np.pi * np.exp(-(POINTS**2))
    terms = [
        node("Div", weight, node("Add", square, t * t))
        for t, weight in zip(POINTS, weights, strict=True)
    ]
    factor = node("Mul", x, node("Exp", node("Neg", square)))
    integral = node("Mul", factor, reduce(partial(node, "Add"), terms))
    return node("Sub", node("Sigmoid", node("Mul", x, 2 * np.pi / STEP)), integral)


def apply(node: Graph, function: str, z: str) -> str:
    """An activation or an output function of z."""
    # LeakyRelu and Selu hold their constants in float32, and ONNX Runtime has Softplus only in
    # float32. So float64 composes them.
    single = node.dtype == np.float32
    match function:
        case "identity":
            return z
        case "leaky_relu" if single:
            return node("LeakyRelu", z, alpha=LEAK)
        case "leaky_relu":
            return node("Max", z, node("Mul", z, LEAK))
        case "selu" if single:
            return node("Selu", z, alpha=SELU_FLOOR / SELU_SCALE, gamma=SELU_SCALE)
        case "selu":
            below = node("Mul", node("Sub", node("Exp", node("Min", z, 0)), 1), SELU_FLOOR)
            return node("Add", node("Mul", node("Max", z, 0), SELU_SCALE), below)
        case "silu":
            return node("Mul", z, node("Sigmoid", z))
        case "gelu":
            return node("Mul", z, normal_cdf(node, z))
        case "softplus" if single:
            return node("Softplus", z)
        case "softplus":
            tail = node("Exp", node("Neg", node("Abs", z)))
            return node("Add", node("Max", z, 0), node("Log", node("Add", tail, 1)))
    return node(OPERATORS[function], z)


def write_onnx(
    path: FilePath, model: Model, params: Array, names: Sequence[str] | None = None
) -> None:
    """Write a graph from "X" to "output", both in the model's dtype, for any number of rows.

    The `names` of the columns of X go into the metadata, as a JSON list under "feature_names".
    """
    node, x = Graph(model.dtype), "X"
    for layer in model.layers:
        bias = [model.biases(params, layer)] if model.bias else []
        x = apply(node, layer.activation, node("Gemm", x, model.weights(params, layer), *bias))
    apply(node, model.output, x)
    node.nodes[-1].output[0] = "output"

    element = helper.np_dtype_to_tensor_dtype(model.dtype)
    X = helper.make_tensor_value_info("X", element, ["rows", model.sizes[0]])
    output = helper.make_tensor_value_info("output", element, ["rows", model.sizes[-1]])
    proto = helper.make_model_gen_version(  # the oldest file format that has the opset
        helper.make_graph(node.nodes, "numbann", [X], [output], node.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="numbann",
    )
    if names is not None:
        helper.set_model_props(proto, {"feature_names": json.dumps(names)})
    with replacing(path) as file:
        file.write(proto.SerializeToString())
