"""MLPRegressor."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from numbann.estimators.base import PARAMETERS, BaseMLP
from numbann.estimators.fitting import Extras, Fitting
from numbann.estimators.targets import moments
from numbann.kernels.model import Array


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    __doc__ = f"""A multi-layer perceptron regressor that stands in for scikit-learn's.

    Parameters
    ----------
    loss : {{"squared_error", "absolute_error", "poisson"}}
    scale_target : bool
        A `fit` from scratch trains on standardised targets, except under Poisson loss. `alpha`,
        `tol` and the losses apply to those; weights and predictions do not.{PARAMETERS}"""

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    scale_target: bool = field(default=True, kw_only=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encode(self, y: Any, learn: bool) -> Array:
        if type(y) is not np.ndarray or y.dtype.kind not in "biuf":
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        return np.asarray(y, np.float64).reshape(len(y), -1)

    def _head(self, y: Array) -> tuple[int, str]:
        return y.shape[1], "exp" if self.loss == "poisson" else "identity"

    def _standardisation(self, y: Array, weight: Array | None) -> tuple[Array, Array] | None:
        if not self.scale_target or self.loss == "poisson":
            return None
        mean, deviation = moments(y, weight)
        return mean, np.where(deviation > 0, deviation, 1)

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows. A model that starts this way has unscaled targets."""
        Fitting(self, X, y, Extras(sample_weight), incremental=True).complete()
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The predicted targets: 1-D for a single one."""
        return self.network_.predict(self._features(X))
