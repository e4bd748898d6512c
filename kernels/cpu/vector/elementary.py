"""The primitives of the shared formulas on SIMD values: Numba vectorises no `exp` or `log`."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from numbann.kernels import formulas, primitives
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.simd import (
    INDEX,
    SINGLE,
    WORD,
    Value,
    constant,
    maximum,
    minimum,
    select,
)

# log(2) in two parts, of which the first has so few bits that its multiples are exact.
LOG2_HIGH, LOG2_LOW = 0.693145751953125, 1.4286068203094173e-06
# tanh(x) / x in powers of x**2: a minimax fit from 0 to 9.1, within 0.2 of float32's epsilon.
# By the reach, it gives more than 1.
TANH_NUMERATOR = (1.0, 0.133775011, 0.00349129201, 2.05341203e-05, 1.32429028e-08)
TANH_DENOMINATOR = (1.0, 0.46710822, 0.0258609205, 0.000327842368, 7.73248075e-07)
TANH_REACH = 10.0


def _format(x: Value) -> tuple[Any, int, int]:
    """The integer type of x's size, the bits of its fraction, and the bias of its exponent."""
    return (WORD, 23, 127) if x.kind == SINGLE else (INDEX, 52, 1023)


def _polynomial(x: Value, coefficients: Sequence[Any]) -> Any:
    """By Estrin's scheme, whose chain of dependent operations is half as long as Horner's."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
    return _polynomial(x * x, [p[0] if len(p) == 1 else x * p[1] + p[0] for p in pairs])


def _twice_atanh(s: Value, terms: int) -> Value:
    square = s * s
    rest: Value = _polynomial(square, [2 / (2 * k + 1) for k in range(1, terms)])
    return s * (square * rest + 2.0)


@cache
def _exp_series(terms: int) -> list[float]:
    """2 (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2. Chebyshev's truncation needs fewer terms."""
    taylor = np.polynomial.Polynomial([2 / math.factorial(k + 2) for k in range(20)])
    series = taylor.convert([-0.35, 0.35], np.polynomial.Chebyshev).truncate(terms)
    return [*map(float, series.convert(kind=np.polynomial.Polynomial).coef)]


def _split(x: Value) -> tuple[Value, Value, Value]:
    """(s, r, p) with exp(x) = s (2 + r p). Where that would be subnormal, s is 0."""
    integer, fraction, bias = _format(x)
    x = minimum((bias + 1.4) * math.log(2), maximum((1 - bias) * math.log(2), x))
    rounder = 1.5 * 2.0**fraction + bias - 1  # adding it leaves s's exponent in the low bits
    rounded = x * (1 / math.log(2)) + rounder
    n = rounded - rounder
    r = x - n * LOG2_HIGH - n * LOG2_LOW
    p = r * _polynomial(r, _exp_series(5 if x.kind == SINGLE else 10)) + 2.0
    return (rounded.view(integer) << fraction).view(x.kind), r, p


def exp(x: Value) -> Value:
    s, r, p = _split(x)
    return s * (r * p + 2.0)


def expm1(x: Value) -> Value:
    s, r, p = _split(x)
    half = s * (0.5 * r * p) + (s - 0.5)
    return half + half


def tanh(x: Value) -> Value:
    if x.kind == SINGLE:  # half as long a chain of operations as by way of exp
        x = minimum(TANH_REACH, maximum(-TANH_REACH, x))
        ratio = x * _polynomial(x * x, TANH_NUMERATOR) / _polynomial(x * x, TANH_DENOMINATOR)
        return minimum(1.0, maximum(-1.0, ratio))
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
    result = n * math.log(2) + _twice_atanh((m - 1.0) / (m + 1.0), 5 if x.kind == SINGLE else 11)
    largest = 2.0**bias * (2 - 2.0**-fraction)
    special = select(x == 0.0, -math.inf, constant(math.nan, x.kind))
    return select(x > 0.0, select(x > largest, x, result), special)


def log1p(x: Value) -> Value:
    """For x from 0 to 1, which needs none of the preparation of `log`."""
    return _twice_atanh(x / (x + 2.0), 7 if x.kind == SINGLE else 16)


@cache
def _erfc_series(terms: int) -> list[float]:
    """erfc(x) exp(x**2) / t in powers of 2 t - 1, where t = 2 / (2 + x). It is smooth up to inf."""
    from scipy.special import erfcx

    u = chebyshev.chebpts1(300)
    t = (u + 1) / 2
    values = erfcx(2 / t - 2) / t
    series = chebyshev.chebfit(u, values, terms - 1)
    series += chebyshev.chebfit(u, values - chebyshev.chebval(u, series), terms - 1)  # its rounding
    return [*map(float, chebyshev.cheb2poly(series))]


def erfc(x: Value) -> Value:
    t = constant(2.0, x.kind) / (abs(x) + 2.0)
    tail = (
        exp(-(x * x)) * t * _polynomial(t + t - 1.0, _erfc_series(10 if x.kind == SINGLE else 24))
    )
    return select(x < 0.0, 2.0 - tail, tail)


def multiply_wide(a: Value, b: Value) -> tuple[Value, Value]:
    return (a.to(INDEX) * b.to(INDEX) >> 32).to(WORD), a * b


def convert(kind: Any, value: Any) -> Value:
    return value.to(kind) if isinstance(value, Value) else constant(value, kind)


@cache
def over(kind: Any, module: ModuleType) -> Any:
    """The shared formulas or the generator, working on SIMD values of this real type."""
    supplied = {
        "erfc": erfc,
        "exp": exp,
        "expm1": expm1,
        "log": log,
        "log1p": log1p,
        "tanh": tanh,
        "sqrt": partial(Value.through, intrinsic="sqrt"),
        "real": partial(convert, kind),
        "word": partial(convert, WORD),
        "where": simd.select,
        "multiply_wide": multiply_wide,
    }
    return primitives.bind(module, supplied)


def bound(kind: Any, formula: Callable[..., Any]) -> Any:
    """One of the shared formulas, working on SIMD values of this real type."""
    return getattr(over(kind, formulas), formula.__name__)
