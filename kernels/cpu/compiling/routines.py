"""The decorators of routines, which are functions on the SIMD layer's values.

A routine's Python body runs once, at compile time, and writes LLVM code as it goes. Its arguments
are annotated as `Value` for an integer, as `Pointer` for reals, or as a pass's would be.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numbann.kernels.cpu.compiling.decorators import Compiled, compile_function, with_globals
from numbann.kernels.cpu.compiling.pointers import RecordPointer, get_field
from numbann.kernels.cpu.vector import simd
from numbann.kernels.interrupts import holding_ctrl_c


class Fields:
    """A record as a routine sees it: reading an attribute loads that field."""

    def __init__(self, context: Any, kind: RecordPointer, raw: Any) -> None:
        self.context, self.kind, self.raw = context, kind, raw

    def __getattr__(self, name: str) -> Any:
        raw = get_field(self.context, simd.builder(), self.kind, self.raw, name)
        return wrapped(self.context, self.kind.field_type(name), iter([raw]))

    def __getitem__(self, index: simd.Value | int) -> "Fields":
        offset = simd.index(index) * self.kind.kind.size
        return Fields(self.context, self.kind, simd.builder().gep(self.raw, [offset.raw]))


def wrapped(context: Any, kind: Any, raw: Iterator[Any]) -> Any:
    """An argument as a routine sees it, from the next of the flattened LLVM values."""
    if isinstance(kind, types.BaseNamedTuple):
        return kind.instance_class(*(wrapped(context, part, raw) for part in kind))
    if isinstance(kind, RecordPointer):
        return Fields(context, kind, next(raw))
    if isinstance(kind, types.CPointer):
        return simd.Pointer(next(raw), context.get_value_type(kind.dtype))
    return simd.Value(next(raw))


def flattened(context: Any, code: Any, value: Any, given: Any, wanted: Any) -> Iterator[Any]:
    """An argument's numbers and pointers, converted to the types that the callee declares."""
    if isinstance(wanted, types.BaseTuple):
        for part in zip(cgutils.unpack_tuple(code, value), given, wanted, strict=True):
            yield from flattened(context, code, *part)
    else:
        yield context.cast(code, value, given, wanted)


def flat_types(context: Any, kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        if isinstance(kind, types.BaseTuple):
            yield from flat_types(context, kind)
        else:
            yield context.get_value_type(kind)


write_routine: Any = None  # each routine's copy of the function below sees its own


def routine_address() -> Any:
    return write_routine()


class Routine(Compiled):
    def emit_body(self, context: Any, code: Any, signature: Any, values: Any, *variant: Any) -> Any:
        """Run the Python body, and return the LLVM value of its result."""
        raw = iter(values)
        with simd.emitting(code):
            result = self.function(*variant, *(wrapped(context, k, raw) for k in signature.args))
        if isinstance(result, tuple):
            return context.make_tuple(code, signature.return_type, [part.raw for part in result])
        if result is None:
            return context.get_dummy_value()
        return code.bitcast(result.raw, context.get_value_type(signature.return_type))

    @holding_ctrl_c()
    def address(self, dtype: np.dtype[Any], *variant: Any) -> int:
        """Numba compiles and caches the routine as part of a function that returns its address."""
        declared, name = self.signature(dtype), self.function.__name__
        signature = declared.return_type(*declared.args[len(variant) :])

        def emit(context: Any, caller: Any, *_: Any) -> Any:
            result = context.get_value_type(signature.return_type)
            kind = ir.FunctionType(result, flat_types(context, signature.args))
            function = ir.Function(caller.module, kind, name)
            function.linkage = "internal"
            code = ir.IRBuilder(function.append_basic_block())
            code.ret(self.emit_body(context, code, signature, function.args, *variant))
            return caller.ptrtoint(function, simd.INDEX)

        writer = intrinsic(lambda _: (types.int64(), emit))
        carrier = with_globals(routine_address, {"write_routine": writer})
        label = "_".join([name, *variant, dtype.name])
        return int(compile_function(carrier, label, (), no_cfunc_wrapper=True)())

    def prepare_call(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        """A function that writes a call, given the type of the result and the flat arguments."""
        symbol = self.declare(dtype, self.address(dtype))

        def emit_call(context: Any, code: Any, result: Any, values: list[Any]) -> Any:
            kind = ir.FunctionType(result, [value.type for value in values])
            return code.call(cgutils.get_or_insert_function(code.module, kind, symbol), values)

        return emit_call

    def make_stand_in(self, dtype: np.dtype[Any]) -> Any:
        declared, emit_call = self.signature(dtype), self.prepare_call(dtype)

        def emit(context: Any, code: Any, given: Any, arguments: Any) -> Any:
            triples = zip(arguments, given.args, declared.args, strict=True)
            values = [value for triple in triples for value in flattened(context, code, *triple)]
            return emit_call(context, code, context.get_value_type(declared.return_type), values)

        return self.as_intrinsic(declared.return_type, emit)


class InlineRoutine(Routine):
    def prepare_call(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        signature = self.signature(dtype)
        return lambda context, code, _, values: self.emit_body(context, code, signature, values)


class Family(Routine):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.variant = cache(self.address)

    def prepare_call(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        def emit_call(context: Any, code: Any, result: Any, values: list[Any]) -> Any:
            address, *arguments = values
            kind = ir.FunctionType(result, [value.type for value in arguments])
            return code.call(code.inttoptr(address, kind.as_pointer()), arguments)

        return emit_call


def routine(function: Callable[..., Any]) -> Any:
    """Compiled once for each dtype, and called by address."""
    return Routine(function)


def inline_routine(function: Callable[..., Any]) -> Any:
    """A few instructions, which are written into each caller."""
    return InlineRoutine(function)


def family(function: Callable[..., Any]) -> Any:
    """A routine whose first argument names a variant, such as an activation.

    A variant is compiled only once a plan needs it. The plan keeps `routine.variant(dtype, name)`,
    its address, and a pass gives that in the place of the name.
    """
    return Family(function)
