"""The outputs of a network, or of a population of its shape, and their derivatives."""

import math
from typing import Any

import numpy as np

from numbann.checks import arrays
from numbann.checks.frames import Columns
from numbann.kernels.interface import Backend, Forward, NonFiniteError
from numbann.kernels.model import Array
from numbann.kernels.operands import Matrix

MOST_LAYOUTS = 64  # that a backend remembers


def remember(backend: Backend, layout: Any, params: Array, X: Array) -> Forward:
    if len(backend.checked_forwards) >= MOST_LAYOUTS:
        backend.checked_forwards.clear()
    forward = backend.checked_forwards[layout] = backend.prepare_forward(params, X)
    return forward


def rows_or_row(backend: Backend, X: Any, columns: Columns | None) -> tuple[Matrix, bool]:
    return arrays.rows_or_row(X if columns is None else columns.select(X), backend)


def outputs(backend: Backend, params: Array, X: Any, columns: Columns | None) -> Array:
    """`params` is the network's own vector. A 1-D X is one row, and gives a 1-D result."""
    if type(X) is np.ndarray:
        layout = X.shape, X.strides, X.dtype
        if (forward := backend.checked_forwards.get(layout)) is not None:
            return forward(params, X, None)
        if X.ndim <= 2 and backend.takes_as_it_is(X):
            return remember(backend, layout, params, X)(params, X, None)
    X, single = rows_or_row(backend, X, columns)
    result = backend.forward(params, X)
    return result[0] if single else result


def members_of(params: Any, backend: Backend) -> Array:
    """One parameter vector, or a row for each member. Values that are not finite stay."""
    size, given = backend.model.n_params, arrays.numeric(params, "params")
    if given.shape[-1:] != (size,) or given.ndim > 2 or not given.size:
        raise ValueError(
            f"params must have shape ({size},) or (members, {size}), not {given.shape}"
        )
    return arrays.cast(given, backend.model.dtype, "params")


def own_rows(X: Array, params: Array, backend: Backend) -> Array:
    """Members x rows x inputs."""
    if params.ndim == 1:
        raise ValueError(
            f"X has shape {X.shape}: rows for each member need members x parameters as params"
        )
    if (len(X), X.shape[2]) != (len(params), backend.model.sizes[0]):
        wanted = f"({len(params)}, rows, {backend.model.sizes[0]})"
        raise ValueError(f"X must have shape {wanted} for these members, not {X.shape}")
    arrays.check_shape(X.shape[1:], X.shape[2], "X", "this network")
    return X if backend.takes_as_it_is(X) else arrays.cast(X, backend.model.dtype, "X")


def check_out(out: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray) or out.dtype.kind != "f":
        raise TypeError("out must be a NumPy array of floats")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")


def takes_outputs(out: Array, params: Array, X: Array) -> bool:
    """Whether a kernel can write straight into a checked `out`."""
    is_apart = not (np.may_share_memory(out, X) or np.may_share_memory(out, params))
    return is_apart and out.dtype == params.dtype and out.flags.c_contiguous


def member_outputs(
    backend: Backend, params: Any, X: Any, columns: Columns | None, out: Any
) -> Array:
    """As `outputs`, for any `params`, and into `out` unless that is None."""
    layout = forward = None
    if type(X) is np.ndarray and type(params) is np.ndarray:
        layout = X.shape, X.strides, X.dtype, params.shape, params.strides, params.dtype
        forward = backend.checked_forwards.get(layout)
    single = False
    if forward is None:
        given, params = (params, X), members_of(params, backend)
        if isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 3:
            X = arrays.numeric(X if columns is None else columns.select(X), "X")
        if type(X) is np.ndarray and X.ndim == 3:
            X = own_rows(X, params, backend)
        elif type(X) is not np.ndarray or not backend.takes_as_it_is(X):
            X, single = rows_or_row(backend, X, columns)
        unchanged = layout is not None and params is given[0] and X is given[1]
        forward = remember(backend, layout, params, X) if unchanged else backend.forward

    if out is not None:
        check_out(out, backend.model.output_shape(params.shape, X.shape[single:]))
        if type(X) is np.ndarray and not single and takes_outputs(out, params, X):
            return forward(params, X, out)
    result = forward(params, X, None)
    result = result[..., 0, :] if single else result
    if out is None:
        return result
    out[...] = result
    return out  # type: ignore[no-any-return]


def dense_rows(backend: Backend, X: Any, columns: Columns | None) -> tuple[Matrix, bool]:
    """A derivative by the inputs is dense, so a sparse X may as well be."""
    return rows_or_row(backend, X.toarray() if hasattr(type(X), "tocsr") else X, columns)


def one_vector(params: Any, backend: Backend) -> Array:
    given, wanted = arrays.numeric(params, "params"), (backend.model.n_params,)
    if given.shape != wanted:
        raise ValueError(f"params must have shape {wanted}, not {given.shape}")
    return members_of(given, backend)


def jacobian(backend: Backend, params: Array, X: Any, columns: Columns | None, out: Any) -> Array:
    if type(X) is np.ndarray and X.ndim <= 2 and backend.takes_as_it_is(X):
        result = backend.jacobian(params, X)
    else:
        X, single = dense_rows(backend, X, columns)
        result = backend.jacobian(params, X)[0 if single else ...]
    if out is None:
        return result
    check_out(out, result.shape)
    out[...] = result
    return out  # type: ignore[no-any-return]


def backward(
    backend: Backend, params: Array, X: Any, columns: Columns | None, d_outputs: Any, out: Any
) -> tuple[Array, Array]:
    X, single = dense_rows(backend, X, columns)
    shape, given = (X.shape[0], backend.model.sizes[-1]), arrays.numeric(d_outputs, "d_outputs")
    wanted = shape[single:]
    if given.shape != wanted and (*given.shape, 1) != wanted:
        raise ValueError(f"d_outputs must have the outputs' shape {wanted}, not {given.shape}")
    given = arrays.cast(given, params.dtype, "d_outputs").reshape(shape)
    if not all(map(math.isfinite, backend.extremes(given))):
        raise NonFiniteError.of("d_outputs", params.dtype)
    gradient, d_inputs = backend.backward(params, X, given)
    result = gradient, d_inputs[0] if single else d_inputs
    if out is None:
        return result
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be a pair of arrays, shaped as params and X")
    for part, values in zip(out, result, strict=True):  # both, before either is written
        check_out(part, values.shape)
    out[0][...], out[1][...] = result
    return out[0], out[1]
