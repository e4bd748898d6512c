"""Reads the networks of other libraries."""

from typing import Any, NamedTuple

from numbann.kernels.model import Array, Model


class Imported(NamedTuple):
    model: Model
    params: Array
    feature_names: tuple[str, ...] | None = None


def read_torch(module: Any) -> Imported:
    raise NotImplementedError


def read_sklearn(mlp: Any) -> Imported:
    raise NotImplementedError
