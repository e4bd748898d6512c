"""What a backend provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, Draws, Matrix, Scores, Sparse, extremes
from numbann.kernels.run import Run


class BackendUnavailableError(RuntimeError):
    """The backend cannot run on this machine. The message says what to do."""


class NonFiniteError(ValueError):
    """An input holds NaN or infinity."""

    @classmethod
    def of(cls, name: str, dtype: np.dtype) -> "NonFiniteError":
        return cls(f"{name} contains NaN, infinity or a value too large for {dtype}")


class Trainer(ABC):
    """Trains any number of runs together. They may differ in everything."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs

    @abstractmethod
    def advance(self, rows: int) -> None:
        """Take each unfinished run through about `rows` more rows, and bring `state` up to date.

        The caller has called `reserve(rows)` on each. How training is cut into calls never changes
        its result.
        """

    def close(self) -> None:  # noqa: B027 (a backend that works in place has nothing to do)
        """Write back whatever part of the runs the backend has kept to itself."""


class Backend(ABC):
    """The kernels for one architecture. Holds no parameters, and is safe to share among threads.

    `forward`, `evaluate` and `gradient` check X as they read it, and raise `NonFiniteError`.
    """

    trainer: type[Trainer]

    def __init__(self, model: Model) -> None:
        self.model = model

    def borrow(self, value: object, name: str) -> Matrix | None:
        """`value` as an operand if it lives on this backend's device, else None."""
        return None

    def reads_in_place(self, X: Array) -> bool:
        """Whether `forward`, `evaluate` and `gradient` take this X in its own dtype and order."""
        return False

    def shortcut(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Callable[[Array, Array], Array] | None:
        """If an unchecked ndarray like this can go straight in, `forward` as f(params, X) -> out.

        For a few rows, checking and planning would take several times as long as the arithmetic.
        """
        return None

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

    @abstractmethod
    def forward(self, params: Array, X: Matrix, out: Array) -> None:
        """Write the outputs to `out`, rows x outputs. Both may have a leading axis of members."""

    @abstractmethod
    def evaluate(self, candidates: Matrix | Draws, data: Data) -> Scores:
        """Score each candidate. Its score does not depend on which others are scored with it."""

    @abstractmethod
    def sample(self, candidates: Matrix | Draws, out: Array) -> None:
        """Write the candidates to `out`, a host array."""

    @abstractmethod
    def weigh_noise(self, draws: Draws, weights: Array) -> Array:
        """The sum of `weights[k - 1] * noise(key, k)` for k from 1 to `len(weights)`."""

    @abstractmethod
    def gradient(self, params: Array, data: Data) -> tuple[float, Array]:
        """The mean loss and its gradient."""
