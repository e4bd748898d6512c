"""The decorators of kernels and passes. A function's annotations are its signature.

Each function is compiled and cached alone, once for each dtype, and its callers get only its
address. An ordinary Numba call would copy the callee's code into the caller and optimise it again,
at every level of calls and several times under a `prange`.
"""

import dis
import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeVar, cast, get_type_hints

import numpy as np
from llvmlite import binding
from numba import from_dtype, njit, types
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

from numbann.kernels.caching import compile_cached, renamed
from numbann.kernels.cpu.compiling.pointers import numba_type
from numbann.kernels.cpu.vector import target
from numbann.kernels.interrupts import deliver_ctrl_c, holding_ctrl_c
from numbann.kernels.notice import announcing

# Nothing allocates or raises. Of fast-math, only contraction keeps NaN intact.
OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}
NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
KERNEL_OPTIONS = {"nogil": True, "no_cfunc_wrapper": True}

Function = TypeVar("Function", bound=Callable[..., Any])
dispatchers: list[Any] = []  # machine code lives only as long as its dispatcher


def compile_function(function: Any, label: str, signature: Any, **options: Any) -> Any:
    """A dispatcher for one signature, from the cache if it is there."""
    deliver_ctrl_c()  # its callers hold that back, and a kernel with all its passes takes seconds
    processor = repr((target.NAME, target.FEATURES, target.REGISTER_BYTES))
    copy = renamed(function, f"{label}_{hashlib.sha256(processor.encode()).hexdigest()[:8]}")
    with announcing(event, "numba:compile"):
        dispatchers.append(compile_cached(lambda: njit(**OPTIONS | options)(copy), signature))
    return dispatchers[-1]


def with_globals(function: Any, names: dict[str, Any]) -> Any:
    """A copy that sees these names. Unlike a closure's variables, they do not defeat the cache."""
    return FunctionType(function.__code__, function.__globals__ | names)


def converted(context: Any, code: Any, value: Any, given: Any, wanted: Any) -> Any:
    """An argument as the callee declares it. Numba itself makes no named tuple from a plain one."""
    if not isinstance(wanted, types.BaseTuple):
        return context.cast(code, value, given, wanted)
    parts = zip(cgutils.unpack_tuple(code, value), given, wanted, strict=True)
    return context.make_tuple(code, wanted, [converted(context, code, *part) for part in parts])


class Compiled:
    """A function that is compiled for each dtype. Numba sees a stand-in in each of its callers."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.stand_in = cache(self.make_stand_in)

    def signature(self, dtype: np.dtype[Any]) -> Any:
        hints = get_type_hints(self.function, include_extras=True)
        result, *arguments = hints.pop("return"), *hints.values()
        real = from_dtype(dtype)
        return numba_type(result, real)(*(numba_type(each, real) for each in arguments))

    def linked(self, dtype: np.dtype[Any]) -> Any:
        """The Python function, with a stand-in for each compiled function that it names."""
        code, scope = dis.get_instructions(self.function), self.function.__globals__
        names = {each.argval for each in code if each.opname == "LOAD_GLOBAL"}
        callees = {name: scope[name] for name in names if isinstance(scope.get(name), Compiled)}
        return with_globals(self.function, {n: c.stand_in(dtype) for n, c in callees.items()})

    def make_stand_in(self, dtype: np.dtype[Any]) -> Any:
        """An ordinary Numba function, whose code is copied into each caller."""
        return njit(forceinline=True, **NO_WRAPPERS, **OPTIONS)(self.linked(dtype))

    def declare(self, dtype: np.dtype[Any], address: int) -> str:
        """A symbol for the address. The linker fills it in, also in code from the cache."""
        symbol = f"{self.function.__module__}.{self.function.__name__}.{dtype}"
        binding.add_symbol(symbol, address)
        return symbol

    def as_intrinsic(self, result: Any, emit: Callable[..., Any]) -> Any:
        """A stand-in with this function's arguments, for whose calls `emit` writes the code."""

        def typer(_: Any, *given: Any) -> Any:
            return result(*given), emit

        first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        parameters = inspect.signature(self.function).parameters.values()
        vars(typer)["__signature__"] = inspect.Signature([first, *parameters])
        typer.__name__ = self.function.__name__
        return intrinsic(typer)


class Pass(Compiled):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.address = cache(self._compile)

    @holding_ctrl_c()
    def _compile(self, dtype: np.dtype[Any]) -> int:
        declared = self.signature(dtype)
        dispatcher = compile_function(self.linked(dtype), dtype.name, declared, **NO_WRAPPERS)
        compiled = dispatcher.overloads[declared.args]
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    def make_stand_in(self, dtype: np.dtype[Any]) -> Any:
        symbol = self.declare(dtype, self.address(dtype))
        return self.caller(
            dtype, lambda code, kind, _: cgutils.get_or_insert_function(code.module, kind, symbol)
        )

    def caller(self, dtype: np.dtype[Any], find: Callable[[Any, Any, list[Any]], Any]) -> Any:
        """A stand-in. `find(builder, type of the function, arguments)` gives what it calls."""
        declared = self.signature(dtype)
        result, kinds = declared.return_type, declared.args

        def emit_call(context: Any, code: Any, given: Any, arguments: Any) -> Any:
            triples = zip(arguments, given.args, kinds, strict=True)
            values = [converted(context, code, *triple) for triple in triples]
            callee = find(code, context.call_conv.get_function_type(result, kinds), values)
            return context.call_conv.call_function(code, callee, result, kinds, values)[1]

        return self.as_intrinsic(result, emit_call)


class Kernel(Compiled):
    """The entry points for Python, which check no types."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        given = dispatcher.targetoptions | {"locals": dispatcher.locals}
        del given["nopython"]  # `njit` sets it, and warns if it is given
        self.options = KERNEL_OPTIONS | given
        self.entry_point = cache(self._compile)

    def parallel(self, dtype: np.dtype[Any]) -> Any:
        return self.entry_point(dtype, "parallel")

    def serial(self, dtype: np.dtype[Any]) -> Any:
        """Without `parallel=True` a prange is a range, and the threading layer is never touched."""
        return self.entry_point(dtype, "serial")

    @holding_ctrl_c()
    def _compile(self, dtype: np.dtype[Any], form: str) -> Any:
        signature = self.signature(dtype)
        options = self.options if form == "parallel" else self.options | {"parallel": False}
        dispatcher = compile_function(self.linked(dtype), f"{dtype}_{form}", signature, **options)
        return dispatcher.compile(signature)


def kernel(dispatcher: Any) -> Kernel:
    """Compile this `@njit(parallel=True)` function on first use, and cache it.

    Its other options apply to both forms, and take the place of the defaults here.

    Numba may drop a store through a pointer inside a `prange`, so leave all stores to passes.
    """
    return Kernel(dispatcher)


def by_address(function: Function) -> Function:
    """A pass: Numba code on numbers, pointers and records."""
    return cast(Function, Pass(function))


def inlined(function: Function) -> Function:
    """A pass that is too short to be worth a call, or has one caller."""
    return cast(Function, Compiled(function))


def share(*rules: Any) -> None:
    """Let passes call these plain Python functions."""
    for rule in rules:
        register_jitable(forceinline=True, **OPTIONS)(rule)
