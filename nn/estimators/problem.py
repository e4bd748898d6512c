"""Turns an estimator and the arguments of its `fit` into what a solver is given."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from numbann.checks import arrays
from numbann.estimators import validation
from numbann.estimators.internals import Internals
from numbann.estimators.stream import Stream, follow
from numbann.kernels import open_backend
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.training.scaling import ROBUST_LOSSES, TargetScale, last_layer

# What reading the data leaves on an estimator.
READ = ("n_features_in_", "feature_names_in_", "classes_")
# What else a fit from scratch must not inherit.
CURVES = ("loss_curve_", "validation_scores_", "validation_loss_curve_")
LEARNT = ("coefs_", "intercepts_", "n_outputs_", "best_loss_", "best_validation_score_", *CURVES)


class Extras(NamedTuple):
    """The arguments of `fit` after X and y."""

    sample_weight: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None


@dataclass(eq=False)
class Dataset:
    """The arguments of `fit`. Fits that share one also share the work of reading it."""

    X: Any
    y: Any
    extras: Extras
    memo: dict[Any, Any] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Problem:
    """The solver changes `params` in place. They and the targets are standardised by `scale`."""

    backend: Backend
    params: Array
    data: Data
    validation: Data | None  # the caller's own
    alpha: float  # in the units of `data.weight`
    generator: np.random.RandomState
    incremental: bool  # for `partial_fit`
    scale: TargetScale | None
    stream: Stream | None
    growth: Array | None  # of each target's last weights, if the scale has moved since last time

    @property
    def loss_scale(self) -> float:
        """A regressor reports the mean of its targets' errors, and a `Network` their sum."""
        model = self.backend.model
        return 1 / model.sizes[-1] if model.output == "identity" else 1.0


def pose(estimator: Any, dataset: Dataset, incremental: bool) -> Problem:
    """Check everything, and set the attributes that describe the data and the layers."""
    hidden, extras = estimator._check_parameters(estimator), dataset.extras
    goes_on = (incremental or estimator.warm_start) and hasattr(estimator, "coefs_")
    fitted, dtype = estimator._layers() if goes_on else None, estimator.dtype
    if fitted and dtype is None:
        dtype = fitted.dtype
    if fitted or incremental:
        X, y = read(estimator, dataset.X, dataset.y, dtype, reset=not fitted, learn=not incremental)
    else:
        X, y = read_afresh(estimator, dataset)
    weight = row_weights(estimator, y, extras.sample_weight, "sample_weight")
    outputs, output = estimator._head(y)
    sizes, generator = (X.shape[1], *hidden, outputs), generator_for(estimator)

    scale = stream = growth = None
    if fitted:
        model = continued_model(estimator, fitted.model, sizes, output, X.dtype)
        params = fitted.params.astype(model.dtype)
        if estimator._internals.scale:
            scale, stream, growth = continued_scale(
                estimator._internals, model, params, y, weight, incremental
            )
    else:
        model = estimator._model(sizes, output, X.dtype)
        params = first_params(model, generator, estimator.activation)
        if estimator._scales_targets():
            scale = TargetScale.of(y, weight, model.loss in ROBUST_LOSSES)
            stream = Stream.of(y, weight, scale.robust) if incremental else None
        estimator.n_layers_, estimator.n_outputs_ = len(sizes), outputs
        estimator.out_activation_, estimator.n_iter_, estimator.t_ = output, 0, 0

    backend = open_backend(estimator.backend, model)
    held_out = validation_set(estimator, backend, extras, scale)
    data = operands(backend, X, y, weight, scale, "y")
    alpha = estimator.alpha / (1 if weight is None else weight.max())  # `data` has it rescaled
    return Problem(
        backend, params, data, held_out, alpha, generator, incremental, scale, stream, growth
    )


def read(estimator: Any, X: Any, y: Any, dtype: Any, reset: bool, learn: bool) -> tuple[Any, Array]:
    """Validate and encode. With `reset`, X defines the features; with `learn`, y the classes."""
    X = validation.training_features(estimator, X, dtype, reset)
    return X, estimator._encode(validation.targets(y, X.shape[0]), learn)


def read_afresh(estimator: Any, dataset: Dataset) -> tuple[Any, Array]:
    """Forget any earlier fit, and `read` the dataset unless another such estimator has."""
    for name in (*READ, *LEARNT):
        if hasattr(estimator, name):
            delattr(estimator, name)
    key = type(estimator), estimator.dtype
    if key in dataset.memo:
        X, y, found, labels = dataset.memo[key]
        for name, value in found.items():
            setattr(estimator, name, value)
    else:
        X, y = read(estimator, dataset.X, dataset.y, estimator.dtype, reset=True, learn=True)
        found = {name: getattr(estimator, name) for name in READ if hasattr(estimator, name)}
        labels = estimator._internals.labels
        dataset.memo[key] = X, y, found, labels
    estimator._internals = Internals(labels=labels, generator=estimator._internals.generator)
    return X, y


def row_weights(estimator: Any, y: Array, given: Any, name: str) -> Array | None:
    if given is not None:
        given = np.full(len(y), given) if np.isscalar(given) else given
        given = arrays.row_weights(given, len(y), name)
    weight: Array | None = estimator._weigh(y, given)
    return weight


def generator_for(estimator: Any) -> np.random.RandomState:
    """As `check_random_state`. Seeding the estimator's own again is 50 times as quick."""
    seed, generator = estimator.random_state, estimator._internals.generator
    if type(seed) is int and generator is not None:
        generator.seed(seed)
    else:
        generator = check_random_state(seed)
        if type(seed) is int:
            estimator._internals = estimator._internals._replace(generator=generator)
    return generator  # type: ignore[no-any-return]


def first_params(model: Model, generator: np.random.RandomState, activation: str) -> Array:
    """scikit-learn's draws: W and then b, layer by layer, narrower for the logistic function."""
    narrow = activation in ("logistic", "sigmoid")
    parts = []
    for fan_in, fan_out, *_ in model.layers:
        bound = np.sqrt((2 if narrow else 6) / (fan_in + fan_out))
        parts.append(generator.uniform(-bound, bound, (fan_in + 1) * fan_out))
    return np.concatenate(parts, dtype=model.dtype)


def continued_model(estimator: Any, model: Model, sizes: Any, output: str, dtype: Any) -> Model:
    """The fitted model, with any new dtype, loss or quantile."""
    if (sizes, output) != (model.sizes, estimator.out_activation_):
        raise ValueError(
            f"the fitted model has layers {model.sizes} and {estimator.out_activation_} "
            f"outputs, so it cannot go on with layers {sizes} and {output} outputs"
        )
    new_loss = not model.classifies and estimator.loss != model.loss
    new_quantile = model.loss == "quantile" and estimator.quantile != model.loss_parameter
    if dtype != model.dtype or new_loss or new_quantile:
        model = estimator._model(sizes, output, dtype)
    return model


def continued_scale(
    internals: Any, model: Model, params: Array, y: Array, weight: Array | None, incremental: bool
) -> tuple[TargetScale, Stream | None, Array | None]:
    """The scale, stream and growth to go on with. Standardises `params` in place."""
    scale, layer, robust = internals.scale, last_layer(model, params), model.loss in ROBUST_LOSSES
    if robust != scale.robust and not incremental:  # a warm start under another kind of loss
        scale = TargetScale.of(y, weight, robust)
        scale.take_over(internals.scale, layer, doubtful=True)
    elif internals.stream:
        return follow(scale, internals.stream, y, weight, layer)
    else:
        scale.standardise(layer)
    return scale, None, None


def validation_set(
    estimator: Any, backend: Backend, extras: Extras, scale: TargetScale | None
) -> Data | None:
    _, X, y, weight = extras
    if X is None and y is None and weight is None:
        return None
    if X is None or y is None:
        raise ValueError("a validation set needs both X_val and y_val")
    X, y = read(estimator, X, y, backend.model.dtype, reset=False, learn=False)
    weight = row_weights(estimator, y, weight, "sample_weight_val")
    return operands(backend, X, y, weight, scale, "y_val")


def operands(
    backend: Backend, X: Any, y: Array, weight: Array | None, scale: TargetScale | None, name: str
) -> Data:
    model = backend.model
    if model.classifies:
        y = arrays.cast(y, model.dtype, name)
    else:
        if scale and y.shape[1] == model.sizes[-1]:
            if weight is not None:  # a row of no weight must not overflow
                y = np.where(weight[:, None] > 0, y, scale.centre)
            y = (y - scale.centre) / scale.unit
        y = arrays.targets(y, backend, len(y), f"the target {name}")
    weight = None if weight is None else arrays.rescaled(weight, model.dtype)
    return Data(arrays.features(X, backend), y, weight)
