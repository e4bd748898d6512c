"""Functions that pick a formula by its code: its position in its table of `formulas`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numbann.kernels.formulas import ACTIVATIONS, HEADS

Function = Callable[..., Any]
Compile = Callable[[Function], Function]


def activation_code(name: str) -> int:
    return list(ACTIVATIONS).index(name)


def head_code(output: str, loss: str) -> int:
    return list(HEADS).index((output, loss))


IDENTITY, RELU = activation_code("identity"), activation_code("relu")
SOFTMAX = head_code("softmax", "cross_entropy")


class Switches(NamedTuple):
    unit_activation: Function  # of the code and z
    unit_slope: Function  # of the code, z and a
    unit_output: Function  # of the code and z
    unit_output_slope: Function  # of the code, z and the output
    unit_loss: Function  # of the code, z, y and the loss's parameter
    unit_gradient: Function  # likewise


def switch(cases: dict[int, Function], compile: Compile) -> Function:
    """f(code, *values). All of a block's threads take the same branch."""
    (own, function), *others = cases.items()
    if not others:
        return compile(lambda code, *values: function(*values))
    rest = switch(dict(others), compile)
    return compile(lambda code, *values: function(*values) if code == own else rest(code, *values))


def switches(bound: Compile, compile: Compile) -> Switches:
    """Over each formula's `bound` version. Softmax couples a row's units, so it is left out."""
    activations = list(enumerate(ACTIVATIONS.values()))
    heads = [(code, head) for code, head in enumerate(HEADS.values()) if code != SOFTMAX]

    def with_parameter(formula: Function, name: str | None) -> Function:
        function = bound(formula)
        return function if name else compile(lambda z, y, _: function(z, y))

    columns = (
        {code: bound(activation.function) for code, activation in activations},
        {code: bound(activation.slope) for code, activation in activations},
        {code: bound(head.output.function) for code, head in heads},
        {code: bound(head.output.slope) for code, head in heads},
        {code: with_parameter(head.loss, head.parameter) for code, head in heads},
        {code: with_parameter(head.gradient, head.parameter) for code, head in heads},
    )
    return Switches(*(switch(cases, compile) for cases in columns))


PLAIN = switches(lambda formula: formula, lambda function: function)
unit_activation, unit_slope, unit_output, unit_output_slope, unit_loss, unit_gradient = PLAIN
