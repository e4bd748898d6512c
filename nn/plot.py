"""Pictures of models and runs, and weight sliders for notebooks. Needs matplotlib.

Each plot function draws on `ax`, or on pyplot's current Axes, and returns it.
"""

import reprlib
from contextlib import suppress
from io import BytesIO
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from contourpy import contour_generator  # matplotlib's own tracer
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from numbann.checks import arguments, arrays
from numbann.checks.frames import Columns, labels_of
from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.model import Array
from numbann.network import Network
from numbann.searching.evolution import EvolutionResult
from numbann.searching.search import SearchResult
from numbann.training.fit import History

__all__ = [
    "decision_boundary",
    "importances",
    "improvements",
    "loss_curve",
    "predictions",
    "probability_map",
    "sliders",
]

GRID = 200  # cells along each axis
MAX_SLIDERS = 64

Limits = tuple[float, float] | None


def _classes(model: Any) -> Array:
    """The labels of a model that can be mapped, in the order of its probabilities."""
    if not isinstance(model, Network):
        if not hasattr(model, "predict_proba") or not hasattr(model, "classes_"):
            raise TypeError(f"model must be a Network or a fitted classifier, not {model!r}")
        return np.asarray(model.classes_)
    features, outputs = model.sizes[0], model.sizes[-1]
    if features != 2:
        raise ValueError(f"model must have two features to be drawn, not {features}")
    if model.output != "softmax" and (model.output, outputs) != ("sigmoid", 1):
        raise ValueError("model must have a softmax output or one sigmoid output to be drawn")
    return np.arange(max(2, outputs))


def _probabilities(model: Any, points: Any) -> Array:
    """Points x classes."""
    if isinstance(model, Network):
        outputs = model.forward(points)
    else:
        if hasattr(model, "feature_names_in_"):
            from pandas import DataFrame

            points = DataFrame(points, columns=model.feature_names_in_)
        outputs = model.predict_proba(points)
    return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


def _by_name(model: Any, X: Any) -> Any:
    """A frame's columns in the order of the model's features, if it knows their names."""
    attribute = "feature_names" if isinstance(model, Network) else "feature_names_in_"
    names = getattr(model, attribute, None)
    return X if names is None else Columns(names, len(names)).select(X)


def _points(X: ArrayLike) -> Array:
    points = arrays.numeric(X, "X")
    arrays.check_shape(points.shape, 2, "X", "a plot")
    return arrays.finite(points, np.dtype(np.float64), "X", points.shape)


def _span(values: Array, limits: Limits) -> tuple[float, float]:
    margin = 0.1 * np.ptp(values) or 1.0
    return (values.min() - margin, values.max() + margin) if limits is None else limits


def _survey(model: Any, xlim: Any, ylim: Any) -> tuple[Array, Array, Array]:
    """The cells' centres across and up, and the probabilities there as up x across x classes."""
    centres = (np.arange(GRID) + 0.5) / GRID
    across, up = (low + (high - low) * centres for low, high in (xlim, ylim))
    points = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    return across, up, _probabilities(model, points).reshape(GRID, GRID, -1)


def _outline(ax: Axes, across: Array, up: Array, field: Array, **style: Any) -> None:
    """One line wherever two classes tie for the lead."""
    pieces = [np.empty((0, 2))]
    for k in np.unique(field.argmax(axis=-1))[:-1]:  # the last region is what the others leave
        lead = field[..., k] - np.delete(field, k, axis=-1).max(axis=-1)
        for line in contour_generator(across, up, lead, line_type="Separate").lines(0):
            pieces += [np.asarray(line), np.full((1, 2), np.nan)]  # NaN lifts the pen
    ax.plot(*np.vstack(pieces).T, **style)


def decision_boundary(
    model: Any,
    X: ArrayLike,
    *,
    xlim: Limits = None,
    ylim: Limits = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw only the line between the classes, as when comparing two models.

    Parameters
    ----------
    model, X, xlim, ylim, ax
        As for `probability_map`. `X` only sets the default limits.
    **style
        For `Axes.plot`, such as `linestyle` and `label`.
    """
    _classes(model)
    points = _points(_by_name(model, X))
    survey = _survey(model, _span(points[:, 0], xlim), _span(points[:, 1], ylim))
    ax = ax or plt.gca()
    _outline(ax, *survey, **style)
    return ax


def probability_map(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    xlim: Limits = None,
    ylim: Limits = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier's probabilities and its decision boundary under its data.

    Parameters
    ----------
    model : Network or fitted classifier
        Of two features: the first runs across and the second up. A `Network` needs a softmax
        output or one sigmoid output, and any other model `predict_proba` and `classes_`.
    X, y : array-like
        The points, rows x 2, and their labels. A frame's columns name the axes, and are
        matched by name if the model knows its features' names.
    xlim, ylim : (low, high), optional
        By default a little wider than the data.
    ax : Axes, optional

    Returns
    -------
    Axes
        With two classes, ``ax.images[-1]`` holds the probability of the second, ready for a colour
        bar. With more, it holds the classes' colours, mixed by probability.
    """
    classes, X = _classes(model), _by_name(model, X)
    points, labels = _points(X), np.ravel(y)
    if len(labels) != len(points) or not np.isin(labels, classes).all():
        raise ValueError(f"y must have one of the labels {classes.tolist()} for each row of X")
    xlim, ylim = _span(points[:, 0], xlim), _span(points[:, 1], ylim)
    across, up, field = _survey(model, xlim, ylim)
    tints = 0.55 + 0.45 * np.array([to_rgb(f"C{k}") for k in range(len(classes))])

    ax = ax or plt.gca()
    placing: dict[str, Any] = {"extent": (*xlim, *ylim), "origin": "lower", "aspect": "auto"}
    if len(classes) == 2:
        shades = LinearSegmentedColormap.from_list("classes", [tints[0], np.ones(3), tints[1]])
        ax.imshow(field[..., 1], cmap=shades, vmin=0, vmax=1, **placing)
    else:
        ax.imshow((field @ tints).clip(0, 1), **placing)
    _outline(ax, across, up, field, color="0.15", linewidth=1.2)
    for k, label in enumerate(classes):
        x0, x1 = points[labels == label].T
        ax.scatter(x0, x1, s=20, color=f"C{k}", edgecolors="white", lw=0.5, label=f"class {label}")
    ax.set(xlim=xlim, ylim=ylim)
    if names := labels_of(X):
        ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend()
    return ax


def _estimator_curves(model: Any) -> tuple[Any, Any]:
    """Those of an MLP, of a pipeline's last step, or of a search's best model."""
    if hasattr(model, "best_estimator_"):
        return _estimator_curves(model.best_estimator_)
    if hasattr(model, "steps"):
        return _estimator_curves(model[-1])
    if not hasattr(model, "loss_curve_"):
        raise ValueError(
            f"this {type(model).__name__} has no loss_curve_: an MLPClassifier or an MLPRegressor "
            "has one after a fit with the solver sgd or adam"
        )
    return model.loss_curve_, getattr(model, "validation_loss_curve_", None)


def _curves(history: Any) -> tuple[Any, Any]:
    """The main curve, and the validation curve or None."""
    if isinstance(history, History):
        return history.loss, history.validation_loss
    if isinstance(history, EvolutionResult):
        return history.history, None
    if isinstance(history, SearchResult):
        raise TypeError("a search has no loss curve: draw its result with plot.improvements")
    if isinstance(history, Network):
        raise TypeError("a Network keeps no loss curve: pass what its fit or evolve returned")
    if hasattr(history, "get_params"):
        return _estimator_curves(history)
    with suppress(TypeError, ValueError):
        if (losses := np.asarray(history, np.float64)).ndim == 1:
            return losses, None
    raise TypeError(
        "history must be the result of fit or evolve, a fitted estimator, or one loss for each "
        f"epoch, not {reprlib.repr(history)}"
    )


def loss_curve(history: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the loss of each epoch, on a logarithmic axis if it spans a factor of ten.

    Parameters
    ----------
    history : History, EvolutionResult, fitted estimator or sequence of losses
        What `Network.fit` returned, an estimator with a `loss_curve_`, or that list. The estimator
        may end a Pipeline or be a search's best. A validation loss is drawn too, if there is one.
        For what `Network.evolve` returned, the curve is the objective by generation.
    ax : Axes, optional
    """
    loss, validation_loss = _curves(history)
    ax, loss = ax or plt.gca(), np.asarray(loss)
    for label, curve in ("training", loss), ("validation", validation_loss):
        if curve is not None:
            marker = "o" if len(curve) == 1 else None
            ax.plot(np.arange(1, len(curve) + 1), curve, marker=marker, label=label)
    if validation_loss is not None:
        ax.legend()
    if len(loss) and 0 < 10 * loss.min() < loss.max():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if isinstance(history, EvolutionResult):
        ax.set(xlabel="generation", ylabel="objective")
    else:
        ax.set(xlabel="epoch", ylabel="loss")
    return ax


def improvements(result: SearchResult, *, ax: Axes | None = None) -> Axes:
    """Draw a search's best loss so far against the candidates tried, on a logarithmic axis.

    Parameters
    ----------
    result : SearchResult
        What `Network.search` returned.
    ax : Axes, optional
    """
    ax, found = ax or plt.gca(), result.improvements
    ax.step(found.index + 1, found.loss, "o-", where="post", markersize=4)
    ax.set(xscale="log", xlabel="candidates tried", ylabel="best loss")
    return ax


def importances(model: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the columns that a model relies on most, the first on top.

    Parameters
    ----------
    model : fitted model with `feature_importances_`
        Such as a `TabularClassifier` or a `TabularRegressor`.
    top : int
        The most columns to draw.
    ax : Axes, optional
    """
    if not hasattr(model, "feature_importances_"):
        raise TypeError(f"model must be fitted and have feature_importances_, not {model!r}")
    shares = np.asarray(model.feature_importances_)
    names = getattr(model, "feature_names_in_", [f"x{k}" for k in range(len(shares))])
    shown = np.argsort(-shares, kind="stable")[: arguments.integer(top, "top")][::-1]
    ax = ax or plt.gca()
    ax.barh(range(len(shown)), shares[shown])
    ax.set_yticks(range(len(shown)), [names[k] for k in shown], parse_math=False)
    ax.set(xlabel="importance")
    return ax


def predictions(
    model: Any, X: Any, y: ArrayLike, *, coverage: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Draw each row's prediction and its interval against its true value.

    An interval that crosses the diagonal holds the true value.

    Parameters
    ----------
    model : fitted TabularRegressor
    X, y : table and array-like
        Rows that the model was not trained on, and their targets.
    coverage : float
        Of the intervals.
    ax : Axes, optional
    """
    if not hasattr(model, "predict_interval"):
        raise TypeError(f"model must be a TabularRegressor, not {model!r}")
    predicted, (low, high) = model.predict(X), model.predict_interval(X, coverage).T
    true = arrays.finite(y, np.dtype(np.float64), "y", predicted.shape)
    held = np.mean((low <= true) & (true <= high))
    label = f"{100 * coverage:g}% intervals, which hold {held:.0%}"
    ax = ax or plt.gca()
    ax.vlines(true, low, high, color="C0", alpha=0.25, linewidth=1, label=label)
    ax.scatter(true, predicted, s=10, color="C0", zorder=3, label="predictions")
    ax.axline((true[0], true[0]), slope=1, color="0.15", linewidth=1)
    ax.set(xlabel="true", ylabel="predicted")
    ax.legend(loc="upper left")
    return ax


def _parameter_names(net: Network, features: list[Any]) -> list[str]:
    """In the order of `params`."""
    if net.sizes == (2, 1):
        return [f"{feature} weight" for feature in features] + ["bias"] * net.bias
    names = []
    for layer, weights in enumerate(net.weights):
        names += [f"W{layer}[{i}, {j}]" for i, j in np.ndindex(weights.shape)]
        names += [f"b{layer}[{j}]" for j in range(weights.shape[1] * net.bias)]
    return names


def sliders(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    ranges: ArrayLike = (-5, 5),
    xlim: Limits = None,
    ylim: Limits = None,
) -> Any:
    """A notebook widget: a slider for each parameter, beside the `probability_map` that they give.

    Needs ipywidgets.

    Parameters
    ----------
    net : Network
        Of two features and at most 64 parameters. Moving a slider writes into its `params`.
    X, y, xlim, ylim
        As for `probability_map`.
    ranges : (low, high), or one such pair for each of `params`
        A range is widened if the parameter starts outside it.

    Returns
    -------
    ipywidgets.HBox
        Make it the last line of a cell, or pass it to `display`.
    """
    with holding_ctrl_c():
        import ipywidgets

    if not isinstance(net, Network):
        raise TypeError(f"net must be a Network, not {net!r}")
    if (count := len(net.params)) > MAX_SLIDERS:
        raise ValueError(f"net has {count:,} parameters; the limit for sliders is {MAX_SLIDERS}")
    bounds = arrays.numeric(ranges, "ranges")
    if bounds.shape not in ((2,), (count, 2)) or not (bounds[..., 0] < bounds[..., 1]).all():
        raise ValueError(f"ranges must be one (low, high) pair or {count}, each with low < high")
    picture = ipywidgets.Image(format="png", layout={"object_fit": "contain"})

    def draw() -> None:
        figure = Figure(figsize=(5, 4), layout="constrained")  # unknown to pyplot, so never shown
        ax = probability_map(net, X, y, xlim=xlim, ylim=ylim, ax=figure.subplots())
        score = net.score(X, y)
        ax.set_title(f"loss {score.loss:.3f}, accuracy {score.accuracy:.1%}")
        figure.savefig(png := BytesIO(), format="png", dpi=100)
        picture.value = png.getvalue()

    def slider(index: int, name: str) -> Any:
        def move(change: Any) -> None:
            net.params[index] = change.new
            draw()

        value, (low, high) = float(net.params[index]), np.broadcast_to(bounds, (count, 2))[index]
        control = ipywidgets.FloatSlider(
            value,
            min=min(low, value),
            max=max(high, value),
            step=10 ** np.floor(np.log10((high - low) / 40)),
            description=name,
            style={"description_width": "initial"},
        )
        control.observe(move, "value")
        return control

    draw()
    names = _parameter_names(net, list(net.feature_names or labels_of(X) or ("x0", "x1")))
    controls = ipywidgets.VBox([slider(index, name) for index, name in enumerate(names)])
    return ipywidgets.HBox([controls, picture])
