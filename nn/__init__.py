"""Train, search and run small dense neural networks on Numba kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from numbann.distributions import Normal, Uniform
from numbann.network import Network
from numbann.optimizers import SGD, Adam, Cosine

if TYPE_CHECKING:
    from numbann.estimators.classifier import MLPClassifier
    from numbann.estimators.grid_search import MLPGridSearchCV
    from numbann.estimators.many import fit_many
    from numbann.estimators.regressor import MLPRegressor

# These import scikit-learn, so they load on first use.
_ESTIMATORS = {
    "MLPClassifier": "classifier",
    "MLPGridSearchCV": "grid_search",
    "MLPRegressor": "regressor",
    "fit_many": "many",
}

__all__ = [
    "SGD",
    "Adam",
    "Cosine",
    "MLPClassifier",
    "MLPGridSearchCV",
    "MLPRegressor",
    "Network",
    "Normal",
    "Uniform",
    "fit_many",
]


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATORS:
        raise AttributeError(f"module 'numbann' has no attribute {name!r}")
    return getattr(import_module(f"numbann.estimators.{_ESTIMATORS[name]}"), name)
