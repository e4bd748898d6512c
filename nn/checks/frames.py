"""The names of a network's inputs, and how the columns of a frame are matched to them.

Frames of pandas, polars and Arrow are known by their attributes, so none of these is imported.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from numbann.checks.arguments import entries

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


def as_name(label: Any) -> str:
    """`str` alone would give a text enum member's own name, and not its text."""
    return str.__str__(label) if isinstance(label, str) else str(label)


def text_labels(X: Any) -> list[str]:
    return list(map(as_name, labels_of(X)))


def names_of(X: Any) -> list[str] | None:
    """The labels as names, or None if they are only 0, 1, 2 and so on, or there are none."""
    labels = labels_of(X)
    # Types are tested first because pandas' NA, which can be a label, cannot be compared.
    are_integers = all(type(label) is int or isinstance(label, np.integer) for label in labels)
    return None if are_integers and labels == list(range(len(labels))) else text_labels(X)


def is_labelled(kind: type) -> bool:
    """Whether it is a class of frames, or a pandas Series."""
    return hasattr(kind, "iloc") or hasattr(kind, "columns")


def has_labelled_parts(X: Any) -> bool:
    """Whether X is a list with Series for rows, or with such lists or frames for members."""
    if not isinstance(X, (list, tuple)) or not X or isinstance(X[0], (float, int)):
        return False
    return any(map(is_labelled, set(map(type, X)))) or has_labelled_parts(X[0])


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


def find(names: Sequence[str], labels: list[str], owner: str) -> tuple[list[int], list[str]]:
    """The positions of the names among the labels, or else the names that are missing."""
    position = {label: k for k, label in enumerate(labels)}
    if missing := [name for name in names if name not in position]:
        return [], missing
    if len(position) < len(labels):
        needed = set(names)
        refuse_duplicates([label for label in labels if label in needed], owner)
    return [position[name] for name in names], []


class Columns:
    """A different string for each of a network's inputs."""

    def __init__(self, value: Any, inputs: int) -> None:
        given = entries(value, inputs)
        if given is None or not all(isinstance(name, str) for name in given):
            raise TypeError("feature_names must be a list of strings, or None")
        if len(given) != inputs:
            count = len(given) if len(given) < inputs else "more"
            raise ValueError(f"feature_names needs a name for each of {inputs} inputs, not {count}")
        self.names = tuple(map(as_name, given))
        refuse_duplicates(self.names, "feature_names")
        # The last pandas index and its `_positions`. Reading one is as slow as predicting a row.
        self._last: tuple[Any, list[int] | None] = None, None

    def select(self, X: Any, owner: str = "X") -> Any:
        """X with the named columns, in order. Without labels, X as it is."""
        if type(X) is np.ndarray:
            return X
        if isinstance(X, (list, tuple)):
            return [self.select(part, owner) for part in X] if has_labelled_parts(X) else X
        index, (last_index, positions) = pandas_index(X), self._last
        if index is None or not index.is_(last_index):
            positions = self._positions(X, owner)
            self._last = index, positions
        return X if positions is None else take(X, positions)

    def _positions(self, X: Any, owner: str) -> list[int] | None:
        """None if X is to be read as it is."""
        labels = text_labels(X)
        if not labels or tuple(labels) == self.names:
            return None
        positions, missing = find(self.names, labels, owner)
        if missing and names_of(X) is not None:
            raise ValueError(
                f"{owner} is missing columns that this network needs: {listing(missing)}. To take "
                "columns by position, pass an array or set feature_names to None."
            )
        return None if missing else positions


def names_to_learn(X: Any) -> list[str] | None:
    """Those of a frame, or of the first row in a list that has any."""
    return next(filter(None, map(names_of, X)), None) if has_labelled_parts(X) else names_of(X)


def learns_names(method: Method) -> Method:
    """Let a training method give a network that has no `feature_names` those of its X.

    They are set first, for the validation set and the callback, and taken back after an error.
    After Ctrl-C they stay, as do the parameters that were learnt from those columns.
    """

    @wraps(method)
    def learn(network: Any, X: Any = None, *others: Any, **settings: Any) -> Any:
        if type(X) is np.ndarray or network.feature_names is not None:
            return method(network, X, *others, **settings)
        names = names_to_learn(X)
        if names is not None and len(names) == network.sizes[0]:
            refuse_duplicates(names, "X")
            network.feature_names = names
        try:
            return method(network, X, *others, **settings)
        except Exception:
            network.feature_names = None
            raise

    return cast(Method, learn)
