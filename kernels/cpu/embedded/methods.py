"""`forward` and `jacobian` as methods inside `@njit`: the checks, and then the call of an entry.

The functions under `@overload` run at compile time, on types, and return the code for those types.
Their arguments have no annotations, since Numba compares them with that code's.
"""
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, overload_attribute, overload_method, register_jitable
from numba.np.numpy_support import as_dtype

from numbann.kernels.cpu.embedded import entries
from numbann.kernels.cpu.embedded.network_type import NetworkType, vector_of
from numbann.kernels.cpu.vector.simd import INDEX

FLOATS = types.float32, types.float64
INLINE = {"jit_options": {"forceinline": True}}


@cache
def entry(name: str, real: Any) -> Any:
    """A stand-in that finds the entry's address in the handle, which is its first argument."""

    def find(code: Any, kind: Any, arguments: list[Any]) -> Any:
        field = code.gep(arguments[0], [INDEX(getattr(entries.Handle, name).offset)])
        return code.load(code.bitcast(field, kind.as_pointer().as_pointer()))

    return getattr(entries, name).caller(as_dtype(real), find)


def is_none(kind: Any) -> bool:
    return kind is None or isinstance(kind, types.NoneType | types.Omitted)


def axes(kind: Any, name: str, allowed: tuple[int, ...]) -> int:
    if not isinstance(kind, types.Array) or kind.ndim not in allowed:
        raise TypingError(
            f"{name} must be an array with {' or '.join(map(str, allowed))} axes, not {kind}"
        )
    if not isinstance(kind.dtype, types.Float | types.Integer | types.Boolean):
        raise TypingError(f"{name} must have real numbers, not {kind.dtype}")
    return int(kind.ndim)


def readable(net, X):
    """X as floats that an entry can read: itself, or else a copy."""


@overload(readable, **INLINE)
def overload_readable(net, X):
    if X.dtype in FLOATS and X.aligned:
        return lambda net, X: X
    real = as_dtype(net.real)
    return lambda net, X: X.astype(real)


def checked_params(net, params):
    """None, or the parameters in C order and the network's dtype."""


@overload(checked_params, **INLINE)
def overload_checked_params(net, params):
    if is_none(params):
        return lambda net, params: None
    real = as_dtype(net.real)
    if params.dtype != net.real:
        conform = register_jitable(lambda params: np.ascontiguousarray(params.astype(real)))
    else:  # which copies only if it has to
        conform = np.ascontiguousarray

    def check(net, params):
        if params.shape[-1] != net._handle.n_params:
            raise ValueError("params must have as many values as net.params, for each member")
        return conform(params)

    return check


def result_array(net, shape, out):
    """`out`, once its shape is checked, or else a new array."""


@overload(result_array, **INLINE)
def overload_result_array(net, shape, out):
    real = as_dtype(net.real)
    if is_none(out):
        return lambda net, shape, out: np.empty(shape, real)
    if not (isinstance(out, types.Array) and out.dtype in FLOATS and out.mutable and out.aligned):
        raise TypingError(f"out must be a writable array of float32 or float64, not {out}")
    fits = out.ndim == len(shape)
    same_axes = (
        register_jitable(lambda a, b: a == b) if fits else register_jitable(lambda a, b: False)
    )

    def check(net, shape, out):
        if not same_axes(out.shape, shape):
            raise ValueError("out must have the shape of the result: (members x) (rows x) outputs")
        return out

    return check


@register_jitable(forceinline=True)
def check_inputs(net, X):
    if X.shape[-1] != net._handle.n_inputs:
        raise ValueError("X must have net.sizes[0] values in each row")


@register_jitable(forceinline=True)
def check_memory(has_run):
    if not has_run:
        raise MemoryError("no memory for the network's layers")


@register_jitable(forceinline=True)
def stride(array, axis):
    return array.strides[axis] // array.itemsize


@overload_attribute(NetworkType, "params")
def own_params(net):
    return lambda net: vector_of(net, net._handle.params, net._handle.n_params)


@overload_attribute(NetworkType, "sizes")
def sizes(net):
    return lambda net: vector_of(net, net._handle.sizes, net._handle.n_sizes)


@overload_method(NetworkType, "forward", **INLINE)
def forward(net, X, params=None, out=None):
    x_axes = axes(X, "X", (1, 2, 3))
    member_axes = 0 if is_none(params) else axes(params, "params", (1, 2)) - 1
    if x_axes == 3 and not member_axes:
        raise TypingError("rows for each member need members x parameters as params")
    forward_one, forward_many = entry("forward_one", net.real), entry("forward_many", net.real)
    real = as_dtype(net.real)

    def one_row(net, X, params=None, out=None):
        check_inputs(net, X)
        x, result = readable(net, X), result_array(net, (net._handle.n_outputs,), out)
        has_run = forward_one(
            net._handle,
            checked_params(net, params),
            x,
            stride(x, 0),
            x.itemsize,
            result,
            stride(result, 0),
            result.itemsize,
        )
        check_memory(has_run)
        return result

    if member_axes:
        members_of = register_jitable(lambda params: params.shape[:1])
    else:
        members_of = register_jitable(lambda params: ())
    writes_in_place = is_none(out) or getattr(out, "dtype", None) == net.real

    def many_rows(net, X, params=None, out=None):
        check_inputs(net, X)
        x, member_shape = readable(net, X), members_of(params)
        members, rows = (*member_shape, 1)[0], (1, *x.shape)[-2]
        if x_axes == 3 and len(x) != members:
            raise ValueError("X must have rows for each member of params")
        shape = (*member_shape, *x.shape[-2:-1], net._handle.n_outputs)
        result = result_array(net, shape, out)
        strides = (0, 0, *x.strides)[-3:]
        arguments = (
            strides[0] // x.itemsize,
            rows,
            strides[1] // x.itemsize,
            stride(x, -1),
            x.itemsize,
        )
        values = checked_params(net, params)
        if writes_in_place and result.flags.c_contiguous:
            check_memory(forward_many(net._handle, values, members, x, *arguments, result))
        else:
            own = np.empty(shape, real)
            check_memory(forward_many(net._handle, values, members, x, *arguments, own))
            result[...] = own
        return result

    return one_row if x_axes == 1 and not member_axes else many_rows


@overload_method(NetworkType, "jacobian")
def jacobian(net, X):
    axes(X, "X", (1, 2))
    write_jacobian, real = entry("jacobian", net.real), as_dtype(net.real)

    def differentiate(net, X):
        check_inputs(net, X)
        x, handle = readable(net, X), net._handle
        result = np.empty((*x.shape[:-1], handle.n_outputs, handle.n_inputs), real)
        rows, row_stride = (1, *x.shape)[-2], (0, *x.strides)[-2] // x.itemsize
        check_memory(write_jacobian(handle, x, rows, row_stride, stride(x, -1), x.itemsize, result))
        return result

    return differentiate
