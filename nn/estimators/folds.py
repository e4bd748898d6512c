"""A cross-validation fold, taken through the steps of a pipeline before its last."""

from contextlib import suppress
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from numbann.estimators.problem import Dataset, Extras
from numbann.estimators.sklearn_private import take_params, take_rows


def unseeded(front: Pipeline) -> list[str]:
    """The parameters with which the steps would draw from NumPy's global state."""
    given = front.get_params().items()
    return [name for name, value in given if name.endswith("__random_state") and value is None]


class Part(NamedTuple):
    """The training or the test rows of a fold."""

    rows: Any
    y: Any
    transformed: Any  # X as the last step gets it to predict; None if unneeded or if that failed
    score_params: dict[str, Any]


class Fold(NamedTuple):
    front: Pipeline | None  # fitted
    dataset: Dataset  # as the last step gets it to fit
    train: Part
    test: Part


class SearchData(NamedTuple):
    """The data of a search, and the parameters routed to its `fit` and to its scorer."""

    X: Any
    y: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    scores_training: bool

    def part(self, rows: Any, front: Pipeline | None, transform: bool) -> Part:
        transformed = None
        if transform:
            with suppress(Exception):  # scoring the whole pipeline will meet it and report it
                X = take_rows(self.X, rows)
                for _, step in [] if front is None else front.steps:
                    X = X if step in (None, "passthrough") else step.transform(X)
                transformed = X
        params = take_params(self.X, self.score_params, rows)
        return Part(rows, take_rows(self.y, rows), transformed, params)

    def fold(self, template: Any, split: Any, seed: int | None) -> Fold:
        """Fit a copy of the template's earlier steps, if it has any, on the training rows."""
        train, test = split
        params = take_params(self.X, self.fit_params, train)
        X, front = take_rows(self.X, train), None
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
                if seed is not None:
                    front.set_params(**{name: seed + k for k, name in enumerate(unseeded(front))})
                X = front.fit_transform(X, take_rows(self.y, train), **earlier)
        training = self.part(train, front, self.scores_training)
        dataset = Dataset(X, training.y, Extras(**params))
        return Fold(front, dataset, training, self.part(test, front, True))
