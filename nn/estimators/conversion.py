"""Converts the estimators for skl2onnx, with the outputs and options of scikit-learn's own."""

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from skl2onnx import update_registered_converter
from skl2onnx.common import data_types as types
from sklearn.base import is_classifier

from numbann.files.export import Graph, apply
from numbann.kernels.model import Array

# The values that each of a classifier's options may have, its default first.
OPTIONS: dict[str, list[Any]] = {
    "zipmap": [True, False, "columns"],
    "nocl": [False, True],
    "output_class_labels": [False, True],
}


class SharedGraph(Graph):
    """Adds its nodes to skl2onnx's graph, under names that no other model in it has."""

    def __init__(self, dtype: np.dtype[Any], scope: Any, container: Any) -> None:
        super().__init__(dtype)
        self.scope, self.container = scope, container

    def constant(self, values: Array) -> str:
        name: str = self.scope.get_unique_variable_name("constant")
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.container.add_initializer(name, element, values.shape, values.ravel())
        return name

    def name(self, value: str | float | Array) -> str:
        return value if isinstance(value, str) else self.constant(np.asarray(value, self.dtype))

    def __call__(self, operator: str, *operands: str | float | Array, **attributes: Any) -> str:
        """The attribute `into` is the name that the result must have."""
        result: str = attributes.pop("into", "") or self.scope.get_unique_variable_name(operator)
        name = self.scope.get_unique_operator_name(operator)
        self.container.add_node(
            operator, [*map(self.name, operands)], result, name=name, **attributes
        )
        return result

    def skip_identity(self) -> None:
        """Give the last node the output of any Identity that reads it.

        A grid search passes each output through one, which cannot take maps.
        """
        nodes = self.container.nodes
        for other in nodes:
            if other.op_type == "Identity" and other.input[0] == nodes[-1].output[0]:
                nodes[-1].output[0] = other.output[0]
                nodes.remove(other)
                return


def parser(estimator: Any) -> Any:
    """Registers the class as well, since skl2onnx lets only a registered one have options."""
    kind = type(estimator)
    options = OPTIONS if is_classifier(estimator) else None
    update_registered_converter(kind, alias(kind), keep_shapes, convert, True, parse, options)
    return partial(declare_outputs, estimator)


def alias(kind: type) -> str:
    return f"Numbann{kind.__name__}"


def parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """What skl2onnx calls once the class is registered."""
    operator = scope.declare_local_operator(alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.extend(declare_outputs(model, scope, inputs))
    return operator.outputs


def options_and_classes(estimator: Any, scope: Any) -> tuple[dict[str, Any], Array]:
    """The classes are int64 or text, as ONNX has no other labels."""
    options = scope.get_options(estimator, {name: each[0] for name, each in OPTIONS.items()})
    classes = np.arange(len(estimator.classes_)) if options["nocl"] else estimator.classes_
    if classes.dtype.kind in "biuf":
        return options, classes.astype(np.int64)
    return options, classes.astype(str).astype(object)


def is_multilabel(estimator: Any) -> bool:
    return bool(estimator.network_.sizes[-1] > 1 and not estimator._picks_one_output())


def declare_outputs(estimator: Any, scope: Any, inputs: Any) -> list[Any]:
    declare, rows = scope.declare_local_variable, inputs[0].get_first_dimension()
    double = isinstance(inputs[0].type, types.DoubleTensorType)
    real = types.DoubleTensorType if double else types.FloatTensorType
    if not is_classifier(estimator):
        return [declare("variable", real([rows, estimator.network_.sizes[-1]]))]

    options, classes = options_and_classes(estimator, scope)
    text = classes.dtype.kind == "O"
    label = types.StringTensorType if text else types.Int64TensorType
    labels = label([rows, len(classes)] if is_multilabel(estimator) else [rows])
    if not options["zipmap"]:
        outputs = [declare("label", labels), declare("probabilities", real([rows, len(classes)]))]
        if options["output_class_labels"]:
            outputs.append(declare("class_labels", label([len(classes)])))
        return outputs
    if options["output_class_labels"]:
        raise ValueError("the option output_class_labels needs zipmap=False")
    first = declare("output_label", labels)  # the outputs come in the order of declaring
    if options["zipmap"] == "columns":
        return [first, *(declare(f"{'s' if text else 'i'}{c}", real([rows])) for c in classes)]
    maps = types.SequenceType(types.DictionaryType(label([None]), types.FloatTensorType([])))
    return [first, declare("output_probability", maps)]


def keep_shapes(operator: Any) -> None:
    """skl2onnx requires this step. `declare_outputs` has given every shape."""


def convert(scope: Any, operator: Any, container: Any) -> None:
    estimator, network = operator.raw_operator, operator.raw_operator.network_
    double = isinstance(operator.inputs[0].type, types.DoubleTensorType)
    node = SharedGraph(np.dtype(np.float64 if double else np.float32), scope, container)
    element = TensorProto.DOUBLE if double else TensorProto.FLOAT
    # A frame comes as one input for each column.
    x = node(
        "Concat", *(node("Cast", each.full_name, to=element) for each in operator.inputs), axis=1
    )
    for layer, W, b in zip(network.model.layers, network.weights, network.biases, strict=True):
        x = apply(node, layer.activation, node("Gemm", x, W, b))
    x = apply(node, network.output, x)
    if is_classifier(estimator):
        classify(node, estimator, x, operator.outputs)
    else:
        node("Identity", x, into=operator.outputs[0].full_name)


def classify(node: SharedGraph, estimator: Any, outputs: str, variables: Any) -> None:
    """Fill the variables from the network's outputs. An ensemble declares plain ones of its own."""
    names = [variable.full_name for variable in variables]
    options, classes = options_and_classes(estimator, node.scope)
    probabilities = outputs
    if len(classes) == 1:
        probabilities = node("Add", node("Mul", outputs, 0), 1)
    elif estimator.network_.sizes[-1] == 1:
        probabilities = node("Concat", node("Sub", 1, outputs), outputs, axis=1)
    if is_multilabel(estimator):
        node("Cast", node("Greater", outputs, 0.5), to=TensorProto.INT64, into=names[0])
    else:
        best = node("ArgMax", probabilities, axis=1, keepdims=0)
        node("Gather", node.constant(classes), best, into=names[0])

    if options["zipmap"] == "columns":
        for column, name in enumerate(names[1:]):
            node("Gather", probabilities, node.constant(np.array(column)), axis=1, into=name)
    elif isinstance(variables[1].type, types.SequenceType):
        keys = "classlabels_strings" if classes.dtype.kind == "O" else "classlabels_int64s"
        singles = node("Cast", probabilities, to=TensorProto.FLOAT)  # all that ZipMap takes
        node("ZipMap", singles, op_domain="ai.onnx.ml", into=names[1], **{keys: classes.tolist()})
        node.skip_identity()
    else:
        node("Identity", probabilities, into=names[1])
        if len(names) > 2:
            node("Identity", node.constant(classes), into=names[2])
