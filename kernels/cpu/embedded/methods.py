"""A network's methods inside `@njit`: they describe their arrays to an entry.

The functions under `@overload` run at compile time, on types, and return the code for those types.
Their arguments have no annotations, since Numba compares them with that code's.
"""
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, overload, overload_attribute, overload_method
from numba.np.numpy_support import as_dtype

from numbann.kernels.cpu.embedded import entries
from numbann.kernels.cpu.embedded.network_type import NetworkType, new_vector, vector_of
from numbann.kernels.cpu.vector.simd import INDEX

ATTRIBUTES = "forward", "backward", "jacobian", "params", "sizes"
FLOATS = types.float32, types.float64
REALS = types.Float | types.Integer | types.Boolean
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
    if not isinstance(kind.dtype, REALS):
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


@intrinsic
def as_array(_, net, numbers):
    """An array as it is, and a number or a tuple of them as a row on the caller's stack."""
    if not isinstance(numbers, types.BaseTuple | types.Number):
        return numbers(net, numbers), lambda context, code, _, values: impl_ret_borrowed(
            context, code, numbers, values[1]
        )
    kinds, row = numbers if isinstance(numbers, types.BaseTuple) else [numbers], net.real[::1]
    if not all(isinstance(kind, REALS) for kind in kinds):
        raise TypingError(f"a tuple must have real numbers to be a row, not {numbers}")

    def emit(context, code, signature, arguments):
        values = cgutils.unpack_tuple(code, arguments[1]) if kinds is numbers else arguments[1:]
        data = cgutils.alloca_once(code, context.get_data_type(net.real), len(kinds))
        for index, (value, kind) in enumerate(zip(values, kinds, strict=True)):
            code.store(context.cast(code, value, kind, net.real), code.gep(data, [INDEX(index)]))
        return new_vector(context, code, row, data, INDEX(len(kinds)), None)

    return row(net, numbers), emit


def described(array):
    """The fields of an `Operand`."""


@overload(described, **INLINE)
def overload_described(array):
    def fields(array):
        return array, array.itemsize, *(1, 1, *array.shape)[-3:], *(0, 0, *array.strides)[-3:]

    return fields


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
        result, status = try_forward(net, as_array(net, X), params, out)
        raise_error(status)
        return result

    return call


@overload_method(NetworkType, "jacobian", inline="always")
def jacobian(net, X, params=None, out=None):
    def call(net, X, params=None, out=None):
        result, status = try_jacobian(net, as_array(net, X), params, out)
        raise_error(status)
        return result

    return call


@overload_method(NetworkType, "backward", inline="always")
def backward(net, X, d_outputs, params=None, out=None):
    def call(net, X, d_outputs, params=None, out=None):
        result, status = try_backward(net, as_array(net, X), as_array(net, d_outputs), params, out)
        raise_error(status)
        return result

    return call


@infer_getattr
class OtherAttributes(AttributeTemplate):  # type: ignore[misc]
    key = NetworkType

    def generic_resolve(self, kind, name):
        if name not in (*ATTRIBUTES, "_handle"):
            raise TypingError(
                f"Inside @njit, a Network has no {name!r}. It has {', '.join(ATTRIBUTES)}."
            )


def has_axes(out: Any, count: int) -> bool:
    """Whether `out` is None, or has as many axes as the result."""
    if is_none(out):
        return True
    if not (isinstance(out, types.Array) and out.dtype in FLOATS and out.mutable):
        raise TypingError(f"out must be a writable array of float32 or float64, not {out}")
    return bool(out.ndim == count)


def try_forward(net, X, params, out):
    """The result and the entry's status, here and below."""


@overload(try_forward, **INLINE)
def overload_try_forward(net, X, params, out):
    x_axes = axes(X, "X", (1, 2, 3))
    member_axes = 0 if is_none(params) else axes(params, "params", (1, 2)) - 1
    if x_axes == 3 and not member_axes:
        raise TypingError("rows for each member need members x parameters as params")
    if not has_axes(out, member_axes + min(x_axes, 2)):
        return lambda net, X, params, out: (out, entries.WRONG_OUT)
    forward_one, forward_many = entry("forward_one", net.real), entry("forward_many", net.real)

    def one_row(net, X, params, out):
        handle, x, values = net._handle, readable(net, X), conformed(net, params)
        result = result_array(net, (handle.n_outputs,), out)
        status = forward_one(
            handle, values, shape_of(params)[0],
            x, len(x), x.strides[0], x.itemsize,
            result, len(result), result.strides[0], result.itemsize,
        )  # fmt: skip
        return result, status

    def many_rows(net, X, params, out):
        handle, x, values = net._handle, readable(net, X), conformed(net, params)
        members, n_params = (1, *shape_of(params))[-2:]
        shape = (*shape_of(params)[:-1], *x.shape[-2:-1], handle.n_outputs)
        result, x_fits = result_array(net, shape, out), x_axes < 3 or len(x) == members
        status = forward_many(
            handle, values, n_params, members,
            described(x), x_fits, described(result), result.shape == shape,
        )  # fmt: skip
        return result, status

    return many_rows if x_axes > 1 or member_axes else one_row


def try_jacobian(net, X, params, out):
    pass


@overload(try_jacobian, **INLINE)
def overload_try_jacobian(net, X, params, out):
    if not is_none(params):
        axes(params, "params", (1,))
    if not has_axes(out, axes(X, "X", (1, 2)) + 1):
        return lambda net, X, params, out: (out, entries.WRONG_OUT)
    write_jacobian = entry("jacobian", net.real)

    def call(net, X, params, out):
        handle, x, values = net._handle, readable(net, X), conformed(net, params)
        shape = (*x.shape[:-1], handle.n_outputs, handle.n_inputs)
        result = result_array(net, shape, out)
        status = write_jacobian(
            handle, values, shape_of(params)[0],
            described(x), described(result), result.shape == shape,
        )  # fmt: skip
        return result, status

    return call


def result_pair(net, X, out):
    """`out`, or if that is None new arrays for the gradients at the parameters and at X."""


@overload(result_pair, **INLINE)
def overload_result_pair(net, X, out):
    real = as_dtype(net.real)
    if is_none(out):
        return lambda net, X, out: (np.empty(net._handle.n_params, real), np.empty(X.shape, real))
    return lambda net, X, out: out


def try_backward(net, X, d_outputs, params, out):
    pass


@overload(try_backward, **INLINE)
def overload_try_backward(net, X, d_outputs, params, out):
    x_axes, d_axes = axes(X, "X", (1, 2)), axes(d_outputs, "d_outputs", (1, 2))
    if not is_none(params):
        axes(params, "params", (1,))
    if not is_none(out):
        if not isinstance(out, types.BaseTuple) or len(out) != 2 or any(map(is_none, out)):
            raise TypingError(f"out must be a pair of arrays, shaped as params and X, not {out}")
        if not (has_axes(out[0], 1) and has_axes(out[1], x_axes)):
            return lambda net, X, d_outputs, params, out: (out, entries.WRONG_OUT)
    sum_gradient = entry("backward", net.real)

    def call(net, X, d_outputs, params, out):
        handle, values = net._handle, conformed(net, params)
        x, given = readable(net, X), readable(net, d_outputs)
        gradient, d_inputs = result = result_pair(net, x, out)
        out_fits = len(gradient) == handle.n_params and d_inputs.shape == x.shape
        # For a single output, `d_outputs` may lack its last axis.
        rows, outputs = (len(given), 1) if d_axes < x_axes else (1, *given.shape)[-2:]
        wanted = (1, *x.shape)[-2], handle.n_outputs
        status = sum_gradient(
            handle, values, shape_of(params)[0], described(x),
            described(given), d_axes <= x_axes and (rows, outputs) == wanted,
            described(gradient), described(d_inputs), out_fits,
        )  # fmt: skip
        return result, status

    return call
