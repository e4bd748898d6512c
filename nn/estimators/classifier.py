"""MLPClassifier."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn import get_config
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from numbann import inputs
from numbann.estimators.base import PARAMETERS, BaseMLP
from numbann.estimators.fitting import Extras, Fitting, UnchangedOnError
from numbann.kernels.model import Array


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    __doc__ = f"""A multi-layer perceptron classifier that stands in for scikit-learn's.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        Multiplies each row's sample weight by that of its class.{PARAMETERS}"""

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    class_weight: Any = field(default=None, kw_only=True)
    loss = "log_loss"  # not a parameter

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _encode(self, y: Any, learn: bool) -> Array:
        if learn or "_multilabel" not in vars(self):
            self._multilabel, self._sparse_labels = y.ndim == 2, sparse.issparse(y)
        if self._multilabel != (y.ndim == 2):
            form = "a column for each label" if self._multilabel else "no label columns, but be 1-D"
            raise ValueError(f"y must have {form}, like the targets that the model began with")
        if self._multilabel:
            return self._encode_indicators(y, learn)
        if learn:
            self.classes_ = np.unique(y) if y.dtype.kind in "biuU" else unique_labels(y)
        classes = self.classes_
        try:
            index = classes.searchsorted(y)
            known = classes.take(index, mode="clip") == y
        except TypeError:  # text against numbers
            known = np.zeros(len(y), bool)
        if not known.all():
            raise ValueError(f"y has the labels {np.unique(y[~known])}, which are not in {classes}")
        return np.asarray(index[:, None])

    def _encode_indicators(self, y: Any, learn: bool) -> Array:
        if (kind := type_of_target(y, "y")) != "multilabel-indicator":
            raise ValueError(
                f"Unknown label type: a 2-D y must hold 0 or 1 for each label, not be {kind}"
            )
        if learn or "n_outputs_" not in vars(self):
            self.classes_ = np.arange(y.shape[1])
        elif y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} label columns, not the model's {self.n_outputs_}")
        return np.asarray((y.toarray() if sparse.issparse(y) else y) > 0)

    def _has_classes(self, classes: Any) -> bool:
        own = self.classes_
        return np.array_equal(classes, own) or np.array_equal(unique_labels(classes), own)

    def _head(self, y: Array) -> tuple[int, str]:
        if y.shape[1] == 1 and len(self.classes_) > 2:
            return len(self.classes_), "softmax"
        return y.shape[1], "logistic"

    def _read(self, X: Any, y: Any, reset: bool, learn: bool) -> Any:
        """A warm start keeps the outputs, so its classes must be the same."""
        if not learn or reset:
            return super()._read(X, y, reset, learn)
        before = self.classes_
        examples = super()._read(X, y, reset, learn)
        if not np.array_equal(before, self.classes_):
            raise ValueError(
                f"warm_start needs the same classes as before, {before}, not {self.classes_}"
            )
        return examples

    def _weigh(self, y: Array, weight: Array | None) -> Array | None:
        if self.class_weight is None:
            return weight
        if y.shape[1] > 1:
            of_rows = compute_sample_weight(self.class_weight, y.astype(int))
        else:
            present, index = np.unique(y[:, 0], return_inverse=True)
            labels, chosen = self.classes_[present], self.class_weight
            if isinstance(chosen, dict):
                of_classes = compute_class_weight(chosen, classes=self.classes_, y=labels)[present]
            else:
                of_classes = compute_class_weight(
                    chosen, classes=labels, y=labels[index], sample_weight=weight
                )
            of_rows = np.where(np.isinf(of_classes), 0, of_classes)[index]  # a class of no weight
        return inputs.row_weights(
            of_rows if weight is None else of_rows * weight, len(y), "class_weight"
        )

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows. The first call needs all the `classes` there are."""
        if isinstance(self.class_weight, str):
            raise ValueError(
                "partial_fit sees too few rows for class_weight='balanced': give a dict"
            )
        with UnchangedOnError(self):
            if "classes_" not in vars(self):
                if classes is None:
                    raise ValueError("classes must be passed on the first call to partial_fit")
                self.classes_ = unique_labels(classes)
            elif classes is not None and not self._has_classes(classes):
                raise ValueError(f"classes={classes} differs from the earlier {self.classes_}")
            fitting = Fitting(self, X, y, Extras(sample_weight), incremental=True)
        fitting.complete()
        return self

    def predict(self, X: ArrayLike) -> Any:
        """The most probable class of each row; for multilabel targets, 0 or 1 for each label."""
        chosen = self.network_.predict(self._features(X))
        if chosen.ndim == 1:
            return self.classes_.take(chosen, mode="clip")  # a single class still has an output
        if not vars(self).get("_sparse_labels"):
            return chosen
        as_array = get_config()["sparse_interface"] == "sparray"
        return sparse.csr_array(chosen) if as_array else sparse.csr_matrix(chosen)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class, in the order of `classes_`."""
        outputs = self.network_.forward(self._features(X))
        return np.concatenate((1 - outputs, outputs), axis=1) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`, finite even where that rounds to 0."""
        probabilities = self.predict_proba(X)
        if probabilities.all():
            return np.asarray(np.log(probabilities))
        network = self.network_
        z = network._outputs(network._logit_backend, self._features(X))
        z = np.hstack([-z, z]) if z.shape[1] == 1 else z
        exact = special.log_softmax(z, 1) if network.output == "softmax" else special.log_expit(z)
        return np.asarray(np.log(probabilities, out=exact, where=probabilities > 0))

    def score(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows predicted wholly right."""
        predicted = self.predict(X)
        plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuU"
        if (
            plain
            and sample_weight is None
            and (y.shape, y.dtype) == (predicted.shape, predicted.dtype)
        ):
            return float((predicted == y).mean())  # the metric's checks would take longer
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
