"""`forward` and `jacobian` as methods inside `@njit`: they describe their arrays to an entry.

The functions under `@overload` run at compile time, on types, and return the code for those types.
Their arguments have no annotations, since Numba compares them with that code's.
"""
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload, overload_attribute, overload_method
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
    if X.dtype in FLOATS:
        return lambda net, X: X
    real = as_dtype(net.real)
    return lambda net, X: X.astype(real)


def in_whole_strides(X):
    """X, or a copy if its strides are no multiples of its itemsize, as a record's field can be."""


@overload(in_whole_strides, **INLINE)
def overload_in_whole_strides(X):
    if X.layout != "A":
        return lambda X: X

    def checked(X):
        remainder = 0
        for stride in X.strides:
            remainder |= stride % X.itemsize
        return X.copy() if remainder else X

    return checked


def conformed(net, params):
    """None, or the parameters in C order and the network's dtype: themselves, or else a copy."""


@overload(conformed, **INLINE)
def overload_conformed(net, params):
    real = as_dtype(net.real)
    if is_none(params):
        return lambda net, params: None
    if params.dtype != net.real:
        return lambda net, params: np.ascontiguousarray(params.astype(real))
    if params.layout != "C":  # as far as its type says
        return lambda net, params: np.ascontiguousarray(params)
    return lambda net, params: params


def shape_of(params):
    """None stands for one vector."""


@overload(shape_of, **INLINE)
def overload_shape_of(params):
    return (lambda params: (0,)) if is_none(params) else (lambda params: params.shape)


def result_array(net, shape, out):
    """`out`, or if that is None a new array."""


@overload(result_array, **INLINE)
def overload_result_array(net, shape, out):
    real = as_dtype(net.real)
    if is_none(out):
        return lambda net, shape, out: np.empty(shape, real)
    return lambda net, shape, out: out


@overload_attribute(NetworkType, "params")
def own_params(net):
    return lambda net: vector_of(net, net._handle.params, net._handle.n_params)


@overload_attribute(NetworkType, "sizes")
def sizes(net):
    return lambda net: vector_of(net, net._handle.sizes, net._handle.n_sizes)


@intrinsic
def raise_error(_, status):
    """Raise the error that an entry has returned, if any."""

    def emit(context, code, signature, arguments):
        for key, error in entries.ERRORS.items():
            with code.if_then(code.icmp_signed("==", arguments[0], INDEX(key)), likely=False):
                context.call_conv.return_user_exc(code, type(error), error.args)
        return context.get_dummy_value()

    return types.void(types.int64), emit


@overload_method(NetworkType, "forward", inline="always")
def forward(net, X, params=None, out=None):
    """Numba drops its reference counts, which cost more than a small network does, only if errors
    are raised in the user's own function. And a `raise` statement there would make a prange serial.
    """

    def call(net, X, params=None, out=None):
        result, status = try_forward(net, X, params, out)
        raise_error(status)
        return result

    return call


def try_forward(net, X, params, out):
    """The result, and the entry's status."""


@overload(try_forward, **INLINE)
def overload_try_forward(net, X, params, out):
    x_axes = axes(X, "X", (1, 2, 3))
    member_axes = 0 if is_none(params) else axes(params, "params", (1, 2)) - 1
    if x_axes == 3 and not member_axes:
        raise TypingError("rows for each member need members x parameters as params")
    if not is_none(out):
        if not (isinstance(out, types.Array) and out.dtype in FLOATS and out.mutable):
            raise TypingError(f"out must be a writable array of float32 or float64, not {out}")
        if out.ndim != member_axes + min(x_axes, 2):
            return lambda net, X, params, out: (out, entries.WRONG_OUT)
    if x_axes == 1 and not member_axes:
        return one_row(net.real)
    is_direct = is_none(out) or (out.dtype == net.real and out.layout == "C")
    return many_rows(net.real, x_axes == 3, is_direct)


def one_row(real: Any) -> Any:
    forward_one = entry("forward_one", real)

    def call(net, X, params, out):
        handle, x, values = net._handle, readable(net, X), conformed(net, params)
        result = result_array(net, (handle.n_outputs,), out)
        status = forward_one(
            handle, values, shape_of(params)[0],
            x, len(x), x.strides[0], x.itemsize,
            result, len(result), result.strides[0], result.itemsize,
        )  # fmt: skip
        return result, status

    return call


def many_rows(real: Any, has_own_rows: bool, is_direct: bool) -> Any:
    """Unless the entry can write directly into `out`, its result is copied there."""
    forward_many, dtype = entry("forward_many", real), as_dtype(real)
    itemsize = dtype.itemsize

    def call(net, X, params, out):
        handle, values = net._handle, conformed(net, params)
        x = in_whole_strides(readable(net, X))
        members, n_params = (1, *shape_of(params))[-2:]
        shape = (*shape_of(params)[:-1], *x.shape[-2:-1], handle.n_outputs)
        result = result_array(net, shape, out)
        rows, inputs = (1, *x.shape)[-2:]
        member_stride, row_stride, column_stride = (0, 0, *x.strides)[-3:]
        x_members, fits = len(x) if has_own_rows else members, result.shape == shape
        sizes = x_members, rows, inputs, member_stride, row_stride, column_stride, x.itemsize
        if is_direct or (result.itemsize == itemsize and result.flags.c_contiguous):
            status = forward_many(handle, values, members, n_params, x, *sizes, result, fits)
        else:
            own = np.empty(shape, dtype)
            status = forward_many(handle, values, members, n_params, x, *sizes, own, fits)
            if status == entries.DONE:
                result[...] = own
        return result, status

    return call


@overload_method(NetworkType, "jacobian")
def jacobian(net, X):
    axes(X, "X", (1, 2))
    write_jacobian, real = entry("jacobian", net.real), as_dtype(net.real)

    def call(net, X):
        handle, x = net._handle, in_whole_strides(readable(net, X))
        result = np.empty((*x.shape[:-1], handle.n_outputs, handle.n_inputs), real)
        sizes = *(1, *x.shape)[-2:], *(0, *x.strides)[-2:], x.itemsize
        raise_error(write_jacobian(handle, x, *sizes, result))
        return result

    return call
