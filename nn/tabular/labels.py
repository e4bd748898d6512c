"""Class labels and parameters as values that JSON can hold, and back."""

from collections.abc import Mapping
from datetime import date, datetime
from numbers import Integral
from typing import Any

import numpy as np

from numbann.kernels.model import Array


def plain_value(value: Any) -> Any:
    """A string, number, truth value or None as itself, and a few other types under their name."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"time": [value.dtype.str, int(value.astype(np.int64))]}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, date):
        return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
    raise TypeError(
        f"a model file cannot hold the label {value!r}: fit on strings, numbers or dates"
    )


def value_from(plain: Any) -> Any:
    match plain:
        case {"time": [dtype, ticks]}:
            return np.int64(ticks).astype(dtype)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"datetime": text}:
            return datetime.fromisoformat(text)
        case {"date": text}:
            return date.fromisoformat(text)
    return plain


def plain_labels(labels: Array) -> dict[str, Any]:
    dtype = "T" if labels.dtype.kind == "T" else labels.dtype.str
    return {"dtype": dtype, "values": list(map(plain_value, labels))}


def labels_from(plain: Mapping[str, Any]) -> Array:
    return np.array(list(map(value_from, plain["values"])), plain["dtype"])


def plain_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """All but the backend, which `load` is given. A `random_state` is kept if it is a seed."""
    plain: dict[str, Any] = {}
    for name, value in parameters.items():
        if name == "random_state" and not isinstance(value, Integral):
            plain[name] = None
        elif isinstance(value, Mapping):
            plain[name] = {"items": [list(map(plain_value, item)) for item in value.items()]}
        elif np.iterable(value) and not isinstance(value, str):
            plain[name] = list(map(plain_value, value))
        elif name != "backend":
            plain[name] = plain_value(value)
    return plain


def parameters_from(plain: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {value_from(k): v for k, v in value["items"]} if isinstance(value, dict) else value
        for name, value in plain.items()
    }
