"""The names of a network's inputs, and how the columns of a frame are matched to them.

Frames of pandas, polars and Arrow are known by their attributes, so none of these is imported.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from numbann.arguments import entries

LISTED = 10  # names in a message

Method = TypeVar("Method", bound=Callable[..., Any])


def pandas_index(X: Any) -> Any:
    """The labels of a pandas frame's columns, or of a row that is a Series; else None."""
    if not hasattr(type(X), "iloc"):
        return None
    return X.columns if X.ndim == 2 else X.index


def labels_of(X: Any) -> list[Any]:
    """The label of each column. An array has none."""
    if (index := pandas_index(X)) is not None:
        return list(index.tolist())
    if hasattr(type(X), "column_names"):  # Arrow, whose `columns` are the values
        return list(X.column_names)
    return list(X.columns) if hasattr(type(X), "columns") else []


def take(X: Any, positions: list[int]) -> Any:
    """These columns of a frame, or entries of a row."""
    if hasattr(type(X), "iloc"):
        return X.take(positions, axis=X.ndim - 1)
    return X.select(positions) if hasattr(type(X), "column_names") else X[:, positions]


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:LISTED]))
    return shown if len(names) <= LISTED else f"{shown} and {len(names) - LISTED:,} more"


def refuse_duplicates(names: Sequence[str], owner: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{owner} has duplicate names, which are ambiguous: {listing(repeated)}")


class Columns:
    """A different string for each of a network's inputs."""

    def __init__(self, value: Any, inputs: int) -> None:
        given = entries(value, inputs)
        if given is None or not all(isinstance(name, str) for name in given):
            raise TypeError("feature_names must be a list of strings, or None")
        if len(given) != inputs:
            count = len(given) if len(given) < inputs else "more"
            raise ValueError(f"feature_names needs a name for each of {inputs} inputs, not {count}")
        self.names = tuple(map(str.__str__, given))  # `str` would give an enum member's own name
        refuse_duplicates(self.names, "feature_names")
        # The last pandas index that matched. Reading one takes as long as predicting a row.
        self._matching_index: Any = None

    def select(self, X: Any, name: str = "X") -> Any:
        """X with the named columns, in order. If no column has a string for a label, X as it is."""
        if type(X) is np.ndarray:
            return X
        index = pandas_index(X)
        if index is not None and index.is_(self._matching_index):
            return X
        labels = labels_of(X)
        if not any(isinstance(label, str) for label in labels):
            return X
        # The types come first because pandas' NA, which can be a label, cannot be compared.
        if set(map(type, labels)) == {str} and tuple(labels) == self.names:
            self._matching_index = index
            return X
        return take(X, self._positions(labels, name))

    def _positions(self, labels: list[Any], name: str) -> list[int]:
        position = {label: k for k, label in enumerate(labels)}
        if missing := [each for each in self.names if each not in position]:
            raise ValueError(
                f"{name} is missing columns that this network needs: {listing(missing)}. To take "
                "columns by position, pass an array or set feature_names to None."
            )
        if len(position) < len(labels):
            needed = set(self.names)
            refuse_duplicates([label for label in labels if label in needed], name)
        return [position[each] for each in self.names]


def learns_names(method: Method) -> Method:
    """Let a training method give a network that has no `feature_names` those of its X.

    They are set first, for the validation set and the callback, and taken back after an error.
    After Ctrl-C they stay, as do the parameters that were learnt from those columns.
    """

    @wraps(method)
    def learn(network: Any, X: Any = None, *others: Any, **settings: Any) -> Any:
        if type(X) is np.ndarray or network.feature_names is not None:
            return method(network, X, *others, **settings)
        labels = labels_of(X)
        if len(labels) == network.sizes[0] and all(isinstance(label, str) for label in labels):
            refuse_duplicates(labels, "X")
            network.feature_names = labels
        try:
            return method(network, X, *others, **settings)
        except Exception:
            network.feature_names = None
            raise

    return cast(Method, learn)
