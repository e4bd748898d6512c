"""MLPClassifier."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn import get_config
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from numbann.checks import arrays
from numbann.estimators import validation
from numbann.estimators.base import PARAMETERS, BaseMLP
from numbann.estimators.fitting import Snapshot, prepare
from numbann.estimators.internals import Labels
from numbann.estimators.problem import Dataset, Extras
from numbann.kernels.model import Array
from numbann.training.class_weights import weigh_by_class


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    __doc__ = f"""A multi-layer perceptron classifier that stands in for scikit-learn's.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        Multiplies each row's sample weight by that of its class.{PARAMETERS}"""
    __module__ = "numbann"  # where pickles find it

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    class_weight: Any = field(default=None, kw_only=True)
    loss = "log_loss"  # not a parameter

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _encode(self, y: Any, learn: bool) -> Array:
        labels = self._internals.labels
        if learn or labels is None:
            labels = Labels(y.ndim == 2, sparse.issparse(y))
            self._internals = self._internals._replace(labels=labels)
        if labels.multilabel != (y.ndim == 2):
            form = "no label columns, but be 1-D" if y.ndim == 2 else "a column for each label"
            raise ValueError(f"y must have {form}, like the targets that the model began with")
        if labels.multilabel:
            return self._encode_indicators(y, learn)
        if learn:
            self._learn_classes(np.unique(y) if y.dtype.kind in "biuU" else unique_labels(y))
        classes = self.classes_
        try:
            index = classes.searchsorted(y)
            known = classes.take(index, mode="clip") == y
        except TypeError:  # text against numbers
            known = np.zeros(len(y), bool)
        if np.count_nonzero(known) < len(y):  # quicker to start than `all`
            raise ValueError(f"y has the labels {np.unique(y[~known])}, which are not in {classes}")
        return np.asarray(index[:, None])

    def _encode_indicators(self, y: Any, learn: bool) -> Array:
        if (kind := type_of_target(y, "y")) != "multilabel-indicator":
            raise ValueError(
                f"Unknown label type: a 2-D y must hold 0 or 1 for each label, not be {kind}"
            )
        if learn or not hasattr(self, "n_outputs_"):
            self._learn_classes(np.arange(y.shape[1]))
        elif y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} label columns, not the model's {self.n_outputs_}")
        return np.asarray((y.toarray() if sparse.issparse(y) else y) > 0)

    def _learn_classes(self, classes: Array) -> None:
        before = getattr(self, "classes_", classes)
        if hasattr(self, "coefs_") and not np.array_equal(before, classes):
            raise ValueError(
                f"warm_start needs the same classes as before, {before}, not {classes}"
            )
        self.classes_ = classes

    def _has_classes(self, classes: Any) -> bool:
        own = self.classes_
        return np.array_equal(classes, own) or np.array_equal(unique_labels(classes), own)

    def _head(self, y: Array) -> tuple[int, str]:
        if y.shape[1] == 1 and len(self.classes_) > 2:
            return len(self.classes_), "softmax"
        return y.shape[1], "logistic"

    def _weigh(self, y: Array, weight: Array | None) -> Array | None:
        if self.class_weight is None:
            return weight
        if y.shape[1] == 1:
            weight = weigh_by_class(self.class_weight, self.classes_, y[:, 0], weight)
        else:
            of_labels = compute_sample_weight(self.class_weight, y.astype(int))
            weight = of_labels if weight is None else of_labels * weight
        return arrays.row_weights(weight, len(y), "class_weight")

    @available_if(BaseMLP._has_partial_fit)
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
        with Snapshot(self):
            if not hasattr(self, "classes_"):
                if classes is None:
                    raise ValueError("classes must be passed on the first call to partial_fit")
                self.classes_ = unique_labels(classes)
            elif classes is not None and not self._has_classes(classes):
                raise ValueError(f"classes={classes} differs from the earlier {self.classes_}")
            fitting = prepare(self, Dataset(X, y, Extras(sample_weight)), incremental=True)
        fitting.complete()
        return self

    def _picks_one_output(self) -> bool:
        """Whether the largest output names the class. If not, each output is a yes or a no."""
        labels = self._internals.labels
        if labels is None:  # the user has assigned every fitted attribute
            return bool(self.out_activation_ == "softmax")
        return len(self.classes_) > 2 and not labels.multilabel

    def predict(self, X: ArrayLike) -> Any:
        """The most probable class of each row; for multilabel targets, 0 or 1 for each label."""
        network, X = self._predictor(), validation.features(self, X)
        picks_one = self._picks_one_output()
        if self.out_activation_ == ("softmax" if picks_one else "logistic"):
            chosen = network.predict(X)
        else:  # `out_activation_` has been edited
            outputs = network.forward(X)
            chosen = outputs.argmax(axis=1) if picks_one else (outputs > 0.5).astype(np.intp)
            chosen = chosen[:, 0] if chosen.shape[1:] == (1,) else chosen
        if chosen.ndim == 1:
            return self.classes_.take(chosen, mode="clip")  # a single class still has an output
        if not (self._internals.labels and self._internals.labels.sparse):
            return chosen
        as_array = get_config().get("sparse_interface") == "sparray"
        return sparse.csr_array(chosen) if as_array else sparse.csr_matrix(chosen)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class, in the order of `classes_`."""
        outputs = self._predictor().forward(validation.features(self, X))
        if outputs.shape[1] > 1:
            return outputs
        if len(self.classes_) == 1:
            return np.ones_like(outputs)
        return np.concatenate((1 - outputs, outputs), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`, finite even where that rounds to 0."""
        probabilities, network = self.predict_proba(X), self._predictor()
        if probabilities.all() or not network.model.classifies:
            return np.asarray(np.log(probabilities))
        z = network.logits(validation.features(self, X))
        z = np.hstack([-z, z]) if z.shape[1] == 1 else z
        exact = special.log_softmax(z, 1) if network.output == "softmax" else special.log_expit(z)
        return np.asarray(np.log(probabilities, out=exact, where=probabilities > 0))

    def score(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows predicted wholly right."""
        predicted, y = self.predict(X), validation.without_pandas(y)
        plain = sample_weight is None and validation.is_plain(y, 1, "biuU")
        if plain and (y.shape, y.dtype) == (predicted.shape, predicted.dtype):
            return float((predicted == y).mean())
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
