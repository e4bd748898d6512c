"""A network's parameters: the vector that the kernels read, and the view of it that users get."""

from numbann.kernels.model import Array, Model, aligned_empty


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
