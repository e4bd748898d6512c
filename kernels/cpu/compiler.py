"""Compile policy: how each kind of function becomes machine code, and how that is cached.

A `routine` is written on the SIMD layer. An `inner` function is Numba code that calls routines and
other inner functions. `cached` compiles what Python calls.
"""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from numbann.kernels.cpu import simd, target

# Nothing in a kernel allocates or raises. Of fast-math, only contraction keeps NaN intact.
OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def _traced(context: Any, kind: Any, raw: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        parts = zip(kind, cgutils.unpack_tuple(simd.builder(), raw), strict=True)
        return kind.instance_class(*(_traced(context, *part) for part in parts))
    if isinstance(kind, types.CPointer):
        return simd.Pointer(raw, context.get_value_type(kind.dtype))
    return simd.Value(raw)


def _as_intrinsic(function: Callable[..., Any], result_type: Callable[..., Any], emit: Any) -> Any:
    """A constant argument has the type of any other, or Numba would compile for each value."""

    def typer(_: Any, *given: Any) -> Any:
        arguments = tuple(map(types.unliteral, given))
        return result_type(arguments)(*arguments), emit

    parameters = inspect.signature(function).parameters.values()
    first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(typer)["__signature__"] = inspect.Signature([first, *parameters])
    typer.__name__ = function.__name__
    return intrinsic(typer)


def routine(function: Callable[..., Any], returns: Any = types.void) -> Any:
    """Make a function on `simd` values callable from Numba; `returns` is the type of its result.

    Its arguments are pointers, 64-bit numbers, flags and named tuples of them.
    """

    def emit(context: Any, caller: Any, signature: Any, arguments: Any) -> Any:
        name = context.mangler(f"{function.__module__}.{function.__name__}", signature.args)
        result = context.get_value_type(returns)
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        callee = cgutils.get_or_insert_function(caller.module, kind, name)
        if callee.is_declaration:
            callee.linkage = "linkonce_odr"
            code = ir.IRBuilder(callee.append_basic_block())
            with simd.emitting(code):
                given = zip(signature.args, callee.args, strict=True)
                value = function(*(_traced(context, *each) for each in given))
            if isinstance(value, tuple):
                code.ret(context.make_tuple(code, returns, [part.raw for part in value]))
            else:
                code.ret(context.get_dummy_value() if value is None else value.raw)
        return caller.call(callee, arguments)

    return _as_intrinsic(function, lambda arguments: returns, emit)


def returning(*kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """`routine`, for one that returns a value or a tuple of them."""
    return lambda function: routine(function, kinds[0] if len(kinds) == 1 else types.Tuple(kinds))


class _Unfinished(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only ever linked into a kernel.

    Numba would optimise and assemble it, with all that it calls, at every level of calls. That
    makes a kernel's compile three times as long.
    """

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _lowered(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    flags, context = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, OPTIONS | {"nopython": True})
    flags.no_compile = flags.no_cpython_wrapper = True
    flags.forceinline = True  # a job is dozens of words, which each real call would copy
    library = _Unfinished(context.codegen(), function.__name__)
    return compiler.compile_extra(
        cpu_target.typing_context, context, function, arguments, None, flags, {}, library
    )


def call_inner(context: Any, code: Any, function: Any, kinds: Any, arguments: Any) -> Any:
    lowered = _lowered(function, tuple(kinds))
    context.add_linking_libs([lowered.library])
    return context.call_internal_no_propagate(code, lowered.fndesc, lowered.signature, arguments)[1]


def inner(function: Callable[..., Any]) -> Any:
    """Make a function in Numba's subset of Python callable from kernels."""
    return _as_intrinsic(
        function,
        lambda arguments: _lowered(function, arguments).signature.return_type,
        lambda context, code, signature, given: call_inner(
            context, code, function, signature.args, given
        ),
    )


@cache
def fingerprint() -> str:
    """Changes with any kernel source and with the processor."""
    digest = hashlib.sha256(repr((target.NAME, target.FEATURES, target.REGISTER_BYTES)).encode())
    cpu = Path(__file__).parent
    for path in sorted([*cpu.glob("*.py"), *cpu.parent.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cached(function: Any, name: str, arguments: Any, scope: dict[str, Any], **options: Any) -> Any:
    """The function's machine code for one signature, as a callable that checks no types.

    Numba's cache misses edits to other files, and processes that write different signatures to one
    index can mix them up. So each signature, source and processor gets cache files of its own name.
    `scope` adds globals, which unlike a closure's variables do not defeat the cache.
    """
    copy = FunctionType(function.__code__, function.__globals__ | scope)
    copy.__qualname__ = f"{name}_{fingerprint()}"
    dispatcher = njit(nogil=True, **OPTIONS | options)(copy)
    with suppress(RuntimeError):  # there is no writable folder
        dispatcher.enable_caching()
    dispatcher.compile(arguments)
    _loaded.append(dispatcher)
    return dispatcher.overloads[arguments].entry_point


_loaded: list[Any] = []  # an entry point lives only as long as its dispatcher
