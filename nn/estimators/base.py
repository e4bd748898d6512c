"""What the two estimators share: their parameters, their weights and their way into `fitting`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from operator import is_
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from numbann.checks import arguments
from numbann.estimators import validation
from numbann.estimators.fitting import prepare
from numbann.estimators.internals import Internals, Link
from numbann.estimators.parameters import CHECKS, Checker
from numbann.estimators.problem import Dataset, Extras
from numbann.files.importing import OUTPUTS, SKLEARN_NAMES
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from numbann.kernels.model import Array, Model
from numbann.network import Network
from numbann.parameters import Views

# What a user may assign to `out_activation_`, and a network has only in its hidden layers.
HIDDEN_ONLY = ACTIVATIONS.keys() - OUTPUTS

PARAMETERS = """
    hidden_layer_sizes, solver, alpha, batch_size, learning_rate, learning_rate_init, power_t, \
max_iter, shuffle, random_state, tol, verbose, warm_start, momentum, nesterovs_momentum, \
early_stopping, validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun
        As in scikit-learn, with the same defaults.
    activation : str
        identity, logistic (or sigmoid), tanh, relu, leaky_relu, selu, silu, gelu or softplus.
    dropout : float
        The chance that a hidden unit is left out for a row in training. Only for sgd and adam.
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

    _internals = Internals()
    _check_parameters = Checker(CHECKS)

    @abstractmethod
    def _encode(self, y: Any, learn: bool) -> Array:
        """Validated y as the network's targets. With `learn`, it sets what the outputs mean."""

    @abstractmethod
    def _head(self, y: Array) -> tuple[int, str]:
        """The number of outputs and the `out_activation_` for encoded targets."""

    def _weigh(self, y: Array, weight: Array | None) -> Array | None:
        """The weight of each row, given the caller's."""
        return weight

    def _scales_targets(self) -> bool:
        """Whether a new model is to train on standardised targets."""
        return False

    def _model(self, sizes: Any, output: str, dtype: Any) -> Model:
        activation, output = (SKLEARN_NAMES.get(name, name) for name in (self.activation, output))
        output = "identity" if output in HIDDEN_ONLY else output
        loss = self.loss if (output, self.loss) in HEADS else None
        quantile = self.quantile if loss == "quantile" else None
        return arguments.architecture(sizes, activation, output, loss, True, dtype, quantile)

    def _adopt(self, network: Network, internals: Internals) -> None:
        self.coefs_, self.intercepts_ = list(network.weights), list(network.biases)
        built_for = self.activation, self.out_activation_, self.backend
        link = Link(network, (*self.coefs_, *self.intercepts_), built_for)
        self._internals = internals._replace(link=link)

    def _link(self) -> Link | None:
        """The link, unless `coefs_` or `intercepts_` have been given other arrays."""
        link = self._internals.link
        if link is None:
            return None
        arrays = (*self.coefs_, *self.intercepts_)
        return (
            link if len(arrays) == len(link.views) and all(map(is_, arrays, link.views)) else None
        )

    def _layers(self) -> Network:
        """A network of `coefs_` and `intercepts_`, which follows any edit of the estimator."""
        link = self._link()
        if link and link.built_for == (self.activation, self.out_activation_, self.backend):
            return link.network
        if not hasattr(self, "coefs_"):
            check_is_fitted(self, "coefs_")
        coefs = [np.asarray(each) for each in self.coefs_]
        if any(each.ndim != 2 for each in coefs):
            raise ValueError("each of coefs_ must be a matrix, fan_in x fan_out")
        sizes = [len(coefs[0]), *(each.shape[1] for each in coefs)]
        dtype = validation.float_type(np.result_type(*coefs) if self.dtype is None else self.dtype)
        model = self._model(sizes, self.out_activation_, dtype)
        network = Network.from_model(model, 0, self.backend)
        Views(network.weights, "coefs_")[:] = coefs
        Views(network.biases, "intercepts_")[:] = [np.ravel(each) for each in self.intercepts_]
        if link:
            self._adopt(network, self._internals)
        return network

    def _predictor(self) -> Network:
        """`_layers`, then one that only applies `out_activation_` if no output function does."""
        network = self._layers()
        if self.out_activation_ not in HIDDEN_ONLY:
            return network
        width = network.sizes[-1]
        sizes, activations = (*network.sizes, width), (*network.activation, self.out_activation_)
        model = arguments.architecture(sizes, activations, "identity", None, True, network.dtype)
        params = np.concatenate([network.params, np.eye(width + 1, width).ravel()])
        return Network.from_model(model, params, self.backend)

    @property
    def network_(self) -> Network:
        """The fitted `Network`. While `coefs_` or `intercepts_` hold your own arrays, a copy."""
        network, names = self._predictor(), getattr(self, "feature_names_in_", None)
        if names is not None and len(set(names)) == len(names) == network.sizes[0]:
            network.feature_names = names
        return network

    def __getstate__(self) -> dict[str, Any]:
        """The weights are stored once, in the network, and linked again on loading."""
        attributes = super().__getstate__() | {"_internals": self._internals.to_plain()}
        if "coefs_" in attributes and self._link():
            attributes["_network"] = self._layers()
            del attributes["coefs_"], attributes["intercepts_"]
        return dict(attributes)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        network = attributes.pop("_network", None)
        if "_internals" in attributes:
            internals = Internals.from_plain(attributes["_internals"])
        else:
            internals = Internals.from_first_release(attributes)
        super().__setstate__(attributes | {"_internals": internals})
        if network is not None and "coefs_" not in attributes:
            self.backend = network.backend  # a network leaves a GPU that is not there
            self._adopt(network, internals)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.backend != "cuda"
        return tags

    def _has_partial_fit(self) -> bool:
        if self.solver in ("lbfgs", "lm"):
            raise AttributeError(f"partial_fit needs solver='sgd' or 'adam', not {self.solver!r}")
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
        extras = Extras(sample_weight, X_val, y_val, sample_weight_val)
        prepare(self, Dataset(X, y, extras)).complete()
        return self

    def embed(self, X: ArrayLike) -> Array:
        """The activations of the last hidden layer, rows x its width."""
        return self._layers().embed(validation.features(self, X))

    # skl2onnx looks for these three on an estimator that it does not know.

    def onnx_parser(self) -> Any:
        """For skl2onnx: the function that declares the outputs."""
        from numbann.estimators import conversion

        return conversion.parser(self)

    def onnx_shape_calculator(self) -> Any:
        """For skl2onnx: the function that gives the outputs their shapes."""
        from numbann.estimators import conversion

        return conversion.keep_shapes

    def onnx_converter(self) -> Any:
        """For skl2onnx: the function that writes the nodes."""
        from numbann.estimators import conversion

        return conversion.convert
