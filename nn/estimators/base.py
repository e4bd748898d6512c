"""What the two estimators share: their parameters, their weights and their way into `fitting`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from operator import is_
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from numbann import arguments
from numbann.estimators.fitting import Examples, Extras, Fitting
from numbann.inputs import from_pandas
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import extremes
from numbann.network import Network
from numbann.views import Views

FLOATS = np.dtype(np.float64), np.dtype(np.float32)
OUR_NAMES = {"logistic": "sigmoid"}

PARAMETERS = """
    hidden_layer_sizes, solver, alpha, batch_size, learning_rate, learning_rate_init, power_t, \
max_iter, shuffle, random_state, tol, verbose, warm_start, momentum, nesterovs_momentum, \
early_stopping, validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun
        As in scikit-learn, with the same defaults.
    activation : str
        identity, logistic (or sigmoid), tanh, relu, leaky_relu, selu or silu.
    dropout : float
        The chance that a hidden unit is left out for a row in training. Not for lbfgs.
    early_stopping_metric : {"score", "loss"}
        What early stopping watches on the validation set.
    backend : {"cpu", "cuda", "numpy"}
    dtype : {None, "float32", "float64"}
        The model's dtype. None takes float32 for float32 data, and float64 for any other.

    Attributes
    ----------
    coefs_, intercepts_ : list of arrays
        The model itself: editing or assigning them takes effect.
    network_ : Network
        The fitted network, whose `params` those are views of.
    validation_loss_curve_ : list or None
        The loss on the validation set after each epoch, if there was one.

    The other fitted attributes are scikit-learn's.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class BaseMLP(BaseEstimator, ABC):  # type: ignore[misc]
    """Subclasses add the positional parameters, and say what their targets are."""

    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    early_stopping_metric: str = "score"
    backend: str = "cpu"
    dtype: DTypeLike | None = None

    @abstractmethod
    def _encode(self, y: Any, learn: bool) -> Array:
        """Validated y as the network's targets. With `learn`, it sets what the outputs mean."""

    @abstractmethod
    def _head(self, y: Array) -> tuple[int, str]:
        """The number of outputs and the `out_activation_` for encoded targets."""

    def _weigh(self, y: Array, weight: Array | None) -> Array | None:
        """The weight of each row, given the caller's."""
        return weight

    def _standardisation(self, y: Array, weight: Array | None) -> tuple[Array, Array] | None:
        """The mean and the scale of each target, if a fit from scratch is to remove them."""
        return None

    def _model(self, sizes: Any, output: str, dtype: Any) -> Model:
        activation, output = (OUR_NAMES.get(name, name) for name in (self.activation, output))
        return arguments.architecture(
            sizes, activation, output, vars(self).get("loss"), True, dtype
        )

    def _adopt(self, network: Network) -> None:
        self.coefs_, self.intercepts_ = list(network.weights), list(network.biases)
        self._network, self._views = network, (*self.coefs_, *self.intercepts_)
        self._built_for = self.activation, self.out_activation_, self.backend

    def _is_linked(self) -> bool:
        """Whether `coefs_` and `intercepts_` still are the views of `_network`."""
        arrays, views = (*self.coefs_, *self.intercepts_), vars(self).get("_views", ())
        return len(arrays) == len(views) and all(map(is_, arrays, views))

    @property
    def network_(self) -> Network:
        """The fitted `Network`. While `coefs_` or `intercepts_` hold your own arrays, a copy."""
        if "coefs_" not in vars(self):
            check_is_fitted(self, "coefs_")
        linked = self._is_linked()
        if linked and self._built_for == (self.activation, self.out_activation_, self.backend):
            return self._network
        coefs = [np.asarray(each) for each in self.coefs_]
        if any(each.ndim != 2 for each in coefs):
            raise ValueError("each of coefs_ must be a matrix, fan_in x fan_out")
        sizes = [len(coefs[0]), *(each.shape[1] for each in coefs)]
        given = np.result_type(*coefs) if self.dtype is None else np.dtype(self.dtype)
        model = self._model(sizes, self.out_activation_, FLOATS[given == np.float32])
        network = Network._of(model, 0, self.backend)
        Views(network.weights, "coefs_")[:] = coefs
        Views(network.biases, "intercepts_")[:] = [np.ravel(each) for each in self.intercepts_]
        if linked:
            self._adopt(network)
        return network

    def __getstate__(self) -> dict[str, Any]:
        """The weights are stored once, in the network, and linked again on loading."""
        state = dict(super().__getstate__())
        if "coefs_" in state and self._is_linked():
            state["_network"] = self.network_
            del state["coefs_"], state["intercepts_"]
        for name in ("_views", "_passed", "_own_generator"):
            state.pop(name, None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_network" in state and "coefs_" not in state:
            self.backend = self._network.backend  # a network leaves a GPU that is not there
            self._adopt(self._network)

    def __sklearn_is_fitted__(self) -> bool:
        return "coefs_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.backend != "cuda"
        return tags

    def _fits_as_it_is(self, X: Any) -> bool:
        """Whether X needs none of scikit-learn's validation, which outlasts a small prediction."""
        known = vars(self)
        return (
            type(X) is np.ndarray
            and X.ndim == 2
            and X.dtype in FLOATS
            and X.size > 0
            and X.shape[1] == known.get("n_features_in_")
            and "feature_names_in_" not in known
        )

    def _has_the_columns(self, columns: Any) -> bool:
        known = vars(self)
        if "feature_names_in_" in known:
            return bool(columns.tolist() == known["feature_names_in_"].tolist())
        return type(columns) is pd.RangeIndex and len(columns) == known.get("n_features_in_")

    def _features(self, X: Any) -> Any:
        """X for the fitted network, which checks its values as it reads them."""
        if self._fits_as_it_is(X):
            return X
        if type(X) is pd.DataFrame and X.size and self._has_the_columns(X.columns):
            values = from_pandas(X)
            if values.dtype in FLOATS:
                return values
        return validate_data(self, X, accept_sparse="csr", reset=False, ensure_all_finite=False)

    @staticmethod
    def _are_plain(X: Any, y: Any, dtypes: tuple[Any, ...]) -> bool:
        """Whether validation would leave X and y as they are."""
        if type(X) is not np.ndarray or type(y) is not np.ndarray or y.dtype.kind not in "biufU":
            return False
        if X.ndim != 2 or X.dtype not in dtypes or y.shape != X.shape[:1] or not X.size:
            return False
        ends = (end for each in (X, y) if each.dtype.kind == "f" for end in extremes(each))
        return X.flags.c_contiguous and all(map(math.isfinite, ends))

    def _read(self, X: Any, y: Any, reset: bool, learn: bool) -> Examples:
        """Validate and encode. With `reset`, X defines the features; for `learn` see `_encode`."""
        dtype: Any = FLOATS if self.dtype is None else np.dtype(self.dtype)
        if not reset and self.dtype is None and "coefs_" in vars(self):
            dtype = self.network_.dtype
        if self._are_plain(X, y, dtype if isinstance(dtype, tuple) else (dtype,)):
            if reset:
                self.n_features_in_ = X.shape[1]
            if self._fits_as_it_is(X):
                return Examples(X, self._encode(y, learn))
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=dtype, order="C", multi_output=True, reset=reset
        )
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        return Examples(X, self._encode(y, learn))

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs solver='sgd' or 'adam', not 'lbfgs'")
        return True

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train on X (dense or sparse) and y.

        `X_val`, `y_val` and `sample_weight_val` are a validation set of your own. It is scored
        after each epoch, and early stopping watches it instead of holding rows of X back.
        """
        Fitting(self, X, y, Extras(sample_weight, X_val, y_val, sample_weight_val)).complete()
        return self

    def embed(self, X: ArrayLike) -> Array:
        """The activations of the last hidden layer, rows x its width."""
        return self.network_.embed(self._features(X))
