"""Train, search and run small dense neural networks on Numba kernels."""

import sys
from typing import TYPE_CHECKING, Any

from numbann.kernels.interrupts import holding_ctrl_c
from numbann.network import Network
from numbann.searching import distributions, evolution, search
from numbann.searching.distributions import Normal, Uniform
from numbann.training import optimizers
from numbann.training.optimizers import SGD, Adam, Cosine, LevenbergMarquardt

if TYPE_CHECKING:
    from numbann.estimators.classifier import MLPClassifier
    from numbann.estimators.grid_search import MLPGridSearchCV
    from numbann.estimators.many import fit_many
    from numbann.estimators.regressor import MLPRegressor
    from numbann.tabular.classifier import TabularClassifier
    from numbann.tabular.regressor import TabularRegressor

__all__ = [
    "SGD",
    "Adam",
    "Cosine",
    "LevenbergMarquardt",
    "MLPClassifier",
    "MLPGridSearchCV",
    "MLPRegressor",
    "Network",
    "Normal",
    "TabularClassifier",
    "TabularRegressor",
    "Uniform",
    "fit_many",
]

# Pickles of version 0.2.0 and before name their classes by these modules.
for _module in (distributions, evolution, optimizers, search):
    sys.modules[f"numbann.{_module.__name__.rpartition('.')[2]}"] = _module


@holding_ctrl_c()
def __getattr__(name: str) -> Any:
    """The estimators import scikit-learn, so they load on first use.

    Freezers such as PyInstaller follow import statements, but not names in strings.
    """
    match name:
        case "MLPClassifier":
            from numbann.estimators.classifier import MLPClassifier

            return MLPClassifier
        case "MLPGridSearchCV":
            from numbann.estimators.grid_search import MLPGridSearchCV

            return MLPGridSearchCV
        case "MLPRegressor":
            from numbann.estimators.regressor import MLPRegressor

            return MLPRegressor
        case "TabularClassifier":
            from numbann.tabular.classifier import TabularClassifier

            return TabularClassifier
        case "TabularRegressor":
            from numbann.tabular.regressor import TabularRegressor

            return TabularRegressor
        case "fit_many":
            from numbann.estimators.many import fit_many

            return fit_many
    raise AttributeError(f"module 'numbann' has no attribute {name!r}")
