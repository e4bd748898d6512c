"""`TabularRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from numbann.checks import arguments, arrays
from numbann.kernels.model import Array
from numbann.tabular import targets
from numbann.tabular.base import PARAMETERS, BaseTabular
from numbann.tabular.cells import STRAY_SHARE
from numbann.tabular.messages import warn
from numbann.tabular.predictors import NumberPredictor
from numbann.tabular.targets import Scale, Task

# Targets are absurd if they are this many times as far from the median as all others. In a heavy
# tail, such as that of claims, the largest is seldom five times the next.
ABSURD = 20.0
MOST_LONE_ROWS = 2  # that have the same value; more may be a segment of their own
MOST_SUSPECTS = 5  # distinct absurd targets, such as codes and subtotals; more are a segment
FEWEST_OTHERS = 10  # that show how far out is usual, or that a sum is no coincidence
TOTAL_TOLERANCE = 1e-4  # a total may have been rounded, or its terms


def as_numbers(y: Array, name: str) -> Array:
    try:
        numbers = y.astype(float) if y.dtype.kind in "OUST" else y
    except (TypeError, ValueError) as error:
        message = f"{name} must be numbers, or else use TabularClassifier: {error}"
        raise ValueError(message) from None
    return arrays.finite(numbers, np.dtype(float), name, y.shape)


def distances(y: Array) -> Array:
    """From the median, in a unit in which no difference overflows."""
    y = y / (np.abs(y).max() or 1.0)
    return np.asarray(np.abs(y - np.median(y)))


def lone_absurd_target(y: Array) -> float | None:
    """The target that lies farthest out, if it is the total of the others or far beyond them."""
    distance = distances(y)
    farthest = y[distance.argmax()]
    others = y[y != farthest]
    if len(y) - len(others) > MOST_LONE_ROWS or np.count_nonzero(others) < FEWEST_OTHERS:
        return None
    unit = np.abs(y).max()
    is_total = np.isclose(np.sum(others / unit), farthest / unit, TOTAL_TOLERANCE, 0)
    is_far = distance.max() > ABSURD * distance[y != farthest].max()
    is_far &= len(np.unique(others)) >= FEWEST_OTHERS
    return float(farthest) if is_total or is_far else None


def are_suspect(y: Array) -> Array:
    """Flags the rows of a few targets that lie far beyond all others, such as -9999."""
    distance = distances(y)
    farthest = np.unique(distance)[::-1][: MOST_SUSPECTS + 1]
    nearer = farthest[1:]
    # Where nearly all targets are equal, any other is far from them.
    usual = nearer[(nearer > 0) & (farthest[:-1] > ABSURD * nearer)].min(initial=np.inf)
    is_beyond = distance > usual
    return np.asarray(is_beyond & (is_beyond.mean() <= STRAY_SHARE))


def without_absurd(y: Array, counted: Array, name: str) -> Array:
    """Pull in a lone absurd target, whose square would be the whole loss. Of several, only warn.

    `counted` flags the rows that have any weight.
    """
    if (absurd := lone_absurd_target(y[counted])) is not None:
        is_absurd = counted & (y == absurd)
        others = y[counted & ~is_absurd]
        pulled_in = np.clip(absurd, others.min(), others.max())
        positions = " and ".join(map(str, np.flatnonzero(is_absurd)))
        warn(
            f"{name} is {absurd:g} at position {positions}, far beyond all other rows, and counts "
            f"as {pulled_in:g}. If that is a row of totals or a mistake, drop it."
        )
        y = np.where(is_absurd, pulled_in, y)
    if len(suspects := np.flatnonzero(counted)[are_suspect(y[counted])]):
        warn(
            f"{name} is far beyond all other rows in {len(suspects):,} of them, such as "
            f"{y[suspects[0]]:g} at position {suspects[0]}. They count in full. If they are "
            "totals, mistakes or codes for a missing value, drop them."
        )
    return y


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
