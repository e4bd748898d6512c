"""Functions that pick a formula by its code, built from the tables of `formulas`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numbann.kernels import formulas

Function = Callable[..., Any]
Compile = Callable[[Function], Function]


class Switches(NamedTuple):
    activate: Function
    slope: Function
    unit_output: Function
    unit_loss: Function
    unit_gradient: Function


def switch(cases: list[tuple[int, Function]], compile: Compile) -> Function:
    """f(code, *values). All of a block's threads take the same branch."""
    (own, function), *others = cases
    if not others:
        return compile(lambda code, *values: function(*values))
    rest = switch(others, compile)
    return compile(lambda code, *values: function(*values) if code == own else rest(code, *values))


def switches(module: Any, compile: Compile) -> Switches:
    """Over the formulas in `module`. Softmax couples a row's units, so it is not among them."""
    activations = dict(enumerate(formulas.ACTIVATIONS.values()))
    heads = dict(enumerate(formulas.HEADS.values()))
    del heads[formulas.SOFTMAX]

    def column(table: dict[int, Any], index: int) -> Function:
        cases = [(code, getattr(module, names[index])) for code, names in table.items()]
        return switch(cases, compile)

    return Switches(
        *(column(activations, i) for i in (0, 1)), *(column(heads, i) for i in (0, 1, 2))
    )


PLAIN = switches(formulas, lambda function: function)
activate, slope, unit_output, unit_loss, unit_gradient = PLAIN
