"""A user's loss function, as the training engine calls it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbann.checks import arrays
from numbann.kernels.cost import nonzeros_per_row, row_cost
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array
from numbann.kernels.operands import Data, row_range
from numbann.progress import FIRST_SLICE

MOST_OUTPUTS = 2**20  # of validation rows, in one call of the function

# (outputs, y) -> (each row's loss, that loss's gradient at the row's outputs)
Function = Callable[[Array, Array], tuple[Any, Any]]


def own_targets(y: Any, backend: Backend, rows: int, name: str) -> Array:
    """Any numbers with an entry for each row, NaN included. They keep their dtype and shape."""
    if y is None:
        raise TypeError(f"{name} is required")
    values = arrays.numeric(y, name)
    if values.shape[:1] != (rows,):
        raise ValueError(f"{name} must have {rows} rows, as X has, not the shape {values.shape}")
    # In any other order than C's, `take` would copy all of it for each batch.
    return arrays.cast(values.view(), values.dtype, name)


class CheckedLoss(NamedTuple):
    """A `kernels.run.LossFunction`. The function may write into its arguments, or keep them."""

    function: Function
    backend: Backend
    params: Array
    training: Data
    validation: Data | None

    def call(self, outputs: Array, y: Array, weight: Array | None) -> tuple[float, Array]:
        shape = outputs.shape
        result = self.function(outputs, y)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                "loss must return a pair: the loss of each row, and its gradient at the outputs"
            )
        losses, d_outputs = (arrays.numeric(part, "the result of loss") for part in result)
        if losses.shape != shape[:1] and losses.shape != (shape[0], 1):
            raise ValueError(
                f"loss must return one loss for each row, of shape {shape[:1]}, not "
                f"{losses.shape}. It got outputs of shape {shape} and y of shape {y.shape}."
            )
        if d_outputs.shape != shape and (*d_outputs.shape, 1) != shape:
            raise ValueError(
                f"loss must return a gradient of the outputs' shape {shape}, not "
                f"{d_outputs.shape}. It got y of shape {y.shape}."
            )
        if weight is not None:  # a row of no weight has no effect, even if its loss is not finite
            losses = np.where(weight > 0, losses.ravel(), 0) * weight
        d_outputs = arrays.cast(d_outputs, self.params.dtype, "the gradient").reshape(shape)
        return float(np.add.reduce(losses, None, np.float64)), d_outputs

    def of_batch(self, outputs: Array, rows: Array | slice) -> tuple[float, Array]:
        _, y, weight, _ = self.training
        y = y[rows].copy() if isinstance(rows, slice) else y.take(rows, axis=0)
        return self.call(outputs, y, None if weight is None else weight[rows])

    def of_validation(self) -> float:
        """In chunks, between which Python sees Ctrl-C. Their size depends only on the shape."""
        if self.validation is None:
            return np.nan
        (X, y, weight, _), model, total = self.validation, self.backend.model, 0.0
        in_a_slice = int(FIRST_SLICE / row_cost(model.layers, nonzeros_per_row(X)))
        size = max(1, min(in_a_slice, MOST_OUTPUTS // model.sizes[-1]))
        for first in range(0, len(y), size):
            rows = slice(first, first + size)
            outputs = self.backend.forward(self.params, row_range(X, rows))
            total += self.call(outputs, y[rows].copy(), None if weight is None else weight[rows])[0]
        return total
