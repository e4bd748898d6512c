"""The names of a network's inputs."""

from collections import Counter
from typing import Any

from numbann.arguments import entries

Names = tuple[str, ...]


def checked(value: Any, inputs: int) -> Names | None:
    """What was assigned to `feature_names`, as plain strings."""
    if value is None:
        return None
    names = entries(value, inputs)
    if names is None or not all(isinstance(name, str) for name in names):
        raise TypeError("feature_names must be a list of strings, or None")
    if len(names) != inputs:
        count = len(names) if len(names) < inputs else "more"
        raise ValueError(f"feature_names needs a name for each of {inputs} inputs, not {count}")
    if len(set(names)) < inputs:
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"feature_names has duplicate names: {repeated}")
    return tuple(map(str.__str__, names))  # `str` would give an enum member's own name
