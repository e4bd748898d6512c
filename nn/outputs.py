"""The outputs of a network for rows of X."""

from typing import Any

import numpy as np

from numbann import inputs
from numbann.columns import Columns
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array

MOST_LAYOUTS = 64  # that a backend remembers


def outputs(backend: Backend, params: Array, X: Any, columns: Columns | None) -> Array:
    """`params` is the network's own vector. A 1-D X is one row, and gives a 1-D result."""
    if type(X) is np.ndarray:
        layout = X.shape, X.strides, X.dtype
        if (forward := backend.checked_forwards.get(layout)) is not None:
            return forward(params, X, None)
        if backend.takes_as_it_is(X):
            if len(backend.checked_forwards) >= MOST_LAYOUTS:
                backend.checked_forwards.clear()
            forward = backend.checked_forwards[layout] = backend.prepare_forward(params, X)
            return forward(params, X, None)
    X, single = inputs.rows_or_row(X if columns is None else columns.select(X), backend)
    result = backend.forward(params, X)
    return result[0] if single else result
