"""Checks of the estimators' constructor parameters."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from numbann.checks.arguments import MAX_WIDTH, choice, flag, float_type, integer, number, positive
from numbann.kernels import BACKENDS
from numbann.kernels.formulas import ACTIVATIONS

Check = Callable[[Any, str], object]


class ParameterError(ValueError, TypeError):
    """Both, as scikit-learn's is, so that code which catches either keeps working."""


def regression_loss(value: Any, name: str) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError(
            f"the first argument is loss, not the layers: write hidden_layer_sizes={value!r}"
        )
    return choice(value, name, ("squared_error", "absolute_error", "quantile", "poisson"))


def classifier_solver(value: Any, name: str) -> str:
    if isinstance(value, str) and value == "lm":
        raise ValueError("solver='lm' is for MLPRegressor's squared error: use 'adam' or 'lbfgs'")
    return choice(value, name, ("adam", "sgd", "lbfgs"))


def unless(special: object, check: Check) -> Check:
    """A check that also lets one special value through."""
    return lambda value, name: (
        (isinstance(value, type(special)) and value == special) or check(value, name)
    )


def one_of(*options: str) -> Check:
    return partial(choice, options=options)


not_negative, fraction = partial(number, least=0), partial(number, least=0, below=1)

CHECKS: dict[str, Check] = {
    "activation": one_of("logistic", *ACTIVATIONS),
    "solver": classifier_solver,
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
}
REGRESSOR_CHECKS: dict[str, Check] = {
    "loss": regression_loss,
    "quantile": partial(positive, below=1),
    "scale_target": flag,
    **CHECKS,
    "solver": one_of("adam", "sgd", "lbfgs", "lm"),
}


class Checker:
    """Checks an estimator's parameters, and remembers the sets of values that have passed."""

    def __init__(self, checks: dict[str, Check]) -> None:
        self.checks, self.values = checks, attrgetter(*checks)
        self.check_once = lru_cache(maxsize=256, typed=True)(self.check)

    def check(self, *values: Any) -> None:
        for (name, check), value in zip(self.checks.items(), values, strict=True):
            check(value, name)

    def __call__(self, estimator: Any) -> list[int]:
        """Raise for a bad parameter, and return the hidden layers' sizes."""
        values, sizes = self.values(estimator), estimator.hidden_layer_sizes
        try:
            try:
                self.check_once(*values)
            except TypeError:  # perhaps from hashing a value, which would not name its parameter
                self.check(*values)
            sizes = sizes if np.iterable(sizes) else [sizes]
            return [integer(size, "each of hidden_layer_sizes", 1, MAX_WIDTH) for size in sizes]
        except (TypeError, ValueError) as error:
            raise ParameterError(f"{type(estimator).__name__}: {error}") from None
