"""Lists of views into a parameter vector."""

from collections.abc import Iterable
from typing import Any, SupportsIndex

from numbann import inputs
from numbann.arguments import entries
from numbann.kernels.model import Array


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
            inputs.finite(new, view.dtype, self.name, view.shape).copy()
            for view, new in zip(views, values, strict=True)
        ]
        for view, new in zip(views, checked, strict=True):
            view[...] = new

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
