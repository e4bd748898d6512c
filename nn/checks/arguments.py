"""Checks of the arguments that are not arrays."""

import math
import sys
import warnings
from collections.abc import Iterable, Mapping, Set
from functools import cache, lru_cache
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.dtypes import Float32DType, Float64DType

from numbann.kernels import open_backend
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from numbann.kernels.interface import BackendUnavailableError
from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.model import Model

MAX_LAYERS = 1000
MAX_WIDTH = 2**24  # float32 holds every class index up to here
MAX_PARAMS = 2**28
MAX_COUNT = 2**62
# Their values can be hashed and never change, so the result of checking them can be kept.
PLAIN_TYPES = frozenset({type(None), bool, int, float, str, type, Float32DType, Float64DType})

Seed = int | np.random.Generator | np.random.RandomState | None

shared_model = lru_cache(maxsize=256)(Model)  # with what each has worked out about itself


def integer(value: object, name: str, least: int = 1, most: int = MAX_COUNT) -> int:
    if type(value) is int and least <= value <= most:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) <= most:
        limit = f"at least {least}" if int(value) < least else f"at most {most:,}"
        raise ValueError(f"{name} must be {limit}, not {value}")
    return int(value)


def number(value: object, name: str, least: float = -math.inf, below: float = math.inf) -> float:
    if type(value) is float and least <= value < below and value > -math.inf:
        return value
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    try:
        checked = float(value)
    except OverflowError:
        checked = math.inf
    if not math.isfinite(checked):
        raise ValueError(f"{name} must be finite, not {checked}")
    if not least <= checked < below:
        limit = f"at least {least:g}" if checked < least else f"below {below:g}"
        raise ValueError(f"{name} must be {limit}, not {value}")
    return checked


def positive(value: object, name: str, below: float = math.inf) -> float:
    if (checked := number(value, name, below=below)) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return checked


def flag(value: object, name: str) -> bool:
    if value is True or value is False:
        return value
    if not isinstance(value, np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(value: object, name: str, options: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}, not {value!r}")
    return str(value)


def entries(value: Any, most: int) -> list[Any] | None:
    """The items of an ordered collection, read no further than one past `most`; else None."""
    if type(value) in (list, tuple):
        return list(value[: most + 1])
    if isinstance(value, str | Set | Mapping) or not np.iterable(value):
        return None
    return list(islice(value, most + 1))


def generator(random_state: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise type(error)(
            "random_state must be None, an integer from 0 up, a Generator or a RandomState, "
            f"not {random_state!r}"
        ) from None


def worker_count(n_jobs: int | None) -> int:
    """As in scikit-learn, None defers to an enclosing `joblib.parallel_config`."""
    if n_jobs is not None and integer(n_jobs, "n_jobs", least=-MAX_COUNT) == 0:
        raise ValueError("n_jobs must not be 0: give a number of workers, or -1 for all")
    if n_jobs is None and "joblib" not in sys.modules:
        return 1
    return int(imported_joblib().effective_n_jobs(n_jobs))


@cache
@holding_ctrl_c()
def imported_joblib() -> Any:
    import joblib

    return joblib


def usable_backend(name: str, model: Model) -> str:
    """The backend of a pickle, or with a warning the next best: unpickling takes no arguments."""
    try:
        open_backend(name, model)
    except BackendUnavailableError as error:
        name = usable_backend("cpu" if name == "cuda" else "numpy", model)
        warnings.warn(f"This network now uses backend={name!r}. {error}", stacklevel=3)
    return name


def float_type(value: Any) -> np.dtype[Any]:
    for dtype in map(np.dtype, ("float32", "float64")):
        if isinstance(value, str | type | np.dtype) and dtype == value:
            return dtype
    raise ValueError(f"dtype must be float32 or float64, not {value!r}")


def architecture(
    sizes: Any, activation: Any, output: Any, loss: Any, bias: Any, dtype: Any, quantile: Any = None
) -> Model:
    """The model that `Network`'s arguments describe."""
    if (widths := entries(sizes, MAX_LAYERS + 1)) is None:
        raise TypeError(f"sizes must be a list of layer widths, such as [4, 16, 2], not {sizes!r}")
    given = activation, output, loss, bias, dtype, quantile, *widths
    is_plain = PLAIN_TYPES.issuperset(map(type, given))
    return remembered_model(*given) if is_plain else checked_model(*given)


def checked_model(
    activation: Any, output: Any, loss: Any, bias: Any, dtype: Any, quantile: Any, *widths: Any
) -> Model:
    sizes = tuple(integer(size, "each of sizes", most=MAX_WIDTH) for size in widths)
    if not 1 <= len(sizes) - 1 <= MAX_LAYERS:
        raise ValueError(
            f"sizes must have 2 to {MAX_LAYERS + 1} entries (inputs, hidden layers, outputs), "
            f"not {len(sizes) if len(sizes) < 2 else 'more'}"
        )
    hidden = len(sizes) - 2
    if (given := entries(activation, MAX_LAYERS)) is None:
        names = (choice(activation, "activation", ACTIVATIONS),) * hidden
    else:
        names = tuple(choice(name, "activation", ACTIVATIONS) for name in given)
    if len(names) != hidden:
        raise ValueError(f"activation has {len(names)} names for {hidden} hidden layers")

    output = choice(output, "output", dict(HEADS.keys()))
    if output == "softmax" and sizes[-1] == 1:
        raise ValueError(
            "output='softmax' needs 2 or more outputs in sizes: for one output, use "
            "output='sigmoid' to classify or output='identity' to regress"
        )
    losses = [name for owner, name in HEADS if owner == output]
    loss = losses[0] if loss is None else choice(loss, f"loss for output={output!r}", losses)
    if loss == "quantile":
        parameter = 0.5 if quantile is None else positive(quantile, "quantile", below=1)
    elif quantile is None:
        parameter = 0.0
    else:
        raise ValueError(f"quantile applies to loss='quantile', not to loss={loss!r}")
    model = shared_model(
        sizes, (*names, "identity"), output, loss, flag(bias, "bias"), float_type(dtype), parameter
    )
    if model.n_params > MAX_PARAMS:
        raise ValueError(
            f"sizes gives {model.n_params:,} parameters, too many to train in memory: "
            f"the limit is {MAX_PARAMS:,}"
        )
    return model


remembered_model = lru_cache(maxsize=256, typed=True)(checked_model)  # 4 is a width, 4.0 is not
