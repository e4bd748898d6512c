"""`TabularRegressor`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from numbann.checks import arguments, arrays
from numbann.files import storage
from numbann.kernels.model import Array
from numbann.tabular import targets
from numbann.tabular.base import PARAMETERS, BaseTabular
from numbann.tabular.encoding import Encoder
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.intervals import Intervals
from numbann.tabular.recipe import Fit
from numbann.tabular.targets import Scale, Task


class TabularRegressor(RegressorMixin, BaseTabular):  # type: ignore[misc]
    __doc__ = f"""An ensemble of small nets that predicts a number for each row of a raw table.

    It needs no preprocessing and no tuning, and gives intervals too.

    Parameters
    ----------{PARAMETERS}
    oof_prediction_ : array
        For each training row, the prediction of the member that left it out.
    oof_score_ : float
        The R² of `oof_prediction_`.
    """

    __module__ = "numbann"  # where pickles find it

    _file_class, _internal = "TabularRegressor", ("_predictor", "_scale", "_intervals")

    def __init__(
        self,
        *,
        effort: float = 1.0,
        categorical_features: Any = None,
        random_state: arguments.Seed = None,
        backend: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.effort, self.categorical_features = effort, categorical_features
        self.random_state, self.backend = random_state, backend
        self.n_jobs, self.progress = n_jobs, progress

    def predict(self, X: Any) -> Array:
        """The expected target of each row. It stays within the range of the training targets."""
        return self._predict(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Rows x 2: bounds that hold the target for this share of rows like the training rows.

        An interval is wider where the out-of-fold errors were larger. It is infinite if training
        had too few rows to vouch for the coverage: 0.9 takes 9 rows, and 0.99 takes 99.
        """
        chunks, bounds = self._chunks(X), []
        quantile = self._intervals.quantile(arguments.positive(coverage, "coverage", below=1))
        for values in chunks:
            logits = self._logits(values)
            spreads = self._intervals.spreads(values, logits[..., 0].mean(axis=0), self.backend)
            middle, reach = self._combine(logits), quantile * self._scale.deviation * spreads
            bounds.append(np.column_stack([middle - reach, middle + reach]))
        return np.concatenate(bounds)

    def _read_targets(self, y: Array, weight: Array) -> tuple[Array, Array]:
        try:
            numbers = y.astype(float) if y.dtype.kind in "OUST" else y
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must be numbers, or else use TabularClassifier: {error}") from None
        return arrays.finite(numbers, np.dtype(float), "y", y.shape), weight

    def _task(self, y: Array, weight: Array | None) -> Task:
        y = targets.tamed(y)
        self._scale = Scale.of(y, weight)
        return targets.regression(y, weight, self._scale)

    def _finish(self, fit: Fit, task: Task) -> Array:
        assert fit.intervals is not None
        self._intervals = fit.intervals
        return self._combine(fit.logits[None])

    def _combine(self, logits: Array) -> Array:
        return self._scale.restore(logits[..., 0].sum(axis=0, dtype=float) / len(logits))

    def _record(self, predictions: Array, y: Array, weight: Array) -> None:
        unit = self._scale.deviation  # squares in the target's own unit might overflow
        self.oof_prediction_ = predictions
        self.oof_score_ = float(r2_score(y / unit, predictions / unit, sample_weight=weight))

    def _own_parts(self) -> tuple[dict[str, Any], dict[str, Array]]:
        encoder, spread, errors = self._intervals
        facts = {
            "scale": list(self._scale),
            "score": self.oof_score_,
            "spread": storage.describe(spread.model),
        }
        arrays = {"out_of_fold": self.oof_prediction_, "spread": spread.params, "errors": errors}
        return facts, arrays | encoder.parts("spread_")

    def _adopt_own_parts(self, facts: dict[str, Any], parts: Mapping[str, Any]) -> None:
        self._scale, self.oof_score_ = Scale(*facts["scale"]), facts["score"]
        self.oof_prediction_ = parts["out_of_fold"]
        model = arguments.architecture(**facts["spread"])
        encoder = Encoder.from_parts(parts, self.n_features_in_, model.sizes[0] - 1, "spread_")
        spread = Ensemble.checked(model, parts["spread"], self.backend)
        self._intervals = Intervals(encoder, spread, parts["errors"])
