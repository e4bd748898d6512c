"""The primitives of the shared formulas on SIMD values: Numba vectorises no `exp` or `log`."""

import math
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from numbann.kernels import primitives
from numbann.kernels.cpu import simd
from numbann.kernels.cpu.simd import INDEX, SINGLE, WORD, Value, constant, maximum, minimum, select

# log(2) in two parts, of which the first has so few bits that its multiples are exact.
LOG2_HIGH, LOG2_LOW = 0.693145751953125, 1.4286068203094173e-06


def _format(x: Value) -> tuple[Any, int, int]:
    """The integer type of x's size, the bits of its fraction, and the bias of its exponent."""
    return (WORD, 23, 127) if x.kind == SINGLE else (INDEX, 52, 1023)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _split(x: Value) -> tuple[Value, Value, Value]:
    """(s, r, p) with exp(x) = 2 s (1 + r p). Where that would be subnormal, s is 0."""
    integer, fraction, bias = _format(x)
    x = minimum((bias + 1.4) * math.log(2), maximum((1 - bias) * math.log(2), x))
    rounder = 1.5 * 2.0**fraction + bias - 1  # adding it leaves s's exponent in the low bits
    rounded = x * (1 / math.log(2)) + rounder
    n = rounded - rounder
    r = x - n * LOG2_HIGH - n * LOG2_LOW
    terms = 7 if x.kind == SINGLE else 13
    p = _polynomial(r, [1 / math.factorial(k + 1) for k in range(terms)])
    return (rounded.view(integer) << fraction).view(x.kind), r, p


def exp(x: Value) -> Value:
    s, r, p = _split(x)
    return s * ((r + r) * p + 2.0)


def expm1(x: Value) -> Value:
    s, r, p = _split(x)
    half = s * (r * p) + (s - 0.5)
    return half + half


def tanh(x: Value) -> Value:
    grown = expm1(minimum(40.0, x + x))
    return grown / (grown + 2.0)


def log(x: Value) -> Value:
    integer, fraction, bias = _format(x)
    subnormal = x < 2.0 ** (1 - bias)
    # x = m * 2**n with m between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh((m - 1) / (m + 1)).
    root = int(np.array(0.5**0.5, f"f{integer.width // 8}").view(f"i{integer.width // 8}"))
    bits = select(subnormal, x * 2.0**fraction, x).view(integer) + ((bias << fraction) - root)
    m = ((bits & (2**fraction - 1)) + root).view(x.kind)
    shifted = ((bits >> fraction) | ((bias + fraction) << fraction)).view(x.kind)  # 2**fraction + n
    offset = constant(2.0**fraction + bias, x.kind)
    n = shifted - select(subnormal, offset + fraction, offset)
    s = (m - 1.0) / (m + 1.0)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(5 if x.kind == SINGLE else 11)])
    special = select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), n * math.log(2) + s * series, special)


def multiply_wide(a: Value, b: Value) -> tuple[Value, Value]:
    return (a.to(INDEX) * b.to(INDEX) >> 32).to(WORD), a * b


def convert(kind: Any, value: Any) -> Value:
    return value.to(kind) if isinstance(value, Value) else constant(value, kind)


def over(kind: Any, module: ModuleType) -> Any:
    """The shared formulas or the generator, working on SIMD values of this real type."""
    supplied = {
        "exp": exp,
        "expm1": expm1,
        "log": log,
        "tanh": tanh,
        "sqrt": partial(Value.through, intrinsic="sqrt"),
        "real": partial(convert, kind),
        "word": partial(convert, WORD),
        "where": simd.select,
        "multiply_wide": multiply_wide,
    }
    return primitives.bind(module, supplied)
