"""A network's parameters: the vector that the kernels read, and the views that users get."""

from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np

from numbann.checks import arrays
from numbann.checks.arguments import entries
from numbann.kernels.model import Array, Model, aligned_empty

DRAWN_AT_ONCE = 2**13  # values, so that the temporary arrays stay in cache


def randomise(bounds: Array, generator: np.random.Generator) -> None:
    """Multiply each by `generator.uniform(-1, 1)`. That call and a mixed product start slowly."""
    for start in range(0, len(bounds), DRAWN_AT_ONCE):
        part = bounds[start : start + DRAWN_AT_ONCE]
        part[:] = (2.0 * generator.random(len(part)) - 1.0) * part.astype(np.float64)


class ParameterVector:
    """Anyone who holds an ndarray can set its shape, strides and dtype, and kernels trust those.

    So `buffer` never leaves the package. It is never replaced, so its address never changes.
    """

    def __init__(self, model: Model, values: Array | float) -> None:
        self.buffer = aligned_empty(model.n_params, model.dtype)
        self.buffer[:] = values
        self._view = self.buffer.view()

    @property
    def view(self) -> Array:
        """The same array every time, unless a user has changed its layout."""
        view, buffer = self._view, self.buffer
        if (view.shape, view.strides, view.dtype) != (buffer.shape, buffer.strides, buffer.dtype):
            self._view = buffer.view()
            self._view.flags.writeable = view.flags.writeable
        return self._view

    def for_writing(self) -> Array:
        """`buffer`, unless a user has made the view read-only."""
        if not self._view.flags.writeable:
            raise ValueError(
                "params is read-only. Set params.flags.writeable = True, or change a copy of the "
                "network."
            )
        return self.buffer


class Views(list[Array]):
    """Assigning to an item writes into the array that is there, so the model sees it."""

    def __init__(self, arrays: Iterable[Array], name: str) -> None:
        super().__init__(arrays)
        self.name = name

    def __setitem__(self, index: SupportsIndex | slice, value: Any) -> None:
        views, values = (
            (self[index], value) if isinstance(index, slice) else ([self[index]], [value])
        )
        if (values := entries(values, len(views))) is None or len(values) != len(views):
            raise ValueError(f"{self.name} needs {len(views)} arrays, one for each layer assigned")
        # Copies, all checked before the first is written: a new array may be a view of an old one.
        checked = [
            arrays.finite(new, view.dtype, self.name, view.shape).copy()
            for view, new in zip(views, values, strict=True)
        ]
        for view, new in zip(views, checked, strict=True):
            view[...] = new

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
