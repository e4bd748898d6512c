"""Checks X and y as scikit-learn does, and skips its functions for input that is plain.

They outlast a small prediction or `partial_fit` many times over.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from numbann.checks import arrays, frames
from numbann.kernels.interface import NonFiniteError
from numbann.kernels.model import Array
from numbann.kernels.operands import extremes

FLOATS = np.dtype(np.float64), np.dtype(np.float32)


def float_type(dtype: Any) -> np.dtype[Any]:
    """The dtype of a model for data of this one."""
    return FLOATS[1] if FLOATS[1] == dtype else FLOATS[0]


def is_plain(values: Any, ndim: int, kinds: str) -> bool:
    """Whether validation would leave the values as they are, if they are finite."""
    return (
        type(values) is np.ndarray
        and values.ndim == ndim
        and values.dtype.kind in kinds
        and values.size > 0
    )


def matches(estimator: Any, values: Any, names: list[Any] | None) -> bool:
    """Whether the values are plain, and have the estimator's features under these names."""
    known = getattr(estimator, "feature_names_in_", None)
    return (
        is_plain(values, 2, "f")
        and values.shape[1] == getattr(estimator, "n_features_in_", None)
        and names == (None if known is None else known.tolist())
    )


def features(estimator: Any, X: Any) -> Any:
    """X for a fitted estimator's network, which checks its values as it reads them."""
    values, names = X, None
    if type(X) is not np.ndarray and frames.is_pandas(X) and X.ndim == 2:
        values, names = frames.from_pandas(X), frames.chosen_labels(X)
    if matches(estimator, values, names):
        return values
    return validated(estimator, X, "numeric", reset=False)


def refuse_missing(values: Any, name: str) -> None:
    """Raise for the missing values that scikit-learn would read as numbers, or stumble over."""
    hides_missing = type(values) is np.ndarray and values.dtype.kind in "mMO"
    found = pd.isna(values).any() if hides_missing else frames.has_missing(values)
    if found or arrays.is_masked(values):
        raise frames.missing(name)


def validated(estimator: Any, X: Any, dtype: Any, reset: bool) -> Any:
    refuse_missing(X, "X")
    frames.refuse_times(X, "X")
    return validate_data(
        estimator, X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, reset=reset
    )


def training_features(estimator: Any, X: Any, dtype: Any, reset: bool) -> Any:
    """Finite X, in C order or CSR. With `reset`, it defines the estimator's features."""
    if reset and is_plain(X, 2, "f"):
        estimator.n_features_in_ = X.shape[1]
    elif not matches(estimator, X, None):
        X = validated(estimator, X, FLOATS if dtype is None else dtype, reset)
    if not isinstance(X, np.ndarray):
        check_finite(X.data, "X")
        return X
    X = arrays.cast(X, float_type(X.dtype if dtype is None else dtype), "X")
    check_finite(X, "X")
    return X


def without_pandas(y: Any) -> Any:
    """A Series or a frame as an array, in which nullable integers stay numbers."""
    if is_plain(y, 1, "biufU"):
        return y
    refuse_missing(y, "y")
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1:  # one column of dates may be labels
        frames.refuse_times(y, "y")
        return y.to_numpy(np.float64) if frames.is_pandas(y) else y
    return y.to_numpy() if frames.is_pandas(y) else y


def targets(y: Any, rows: int) -> Any:
    """y as a vector, or as a dense or sparse matrix of several columns."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    y = without_pandas(y)
    if not is_plain(y, 1, "biufU"):
        y = check_array(y, accept_sparse="csr", ensure_2d=False, dtype=None, input_name="y")
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y.toarray() if sparse.issparse(y) else y, warn=True)
    elif y.dtype.kind == "f":
        check_finite(y, "y")
    if y.shape[0] != rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {[rows, y.shape[0]]}")
    return y


def check_finite(values: Array, name: str) -> None:
    if values.size and not all(map(math.isfinite, extremes(values))):
        raise NonFiniteError.of(name, values.dtype)
