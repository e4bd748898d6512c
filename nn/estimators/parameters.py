"""Checks of the estimators' constructor parameters."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from numbann.arguments import MAX_WIDTH, choice, flag, float_type, integer, number, positive
from numbann.kernels import BACKENDS
from numbann.kernels.formulas import ACTIVATIONS

Check = Callable[[Any, str], object]


class ParameterError(ValueError, TypeError):
    """Both, as scikit-learn's is, so that code which catches either keeps working."""


def hidden_sizes(value: Any, name: str = "hidden_layer_sizes") -> tuple[int, ...]:
    sizes = value if isinstance(value, Iterable) else [value]
    return tuple(integer(size, f"each of {name}", most=MAX_WIDTH) for size in sizes)


def unless(special: object, check: Check) -> Check:
    """A check that also lets one special value through."""
    return lambda value, name: (
        (isinstance(value, type(special)) and value == special) or check(value, name)
    )


def one_of(*options: str) -> Check:
    return partial(choice, options=options)


not_negative, fraction = partial(number, least=0), partial(number, least=0, below=1)

CHECKS: dict[str, Check] = {
    "hidden_layer_sizes": hidden_sizes,
    "activation": one_of("logistic", *ACTIVATIONS),
    "solver": one_of("adam", "sgd", "lbfgs"),
    "alpha": not_negative,
    "batch_size": unless("auto", integer),
    "learning_rate": one_of("constant", "invscaling", "adaptive"),
    "learning_rate_init": positive,
    "power_t": not_negative,
    "max_iter": integer,
    "shuffle": flag,
    "tol": not_negative,
    "verbose": lambda value, name: isinstance(value, bool | np.bool_) or integer(value, name, 0),
    "warm_start": flag,
    "momentum": partial(number, least=0, below=math.nextafter(1, 2)),
    "nesterovs_momentum": flag,
    "early_stopping": flag,
    "validation_fraction": fraction,
    "beta_1": fraction,
    "beta_2": fraction,
    "epsilon": positive,
    "n_iter_no_change": unless(math.inf, integer),
    "max_fun": integer,
    "dropout": fraction,
    "early_stopping_metric": one_of("score", "loss"),
    "backend": one_of(*BACKENDS),
    "dtype": unless(None, lambda value, _: float_type(value)),
    "loss": one_of("squared_error", "absolute_error", "poisson"),
    "scale_target": flag,
}


def check_parameters(estimator: Any) -> None:
    """Check each parameter that is not the very object that passed last time."""
    given = [*map(vars(estimator).get, CHECKS)]
    passed = vars(estimator).get("_passed") or [CHECKS] * len(CHECKS)
    if all(map(is_, given, passed)):
        return
    for (name, check), value, before in zip(CHECKS.items(), given, passed, strict=True):
        try:
            if value is not before and name in vars(estimator):
                check(value, name)
        except (TypeError, ValueError) as error:
            raise ParameterError(f"{type(estimator).__name__}: {error}") from None
    estimator._passed = given
