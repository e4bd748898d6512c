"""The operations that the shared formulas use beyond Python's operators.

These definitions work on Python scalars. A backend compiles the formulas over its own values by
giving `bind` its own version of each.
"""

import math
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

# One number, or one in each SIMD lane.
Real = Any  # of the model's dtype
Word = Any  # an unsigned 32-bit integer
Flag = Any

exp, expm1, log, sqrt, tanh = math.exp, math.expm1, math.log, math.sqrt, math.tanh
erfc = math.erfc
log1p = math.log1p  # a backend needs it only from 0 to 1


def real(value: Any) -> Real:
    """Convert to the model's dtype. A bare literal would turn float32 arithmetic into float64."""
    return float(value)


def word(value: Any) -> Word:
    """The low 32 bits."""
    return int(value) & 0xFFFFFFFF


def where(condition: Flag, yes: Any, no: Any) -> Any:
    return yes if condition else no


def multiply_wide(a: Word, b: Word) -> tuple[Word, Word]:
    """The high and the low word of a * b."""
    product = int(a) * int(b)
    return product >> 32, word(product)


def bind(
    module: ModuleType,
    primitives: Mapping[str, Any],
    compile: Callable[[Any], Any] = lambda function: function,
) -> Any:
    """A copy of the module whose functions see these primitives and have gone through `compile`."""
    copy = ModuleType(module.__name__)
    scope = vars(copy)
    scope.update(vars(module))
    scope.update(primitives)
    for name, value in vars(module).items():
        if isinstance(value, FunctionType) and value.__module__ == module.__name__:
            scope[name] = compile(FunctionType(value.__code__, scope, name))
    return copy
