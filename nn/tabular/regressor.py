"""`TabularRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from numbann.checks import arguments, arrays
from numbann.kernels.model import Array
from numbann.tabular import targets
from numbann.tabular.base import PARAMETERS, BaseTabular
from numbann.tabular.messages import warn
from numbann.tabular.predictors import NumberPredictor
from numbann.tabular.targets import Scale, Task

# A lone target is absurd if it is this many times as far from the median as any other. In a heavy
# tail, such as that of claims, the largest is seldom five times the next.
ABSURD = 20.0
MOST_ABSURD_ROWS = 2  # that have the same value; more are a segment of their own
FEWEST_OTHERS = 10  # distinct targets, which show how far out is usual
TOTAL_TOLERANCE = 1e-4  # a total may have been rounded, or its terms


def as_numbers(y: Array, name: str) -> Array:
    try:
        numbers = y.astype(float) if y.dtype.kind in "OUST" else y
    except (TypeError, ValueError) as error:
        message = f"{name} must be numbers, or else use TabularClassifier: {error}"
        raise ValueError(message) from None
    return arrays.finite(numbers, np.dtype(float), name, y.shape)


def absurd_target(y: Array) -> float | None:
    """The target that lies farthest out, if it is the total of the others or far beyond them."""
    y_unit = y / (np.abs(y).max() or 1.0)  # in which no sum overflows
    distance = np.abs(y_unit - np.median(y_unit))
    farthest = distance.argmax()
    is_other = y != y[farthest]
    if np.count_nonzero(~is_other) > MOST_ABSURD_ROWS or len(np.unique(y)) <= FEWEST_OTHERS:
        return None
    is_total = np.isclose(y_unit[is_other].sum(), y_unit[farthest], TOTAL_TOLERANCE, 0)
    is_far = distance[farthest] > ABSURD * distance[is_other].max()
    return float(y[farthest]) if is_total or is_far else None


def without_absurd(y: Array, counts: Array, name: str) -> Array:
    """Pull in a lone absurd target, whose square would be the whole loss.

    `counts` flags the rows that have any weight.
    """
    absurd = absurd_target(y[counts])
    if absurd is None:
        return y
    is_absurd = counts & (y == absurd)
    others = y[counts & ~is_absurd]
    pulled_in = np.clip(absurd, others.min(), others.max())
    positions = " and ".join(map(str, np.flatnonzero(is_absurd)))
    warn(
        f"{name} is {absurd:g} at position {positions}, far beyond all other rows, and counts as "
        f"{pulled_in:g}. If that is a row of totals or a mistake, drop it."
    )
    return np.where(is_absurd, pulled_in, y)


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

    _file_class, _predictor_class = "TabularRegressor", NumberPredictor
    _out_of_fold = "oof_prediction_"
    oof_prediction_: Array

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
        had too few rows to vouch for the coverage: 0.9 takes 9 rows, and 0.99 takes 99. It stays
        at or above 0 if the training targets do.
        """
        coverage = arguments.positive(coverage, "coverage", below=1)
        return self._for_each_row(
            X, lambda each, values: each.bounds(values, self.backend, coverage)
        )

    def _read_targets(self, y: Array, weight: Array) -> tuple[Array, Array]:
        return without_absurd(as_numbers(y, "y"), weight > 0, "y"), weight

    def _task(self, y: Array, weight: Array | None) -> Task:
        return targets.regression(y, weight, Scale.of(y, weight))

    def _validation_task(self, y_val: Array, task: Task) -> Task:
        assert task.scale is not None
        y_val = without_absurd(as_numbers(y_val, "y_val"), np.ones(len(y_val), bool), "y_val")
        return targets.regression(y_val, None, task.scale)

    def _score_of(self, predictions: Array, y: Array, weight: Array) -> float:
        counted = weight > 0
        unit = np.abs(y[counted]).max() or 1.0  # squares in the target's own unit might overflow
        y, predictions = y[counted] / unit, predictions[counted] / unit
        return float(r2_score(y, predictions, sample_weight=weight[counted]))
