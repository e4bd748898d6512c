"""The sums over rows that Levenberg-Marquardt needs, in float64 and a slice of rows at a time."""

from collections.abc import Iterator

import numpy as np

from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.kernels.reference.passes import as_matrix, clear_weightless
from numbann.kernels.reference.train import gather

SLICE_WORK = 2e9  # multiply-adds of J.T @ J, which take a core about 50 ms
FEWEST_RESIDUALS = 1024  # with fewer, adding a slice's matrix to the sum outlasts making it
FEWEST_ROWS, MOST_ROWS = 32, 8192  # enough to fill the SIMD lanes; few enough to copy
SPREAD_ROWS, SPREAD_VALUES = 2048, 2**20


def slice_rows(model: Model) -> int:
    """It depends on the shape alone, and never on the clock: it sets the order of the sums."""
    residuals = max(FEWEST_RESIDUALS, int(SLICE_WORK / (model.n_params**2 / 2)))
    return min(MOST_ROWS, max(FEWEST_ROWS, residuals // model.sizes[-1]))


class LeastSquares:
    """The weighted squared errors of a float64 backend's model, on data of either dtype.

    A residual is one output of one row, less its target. J has the residuals' derivatives by the
    parameters, and W the rows' weights.
    """

    def __init__(self, backend: Backend, data: Data) -> None:
        self.backend, self.data, self.matrix = backend, data, as_matrix(data.X)
        self.slice_rows = slice_rows(backend.model)
        self.whole = self.read(slice(None)) if data.size <= self.slice_rows else None

    def read(self, rows: slice | Array) -> Data:
        """These rows, dense and in float64."""
        X, y, weight = gather(self.data, self.matrix, rows)
        X = clear_weightless(X if isinstance(X, np.ndarray) else X.toarray(), weight)
        weight = None if weight is None else np.asarray(weight, np.float64)
        return Data(np.ascontiguousarray(X, np.float64), np.asarray(y, np.float64), weight)

    def slice_at(self, start: int) -> Data:
        return self.whole or self.read(slice(start, start + self.slice_rows))

    def spread_rows(self) -> Data:
        """Rows from all over the data, few enough to copy."""
        most = min(SPREAD_ROWS, SPREAD_VALUES // self.backend.model.sizes[0])
        count = min(most, self.data.size)
        return self.read(np.arange(count) * self.data.size // count)

    def slices(self) -> Iterator[Data]:
        return map(self.slice_at, range(0, self.data.size, self.slice_rows))

    def count_residuals(self) -> int:
        """Those of rows that have any weight."""
        rows = sum(
            part.size if part.weight is None else int(np.count_nonzero(part.weight))
            for part in self.slices()
        )
        return rows * self.backend.model.sizes[-1]

    def residuals(self, params: Array, part: Data) -> tuple[Array, Array]:
        """r and W r, each rows x outputs."""
        residuals = self.backend.forward(params, part.X) - part.y
        return residuals, residuals if part.weight is None else residuals * part.weight[:, None]

    def squared_errors(self, params: Array) -> Array:
        """The weighted sum for each output."""
        total = np.zeros(self.backend.model.sizes[-1])
        for part in self.slices():
            total += np.einsum("ij,ij->j", *self.residuals(params, part))
        return total

    def of_slice(self, params: Array, origin: Array, part: Data) -> tuple[float, Array]:
        """The loss r.T W r / 2, and J.T W r, with r taken at `params` and J at `origin`.

        Where the two are the same, J.T W r is the loss's gradient.
        """
        residuals, weighted = self.residuals(params, part)
        gradient, _ = self.backend.backward(origin, part.X, weighted)
        return float(np.vdot(residuals, weighted)) / 2, gradient

    def of_all_rows(self, params: Array, origin: Array) -> tuple[float, Array]:
        """The sums of `of_slice`."""
        loss, gradient = 0.0, np.zeros(len(params))
        for part in self.slices():
            part_loss, part_gradient = self.of_slice(params, origin, part)
            loss += part_loss
            gradient += part_gradient
        return loss, gradient
