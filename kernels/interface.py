"""What a backend provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbann.kernels import formulas, primitives
from numbann.kernels.betting import RowSample
from numbann.kernels.model import Array, Model, allocate
from numbann.kernels.operands import Data, Draws, Matrix, Scores, Sparse, extremes
from numbann.kernels.run import Run
from numbann.kernels.steps import Coefficients

adam = primitives.bind(formulas, {"sqrt": np.sqrt}).adam  # on whole arrays


Forward = Callable[[Array, Matrix, Array | None], Array]  # as `Backend.forward`


class BackendUnavailableError(RuntimeError):
    """The backend cannot run on this machine. The message says what to do."""


class NonFiniteError(ValueError):
    """An input holds NaN or infinity."""

    @classmethod
    def of(cls, name: str, dtype: np.dtype) -> "NonFiniteError":
        return cls(f"{name} contains NaN, infinity or a value too large for {dtype}")


class Trainer(ABC):
    """Trains any number of runs together. They may differ in everything."""

    takes_loss_functions = True

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs

    @abstractmethod
    def advance(self, rows: int) -> None:
        """Take each unfinished run through about `rows` more rows, and bring `state` up to date.

        Validation counts as `steps.validation_budget` rows. The caller has called `reserve(rows)`
        on each run. How training is cut into calls never changes its result.
        """

    def write_back(self) -> None:  # noqa: B027 (a backend that works in place has nothing to do)
        """Update whatever part of the runs the backend keeps to itself. Training can go on."""

    def close(self) -> None:
        """After the last slice."""
        self.write_back()


class Backend(ABC):
    """The kernels for one architecture. Holds no parameters, and is safe to share among threads.

    The methods that take X check it as they read it, and raise `NonFiniteError`.
    """

    trainer: type[Trainer]
    can_screen = False

    def __init__(self, model: Model) -> None:
        self.model = model
        # Callers keep `prepare_forward`'s results here, by the layouts of the arrays that have
        # passed their checks. For a few rows, checking would take longer than the arithmetic.
        self.checked_forwards: dict[Any, Forward] = {}

    def borrow(self, value: object, name: str) -> Matrix | None:
        """`value` as an operand if it lives on this backend's device, else None."""
        return None

    def takes_as_it_is(self, X: Array) -> bool:
        """Whether X, with one to three axes, has the model's inputs and can be read in place.

        All but training then take it in its own dtype and order.
        """
        return False

    def place(self, data: Data) -> Data:
        """The data where the kernels read it, for a caller that will use it many times."""
        return data

    def extremes(self, values: Array) -> tuple[float, float]:
        """The lowest and the highest value of a host array. Not both are finite unless all are."""
        return extremes(values)

    def all_finite(self, X: Matrix) -> bool:
        """Whether X is free of NaN and infinity."""
        values = X.values if type(X) is Sparse else X
        return not values.size or all(map(math.isfinite, self.extremes(values)))

    def empty_outputs(self, params: Array, X: Matrix) -> Array:
        shape = self.model.output_shape(params.shape, X.shape)
        return allocate(shape, self.model.dtype, "the output for X")

    @abstractmethod
    def forward(self, params: Array, X: Matrix, out: Array | None = None) -> Array:
        """The outputs, in `out` or else in `empty_outputs`.

        `params` may be members x parameters. X may then be members x rows x inputs, and dense.
        """

    def prepare_forward(self, params: Array, X: Array) -> Forward:
        """`forward`, for arrays of these shapes, strides and dtypes."""
        return self.forward

    @abstractmethod
    def evaluate(self, candidates: Matrix | Draws, data: Data) -> Scores:
        """Score each candidate. Its score does not depend on which others are scored with it."""

    def screen(
        self,
        candidates: Matrix | Draws,
        data: Data,
        sample: RowSample,
        best_total: float,
        risk: float,
    ) -> Array:
        """The positions of the candidates that `betting` does not show to be above this total.

        `risk` bounds the chance of leaving out one that is not. The backend must say `can_screen`.
        """
        raise NotImplementedError

    @abstractmethod
    def sample(self, candidates: Matrix | Draws, out: Array) -> None:
        """Write the candidates to `out`, a host array."""

    def weigh_noise(self, draws: Draws, weights: Array) -> Array:
        """The sum of `weights[k - 1] * noise(key, k)` for k from 1 to `len(weights)`."""
        raise NotImplementedError  # a backend has this, or its own `move_center`

    def move_center(self, draws: Draws, weights: Array, moments: Array, step: Coefficients) -> None:
        """A step of Adam on `draws.center`, in units of `draws.scale`.

        The gradient is the weighted noise. `moments` is 2 x parameters.
        """
        gradient = step.scale * self.weigh_noise(draws, weights)
        change, moments[0], moments[1] = adam(
            gradient, *moments, step.rate, step.gain1, step.gain2, step.epsilon
        )
        draws.center += draws.scale * change

    @abstractmethod
    def gradient(self, params: Array, data: Data) -> tuple[float, Array]:
        """The mean loss and its gradient."""

    @abstractmethod
    def backward(self, params: Array, X: Matrix, d_outputs: Array) -> tuple[Array, Array]:
        """The gradients of `sum(d_outputs * forward(params, X))` at `params` and at a dense X."""

    def gauss_newton(self, params: Array, data: Data) -> Array:
        """J.T @ W @ J: parameters x parameters, in C order. Only the lower triangle counts.

        J has the derivatives of each row's outputs by the parameters, and W the rows' weights.
        """
        raise NotImplementedError  # Levenberg-Marquardt refuses a backend without it

    def empty_jacobian(self, X: Matrix) -> Array:
        shape = (*X.shape[:-1], self.model.sizes[-1], self.model.sizes[0])
        return allocate(shape, self.model.dtype, "the Jacobian for X")

    @abstractmethod
    def jacobian(self, params: Array, X: Matrix) -> Array:
        """The derivatives of `forward` by the inputs, rows x outputs x inputs, for a dense X."""
