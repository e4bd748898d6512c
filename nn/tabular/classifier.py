"""`TabularClassifier`."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from numbann.checks import arguments
from numbann.checks.frames import listing
from numbann.kernels.model import Array
from numbann.tabular import labels, targets
from numbann.tabular.base import PARAMETERS, BaseTabular
from numbann.tabular.columns import distinct_values
from numbann.tabular.messages import warn
from numbann.tabular.predictors import ClassPredictor
from numbann.tabular.targets import Task
from numbann.training.class_weights import weigh_by_class

WHOLE = int, float, np.integer, np.bool_  # types of label that an array can hold as numbers
MANY_CLASSES = 20  # a small table may have fewer, each with one row
MOST_LONE_CLASSES = 0.8  # a share of the classes; even a long tail of rare ones has fewer


def find_classes(y: Array) -> tuple[Array, Array]:
    """The sorted labels, and each row's index into them."""
    indices, distinct = distinct_values(y)
    if any(isinstance(label, float | np.floating) and label % 1 for label in distinct):
        raise ValueError(
            "Unknown label type: y is continuous. To predict a number, use TabularRegressor."
        )
    if distinct.dtype == object and all(isinstance(label, WHOLE) for label in distinct):
        distinct = np.array(distinct.tolist())  # as nullable and Arrow columns give them
    try:
        classes, position = np.unique(distinct, return_inverse=True)
    except TypeError:
        raise TypeError(f"y mixes types of label: {listing(distinct.tolist())}") from None
    return classes, position[indices]


def refuse_lone_classes(indices: Array) -> None:
    counts = np.bincount(indices)
    lone = np.count_nonzero(counts == 1)
    if len(counts) > MANY_CLASSES and lone > MOST_LONE_CLASSES * len(counts):
        raise ValueError(
            f"{lone:,} of the {len(counts):,} classes of y have only one row, so they cannot be "
            "learnt. To predict a number, use TabularRegressor."
        )


def warn_of_spellings(classes: Array) -> None:
    spellings: dict[str, list[str]] = {}
    for label in classes.tolist():
        if isinstance(label, str):
            spellings.setdefault("".join(label.casefold().split()), []).append(label)
    if alike := [label for each in spellings.values() if len(each) > 1 for label in each]:
        warn(
            f"y has classes that differ only in case or spaces: {listing(alike)}. They stay "
            "apart. If they mean the same, spell them alike."
        )


class TabularClassifier(ClassifierMixin, BaseTabular):  # type: ignore[misc]
    __doc__ = f"""An ensemble of small nets that classifies the rows of a raw table.

    It needs no preprocessing and no tuning, and its probabilities are calibrated.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. The probabilities follow it.{PARAMETERS}
    classes_ : array
    oof_proba_, oof_prediction_ : arrays
        For each training row, the probabilities and the label from the member that left it out.
    oof_score_ : float
        The accuracy of `oof_prediction_`.
    """

    __module__ = "numbann"  # where pickles find it

    _file_class, _predictor_class = "TabularClassifier", ClassPredictor
    _out_of_fold = "oof_proba_"
    oof_proba_: Array

    def __init__(
        self,
        *,
        effort: float = 1.0,
        categorical_features: Any = None,
        class_weight: Any = None,
        random_state: arguments.Seed = None,
        backend: str = "cpu",
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.effort, self.categorical_features = effort, categorical_features
        self.class_weight, self.random_state = class_weight, random_state
        self.backend, self.n_jobs, self.progress = backend, n_jobs, progress

    def predict_proba(self, X: Any) -> Array:
        """Rows x classes, in the order of `classes_`."""
        return self._predict(X)

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row."""
        likeliest = self._predict(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    @property
    def oof_prediction_(self) -> Array:
        return np.asarray(self.classes_[self.oof_proba_.argmax(axis=1)])

    def _read_targets(self, y: Array, weight: Array) -> tuple[Array, Array]:
        self.classes_, indices = find_classes(y)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only 1 class, {y[:1].tolist()[0]!r}, and needs at least 2")
        refuse_lone_classes(indices)
        warn_of_spellings(self.classes_)
        return indices, self._weighed(indices, weight)

    def _weighed(self, indices: Array, weight: Array) -> Array:
        if self.class_weight is None:
            return weight
        return weigh_by_class(self.class_weight, self.classes_, indices, weight)

    def _task(self, y: Array, weight: Array | None) -> Task:
        return targets.classification(y, weight, len(self.classes_))

    def _validation_task(self, y_val: Array, task: Task) -> Task:
        codes, distinct = distinct_values(y_val)
        index_of = {label: index for index, label in enumerate(self.classes_)}
        if unknown := [label for label in distinct if label not in index_of]:
            raise ValueError(
                f"y_val has classes that y lacks: {listing(np.array(unknown).tolist())}"
            )
        indices = np.array([index_of[label] for label in distinct])[codes]
        weight = self._weighed(indices, np.ones(len(indices)))
        return self._task(indices, targets.relative_weights(weight))

    def _score_of(self, predictions: Array, y: Array, weight: Array) -> float:
        return float(np.average(predictions.argmax(axis=1) == y, weights=weight))

    def _own_file_facts(self) -> dict[str, Any]:
        return {"classes": labels.plain_labels(self.classes_)}

    def _adopt_own_file_facts(self, facts: dict[str, Any]) -> None:
        self.classes_ = labels.labels_from(facts["classes"])
