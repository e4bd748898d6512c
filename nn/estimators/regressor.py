"""MLPRegressor."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from numbann.estimators import validation
from numbann.estimators.base import PARAMETERS, BaseMLP
from numbann.estimators.fitting import prepare
from numbann.estimators.parameters import REGRESSOR_CHECKS, Checker
from numbann.estimators.problem import Dataset, Extras
from numbann.kernels.model import Array


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    __doc__ = f"""A multi-layer perceptron regressor that stands in for scikit-learn's.

    Parameters
    ----------
    loss : {{"squared_error", "absolute_error", "quantile", "poisson"}}
    solver : {{"adam", "sgd", "lbfgs", "lm"}}
        "lm" is `LevenbergMarquardt`, for the squared error. With the default `alpha` it sets the
        penalty from the data, and any other fixes it. Its `tol` is a share of the penalised loss.
    quantile : float
        Under the quantile loss, the share of targets that is to lie below the predictions.
    scale_target : bool
        Train on standardised targets, except under Poisson loss. `alpha`, `tol` and the losses
        apply to those; weights and predictions do not.{PARAMETERS}"""
    __module__ = "numbann"  # where pickles find it

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    quantile: float = field(default=0.5, kw_only=True)  # also for a pickle that has none
    scale_target: bool = field(default=True, kw_only=True)

    _check_parameters = Checker(REGRESSOR_CHECKS)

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

    def _scales_targets(self) -> bool:
        return self.scale_target and self.loss != "poisson"

    @available_if(BaseMLP._has_partial_fit)
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows."""
        prepare(self, Dataset(X, y, Extras(sample_weight)), incremental=True).complete()
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The predicted targets: 1-D for a single one."""
        values = self._predictor().forward(validation.features(self, X))
        return values[:, 0] if values.shape[1] == 1 else values
