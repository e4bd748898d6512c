"""Checks the arguments of `fit` that have one value for each row."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from numbann.checks.frames import (
    ONLY_AS_OBJECTS,
    dtype_name,
    is_arrow_table,
    is_frame,
    labels_of,
    objects_of,
)
from numbann.kernels.model import Array
from numbann.tabular.messages import warn


def as_vector(given: Any) -> Array:
    if is_arrow_table(given) and given.num_columns == 1:
        return as_vector(given[0])[:, None]
    is_misread = dtype_name(given).startswith(ONLY_AS_OBJECTS)
    vector = np.asarray(objects_of(given) if is_misread else given)
    if vector.dtype.kind in "US" and not isinstance(given, np.ndarray):
        return np.array(given, object)  # or a NaN among text would become "nan"
    return vector


def refuse_missing(given: Any, vector: Array, title: str) -> None:
    missing = pd.isna(vector)
    if vector.dtype.kind == "f":
        missing |= np.isinf(vector)
    if isinstance(given, np.ma.MaskedArray):
        missing |= np.ma.getmaskarray(given).ravel()
    if missing.any():
        raise ValueError(
            f"{title} is missing (NaN) or infinity in {missing.sum():,} of its rows, "
            f"first at position {missing.argmax():,}. Drop those rows or fill them in."
        )


def target_vector(y: Any, count: int, suffix: str = "") -> Array:
    """One value for each row, none of them missing. `suffix` ends the names of X and y."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    names = labels_of(y) if is_frame(y) else [getattr(y, "name", None)]
    title = f"y{suffix} ({names[0]!r})" if names and names[0] else f"y{suffix}"
    vector = as_vector(y)
    if vector.shape == (count, 1):
        warn(
            "A column-vector y was passed when a 1d array was expected. It is read as one.",
            DataConversionWarning,
        )
        vector = vector[:, 0]
    if vector.ndim == 2 and len(vector) == count:
        raise ValueError(
            f"y{suffix} has {vector.shape[1]} columns, and a tabular model predicts one target. "
            "For several, wrap it in scikit-learn's MultiOutputRegressor or MultiOutputClassifier."
        )
    if vector.shape != (count,):
        raise ValueError(
            f"{title} must be a 1d array with one value for each of the {count:,} rows of "
            f"X{suffix}, but has the shape {vector.shape}"
        )
    if vector.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    refuse_missing(y, vector, f"The target {title}")
    return vector


def group_indices(groups: Any, count: int, counted: Array) -> Array:
    """The group of each of the `counted` rows, as an index that does not depend on their order."""
    vector = as_vector(groups)
    if vector.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"groups must have one label for each of the {count:,} rows of X, such as "
            f"X['patient'], but has the shape {vector.shape}"
        )
    refuse_missing(groups, vector.ravel(), "groups")
    indices, labels = pd.factorize(vector.ravel()[counted], sort=True)
    if len(labels) < 2:
        raise ValueError("groups has only 1 group, and leaving one out takes at least 2")
    return np.asarray(indices)
