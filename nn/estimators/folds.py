"""A cross-validation fold, taken through the steps of a pipeline before its last."""

from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from numbann.checks.frames import take_rows
from numbann.estimators.problem import Dataset, Extras


def unseeded(steps: Pipeline) -> list[str]:
    """The parameters with which the steps would draw from NumPy's global state."""
    given = steps.get_params().items()
    return [name for name, value in given if name.endswith("__random_state") and value is None]


class Fold:
    """Fits a copy of the template's earlier steps, if it has any, on the training rows."""

    def __init__(self, template: Any, X: Any, y: Any, split: Any, seed: int | None) -> None:
        self.X, self.y, self.rows = X, y, dict(zip(("train", "test"), split, strict=True))
        self.steps: list[Any] = []
        self.transformed: dict[str, tuple[Any, Any]] = {}
        X, y = self.take("train")
        if isinstance(template, Pipeline) and len(template) > 1:
            earlier = clone(template[:-1])
            if seed is not None:
                earlier.set_params(**{name: seed + k for k, name in enumerate(unseeded(earlier))})
            X, self.steps = earlier.fit_transform(X, y), earlier.steps
        self.dataset = Dataset(X, y, Extras())  # as the last step gets it to fit

    def take(self, part: str) -> tuple[Any, Any]:
        """X and y of the "train" or the "test" rows. They are new, as a step may write to them."""
        return take_rows(self.X, self.rows[part]), take_rows(self.y, self.rows[part])

    def for_last_step(self, part: str) -> tuple[Any, Any]:
        """As `take`, with X transformed by the earlier steps."""
        if part not in self.transformed:
            X, y = self.take(part)
            for _, step in self.steps:
                X = X if step in (None, "passthrough") else step.transform(X)
            self.transformed[part] = X, y
        return self.transformed[part]
