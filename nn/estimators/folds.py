"""A cross-validation fold, taken through the steps of a pipeline before its last."""

from contextlib import suppress
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from numbann.estimators.fitting import Extras


class Part(NamedTuple):
    """The training or the test rows of a fold."""

    rows: Any
    y: Any
    transformed: Any  # X as the last step gets it to predict; None if unneeded or if that failed
    score_params: dict[str, Any]


class Fold(NamedTuple):
    front: Pipeline | None  # fitted
    X: Any  # as the last step gets it to fit
    extras: Extras
    train: Part
    test: Part


class Split(NamedTuple):
    """The data of a search, and the parameters routed to its `fit` and to its scorer."""

    X: Any
    y: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    scores_training: bool

    def part(self, rows: Any, front: Pipeline | None, transform: bool) -> Part:
        transformed = None
        if transform:
            with suppress(
                Exception
            ):  # scoring the whole pipeline will meet it again, and report it
                X = _safe_indexing(self.X, rows)
                for _, step in [] if front is None else front.steps:
                    X = X if step in (None, "passthrough") else step.transform(X)
                transformed = X
        params = _check_method_params(self.X, self.score_params, rows)
        return Part(rows, _safe_indexing(self.y, rows), transformed, params)

    def fold(self, template: Any, train: Any, test: Any) -> Fold:
        """Fit a copy of the template's earlier steps, if it has any, on the training rows."""
        params = _check_method_params(self.X, self.fit_params, train)
        X, front = _safe_indexing(self.X, train), None
        if isinstance(template, Pipeline):
            prefix = f"{template.steps[-1][0]}__"
            earlier = {
                key: params.pop(key)
                for key in list(params)
                if "__" in key and not key.startswith(prefix)
            }
            params = {key.removeprefix(prefix): value for key, value in params.items()}
            if len(template) > 1:
                front = clone(template[:-1])
                X = front.fit_transform(X, _safe_indexing(self.y, train), **earlier)
        parts = self.part(train, front, self.scores_training), self.part(test, front, True)
        return Fold(front, X, Extras(**params), *parts)
