"""What a solver is given."""

from typing import NamedTuple

import numpy as np

from numbann.kernels.interface import Backend
from numbann.kernels.model import Array
from numbann.kernels.operands import Data


class Problem(NamedTuple):
    """The solver changes `params` in place. Targets are standardised if the estimator does that."""

    backend: Backend
    params: Array
    data: Data
    validation: Data | None  # the caller's own
    alpha: float  # in the units of `data.weight`
    generator: np.random.RandomState

    @property
    def loss_scale(self) -> float:
        """A regressor reports the mean of its targets' errors, and a `Network` their sum."""
        model = self.backend.model
        return 1 / model.sizes[-1] if model.output == "identity" else 1.0
