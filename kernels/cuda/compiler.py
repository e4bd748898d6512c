"""Binds the device code and the shared formulas to one dtype, and compiles kernels on demand."""

import math
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, get_type_hints

import numpy as np

from numbann.kernels import formulas, generator, primitives, steps
from numbann.kernels.caching import compile_cached, renamed
from numbann.kernels.cuda import (
    block,
    bookkeeping,
    candidates,
    dispatch,
    elementwise,
    evaluate,
    gradient,
    heads,
    jacobian,
    passes,
    sums,
    table,
    tiles,
    toolkit,
    train,
)
from numbann.kernels.cuda.arguments import VectorOf
from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.notice import announcing

Function = Callable[..., Any]

# Each after those that it imports from.
MODULES = (
    *(formulas, generator, steps),
    *(block, sums, table, tiles, passes, heads, candidates),
    *(evaluate, gradient, jacobian, bookkeeping, train, elementwise),
)
# Without link-time optimisation, what runs is the PTX that the tests inspect.
OPTIONS: dict[str, Any] = {"lto": False}
# For a thread. Two blocks on a processor can have 128, but under some caps near that, 128 among
# them, ptxas spills a value of the training kernel.
REGISTERS_ALONE, REGISTERS_IN_PAIRS = 248, 126


def device_function(function: Function) -> Any:
    cuda = toolkit.library()
    if not toolkit.simulated():
        return cuda.jit(function, device=True, forceinline=True, **OPTIONS)
    # The simulator's wrapper is slow, and does nothing but supply the name `cuda`.
    return cuda.jit(function, device=True) if "cuda" in function.__code__.co_names else function


def multiply_wide(a: Any, b: Any) -> tuple[Any, Any]:
    product = np.uint64(np.uint32(a)) * np.uint64(np.uint32(b))
    return np.uint32(product >> np.uint64(32)), np.uint32(product)


def own_primitives(dtype: np.dtype[Any]) -> dict[Any, Any]:
    """What replaces each primitive. On a device, `math` keeps the dtype and never raises."""
    own: dict[Any, Any] = {primitives.real: dtype.type}
    if toolkit.simulated():
        names = ("exp", "expm1", "log", "log1p", "sqrt", "tanh")
        own[math.erfc] = lambda x: dtype.type(math.erfc(x))  # which NumPy lacks
        return own | {getattr(math, name): getattr(np, name) for name in names}
    return own | {
        primitives.word: np.uint32,
        primitives.where: device_function(primitives.where),
        primitives.multiply_wide: device_function(multiply_wide),
    }


@cache
def bound(dtype: np.dtype[Any], threads: int) -> dict[Any, Any]:
    """For each plain function, its device function."""
    constants = {
        "cuda": toolkit.library(),
        "REAL": toolkit.number_type(dtype),
        "THREADS": threads,
        "ALIGNMENT": None if toolkit.simulated() else block.ALIGNMENT,
    }
    known = own_primitives(dtype)
    for module in MODULES:
        functions = {name: value for name, value in vars(module).items() if callable(value)}
        imported = {name: known[value] for name, value in functions.items() if value in known}
        copy = primitives.bind(module, imported | constants, device_function)
        known |= {value: getattr(copy, name) for name, value in functions.items()}
        if module is formulas:
            switches = dispatch.switches(known.__getitem__, device_function)
            known.update(zip(dispatch.PLAIN, switches, strict=True))
    return known


@cache
def hints(annotated: Any) -> tuple[Any, ...]:
    """The annotations of a kernel's arguments, or of a named tuple's fields."""
    found = get_type_hints(annotated, include_extras=True)
    return tuple(hint for name, hint in found.items() if name != "return")


def signature(annotated: Any, dtype: np.dtype[Any], foreign: Any = None) -> tuple[Any, ...]:
    types = toolkit.library().types

    def argument_type(hint: Any) -> Any:
        if hint is int:
            return types.int64
        if hint is float:
            return toolkit.number_type(dtype)
        if not hasattr(hint, "__metadata__"):
            return types.BaseTuple.from_types(signature(hint, dtype, foreign), hint)
        memory = hint.__metadata__[0]
        own, vector = memory.item, isinstance(memory, VectorOf)
        item = toolkit.number_type(dtype if own is None else foreign if own is np.void else own)
        return types.Array(item, 1, "C") if vector else types.CPointer(item)

    return tuple(map(argument_type, hints(annotated)))


def entry(kernel: Function, dtype: np.dtype[Any], threads: int) -> Function:
    """The kernel as a Python function that calls device functions."""
    own = bound(dtype, threads)[kernel]
    function: Function = renamed(getattr(own, "py_func", own), str(dtype))
    return function


def most_registers(kernel: Function, dtype: np.dtype[Any]) -> int:
    """Few enough for two blocks on a processor, except for the kernels that would then spill."""
    wide = kernel.__name__.endswith("_wide")
    return REGISTERS_ALONE if wide or dtype == np.float64 else REGISTERS_IN_PAIRS


@cache
@holding_ctrl_c()
def compiled(kernel: Function, dtype: np.dtype[Any], threads: int, foreign: Any = None) -> Any:
    cuda, function = toolkit.library(), entry(kernel, dtype, threads)
    if toolkit.simulated():
        body = device_function(function)
        return cuda.jit(np.errstate(all="ignore")(lambda *arguments: body(*arguments)))
    types = signature(kernel, dtype, foreign)
    jit = partial(cuda.jit, max_registers=most_registers(kernel, dtype), **OPTIONS)
    with announcing(import_module("numba.cuda.core.event"), "numba-cuda:run_pass"):
        if foreign is None:
            dispatcher = compile_cached(lambda: jit(function), types)
            # As `cuda.jit(types)` does. A launch would otherwise take an address for an integer.
            dispatcher._specialized = True
        else:  # a conversion may link a library, and then cannot be saved
            dispatcher = jit(types)(function)
    toolkit.allow_shared_memory(dispatcher)
    return dispatcher
