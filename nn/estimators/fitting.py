"""One call of `fit` or `partial_fit`, in steps that `fit_many` can interleave with other fits'."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from numbann import inputs
from numbann.estimators.lbfgs import Lbfgs
from numbann.estimators.parameters import check_parameters, hidden_sizes
from numbann.estimators.problem import Problem
from numbann.estimators.stochastic import Stochastic
from numbann.estimators.targets import constant_loss
from numbann.kernels import open_backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.network import Network

# What reading the data leaves on an estimator.
READ = ("n_features_in_", "feature_names_in_", "classes_", "_multilabel", "_sparse_labels")
# What else a fit from scratch must not inherit.
CURVES = ("loss_curve_", "validation_scores_", "validation_loss_curve_")
LEARNT = ("coefs_", "intercepts_", "n_outputs_", "best_loss_", "best_validation_score_", *CURVES)
BARELY_BETTER = 0.99  # of a constant's loss


class Examples(NamedTuple):
    """Validated X, and y as the network's targets."""

    X: Any
    y: Array


class Extras(NamedTuple):
    """The other arguments of `fit`."""

    sample_weight: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None


class UnchangedOnError:
    """A context that puts the estimator's attributes back if it fails."""

    def __init__(self, estimator: Any) -> None:
        self.estimator, self.before = estimator, vars(estimator).copy()

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.estimator.__dict__ = self.before


def generator_for(estimator: Any) -> np.random.RandomState:
    """As `check_random_state`. Seeding the estimator's own again is 50 times as quick."""
    if type(estimator.random_state) is not int:
        generator: np.random.RandomState = check_random_state(estimator.random_state)
        return generator
    generator = vars(estimator).get("_own_generator") or np.random.RandomState(0)
    generator.seed(estimator.random_state)
    estimator._own_generator = generator
    return generator


def first_params(model: Model, generator: np.random.RandomState, activation: str) -> Array:
    """scikit-learn's draws: W and then b, layer by layer, narrower for the logistic function."""
    narrow = activation in ("logistic", "sigmoid")
    parts = []
    for fan_in, fan_out, *_ in model.layers:
        bound = np.sqrt((2 if narrow else 6) / (fan_in + fan_out))
        parts.append(generator.uniform(-bound, bound, (fan_in + 1) * fan_out))
    return np.concatenate(parts, dtype=model.dtype)


class Fitting:
    """Making one checks everything and readies the solver; if that fails, nothing has changed.

    Fits of the same X and y can share a `memo`, and then validate and encode them once.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        extras: Extras,
        incremental: bool = False,
        memo: dict[Any, Any] | None = None,
        generator: np.random.RandomState | None = None,
    ) -> None:
        self.estimator, self.incremental = estimator, incremental
        self.memo = {} if memo is None else memo
        self.undo = UnchangedOnError(estimator)
        with self.undo:
            check_parameters(estimator)
            goes_on = incremental or estimator.warm_start
            self.fresh = not (goes_on and "coefs_" in vars(estimator))
            examples = self._read(X, y)
            self.problem = self._pose(examples, extras, generator or generator_for(estimator))
            kind = Lbfgs if estimator.solver == "lbfgs" else Stochastic
            self.solver: Lbfgs | Stochastic = kind(estimator, self.problem, incremental)

    def _read(self, X: Any, y: Any) -> Examples:
        estimator, known, memo = self.estimator, vars(self.estimator), self.memo
        if self.fresh and not self.incremental:
            for name in (*READ, *LEARNT, "_optimizer"):
                known.pop(name, None)
        if self.incremental or not self.fresh:
            examples: Examples = estimator._read(X, y, self.fresh, not self.incremental)
            return examples
        key = type(estimator), estimator.dtype
        if key not in memo:
            memo[key] = estimator._read(X, y, True, True), {n: known[n] for n in READ if n in known}
        known.update(memo[key][1])
        return Examples(*memo[key][0])

    def _pose(
        self, examples: Examples, extras: Extras, generator: np.random.RandomState
    ) -> Problem:
        estimator, (X, y) = self.estimator, examples
        outputs, output = estimator._head(y)
        sizes = (X.shape[1], *hidden_sizes(estimator.hidden_layer_sizes), outputs)
        weight = self._weights(y, extras.sample_weight, "sample_weight")
        if self.fresh:
            model = estimator._model(sizes, output, X.dtype)
            params = first_params(model, generator, estimator.activation)
            estimator._scaling = None if self.incremental else estimator._standardisation(y, weight)
            estimator.n_layers_, estimator.n_outputs_ = len(sizes), outputs
            estimator.out_activation_, estimator.n_iter_, estimator.t_ = output, 0, 0
        else:
            network = estimator.network_
            if (sizes, output) != (network.sizes, estimator.out_activation_):
                raise ValueError(
                    f"the fitted model has layers {network.sizes} and {estimator.out_activation_} "
                    f"outputs, so it cannot go on with layers {sizes} and {output} outputs"
                )
            model = network._model
            if X.dtype != model.dtype or vars(estimator).get("loss", model.loss) != model.loss:
                model = estimator._model(sizes, output, X.dtype)
            params = self._rescaled(model, network.params, to_user=False)
        backend = open_backend(estimator.backend, model)
        validation = self._validation(backend, extras)
        data = self._data(backend, X, y, weight, "y")
        alpha = estimator.alpha / (1 if weight is None else weight.max())  # `data` has it rescaled
        return Problem(backend, params, data, validation, alpha, generator)

    def _validation(self, backend: Any, extras: Extras) -> Data | None:
        _, X, y, weight = extras
        if X is None and y is None and weight is None:
            return None
        if X is None or y is None:
            raise ValueError("a validation set needs both X_val and y_val")
        X, y = self.estimator._read(X, y, False, False)
        return self._data(backend, X, y, self._weights(y, weight, "sample_weight_val"), "y_val")

    def _weights(self, y: Array, given: Any, name: str) -> Array | None:
        if given is not None:
            given = inputs.row_weights(
                np.full(len(y), given) if np.isscalar(given) else given, len(y), name
            )
        weight: Array | None = self.estimator._weigh(y, given)
        return weight

    def _data(self, backend: Any, X: Any, y: Array, weight: Array | None, name: str) -> Data:
        model, scaling = backend.model, vars(self.estimator).get("_scaling")
        if model.classifies:
            y = inputs.cast(y, model.dtype, name)
        else:
            if scaling is not None and y.shape[1] == model.sizes[-1]:
                y = (y - scaling[0]) / scaling[1]
            y = inputs.targets(y, backend, len(y), f"the target {name}")
        weight = None if weight is None else inputs.rescaled(weight, model.dtype)
        return Data(inputs.features(X, backend), y, weight)

    def _rescaled(self, model: Model, params: Array, to_user: bool) -> Array:
        """A copy, with the last layer taken between standardised targets and the user's units."""
        params, scaling = params.astype(model.dtype), vars(self.estimator).get("_scaling")
        if scaling is not None:
            (mean, scale), last = scaling, model.layers[-1]
            weights, biases = model.weights(params, last), model.biases(params, last)
            with np.errstate(over="ignore"):
                weights[...] = weights * scale if to_user else weights / scale
                biases[...] = biases * scale + mean if to_user else (biases - mean) / scale
        return params

    def complete(self) -> None:
        try:
            self.solver.solve()
        except BaseException:
            self.salvage()
            raise
        self.record()
        self.judge()

    def salvage(self) -> None:
        """After Ctrl-C the estimator holds whole weights: its old ones, if no step was taken."""
        if self.solver.has_stepped or "coefs_" not in self.undo.before:
            self.record()
        else:
            self.estimator.__dict__ = self.undo.before

    def record(self) -> None:
        """Put what the solver has reached on the estimator."""
        estimator, model = self.estimator, self.problem.backend.model
        self.solver.record()
        params = self._rescaled(model, self.problem.params, to_user=True)
        if self.fresh or not estimator._is_linked() or estimator._network._model is not model:
            estimator._adopt(Network._of(model, params, estimator.backend))
        else:
            estimator._network.params[:] = params

    def judge(self) -> None:
        """Raise or warn about how training went."""
        loss = self.solver.judge()
        if self.incremental:
            return
        backend, params, data, *_ = self.problem
        if not np.isfinite(self.estimator._network.params).all():
            raise ValueError(
                f"the fitted weights are too large for {params.dtype}: scale the targets down"
            )
        scaling = vars(self.estimator).get("_scaling")
        if scaling and (np.finfo(params.dtype).eps * np.abs(scaling[0]) > 0.01 * scaling[1]).any():
            warnings.warn(
                f"The targets vary too little around their mean for {params.dtype} predictions. "
                "Subtract the mean, or use dtype='float64'.",
                stacklevel=4,
            )
        constant = constant_loss(backend.model, data.y, data.weight)
        # The training loss is at hand, and mostly settles the matter without a pass over the data.
        if constant == 0 or loss < 0.8 * constant * self.problem.loss_scale:
            return
        key = type(backend), id(data.X)
        if key not in self.memo:  # a GPU gets the rows once for all the fits that share them
            self.memo[key] = backend.place(data).X
        data = data._replace(X=self.memo[key])
        if not backend.evaluate(params[None], data).loss[0] < BARELY_BETTER * constant:
            warnings.warn(
                "The fitted model is no better than a constant prediction. Standardise X, or try "
                "a higher learning_rate_init, more epochs or another activation.",
                ConvergenceWarning,
                stacklevel=4,
            )
