"""Turns the arrays that people have into operands. Kernels use raw pointers and check no shapes."""

import math
from collections.abc import Callable
from numbers import Complex, Real
from typing import Any

import numpy as np

from numbann.checks import frames
from numbann.checks.frames import NUMERIC, Columns
from numbann.kernels.interface import Backend, NonFiniteError
from numbann.kernels.model import Array, allocate
from numbann.kernels.operands import MAX_ROWS, Data, Matrix, Sparse

SMALL = 2**20  # values that always fit in memory


def from_objects(array: Array, name: str) -> Array:
    for kind in set(map(type, array.flat)):
        if issubclass(kind, str | bytes):
            raise TypeError(f"{name} contains text; it must be numeric")
        if issubclass(kind, np.datetime64 | np.timedelta64):  # which NumPy would cast, NaT too
            raise TypeError(f"{name} contains a time or a missing one (NaT); it must be numeric")
        if issubclass(kind, Complex) and not issubclass(kind, Real):
            raise TypeError(f"{name} contains complex values; it must be real")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} contains a missing value or a non-number: {error}") from None


def is_table(X: Any) -> bool:
    """Whether X is a host matrix, within the limit, whose rows can be sliced."""
    sliceable = isinstance(X, np.ndarray) or frames.is_pandas(X)
    return sliceable and X.ndim == 2 and len(X) <= MAX_ROWS


def own_view(value: Any) -> Any:
    """A view of an ndarray, whose checked shape and dtype a callback then cannot change."""
    return value.view() if type(value) is np.ndarray else value


def is_masked(value: Any) -> bool:
    """Whether an array, or any in a list of rows, has a masked entry."""
    if isinstance(value, list | tuple):
        has_rows = len(value) > 0 and not isinstance(value[0], float | int)
        kinds = map(type, value) if has_rows else ()
        return np.ma.MaskedArray in kinds and any(map(np.ma.is_masked, value))
    return isinstance(value, np.ndarray) and bool(np.ma.is_masked(value))


def numeric(value: Any, name: str) -> Array:
    """An array of real numbers, of any dtype and layout."""
    if type(value) is not np.ndarray:
        value = frames.values_of(value, name)
    if type(value) is np.ndarray and value.dtype.kind in NUMERIC:
        return value
    if hasattr(type(value), "tocsr"):  # targets or one row: a sparse X never comes here
        value = value.toarray()
    elif is_masked(value):
        raise ValueError(f"{name} contains masked (missing) values")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "O":
        return from_objects(array, name)
    if array.dtype.kind not in NUMERIC:
        what = "text" if array.dtype.kind in "SUT" else f"{array.dtype} values"
        raise TypeError(f"{name} contains {what}; it must be real numbers")
    return array


def cast(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """A C-ordered array of the dtype, copied only if it has to be. Overflow gives infinity."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    if array.dtype.kind != "f" and array.size < SMALL:
        return array.astype(dtype, "C")
    copy = allocate(array.shape, dtype, name)
    with np.errstate(over="ignore"):
        copy[...] = array
    return copy


def finite(value: Any, dtype: np.dtype[Any], name: str, shape: tuple[int, ...]) -> Array:
    array = numeric(value, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    array = cast(array, dtype, name)
    if not np.isfinite(array).all():
        raise NonFiniteError.of(name, dtype)
    return array


def check_shape(shape: tuple[int, ...], columns: int, name: str, of: str) -> None:
    if len(shape) != 2 or shape[1] != columns:
        raise ValueError(f"{name} must have shape (rows, {columns}) for {of}, not {tuple(shape)}")
    if shape[0] == 0:
        raise ValueError(f"{name} has no rows")
    if shape[0] > MAX_ROWS:
        raise ValueError(f"{name} has {shape[0]:,} rows; the limit is {MAX_ROWS:,}")


def compressed(X: Any, dtype: np.dtype[Any], name: str) -> Sparse:
    X = X.tocsr()
    starts, count = np.ascontiguousarray(X.indptr, np.int64), min(len(X.indices), len(X.data))
    if (
        len(starts) != X.shape[0] + 1
        or (np.diff(starts, prepend=0, append=count) < 0).any()
        or (count and not 0 <= X.indices.min() <= X.indices.max() < X.shape[1])
    ):
        raise ValueError(f"{name} is a sparse matrix with indices outside its shape")
    values = cast(numeric(X.data, name), dtype, name)
    return Sparse(values, np.ascontiguousarray(X.indices, np.int32), starts, X.shape)


def features(X: Any, backend: Backend, name: str = "X", *, once: bool = False) -> Matrix:
    """X as an operand, its values unchecked. With `once`, not for training."""
    if once and type(X) is np.ndarray and X.ndim == 2 and backend.takes_as_it_is(X):
        return X
    model = backend.model
    columns, of = model.sizes[0], "this network"
    if type(X) is not np.ndarray or X.dtype.kind not in NUMERIC:
        if hasattr(type(X), "tocsr"):
            check_shape(X.shape, columns, name, of)
            return compressed(X, model.dtype, name)
        if (borrowed := backend.borrow(X, name)) is not None:
            check_shape(borrowed.shape, columns, name, of)
            return borrowed
        X = numeric(X, name)
    check_shape(X.shape, columns, name, of)
    return X if once and backend.takes_as_it_is(X) else cast(X, model.dtype, name)


def rows_or_row(X: Any, backend: Backend) -> tuple[Matrix, bool]:
    """X for `forward`, and whether it was a single 1-D row."""
    if isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1:
        X = X if type(X) is np.ndarray else numeric(X, "X")
        if X.shape == backend.model.sizes[:1]:
            return features(X[None], backend, once=True), True
    return features(X, backend, once=True), False


def candidate_matrix(candidates: Any, backend: Backend) -> Matrix:
    """Values that are not finite stay: such a candidate is scored, and cannot win."""
    if type(candidates) is not np.ndarray and frames.has_missing(candidates):
        raise frames.missing("candidates")
    model, borrowed = backend.model, backend.borrow(candidates, "candidates")
    matrix = numeric(candidates, "candidates") if borrowed is None else borrowed
    check_shape(matrix.shape, model.n_params, "candidates", "this network's parameters")
    return cast(matrix, model.dtype, "candidates") if borrowed is None else borrowed


def targets(y: Any, backend: Backend, rows: int, name: str) -> Array:
    if y is None:
        raise TypeError(f"{name} is required")
    model = backend.model
    given, columns = numeric(y, name), model.target_columns
    shape = given.shape
    if (columns > 1 or shape != (rows,)) and shape != (rows, columns):
        wanted = f"({rows},)" if columns == 1 else f"({rows}, {columns})"
        what = "a class index" if model.output == "softmax" else "a target for each output"
        raise ValueError(
            f"{name} must have shape {wanted}, {what} for each row of X, not {given.shape}"
        )
    values = cast(given, model.dtype, name)
    low, high = backend.extremes(values)
    if not -math.inf < low <= high < math.inf:
        raise NonFiniteError.of(name, model.dtype)
    least, most, are_classes = model.head.targets
    if are_classes:
        most = model.sizes[-1] - 1
        if given.dtype.kind == "f" and (given != np.floor(given)).any():
            raise ValueError(
                f"{name} contains a fractional label; labels must be whole class indices"
            )
    if low < least or high > most:
        what = "label" if model.classifies else "negative target" if low < 0 else "target"
        raise ValueError(
            f"{name} contains the {what} {low if low < least else high:.8g}, which is out of the "
            f"range {least} to {most} of this {model.output} output under the {model.loss} loss"
        )
    return values.reshape(rows, columns)


def row_weights(sample_weight: Any, rows: int, name: str = "sample_weight") -> Array:
    """Weights in float64, not all of them 0."""
    weight = finite(sample_weight, np.dtype(np.float64), name, (rows,))
    if weight.min() < 0:
        raise ValueError(f"{name} contains a negative weight, {weight.min():g}")
    if not weight.any():
        raise ValueError(f"{name} is zero for every row; at least one weight must be non-zero")
    return weight


def rescaled(weight: Array, dtype: np.dtype[Any]) -> Array:
    """Only the ratios of weights matter, so bring the largest to 1, far from the dtype's limits."""
    return np.asarray(np.divide(weight, weight.max(), out=np.empty(len(weight), dtype)))


Targets = Callable[[Any, Backend, int, str], Array]  # as `targets`


def dataset(
    backend: Backend,
    X: Any,
    y: Any,
    sample_weight: Any,
    prefix: str = "",
    *,
    once: bool = False,
    read_targets: Targets = targets,
) -> Data:
    X = features(X, backend, f"{prefix}X", once=once)
    model, rows = backend.model, X.shape[0]
    y = read_targets(y, backend, rows, f"{prefix}y")
    if sample_weight is None:
        return Data(X, y)
    weight = row_weights(sample_weight, rows, f"{prefix}sample_weight")
    return Data(X, y, rescaled(weight, model.dtype))


def training_set(
    backend: Backend,
    X: Any,
    y: Any,
    sample_weight: Any,
    prefix: str = "",
    read_targets: Targets = targets,
) -> Data:
    """A dataset whose X is known to be finite before any parameter changes."""
    data = backend.place(
        dataset(backend, own_view(X), y, sample_weight, prefix, read_targets=read_targets)
    )
    if not backend.all_finite(data.X):
        raise NonFiniteError.of(f"{prefix}X", backend.model.dtype)
    return data


def validation_set(
    backend: Backend, parts: Any, columns: Columns | None, read_targets: Targets
) -> Data:
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
        raise TypeError("validation must be (X, y) or (X, y, sample_weight)")
    X, y, weight = (*parts, None)[:3]
    if columns is not None:
        X = columns.select(X, "validation X")
    return training_set(backend, X, y, weight, "validation ", read_targets)
