"""Nets of one shape, each of which has left out one fold of the training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numbann.kernels import open_backend
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.tabular.targets import FLOAT

CHUNK_ROWS = 16_384  # that are copied at a time


@dataclass(frozen=True)
class Ensemble:
    model: Model
    params: Array  # members x parameters
    backend: str

    @classmethod
    def checked(cls, model: Model, params: Array, backend: str) -> "Ensemble":
        """From stored parameters, which kernels will read unchecked."""
        if params.ndim != 2 or params.shape[1] != model.n_params or model.dtype != FLOAT:
            raise ValueError("its members do not fit its layers")
        return cls(model, np.ascontiguousarray(params, FLOAT), backend)

    def on(self, backend: str) -> "Ensemble":
        return self if backend == self.backend else Ensemble(self.model, self.params, backend)

    @cached_property
    def _without_output(self) -> Backend:
        return open_backend(self.backend, self.model.truncated(len(self.model.layers)))

    def logits(self, X: Array) -> Array:
        """Members x rows x outputs."""
        return self._without_output.forward(self.params, X)

    def mean_logits(self, X: Array) -> Array:
        """Rows x outputs."""
        total = np.zeros((len(X), self.model.sizes[-1]))
        for params in self.params:
            total += self._without_output.forward(params, X)
        return total / len(self.params)

    def out_of_fold(self, X: Array, fold: Array) -> Array:
        """Each training row's logits, from the member that did not train on it."""
        logits = np.empty((len(X), self.model.sizes[-1]))
        for member, params in enumerate(self.params):
            own = np.flatnonzero(fold == member)
            for first in range(0, len(own), CHUNK_ROWS):
                rows = own[first : first + CHUNK_ROWS]
                logits[rows] = self._without_output.forward(params, X[rows])
        return logits
